"""--cluster creates no cluster among another server's files."""

from support.backups import back_up
from support.debian import DebianHost


def test_no_cluster_is_created_in_an_empty_folder_of_another_server(primary, walc, sandbox):
    back_up(walc, primary)
    host = DebianHost(sandbox, "host")
    folder = primary.data / "pg_twophase"
    result = walc("restore", folder, "--cluster", host.title("new"), "--as-copy", env=host.variables, expect=1)
    assert "another server's data directory" in result.stderr
    assert folder.is_dir() and "creating cluster" not in result.stderr
