"""Losses that nothing in the archive follows, and a standby that could wait for ever or take a wrong turn."""

import signal

from support.archive import wal_key
from support.backups import backup_names
from support.hooks import Node, fill_archive
from support.rivals import production, refused_restore
from support.streaming import TAILS, await_stored, start_receiver, streaming_primary


def test_a_copy_knows_that_its_sources_last_segment_is_lost(clusters, walc, archive, new_archive):
    server = production(clusters, walc)
    last = server.archive_wal()
    server.destroy()
    archive.delete(wal_key(last))
    second = new_archive()
    assert last in "".join(walc("copy", "--to", second.url, "--json", expect=3).json["problems"])
    assert "has a gap" in refused_restore(clusters, walc.using(second))


def test_a_receiver_that_ends_says_how_far_it_stored(clusters, walc, archive):
    server = streaming_primary(clusters)
    receiver = start_receiver(walc, server, "--synchronous")
    walc("backup-push", server.data, on=server)
    server.sql("INSERT INTO ledger DEFAULT VALUES")
    await_stored(server, receiver)
    server.destroy()
    receiver.signal(signal.SIGTERM)
    receiver.wait()
    walc("verify")
    for key in archive.list(TAILS):
        archive.delete(key)
    assert "has a gap" in refused_restore(clusters, walc)


def test_a_standby_whose_backup_needs_damaged_wal_fails(clusters, walc, archive):
    production(clusters, walc)
    [name] = backup_names(walc)
    archive.put(wal_key(name.removeprefix("base_")), b"damaged")
    assert "which the backup needs, is damaged" in refused_restore(clusters, walc, "--standby")


def test_a_parents_segment_that_arrives_between_two_requests_is_not_served(walc, wal):
    name = wal.names[1]
    fill_archive(walc, wal, wal.names[:1])
    standby = Node(walc, wal, "standby", empty=True, standby=True)
    standby.fail_to_fetch(f"00000002{name[8:]}", expect=74)
    fill_archive(walc, wal, [name])
    standby.fail_to_fetch(name, expect=74)
    assert standby.fetch(name) == wal.read(name)
