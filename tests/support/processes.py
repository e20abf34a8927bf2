"""Running programs, and finding and ending the processes that they leave."""

import contextlib
import json
import os
import resource
import shlex
import signal
import subprocess
import tempfile
import threading
from dataclasses import dataclass

from support.waiting import wait_until

# The names of the processes that a hook leaves behind.
RESIDENTS = ("wal-c worker", "wal-c watcher")


@dataclass
class Result:
    returncode: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


class Process:
    """A program running in the background. Variables whose value is None are left out of `env`."""

    def __init__(self, command, env=None, **popen_options):
        self.command = [str(word) for word in command]
        if env is not None:
            env = {name: str(value) for name, value in env.items() if value is not None}
        # Files, unlike pipes, neither fill up nor stay open for as long as a detached child lives.
        self._stdout, self._stderr = (tempfile.TemporaryFile("a+b") for _ in range(2))
        options = {"stdin": subprocess.DEVNULL, "stdout": self._stdout, "stderr": self._stderr}
        self._popen = subprocess.Popen(self.command, env=env, **{**options, **popen_options})
        self.pid = self._popen.pid

    @property
    def running(self):
        return self._popen.poll() is None

    @property
    def stderr(self):
        """What it has logged so far."""
        return _contents(self._stderr)

    def reap_in_background(self):
        """So that its pid is gone as soon as it ends."""
        threading.Thread(target=self._popen.wait, daemon=True).start()

    def signal(self, number):
        self._popen.send_signal(number)

    def kill(self):
        self._popen.kill()
        return self.wait(expect=None)

    def wait(self, expect=0):
        """Return its Result, asserting the exit code: one, a collection of them, or None for any."""
        __tracebackhide__ = True
        result = Result(self._popen.wait(), _contents(self._stdout), self.stderr)
        if expect is not None and result.returncode not in ([expect] if isinstance(expect, int) else expect):
            raise AssertionError(
                f"{shlex.join(self.command)}\nexited with {result.returncode}, not {expect}\n"
                f"{result.stdout[-4000:]}{result.stderr[-8000:]}"
            )
        return result


def run(*command, expect=0, **options):
    """Run a program to its end; see Process and Process.wait."""
    __tracebackhide__ = True
    return Process(command, **options).wait(expect)


def _contents(file):
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")


def proc_file(pid, name):
    """A file of /proc/PID, or nothing if the process has gone or is not ours."""
    try:
        # Each test scans all processes several times, and pathlib would triple the cost.
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _state_and_parent(pid):
    fields = proc_file(pid, "stat").rpartition(")")[2].split()
    return (fields[0], int(fields[1])) if fields else ("X", 0)


def all_pids():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def is_alive(pid):
    return _state_and_parent(pid)[0] not in "XZ"


def parent_of(pid):
    return _state_and_parent(pid)[1]


def children_of(*parents):
    return [pid for pid in all_pids() if parent_of(pid) in parents]


def started_with(text):
    """The processes whose environment holds `text`, which finds them even after they detach."""
    return [pid for pid in all_pids() if text in proc_file(pid, "environ")]


def named(pids, *names):
    return [pid for pid in pids if proc_file(pid, "comm").rstrip("\n") in names]


def send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def kill_tree(root):
    """SIGKILL a process and its descendants, frozen first so that none can fork or react."""
    family, generation = [], [root]
    while generation:
        for pid in generation:
            send(pid, signal.SIGSTOP)
        family += generation
        generation = children_of(*generation)
    for pid in family:
        send(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, family)), f"processes {family} to die")


def open_files(limit):
    """A `preexec_fn` that sets this limit."""
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
