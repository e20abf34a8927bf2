"""A node that has only the public OpenPGP key, and so cannot read its own archive."""

import shutil
import time

import pytest

from support.archive import wal_key
from support.backups import BACKUPS, add_rows, back_up, backup_names, lose
from support.findings import flip, known_damage, known_sound
from support.health import check_of, status_of
from support.hooks import Node, history_line, record_starts, zstd
from support.numbered_rows import drill
from support.pgp import gnupg_in
from support.streaming import await_stored, start_receiver, streaming_primary, tail_ends
from support.wal_g import KEY
from support.waiting import wait_until


@pytest.fixture
def gpg(session_sandbox):
    return gnupg_in(session_sandbox)


@pytest.fixture
def blind(walc, gpg):
    return walc.with_env(**gpg.key().public_env)


@pytest.fixture
def reader(walc, gpg):
    return walc.with_env(**gpg.key().env)


def store_as_wal_g_would(gpg, archive, workdir, name, content):
    (plain := workdir / "plain").write_bytes(zstd(content))
    gpg("--output", workdir / "encrypted", "--recipient", gpg.key().fingerprint, "--encrypt", plain)
    archive.put(wal_key(name), (workdir / "encrypted").read_bytes())


def test_a_repeated_push_succeeds_and_other_content_is_refused(gpg, blind, reader, wal, archive, workdir):
    node = Node(blind.with_env(WALC_WORKER="off"), wal)
    first, second, third = wal.names[:3]
    store_as_wal_g_would(gpg, archive, workdir, first, wal.read(first))
    node.push(second)
    sound = archive.get(wal_key(second))
    node.push(second)
    # A standby's copy may have leftovers after the last record.
    node.push(second, wal.read(second)[:-8] + b"leftover")
    assert "secret key" in node.push(first, expect=1).stderr
    node.push(first, env=gpg.key().env)

    history = "00000002.history"
    node.push(history, history_line(1, 0x3000000))
    node.push(history)
    assert node.fetch(history) == history_line(1, 0x3000000)
    assert "different content" in node.push(history, history_line(1, 0x4000000), expect=1).stderr

    archive.put(wal_key(third), sound)
    assert "different content" in node.push(third, expect=1).stderr
    flip(archive, wal_key(second))
    assert "damaged" in node.push(second, expect=1).stderr

    # A shorter or longer copy of an unfinished segment is kept beside the first.
    name, content = wal.names[4], wal.read(wal.names[4])
    for cut in (2, 2, 3):
        node.push(name + ".partial", content[:record_starts(content)[cut]].ljust(len(content), b"\0"))
    assert len(archive.list("wal-c/partial/")) == 1


def test_it_backs_up_fails_over_and_expires(clusters, walc, blind, reader, archive, workdir):
    (local := workdir / "local.key").write_text("0123456789abcdef" * 4)
    old = add_rows(clusters.new(wal_segsize=1, autovacuum=False).archive_with(walc.with_env(**KEY)).start())
    back_up(walc.with_env(**KEY), old)
    old.archive_wal()
    blind, reader = blind.with_env(**KEY), reader.with_env(**KEY)
    old.archive_with(blind).archive_wal()
    back_up(blind, old)
    taken = blind("backup-push", "--incremental", "--json", on=old).json
    assert taken["method"] == "full" and "public" in taken["reason"]
    assert "cannot read its archive" in blind("check", on=old).stdout
    assert "public" in blind("verify", expect=1).stderr

    new, behind = (clusters.standby_of(old, restore_command=f"{walc.binary} wal-fetch %f %p") for _ in range(2))
    behind.configure(primary_conninfo="").restart()
    add_rows(old).archive_wal()
    old.stop()
    assert "has not received" in blind("promote", behind.data, on=behind, expect=1).stderr
    behind.destroy()
    assert "WARNING" not in blind("promote", new.data, on=new).stderr
    add_rows(new).archive_wal()
    assert archive.list("wal-c/terms/") and not check_of(blind, new).failed

    blind = blind.with_env(WALC_LOCAL_KEY_PATH=local)
    first = back_up(blind, new)
    taken = blind("backup-push", "--incremental", "--json", on=add_rows(new))
    assert "_D_" in taken.json["backup_name"] and "WARNING" not in taken.stderr
    second = back_up(blind, add_rows(new))
    last = back_up(blind, add_rows(new), "--incremental")
    for command in (["backup-fetch", workdir / "files", last], ["verify", last], ["events"],
                    ["merge", last, "--scratch", workdir], ["drill", "--pg-bin", clusters.postgres.bin]):
        assert "only the public" in blind(*command, expect=1).stderr
    assert "public" in blind("st", "cat", "--decrypt", f"{BACKUPS}{last}/index/startup.zst", expect=1).stderr
    # Nothing can be read back here, so two chains stay.
    blind("expire", "--keep-full", "1", "--confirm")
    assert {first, second, last} <= set(backup_names(blind)) and len(backup_names(blind)) <= 4
    assert not status_of(blind, new).failed and not known_damage(archive) and not known_sound(archive)

    expected = lose(new)
    reader("verify")
    blind("expire", "--keep-full", "1", "--confirm")
    assert backup_names(blind) == [second, last]
    assert clusters.restore(reader, "--instant", "--as-copy").fingerprint() == expected


