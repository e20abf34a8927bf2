"""What others do to an unfinished directory, or to its backup, at the worst moment."""

import os

from support.fault_proxy import FaultProxy
from support.marks import on_s3
from support.unfinished import HOLDS, backed_up_source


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
