"""A private directory and environment, and the end of all that was started in them."""

import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

from support import processes
from support.waiting import wait_until

SANITIZER_EXIT_CODE = 99
DISK = Path("/var/tmp")


def scratch_root(room=4 << 30):
    """Where to work: on tmpfs if it has `room` bytes free."""
    if os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free >= room:
        return Path("/dev/shm")
    return Path(tempfile.gettempdir())


class Sandbox:
    """`path` is short, because the name of a socket is limited to 107 bytes."""

    def __init__(self, parent=None):
        self.path = Path(tempfile.mkdtemp(prefix="wal-c.", dir=parent or scratch_root()))
        self.home = self.path / "home"
        self.runtime_dir = self.path / "run"
        for directory in (self.home, self.runtime_dir):
            directory.mkdir(mode=0o700)
        # Nobody sees the stderr or the exit code of a detached worker, so reports go to files.
        sanitizer = f"log_path={self.path}/sanitizer:exitcode={SANITIZER_EXIT_CODE}"
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(self.home),
            "LC_ALL": "C",
            "TZ": "UTC",
            # Keeps libpq's default away from any real server on this machine.
            "PGHOST": str(self.path),
            "PGUSER": "postgres",
            "PGDATABASE": "postgres",
            "AWS_EC2_METADATA_DISABLED": "true",
            "WALC_RUNTIME_DIR": str(self.runtime_dir),
            # Up to GCC 13, the leak check misjudges a loaded library's thread-local block at some addresses,
            # and crashes: https://github.com/google/sanitizers/issues/1322
            "ASAN_OPTIONS": f"{sanitizer}:intercept_tls_get_addr=0",
            "TSAN_OPTIONS": f"{sanitizer}:atexit_sleep_ms=0:second_deadlock_stack=1",
            "UBSAN_OPTIONS": f"{sanitizer}:print_stacktrace=1",
        }

    def pids(self):
        return processes.started_with(f"={self.path}/")

    def workers(self):
        """The pids of the resident wal-c workers that were started from here."""
        return processes.named(self.pids(), "wal-c worker")

    def watchers(self):
        return processes.named(self.pids(), "wal-c watcher")

    def end_processes(self):
        # Workers and watchers get the chance to exit in order, since that is when leaks are reported.
        residents = processes.named(self.pids(), *processes.RESIDENTS)
        for pid in residents:
            processes.send(pid, signal.SIGTERM)
            processes.send(pid, signal.SIGCONT)
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not any(map(processes.is_alive, residents)), timeout=3)
        while pids := self.pids():
            processes.kill_tree(pids[0])

    def sanitizer_reports(self):
        return "".join(report.read_text(errors="replace") for report in self.path.glob("sanitizer.*"))

    def remove(self):
        if processes.run("rm", "-rf", self.path, expect=None).returncode != 0:
            # Tests take permissions away to provoke errors.
            processes.run("chmod", "-R", "u+rwX", self.path, expect=None)
            shutil.rmtree(self.path)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end_processes()
        self.remove()