def test_wal_gs_history_files_are_copied(gpg, blind, reader, wal, archive, workdir):
    blind("wal-push", wal.path(wal.names[0]), env={"WALC_WORKER": "off"})
    store_as_wal_g_would(gpg, archive, workdir, "00000002.history", history_line(1, 0x4000000))
    assert "check --store-only" in blind("wal-show", expect=1).stderr
    reader("check", "--store-only")
    assert blind("wal-show").stdout == reader("wal-show").stdout


def test_the_receiver_resumes_and_refuses_another_server(clusters, blind, reader, archive):
    primary = streaming_primary(clusters)
    twin = primary.data.with_name("twin")
    receiver = start_receiver(blind, primary, "--synchronous")
    back_up(blind, primary, "--with-wal")
    for between_segments in (True, False):
        add_rows(primary, rows=10)
        if between_segments:
            name = primary.switch_wal()
            wait_until(lambda: wal_key(name) in archive)
        await_stored(primary, receiver)
        receiver.kill()
        receiver = start_receiver(blind, primary, "--synchronous")
        assert "WARNING" not in receiver.stderr

    primary.stop()
    receiver.kill()
    shutil.copytree(primary.data, twin)
    receiver = start_receiver(blind, primary.start(), "--synchronous")
    await_stored(add_rows(primary, rows=10), receiver)
    expected = primary.fingerprint()
    receiver.kill()
    primary.destroy()
    other = add_rows(clusters.adopt(twin).start(), rows=500)
    assert "different content" in blind("wal-receive", "--slot", "wal_c", on=other, expect=1).stderr
    assert clusters.restore(reader, "--as-copy").fingerprint() == expected


def test_an_archive_that_only_wal_g_has_written(gpg, walc, blind, wal, archive, workdir):
    for name in wal.names[:2]:
        store_as_wal_g_would(gpg, archive, workdir, name, wal.read(name))
    for tool, words in [(walc, "no such key is set"), (walc.with_env(**gpg.key("rsa").public_env), "wrong key")]:
        assert words in tool("wal-push", wal.path(wal.names[2]), expect=1).stderr
    for command in (["status"], ["verify"], ["restore", workdir / "target"]):
        assert "only the public" in blind(*command, expect=1).stderr
    blind("expire", "--keep-full=1", "--confirm", expect=None)
    assert len(archive.list()) == 2
    blind("wal-push", wal.path(wal.names[2]))
    blind("check", "--store-only")
    blind("status")


