"""`init` beside another server, and after a major upgrade: nobody is redirected, and the history can be found."""

import shutil

import pytest

from support.archive import wal_key
from support.backups import add_rows, back_up
from support.clusters import Clusters
from support.installations import installations


@pytest.fixture
def shared(sandbox):
    return sandbox.home / ".config/wal-c/wal-c.conf"


def as_0_1_wrote_it(path):
    path.write_text("".join(line for line in path.read_text().splitlines(True) if "`wal-c init`" not in line))


@pytest.mark.parametrize("copied", [(), ("postgresql.auto.conf", "wal-c.conf")], ids=["bare", "copied"])
def test_the_old_server_keeps_its_archive(sandbox, templates, clusters, bare_walc, new_archive, shared, copied):
    earlier = Clusters(sandbox, installations()[min(installations())], templates)
    if earlier.postgres == clusters.postgres:
        pytest.skip("this needs two versions of PostgreSQL")
    old, first, second = earlier.new("old", wal_segsize=1, archive_mode=True).start(), new_archive(), new_archive()
    bare_walc("init", "--archive", first.url, "-D", old.data, on=old)
    back_up(bare_walc, add_rows(old))
    before_upgrade = old.value("SELECT now()::text")
    add_rows(old).configure(restore_command=f"{bare_walc.binary} wal-fetch --config {shared} %f %p").stop()
    new = clusters.new("new", wal_segsize=1, own_identity=True, archive_mode=True)
    new.tool("pg_upgrade", "--no-sync", "-b", old.postgres.bin, "-d", old.data, "-D", new.data, "-p", old.port,
             "-P", new.port)
    for name in copied:
        shutil.copy(shared if name == "wal-c.conf" else old.data / name, new.data)
    if not copied:
        as_0_1_wrote_it(shared)
    settings = shared.read_text()

    new.start()
    assert "--archive NEW_PATH" in bare_walc("init", on=new, expect=1).stderr
    assert "another server" in bare_walc("init", "--force", "--archive", second.url, "--config", shared, on=new,
                                         expect=1).stderr
    # The file's port and directory are the old server's.
    where = {"env": {"PGHOST": None, "PGDATA": new.data}} if copied else {"on": new}
    report = bare_walc("init", "--archive", second.url, *([] if copied else ["--force"]), **where).stdout
    assert f"before the upgrade are in {first.url} (PostgreSQL {old.postgres.major})" in report
    assert shared.read_text() == settings and str(shared) not in new.value("SHOW restore_command")

    upgraded = bare_walc.with_env(PGDATA=new.data, PGHOST=None)
    refused = ("restore", sandbox.path / "past", "--to-time", before_upgrade, "--dry-run")
    assert f"--archive {first.url}" in upgraded(*refused, expect=1).stderr
    upgraded("backup-push")
    assert f"--archive {first.url}" in upgraded(*refused, expect=1).stderr
    bare_walc(*refused, "--archive", first.url)
    upgraded("init")
    assert f"upgraded from: {first.url}" in upgraded("status").stdout
    assert upgraded("status", "--json").json["upgraded_from"]["major_version"] == old.postgres.major

    assert wal_key(add_rows(old.start()).archive_wal()) in first
    assert wal_key(add_rows(new).archive_wal()) in second
    earlier.kill_all()


@pytest.mark.parametrize("signed", [True, False])
def test_only_its_own_server_changes_what_a_shared_file_names(clusters, bare_walc, new_archive, shared, signed):
    server, first = clusters.new(wal_segsize=1, archive_mode=True).start(), new_archive()
    bare_walc("init", "--archive", first.url, on=server)
    back_up(bare_walc, server)
    if not signed:
        as_0_1_wrote_it(shared)
    settings = shared.read_text()

    stranger = clusters.new(wal_segsize=1, own_identity=True).start()
    others = [stranger, clusters.restore(bare_walc, "--as-copy")]
    if signed:
        others.append(clusters.standby_of(server))
        others[-1].promote()
    for other in others:
        result = bare_walc("init", "--force", "--json", "--archive", new_archive().url, on=other).json
        assert (result["settings_file"], result["upgraded_from"]) == (str(other.data / "wal-c.conf"), None)
        assert shared.read_text() == settings
    assert f'not in "{stranger.data}"' in bare_walc("init", "--force", "-D", stranger.data, on=server, expect=1).stderr

    told = ("init", "--json", "-D", stranger.data)
    assert bare_walc(*told, "--upgraded-from", first.url, on=stranger).json["upgraded_from"]["archive"] == first.url
    bare_walc(*told, "--unrelated", on=stranger)
    assert bare_walc("status", "--json", "-D", stranger.data).json["upgraded_from"] is None

    moved = new_archive()
    assert "--force" in bare_walc("init", "--archive", moved.url, on=server, expect=1).stderr
    bare_walc("init", "--force", "--archive", moved.url, on=server)
    assert moved.url in shared.read_text() and wal_key(server.archive_wal()) in moved
