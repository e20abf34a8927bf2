"""A server that has archived before never starts a new archive where its own has vanished."""

import shutil

import pytest

from support.archive import DirectoryArchive
from support.marks import on_s3
from support.rivals import production, put, rows
from support.streaming import await_stored, ledger, start_receiver, streaming_primary
from support.waiting import wait_until


class Disk:
    """A mount point, which is an empty directory while the disk is not mounted."""

    def __init__(self, point):
        self.point, self._aside = point, point.with_name("unmounted")
        point.mkdir()

    def unmount(self):
        self.point.rename(self._aside)
        self.point.mkdir()

    def mount(self):
        assert [path for path in self.point.rglob("*") if path.is_file()] == []
        shutil.rmtree(self.point)
        self._aside.replace(self.point)


@pytest.fixture
def disk(workdir):
    return Disk(workdir / "mount")


@pytest.mark.parametrize("folder", ["prod", "."])
@pytest.mark.parametrize("worker", ["on", "off"])
def test_nothing_is_written_into_a_bare_mount_point(bare_walc, clusters, disk, folder, worker):
    walc = bare_walc.using(DirectoryArchive(disk.point / folder)).with_env(WALC_WORKER=worker)
    server = production(clusters, walc)
    disk.unmount()
    server.sql("INSERT INTO t VALUES (2)")
    server.switch_wal()
    wait_until(lambda: "has vanished" in server.log)
    assert "has vanished" in walc("backup-push", server.data, on=server, expect=1).stderr
    assert "has vanished" in walc("check", on=server, expect=1).stderr
    disk.mount()
    put(server, 3)
    assert rows(clusters.restore(walc, "--as-copy")) == [1, 2, 3]


def test_a_receiver_writes_nothing_into_a_bare_mount_point(bare_walc, clusters, disk):
    walc = bare_walc.using(DirectoryArchive(disk.point / "prod"))
    server = streaming_primary(clusters)
    receiver = start_receiver(walc, server)
    walc("backup-push", server.data, on=server)
    disk.unmount()
    server.sql("INSERT INTO ledger DEFAULT VALUES")
    wait_until(lambda: "has vanished" in receiver.stderr)
    receiver.kill()
    assert "has vanished" in walc("wal-receive", on=server, expect=1).stderr
    disk.mount()
    await_stored(server, start_receiver(walc, server))
    assert ledger(clusters.restore(walc, "--as-copy")) == {1}


@on_s3
def test_an_emptied_bucket_is_begun_again_only_by_init(walc, clusters, archive):
    walc = walc.with_env(WALC_WORKER="off")
    server = production(clusters, walc)
    for key in archive.list():
        archive.delete(key)
    server.switch_wal()
    wait_until(lambda: "has vanished" in server.log)
    assert archive.list() == []
    walc("init", "--force", on=server)
    put(server, 2)
    walc("backup-push", server.data, on=server)
    assert rows(clusters.restore(walc, "--as-copy")) == [1, 2]
