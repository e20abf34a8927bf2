"""What others do to an unfinished directory, or to its backup, at the worst moment."""

import os
import threading

from support.fault_proxy import FaultProxy
from support.instant import FillFaults, kill_everything
from support.marks import on_s3
from support.unfinished import HOLDS, backed_up_source
from support.waiting import wait_until


@on_s3
def test_no_server_starts_on_a_backup_whose_removal_began_before_the_hold(walc, clusters, archive, workdir):
    source = backed_up_source(walc, clusters)
    source.stop()
    [sentinel] = [key for key in archive.list() if key.endswith("_backup_stop_sentinel.json")]
    state_at_hold = []

    def expire_meanwhile(_):
        state_at_hold.extend(os.listdir(workdir / "late/wal-c.fill"))
        archive.delete(sentinel)

    with FaultProxy(archive.minio) as proxy:
        proxy.on("PUT", HOLDS, expire_meanwhile)
        restore = walc.using(archive.via(proxy.endpoint))
        failure = restore("restore", workdir / "late", "--instant", "--as-copy", "--no-start", expect=1)
    assert f"backup {source.backup} has just been deleted" in failure.stderr
    assert not (workdir / "late/global/pg_control").exists()
    # Without these, nothing could give up the hold of a restore that is killed.
    assert {"settings", "source.json"} <= set(state_at_hold)


def test_the_start_after_a_crash_syncs_side_files_that_have_no_new_bit(instant, walc):
    """Replay does not repeat a change that it finds made, so nothing else would make that durable."""
    faults = FillFaults(walc)
    server = instant.thin("--set=fsync=on", walc=faults.walc)
    server.sql("DELETE FROM ledger WHERE ctid = '(100,1)'", "CHECKPOINT")
    kill_everything(server)
    faults.arm("postgres", "stall")
    start = threading.Thread(target=server.start)
    start.start()
    wait_until(lambda: faults.met("postgres", "stall") or not start.is_alive(), "a sync")
    log = server.log
    faults.disarm("postgres", "stall")
    start.join()
    assert faults.met("postgres", "stall") and "automatic recovery in progress" not in log