@pytest.mark.thorough
def test_a_segment_that_is_whole_only_as_tails(clusters, blind, reader, archive):
    """The receiver died before it stored the segment, and cannot put the tails together."""
    primary = streaming_primary(clusters, wal_keep_size="16MB")
    receiver = start_receiver(blind, primary, "--synchronous")
    back_up(blind, primary, "--with-wal")
    for server_has_it in (True, False):
        primary.switch_wal()
        await_stored(add_rows(primary, rows=1), receiver)
        name = primary.value("SELECT pg_walfile_name(pg_current_wal_lsn())")
        archive.put(f"{wal_key(name)}/in-the-way", b"")
        primary.switch_wal()
        wait_until(lambda: max(tail_ends(archive, 1)) % (1 << 20) == 0)
        receiver.kill()
        shutil.rmtree(archive.path / wal_key(name))
        if not server_has_it:
            (primary.data / "pg_wal" / name).unlink()
        receiver = start_receiver(blind, add_rows(primary, rows=1), "--synchronous")
        wait_until(lambda: (wal_key(name) in archive) == server_has_it)
    expected = primary.fingerprint()
    receiver.kill()
    primary.destroy()
    assert clusters.restore(reader, "--as-copy").fingerprint() == expected


@pytest.mark.thorough
def test_a_backlog_from_before_a_failover_is_no_split(clusters, blind, archive, workdir):
    old = add_rows(clusters.new(wal_segsize=1, autovacuum=False).archive_with(blind).start())
    back_up(blind, old)
    new = clusters.standby_of(old)
    old.archive_wal()
    new.catch_up_with(old)
    new.configure(primary_conninfo="").restart()
    (gate := workdir / "closed").touch()
    old.configure(archive_command=f"test ! -e {gate} && {blind.binary} wal-push %p").restart()
    late = add_rows(old).switch_wal()
    # The store's times are compared in whole seconds.
    time.sleep(2)
    new.promote()
    add_rows(new).archive_wal()
    time.sleep(2)
    blind("wal-push", f"pg_wal/{late}", cwd=old.data)
    old.kill()
    assert status_of(blind, new)["split"] == "ok"


@pytest.mark.thorough
def test_init_and_restore_save_the_keys(gpg, clusters, walc, bare_walc, workdir):
    key = gpg.key()
    cluster = add_rows(clusters.new(wal_segsize=1, archive_mode="on").start())
    walc("init", "--pgp-key-path", key.public, on=cluster)
    back_up(bare_walc, cluster)
    expected = lose(cluster)
    env = {**key.env, "WALG_PGP_KEY_PATH": None, "WALG_PGP_KEY": key.secret.read_text()}
    walc("restore", workdir / "restored", "--as-copy", env=env)
    restored = clusters.adopt(workdir / "restored").start()
    restored.wait_for_promotion()
    assert restored.fingerprint() == expected


@pytest.mark.thorough
def test_the_local_key_resumes_a_backup(clusters, blind, reader, archive, workdir):
    cluster = clusters.new(wal_segsize=1, autovacuum=False).archive_with(blind).start()
    add_rows(cluster, "cold", 40000).sql("VACUUM FREEZE cold")
    backup = ["backup-push", "--part-size=2MB", "--json"]
    for secret_then, secret_now in [("a", "b"), ("b", "b")]:
        (local := workdir / "local.key").write_text(secret_then * 32)
        node, command = blind.with_env(WALC_LOCAL_KEY_PATH=local), cluster.value("SHOW archive_command")
        node(*backup, "--wal-timeout=0.3s", on=cluster.configure(archive_command=""), expect=1)
        cluster.configure(archive_command=command).archive_wal()
        local.write_text(secret_now * 32)
        assert (node(*backup, on=cluster).json["resumed"] > 0) == (secret_then == secret_now)
    assert "_D_" in back_up(node, add_rows(cluster), "--incremental")
    expected = lose(cluster)
    reader("verify")
    assert clusters.restore(reader, "--as-copy").fingerprint() == expected


@pytest.mark.thorough
def test_a_drill_without_the_key_is_not_recorded(gpg, clusters, walc, blind, archive, workdir):
    old = walc.with_env(**KEY)
    cluster = clusters.new(wal_segsize=1, autovacuum=False).archive_with(old).start()
    back_up(old, cluster)
    cluster.archive_wal()
    add_rows(cluster.archive_with(blind.with_env(**KEY)), rows=10).archive_wal()
    cluster.stop()
    # The last two open the backup, but not the WAL after it.
    for tool in [walc, walc.with_env(**gpg.key("rsa").env), old, blind.with_env(**KEY)]:
        assert "key" in drill(tool, clusters, expect=1).stderr
        assert "wal-c/last-drill.json" not in archive and not known_damage(archive)
