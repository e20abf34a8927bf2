"""A restored server is either the cluster, which archives, or a copy, which never does."""

import pytest

from support.backups import FIRST_PART, Gate, add_rows, back_up, lose
from support.marks import on_s3
from support.recovery import start_options
from support.waiting import wait_until


def test_the_cluster_archives_and_can_be_lost_again(cluster, clusters, walc, archive):
    back_up(walc, add_rows(cluster))
    lose(cluster)
    second = clusters.restore(walc)
    assert "wal_005/00000002.history.zst" in archive and archive.list("wal_005/000000020000")
    assert second.sql("SELECT name FROM pg_settings WHERE pending_restart") == []
    expected = lose(add_rows(second))
    third = clusters.restore(walc)
    assert third.fingerprint() == expected and third.timeline == 3

    # Its own backup carries what the restores left in its configuration.
    back_up(walc, third)
    expected = lose(add_rows(third))
    assert clusters.restore(walc).fingerprint() == expected


def test_a_copy_never_writes_to_the_archive(cluster, clusters, walc, archive, new_archive):
    add_rows(cluster)
    cluster.sql("CREATE SUBSCRIPTION s CONNECTION 'host=/nonexistent' PUBLICATION p WITH (connect = off)")
    cluster.configure(synchronous_standby_names="absent", primary_conninfo="host=/nonexistent")
    back_up(walc, cluster)
    expected = cluster.fingerprint()
    cluster.destroy()
    before = archive.sizes()

    copy = clusters.restore(walc, "--as-copy")
    assert copy.fingerprint() == expected
    for setting in ("synchronous_standby_names", "primary_conninfo"):
        assert copy.value(f"SHOW {setting}") == ""
    assert copy.value("SHOW max_logical_replication_workers") == "0"
    add_rows(copy).switch_wal()
    add_rows(copy.restart()).switch_wal()
    assert "this server is a copy" in walc("backup-push", copy.data, on=copy, expect=1).stderr
    assert "restored as a copy" in walc("init", on=copy, expect=1).stderr
    walc.using(new_archive())("init", on=copy)
    copy.stop()
    assert archive.sizes() == {**before, **archive.sizes("wal-c/findings/sound-")}


@pytest.fixture
def unwatched(clusters, walc):
    """A primary for which nobody answers, so that only its WAL shows that it is alive."""
    return clusters.new("primary").archive_with(walc.with_env(WALC_WORKER="off")).start()


@on_s3
def test_the_cluster_is_refused_if_the_archive_moves_during_the_download(
    unwatched, clusters, walc, archive, postgres, workdir
):
    cluster = unwatched
    back_up(walc, add_rows(cluster))
    with Gate(walc, archive, "GET", FIRST_PART) as gate:
        job = gate.reached_by(gate.walc.start("restore", workdir / "second", *start_options(postgres)))
        add_rows(cluster).archive_wal()
        gate.open()
        assert "another server of this cluster is alive" in job.wait(1).stderr

        second = clusters.adopt(workdir / "second")
        second.tool("pg_ctl", "start", "-D", second.data, "-l", second.log_path, expect=None)
        wait_until(lambda: not second.pid, "recovery to refuse")
        assert "refusing to promote" in second.log and archive.list("wal_005/00000002") == []

        # What the refusal advises.
        expected = lose(cluster)
        second = clusters.restore(walc, "--delta", name="second")
        assert second.fingerprint() == expected


@on_s3
def test_the_cluster_is_refused_if_the_archive_moves_during_replay(unwatched, walc, archive, postgres, workdir):
    cluster = unwatched
    back_up(walc, add_rows(cluster))
    with Gate(walc, archive, "GET", r"wal_005/\w+\.history") as gate:
        job = gate.reached_by(gate.walc.start("restore", workdir / "second", *start_options(postgres)))
        assert (workdir / "second/postmaster.pid").exists()
        add_rows(cluster).archive_wal()
        gate.open()
        assert "another server of this cluster is alive" in job.wait(1).stderr
    assert archive.list("wal_005/00000002") == []


def test_the_report_says_what_came_back_and_what_did_not(cluster, walc, archive, postgres, workdir):
    cluster.sql("SELECT pg_create_physical_replication_slot('replica_1')")
    cluster.configure(track_commit_timestamp=True, autovacuum=False, synchronous_commit="local",
                      synchronous_standby_names="replica_1").restart()
    name = back_up(walc, cluster)
    [(committed,)] = add_rows(cluster).sql("SELECT timestamp FROM pg_last_committed_xact()")
    lose(cluster)

    copy = walc("restore", workdir / "copy", "--as-copy", "--json").json
    assert (copy["role"], copy["started"], copy["backup_name"]) == ("copy", False, name)
    moment = f"{committed:%F %T.%f}".rstrip("0").rstrip(".")
    assert copy["last_commit"]["time"] == moment.replace(" ", "T") + "Z"
    options = start_options(postgres)
    report = walc("restore", workdir / "second", *options).stdout
    for line in (
        f"This is the cluster: it archives to {archive.url}.",
        f"Last commit recovered: {moment}+00 at LSN {copy['last_commit']['lsn']}.",
        "Not restored: replication slots (replica_1)",
        "Not restored: synchronous standbys: commits will wait until replica_1",
        f"running on port {options[-1]}, on timeline 2.",
    ):
        assert line in report


def test_start_needs_no_login(cluster, clusters, walc, archive, postgres, workdir):
    (cluster.data / "pg_hba.conf").write_text("local all all reject\n")
    back_up(walc, add_rows(cluster))
    expected = lose(cluster)
    result = walc("restore", workdir / "second", *start_options(postgres))
    assert "restarting the server" in result.stderr and archive.list("wal_005/000000020000")
    (workdir / "second/pg_hba.conf").write_text("local all all trust\n")
    assert clusters.adopt(workdir / "second").restart().fingerprint() == expected
