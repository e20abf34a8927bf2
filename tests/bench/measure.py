"""Wall time, CPU time and memory of a piece of work, including all processes that it detaches."""

import contextlib
import ctypes
import os
import resource
import signal
import threading
import time
from dataclasses import dataclass, field

from support import processes

PR_SET_CHILD_SUBREAPER = 36
SAMPLE_SECONDS = 0.025


@dataclass
class Usage:
    wall: float = 0
    cpu: float = 0
    peak_mib: float = 0
    size: int = 0  # Of the data that was worked on.
    started: float = 0
    # For each of wal-c's commands that ran, such as "fill", the peak of its largest process.
    command_peak_mib: dict = field(default_factory=dict)

    def restart_clock(self):
        self.started = time.monotonic()

    def stop_clock(self):
        self.wall = self.wall or time.monotonic() - self.started

    def __str__(self):
        return f"{self.wall:.2f} s, {self.cpu:.2f} s of CPU, {self.peak_mib:.0f} MiB"


def adopt_orphans():
    """Become the parent of whatever detaches, since only a parent is told a process's CPU time."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "prctl")


def _reap_zombies():
    for pid in processes.children_of(os.getpid()):
        # A server's own thread may have got there first.
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def peak_mib(pid):
    after = processes.proc_file(pid, "status").partition("VmHWM:")[2]
    return int(after.split()[0]) / 1024 if after else 0


class _Descendants:
    """Those that we start from now on, which leaves out the servers and their children."""

    def __init__(self):
        self._seen = set(processes.all_pids())
        self.pids = set()
        self.peak_mib = 0
        self.command_peak_mib = {}

    def sample(self):
        present = set(processes.all_pids())
        for pid in sorted(present - self._seen):
            if processes.parent_of(pid) in (os.getpid(), *self.pids):
                self.pids.add(pid)
        self._seen = present
        self.pids &= present
        # Between vfork and exec, a child shows the memory of this interpreter.
        names = {pid: processes.proc_file(pid, "comm") for pid in self.pids}
        peaks = {pid: peak_mib(pid) for pid, name in names.items() if not name.startswith("python")}
        self.peak_mib = max(self.peak_mib, sum(peaks.values()))
        for pid in peaks:
            if names[pid].startswith("wal-c"):
                for command in processes.proc_file(pid, "cmdline").split("\0")[1:2]:
                    self.command_peak_mib[command] = max(self.command_peak_mib.get(command, 0), peaks[pid])

    def end(self):
        self.sample()
        while self.pids:
            for pid in self.pids:
                processes.send(pid, signal.SIGKILL)
            time.sleep(0.005)
            _reap_zombies()
            self.sample()


@contextlib.contextmanager
def measured(size=0):
    """Yield a Usage that is filled in afterwards. Processes that outlive the block are ended and counted."""
    _reap_zombies()
    usage, descendants, finished = Usage(size=size), _Descendants(), threading.Event()

    def watch():
        while not finished.wait(SAMPLE_SECONDS):
            descendants.sample()

    watcher = threading.Thread(target=watch)
    watcher.start()
    cpu = _cpu_of_children()
    usage.restart_clock()
    try:
        yield usage
    finally:
        usage.stop_clock()
        finished.set()
        watcher.join()
        descendants.end()
        usage.cpu = _cpu_of_children() - cpu
        usage.peak_mib, usage.command_peak_mib = descendants.peak_mib, descendants.command_peak_mib
