"""The main promise: a node and its disk vanish, and all that was archived comes back."""

import shutil

from support.archive import unzstd
from support.marks import on_all_versions, on_both_stores
from support.processes import run


def lose(cluster):
    """Return what the cluster held, all of which was archived before it was destroyed."""
    cluster.archive_wal()
    contents = cluster.fingerprint()
    cluster.destroy()
    return contents


def replace_machine(sandbox):
    """Nothing but the archive survives: no saved settings, no worker, no cache."""
    sandbox.end_processes()
    for directory in (sandbox.home, sandbox.runtime_dir):
        shutil.rmtree(directory)
        directory.mkdir(mode=0o700)


@on_all_versions
@on_both_stores
def test_a_node_is_lost_and_rebuilt_twice(sandbox, clusters, archive, walc, bare_walc):
    # The servers' environment names no archive, so the hooks have only what wal-c saved for them.
    first = clusters.new("first").start().fill()
    assert "A restart is needed" in walc("init", "--archive", archive.url, on=first).stdout
    first.restart()
    bare_walc("check", on=first)
    with first.load():
        bare_walc("backup-push", first.data, on=first)
        first.sql("CREATE TABLE after_backup AS SELECT generate_series(1, 10000) AS n")
    contents = lose(first)
    assert contents["postgres", "pgbench_history"][0] > 0
    replace_machine(sandbox)

    second = clusters.restore(walc.with_env(WALC_ARCHIVE=None), "--archive", archive.url, name="second")
    assert (second.timeline, second.fingerprint()) == (2, contents)
    second.env = bare_walc.env
    second.assert_intact()
    with second.load():
        second.sql("CREATE TABLE after_rebuild AS SELECT generate_series(1, 10000) AS n")
    contents = lose(second)
    replace_machine(sandbox)

    third = clusters.restore(walc, name="third")
    assert (third.timeline, third.fingerprint()) == (3, contents)
    third.assert_intact()


@on_both_stores
def test_a_rebuilt_node_is_backed_up_and_rebuilt_from_that(cluster, clusters, archive, walc):
    old = walc("backup-push", cluster.data, "--json", on=cluster).json["backup_name"]
    lose(cluster)
    rebuilt = clusters.restore(walc)
    with rebuilt.load():
        walc("backup-push", rebuilt.data, on=rebuilt)
    contents = lose(rebuilt)
    for key in archive.list(f"basebackups_005/{old}/tar_partitions/"):
        archive.delete(key)

    again = clusters.restore(walc)
    assert again.fingerprint() == contents
    again.assert_intact()


@on_all_versions
def test_zstd_and_tar_are_enough_to_recover(cluster, clusters, archive, walc, workdir):
    with cluster.load():
        name = walc("backup-push", cluster.data, "--json", on=cluster).json["backup_name"]
    contents = lose(cluster)

    data = workdir / "unpacked"
    data.mkdir(mode=0o700)
    for key in archive.list(f"basebackups_005/{name}/tar_partitions/"):
        (workdir / "part.tar").write_bytes(unzstd(archive.get(key)))
        run("tar", "-xf", workdir / "part.tar", "-C", data)
    (data / "recovery.signal").touch()
    unpacked = clusters.adopt(data)
    unpacked.configure(archive_mode="off", restore_command=f"zstd -dqf {archive.path}/wal_005/%f.zst -o %p")
    unpacked.start().wait_for_promotion()

    assert unpacked.fingerprint() == contents
    unpacked.assert_intact()
