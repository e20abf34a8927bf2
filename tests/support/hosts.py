"""Several machines that have nothing in common but the archive.

    east, west = hosts("east"), hosts("west", skew=-3600)
    primary = clusters.new("primary", wal_segsize=1).archive_with(east.walc).start()
    east.cut_off()
    restored = clusters.restore(west.walc)
    east.reconnect()
    east.lose()

A server belongs to the host whose Runner it archives with, or was restored by.
"""

import copy
import shutil
import signal

from support import processes
from support.archive import DirectoryArchive
from support.fault_proxy import FaultProxy, reset


class Mount:
    """A host's own way to a directory archive. While it is cut, every path through it fails with ELOOP."""

    def __init__(self, archive, link):
        self._link, self._target = link, archive.path.parent
        self.archive = copy.copy(archive)
        self.archive.url = str(link / archive.path.name)
        self.archive.env = {"WALC_ARCHIVE": self.archive.url}
        self.set(cut=False)

    def set(self, cut):
        staged = self._link.with_suffix(".new")
        staged.symlink_to(self._link if cut else self._target)
        staged.replace(self._link)

    def close(self):
        pass


class Uplink(FaultProxy):
    """A host's own way to a bucket. While it is cut, every request meets a reset."""

    def __init__(self, archive):
        super().__init__(archive.minio)
        self.archive = archive.via(self.endpoint)
        self._cut = False
        self.on(None, None, lambda request: reset()(request) if self._cut else None)

    def set(self, cut):
        self._cut = cut


class Host:
    """Has its own name, clock, home, runtime directory and way to the store. `walc` runs on it.

    `skew` is how many seconds its wall clock is ahead. On S3, `route` is a FaultProxy of its own.
    """

    def __init__(self, walc, archive, name, skew=0):
        self.name = name
        self.skew = skew
        self.is_cut_off = False
        self.path = walc.cwd / f"{name}.host"
        self._home, self._runtime_dir = self.path / "home", self.path / "run"
        for directory in (self._home, self._runtime_dir):
            directory.mkdir(mode=0o700, parents=True)
        on_disk = isinstance(archive, DirectoryArchive)
        self.route = Mount(archive, self.path / "mount") if on_disk else Uplink(archive)
        self.walc = walc.with_library("other_host.c").using(self.route.archive).with_env(
            HOME=self._home, WALC_RUNTIME_DIR=self._runtime_dir,
            HOST_NAME=name, HOST_SKEW=skew, HOST_SHARED=archive.path if on_disk else None,
        )

    def set_clock(self, skew):
        """For what `walc` starts from now on."""
        self.skew = skew
        self.walc = self.walc.with_env(HOST_SKEW=skew)

    def cut_off(self):
        """Nothing on it reaches the store. wal-c retries for 90 s, unless WALC_RETRY_TIMEOUT is set."""
        self.is_cut_off = True
        self.route.set(cut=True)

    def reconnect(self):
        self.is_cut_off = False
        self.route.set(cut=False)

    def pids(self):
        """Hooks, workers, watchers, commands and postmasters. Backends overwrite their environment."""
        return processes.started_with(f"HOME={self._home}\0")

    def lose(self, *clusters):
        """Pull the plug: all on it dies at once, and no term is given up. Its disk stays.

        Name its servers, so that their locks are cleared and they can start again.
        """
        for pid in self.pids():
            processes.send(pid, signal.SIGSTOP)
        for cluster in clusters:
            cluster.kill(wait_for_reaping=False)
        while pids := self.pids():
            processes.kill_tree(pids[0])
        shutil.rmtree(self._runtime_dir)
        self._runtime_dir.mkdir(mode=0o700)
