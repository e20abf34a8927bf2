"""The fillers of instant restores and thin copies, which the soak keeps killing."""

import contextlib
import os
import signal

from support import processes

KILLS_A_SECOND = 0.3


def is_unfinished(cluster):
    return (cluster.data / "wal-c.fill").exists()


def _fillers(sandbox):
    return [pid for pid in sandbox.pids() if "\0fill\0--background" in processes.proc_file(pid, "cmdline")]


def keep_killing(sandbox, finished, note, random):
    """Each time it hits one filler or supervisor. A `wal-c fill` that the scenario waits for is spared."""
    while not finished.wait(random.expovariate(KILLS_A_SECOND)):
        if pids := _fillers(sandbox):
            processes.send(random.choice(pids), signal.SIGKILL)
            note("filler killed")


def _works_in(pid, directory):
    with contextlib.suppress(OSError):
        return os.path.samefile(f"/proc/{pid}/cwd", directory)


def destroy(sandbox, cluster):
    """Cluster.destroy for a node that may be lost during its fill. Nobody gives its hold on the backup up."""
    cluster.kill(wait_for_reaping=False)
    while pids := [pid for pid in _fillers(sandbox) if _works_in(pid, cluster.data)]:
        processes.kill_tree(pids[0])
    for guard in cluster.data.glob("*/wal-c.unfinished"):
        guard.rmdir()
    cluster.destroy()
