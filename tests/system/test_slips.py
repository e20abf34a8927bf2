"""A wrong path, a stray `mv` or a repeated command loses nothing, and the error says what happened."""

import re

from support.backups import add_rows, back_up
from support.processes import run
from support.recovery import contents, start_options


def test_no_part_of_a_server_goes_into_the_archive(primary, walc, workdir):
    inside = workdir / "archive"
    apart = primary.create_tablespace("apart")
    walc = walc.with_env(WALC_ARCHIVE=inside)
    back_up(walc, primary.archive_with(walc))
    (link := workdir / "link").symlink_to(inside)
    for arguments in ([inside / "wal_005/x"], [link / "x"], [workdir / "copy", "--wal-dir", inside / "wal"],
                      [workdir / "copy", "-T", f"{apart}={inside}/apart"]):
        assert "lies inside the archive" in walc("restore", *arguments, "--as-copy", expect=1).stderr
    assert not (workdir / "copy").exists() and not (inside / "x").exists()


def test_repeating_a_restore_meets_only_what_is_new(primary, clusters, walc, postgres, workdir):
    back_up(walc, add_rows(primary))
    expected = primary.fingerprint()
    command = ["restore", workdir / "copy", "--to-consistent", "--pause", *start_options(postgres)]
    assert "wal_level" in walc(*command, "--set", "wal_level=minimal", expect=1).stderr
    assert "an earlier restore has written it" in walc(*command, expect=1).stderr

    another_mistake = ["--unset", "wal_level", "--set", "superuser_reserved_connections=999"]
    stderr = walc(*command, "--delta", *another_mistake, expect=1).stderr
    complaints = stderr.split("the server's log is")[1]
    assert "reserved_connections" in complaints and "wal_level" not in complaints

    walc(*command, "--delta", "--unset", "superuser_reserved_connections")
    copy = clusters.adopt(workdir / "copy")
    assert "still in the recovery of an earlier restore" in walc(*command, expect=1).stderr
    walc("promote", copy.data)
    add_rows(copy).stop()
    assert "had not archived" not in walc(*command, "--delta").stderr
    assert clusters.adopt(copy.data).fingerprint() == expected
    assert not (copy.data / "pg_wal/wal-c.unarchived").exists()


def test_a_relative_path_needs_a_working_directory(walc, workdir):
    (gone := workdir / "gone").mkdir()
    script = 'cd "$1" && rmdir "$1" && exec "$0" restore ../copy --as-copy'
    assert "working directory is gone" in run("sh", "-c", script, walc.binary, gone, env=walc.env, expect=1).stderr


def test_what_exists_nowhere_else_outlives_a_copy(primary, clusters, walc, workdir):
    back_up(walc, add_rows(primary))
    add_rows(primary).stop("immediate")
    walc("restore", primary.data, "--delta", "--to-consistent")
    kept = contents(primary.data / "pg_wal/wal-c.unarchived")
    assert "--give-up-wal" in walc("discard", primary.data, expect=1).stderr
    assert kept and contents(primary.data / "pg_wal/wal-c.unarchived") == kept

    (primary.data / "18").mkdir()
    (workdir / "old-archive/wal_005").mkdir(parents=True)
    (workdir / "old-archive/wal_005/segment").touch()
    for stranger, kind in ((clusters.new().data, "another data directory"), (workdir / "old-archive", "an archive")):
        files, moved = contents(stranger), stranger.rename(primary.data / "18" / stranger.name)
        for command in (["discard", "--give-up-wal"], ["restore", "--delta", "--as-copy"]):
            assert kind in walc(*command, primary.data, expect=1).stderr
        assert contents(moved.rename(stranger)) == files
    walc("discard", primary.data, "--give-up-wal")
    assert not primary.data.exists()


def test_no_refusal_advises_removing_what_production_uses(primary, clusters, walc, workdir):
    apart = primary.create_tablespace("apart")
    back_up(walc, primary)
    copy = clusters.restore(walc, "--as-copy")
    for wrong in (primary.data, apart, workdir):
        hint = walc("discard", wrong, expect=1).stderr.split("HINT")[1]
        assert "nothing was removed; check the path" in hint and str(copy.data) in hint
        assert not re.search(r"\b(remove|rm)\b", hint)
    stderr = walc("restore", workdir / "standby", "--standby", expect=1).stderr
    assert f'runs in "{primary.data}"' in stderr and "remove" not in stderr

    # A Debian cluster is always started with this option.
    with open(copy.data / "postmaster.opts", "a") as options:
        options.write(' "-c" "config_file=/etc/postgresql/18/main/postgresql.conf"')
    (config := workdir / "etc/18/main").mkdir(parents=True)
    (config / "postgresql.conf").write_text(f"data_directory = '{copy.data}'\n")
    debian = walc.with_env(PG_CLUSTER_CONF_ROOT=workdir / "etc")
    assert "pg_dropcluster" in debian("discard", copy.data, expect=1).stderr
