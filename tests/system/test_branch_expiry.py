"""What a branch's time to live does not take."""

from support.backups import add_rows, back_up, backup_names, edit_json
from support.recovery import create_branch


def test_a_permanent_backup_keeps_its_branch(primary, clusters, walc, archive):
    back_up(walc, add_rows(primary, rows=3))
    server, on_branch = create_branch(walc, clusters, "dev", "--ttl", "8h"), walc.with_env(WALC_BRANCH="dev")
    kept = back_up(on_branch, server, "--permanent")
    edit_json(archive, "wal-c/branches/dev.json", lambda branch: branch.update(expires="2020-01-01T00:00:00Z"))
    assert f"but stays: its backup {kept} is permanent" in walc("expire", "--confirm").stdout
    assert server.pid and backup_names(on_branch) == [kept]
    on_branch("backup-mark", "--impermanent", kept)
    assert "Ended branch dev" in walc("expire", "--confirm").stdout and not server.data.exists()
