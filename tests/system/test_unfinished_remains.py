"""What other programs leave of an unfinished directory, or take of it, is never mistaken for a sound one."""

from support.backups import add_rows, back_up
from support.crafting import replace_in_index
from support.recovery import conninfo

GUARDS = ["global/wal-c.unfinished", "pg_replslot/wal-c.unfinished"]


def test_what_a_failed_removal_has_left_is_reused_by_delta_and_by_patroni(cluster, clusters, walc, workdir):
    """Python's rmtree, which Patroni uses, stops at the first guard."""
    back_up(walc, add_rows(cluster))
    for command in (["backup-fetch", "--delta", "{}", "LATEST"], ["patroni", "restore", "--datadir={}"],
                    ["patroni", "clone", "--datadir={}", f"--connstring={conninfo(cluster)}"]):
        data = workdir / command[1].strip("-")
        for guard in GUARDS:
            (data / guard).mkdir(0, parents=True)
        (data / "global/1262").symlink_to("x" * 300)
        (data / "global/1262.wal-c.unfinished").write_bytes(bytes(8192))
        assert "is not empty" in walc("backup-fetch", data, "LATEST", expect=1).stderr
        walc(*(word.replace("{}", str(data)) for word in command))
        assert not list(data.rglob("*unfinished")) and not (data / "global/1262").is_symlink()
        assert (data / "global/pg_control").exists()


def test_no_backup_takes_a_stray_side_file_and_one_with_the_state_is_not_restored(cluster, walc, archive, workdir):
    (cluster.data / "global/1262.wal-c.unfinished").write_bytes(bytes(8192))
    (cluster.data / "wal-c.filk").mkdir()
    name = back_up(walc, cluster)
    assert "WARNING" not in walc("backup-fetch", workdir / "sound", name).stderr
    assert not list(workdir.glob("sound/global/*unfinished"))

    replace_in_index(archive, name, {"wal-c.filk": "wal-c.fill"})
    assert "taken of an unfinished directory" in walc("backup-fetch", workdir / "data", name, expect=1).stderr
    assert not (workdir / "data/global/pg_control").exists()
