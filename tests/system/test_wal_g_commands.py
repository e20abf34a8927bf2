"""WAL-G's lesser commands: wal-restore, wal-prefetch and flags, and its wal-push of any file."""

import json

from support.backups import add_rows, back_up, backup_names
from support.marks import on_versions


@on_versions(18)
def test_wal_restore_brings_back_the_wal_that_a_rewind_needs(primary, clusters, walc, archive):
    standby = clusters.standby_of(add_rows(primary))
    assert "both servers" in walc("wal-restore", primary.data, standby.data, expect=1).stderr
    for _ in range(2):
        add_rows(primary).archive_wal()
    standby.catch_up_with(primary)
    standby.promote()
    names = [add_rows(standby).archive_wal() for _ in range(3)]
    expected = standby.fingerprint()
    standby.sql("CHECKPOINT")
    standby.stop()
    names.append(add_rows(primary, "diverged").archive_wal())
    primary.stop()
    for name in (primary.data / "pg_wal").glob("0" * 7 + "1" + "?" * 16):
        if name.name <= names[-1]:
            name.unlink()
    assert not any((standby.data / "pg_wal" / name).exists() for name in names)

    key = f"wal_005/{names[1]}.zst"
    sound = archive.get(key)
    archive.delete(key)
    assert names[1] in walc("wal-restore", primary.data, standby.data, expect=1).stderr
    archive.put(key, sound)
    assert "Put 1 segment" in walc("wal-restore", primary.data, standby.data).stdout
    primary.tool("pg_rewind", "-D", primary.data, f"--source-pgdata={standby.data}", "--no-sync")
    assert primary.move_to_free_port().configure(archive_mode="off").start().fingerprint() == expected

    stranger = clusters.new(own_identity=True)
    assert "one cluster" in walc("wal-restore", stranger.data, standby.data, expect=1).stderr


@on_versions(18)
def test_called_as_wal_g_a_tablespace_may_lie_beside_the_archives_folders(primary, as_wal_g, walc, archive):
    space = primary.create_tablespace("space")
    back_up(walc, add_rows(primary, options="TABLESPACE space"))
    for fetcher, place in [(walc, "space"), (as_wal_g, "wal_005/space"), (as_wal_g, "wal-c"), (as_wal_g, "")]:
        failure = fetcher("backup-fetch", "data", "LATEST", f"-T{space}={archive.path}/{place}", expect=1)
        assert "lies inside the archive" in failure.stderr
    assert "shares" in as_wal_g("backup-fetch", "data", "LATEST", f"-T{space}={archive.path}/space").stderr
    files = archive.list("space/")
    primary.stop()
    as_wal_g("delete", "everything", "FORCE", "--confirm")
    assert files and archive.list("space/") == files


@on_versions(18)
def test_only_emptying_it_as_wal_g_beside_the_server_lets_an_archive_begin_again(primary, as_wal_g, walc):
    back_up(walc, primary)
    everything = ["delete", "everything", "--confirm"]
    for deleter, data in [(walc, primary.data), (as_wal_g, None)]:
        deleter(*everything, env={"PGDATA": data})
        assert "has vanished" in walc("backup-push", primary.data, on=primary, expect=1).stderr
    as_wal_g(*everything, env={"PGDATA": primary.data})
    back_up(walc, primary, "--with-wal")


def test_wal_fetch_takes_what_wal_prefetch_has_brought(walc, archive, wal, workdir):
    walc = walc.with_env(WALC_WORKER="off")
    for path in wal.lay_out(workdir / "source")[:4]:
        walc("wal-push", path)
    (workdir / "data/pg_wal").mkdir(parents=True)
    destination = workdir / "data/pg_wal/RECOVERYXLOG"
    assert "fetched 3" in walc("wal-prefetch", wal.names[0], destination).stderr
    for name in wal.names[1:4]:
        archive.delete(f"wal_005/{name}.zst")
        walc("wal-fetch", name, destination)
        assert destination.read_bytes() == wal.read(name)
        destination.unlink()
    assert not list(destination.parent.iterdir())
    assert "not the name" in walc("wal-prefetch", "00000002.history", destination, expect=1).stderr


def test_flags_lists_the_settings(bare_walc):
    assert "--archive" in bare_walc("flags").stdout == bare_walc("help", "settings").stdout


def test_called_as_wal_g_it_takes_other_files_and_never_overwrites_them(as_wal_g, walc, archive, wal, workdir):
    as_wal_g("wal-push", wal.path(wal.names[0]), env={"WALC_WORKER": "off"})
    for name in ["notes", "notes.history", wal.names[0] + "7"]:
        (file := workdir / name).write_text("first")
        assert "not the name" in walc("wal-push", file, expect=1).stderr
        for method in ["lz4", "zstd"]:
            assert "not checked" in as_wal_g("wal-push", file, env={"WALG_COMPRESSION_METHOD": method}).stderr
        file.write_text("second")
        assert "other content" in as_wal_g("wal-push", file, expect=1).stderr
        as_wal_g("wal-fetch", name, f"{file}-back")
        assert (workdir / f"{name}-back").read_text() == "first"
    as_wal_g("wal-fetch", "absent", "back", expect=74)
    as_wal_g("wal-fetch", "absent", "pg_wal/RECOVERYXLOG", expect=200)
    for name in [wal.names[1] + ".gz", "00000002.history.zst"]:
        (workdir / name).write_text("it would pass for WAL")
        assert "no other file may have it" in as_wal_g("wal-push", name, expect=1).stderr
    assert len(archive.list("wal_005/")) == 4


def test_cloudnative_pg_does_not_delete_the_newest_backup_by_naming_its_parent(primary, walc, as_wal_g):
    full, incremental = back_up(walc, add_rows(primary)), back_up(walc, add_rows(primary), "--incremental")
    plugin = as_wal_g.with_env(PGHOST="/controller/run")
    for words in ([full], ["FIND_FULL", incremental]):
        assert "no backup that can be restored" in plugin("delete", "target", *words, "--confirm", expect=1).stderr
    assert backup_names(walc) == [full, incremental]
    for name in (incremental, full):
        plugin("delete", "target", name, "--confirm")
    assert backup_names(walc) == []


def test_copying_never_encrypts_wal_twice(bare_walc, new_archive, wal, workdir):
    for name in ("old", "new"):
        settings = {**new_archive().wal_g_env, "WALG_LIBSODIUM_KEY": name * 11}
        (workdir / f"{name}.json").write_text(json.dumps(settings))
    segment = wal.names[0]
    bare_walc("wal-push", "--config=old.json", wal.path(segment), env={"WALC_WORKER": "off"})
    bare_walc("st", "copy", "--from=old.json", "--to=new.json", "--prefix=wal_005/", "--encrypt-source")
    bare_walc("st", "get", "--config=new.json", f"wal_005/{segment}.zst", "back")
    assert (workdir / "back").read_bytes() == wal.read(segment)
