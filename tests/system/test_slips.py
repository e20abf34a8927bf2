"""A wrong path, a stray `mv` or a repeated command loses nothing, and the error says what happened."""

import pytest

from support.backups import add_rows, back_up
from support.processes import run
from support.recovery import start_options

pytestmark = pytest.mark.plain_build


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
