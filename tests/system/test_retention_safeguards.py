"""An expiry deletes no last way back, whether it removes only WAL or the cluster changes under it."""

import pytest

from support.backups import FIRST_PART, Gate, back_up, backup_names
from support.findings import first_part, flip
from support.marks import on_s3
from support.rivals import production, put, rows


@pytest.mark.parametrize("policy", ["--keep-full=1", "--keep-full=2 --keep-wal=1s", "--keep-window=1s"])
def test_the_wal_after_a_backup_that_stays_goes_only_once_a_later_one_is_read(clusters, walc, archive, policy):
    server = production(clusters, walc)
    if policy == "--keep-full=1":
        walc("backup-mark", *backup_names(walc))
    put(server, 2)
    newer = back_up(walc, server, *(["--incremental"] if "window" in policy else []))
    put(server, 3)
    server.sql("SELECT pg_sleep(1.5)")
    put(server, 4)
    flip(archive, first_part(archive, newer))
    assert f"{newer} is damaged" in walc("expire", *policy.split(), "--confirm").stderr
    assert rows(clusters.restore(walc, "--as-copy")) == [1, 2, 3, 4]


@on_s3
@pytest.mark.parametrize("change", ["rewind", "resolve"])
def test_an_expiry_stops_if_the_cluster_changes_while_it_reads(clusters, walc, archive, change):
    server = production(clusters, walc)
    server.sql("SELECT pg_create_restore_point('before')")
    put(server, 2)
    if change == "resolve":
        server.stop()
        server = clusters.restore(walc, "--to-name", "before", "--take-over")
    newer = back_up(walc, server)
    server.stop()
    with Gate(walc, archive, "GET", f"{newer}/{FIRST_PART}") as gate:
        job = gate.reached_by(gate.walc.start("expire", "--keep-full=1", "--confirm"))
        if change == "rewind":
            put(clusters.restore(walc, "--to-name", "before", "--take-over"), 7)
        else:
            walc("resolve", "--keep", 1)
        gate.open()
        assert "run this again" in job.wait(1).stderr
    assert rows(clusters.restore(walc, "--as-copy")) == ([1, 7] if change == "rewind" else [1, 2])
