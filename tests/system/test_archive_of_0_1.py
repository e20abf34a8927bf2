"""What 0.1 stored opens unchanged: an encrypted archive with a failover, a chain, a branch and tails."""

import io
import json
import os
import signal
import tarfile

import pytest

from support.backups import add_rows, back_up, backup_names
from support.marks import on_both_stores, on_versions
from support.recovery import create_branch
from support.releases import EARLIER_WAL_C, RECORDED_BY_0_1
from support.runner import Runner
from support.streaming import TAILS, await_stored, start_receiver
from support.wal_g import contents, load_recorded

pytestmark = on_versions(18)

KEY = {"WALC_LIBSODIUM_KEY": "the key of the archive that 0.1 wrote"}
YEAR = 365 * 86400


@pytest.fixture
def walc(walc):
    return walc.with_env(**KEY)


@pytest.fixture
def notes(archive, postgres):
    return load_recorded(archive, RECORDED_BY_0_1)


@on_both_stores
def test_it_is_listed_verified_and_restored_at_each_point(clusters, walc, archive, notes):
    stored = {key: archive.get(key) for key in archive.list()}
    assert backup_names(walc) == [link["name"] for link in notes["chain"]]
    assert [branch["name"] for branch in walc("branch", "list", "--json").json] == ["side"]
    timelines = walc("status", "--json").json["timelines"]
    assert [backup["restorable"] for timeline in timelines for backup in timeline["backups"]] == [True] * 3
    assert walc("verify", "--json").json["backups"] == 3
    walc("verify", "--branch", "side")
    walc.with_env(WALC_LIBSODIUM_KEY=None)("backup-fetch", walc.cwd / "without-key", "LATEST", expect=1)

    points = [(["--backup", link["name"], "--to-consistent"], link["contents"]) for link in notes["chain"]]
    points += [(["--backup", notes["chain"][0]["name"], "--as-copy"], notes["in_tails"])]
    points += [(["--branch", "side", "--as-copy"], notes["branch"])]
    for options, expected in points:
        copy = clusters.restore(walc, *options)
        assert contents(copy) == expected, options
        copy.destroy()
    assert {key: archive.get(key) for key in stored} == stored


@on_both_stores
def test_it_is_extended_and_expired(clusters, walc, archive, notes):
    cluster = clusters.restore(walc)
    assert (cluster.timeline, contents(cluster)) == (3, notes["in_tails"])
    cluster.assert_intact()
    walc("check", on=cluster)
    taken = walc("backup-push", add_rows(cluster).data, "--incremental", "--json", on=cluster).json["backup_name"]
    assert taken.endswith("_D_" + notes["chain"][-1]["name"][5:29])
    add_rows(cluster).archive_wal()
    assert contents(clusters.restore(walc, "--as-copy")) == contents(cluster)

    # The branch keeps the links that it was made from.
    full = back_up(walc, cluster)
    walc("expire", "--keep-full", "1", "--confirm")
    assert backup_names(walc) == [link["name"] for link in notes["chain"][:2]] + [full]
    branch = clusters.restore(walc, "--branch", "side")
    assert contents(branch) == notes["branch"]
    add_rows(branch).archive_wal()
    assert contents(clusters.restore(walc, "--branch", "side", "--as-copy")) == contents(branch)

    branch.stop()
    walc("branch", "delete", "side", "--confirm")
    walc("expire", "--keep-full", "1", "--confirm")
    assert backup_names(walc) == [full] and not archive.list(TAILS)
    walc("verify")
    add_rows(cluster).archive_wal()
    assert contents(clusters.restore(walc, "--as-copy")) == contents(cluster)


@pytest.mark.may_skip
@pytest.mark.skipif(not os.environ.get("RECORD_TO"), reason="RECORD_TO names no file")
def test_record_what_0_1_writes(clusters, archive, hosts):
    # In the past by any clock that the tests may meet.
    host = hosts("db1", skew=-2 * YEAR)
    walc = Runner({**host.walc.env, **KEY, "HOST_SHARED": None}, host.walc.cwd, EARLIER_WAL_C)
    cluster = clusters.new(wal_segsize=1, autovacuum=False)
    # A directory that is there wherever the archive is restored.
    cluster.socket_dir = "/tmp"
    cluster.move_to_free_port().configure(unix_socket_permissions="0700").start()
    cluster.sql("UPDATE pg_database SET datistemplate = false", *(f"DROP DATABASE template{n}" for n in (0, 1)))
    back_up(walc, add_rows(cluster.archive_with(walc)))
    chain = []

    def add_link(*options):
        add_rows(cluster, rows=200).sql(f"DELETE FROM t WHERE id % 50 = {len(chain)}")
        chain.append({"name": back_up(walc, cluster, *options), "contents": contents(cluster)})

    add_link()
    walc("expire", "--keep-full", "1", "--confirm")
    add_link("--incremental=scan")
    add_rows(cluster, rows=100).archive_wal()
    branch = create_branch(walc, clusters, "side")
    back_up(walc, add_rows(branch, "of_the_branch", rows=100), "--branch", "side", "--incremental")
    add_rows(branch, "of_the_branch", rows=100).archive_wal()
    notes = {"chain": chain, "branch": contents(branch)}
    branch.stop()

    add_rows(cluster, rows=100).archive_wal()
    cluster.destroy()
    cluster = clusters.restore(walc)
    add_link("--incremental=wal")
    walc("drill", "--pg-bin", clusters.postgres.bin)
    receiver = start_receiver(walc, cluster, "--synchronous")
    for _ in range(3):
        await_stored(add_rows(cluster, rows=20), receiver)
    notes["in_tails"] = contents(cluster)
    cluster.kill()
    receiver.signal(signal.SIGTERM)
    receiver.wait()
    assert archive.list(TAILS) and all("_D_" in link["name"] for link in chain[1:])

    keys = sorted(archive.list(), key=lambda key: (archive.path / key).stat().st_mtime_ns)
    with tarfile.open(os.environ["RECORD_TO"], "w:xz") as recorded:
        for key, data in [*((key, archive.get(key)) for key in keys), ("notes.json", json.dumps(notes).encode())]:
            entry = tarfile.TarInfo(key)
            entry.size = len(data)
            recorded.addfile(entry, io.BytesIO(data))
