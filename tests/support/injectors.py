"""Ways to make a job fail at its Nth step, from outside the program.

`arm(kind, point)` sets the next fault, and `settle()` ends it. `start(*arguments)` runs wal-c into it, and so does a
server that is given `hook(arguments)`. Steps are counted over all those processes and what they leave running.
`met` names the step that failed, if they got that far.
"""

import errno
import shlex
import shutil
import signal
import struct
import sys
from pathlib import Path

from support import processes
from support.fault_proxy import FaultProxy, drop_reply, error, reset
from support.waiting import wait_until

WORKER_KILLED = "SIGKILL of the worker"


class Faults:
    """A subclass has the Runner `walc`, and sets the `variables` that lead wal-c into its fault."""

    def start(self, *arguments, env=None, **options):
        return self.walc.start(*arguments, env={**self.variables, **(env or {})}, **options)

    def hook(self, arguments):
        variables = [f"{name}={value}" for name, value in self.variables.items() if value is not None]
        return f"env {shlex.join(variables)} {self.walc.binary} {arguments}"


class StoreFaults(Faults, FaultProxy):
    KINDS = ["500 once", "reply lost once", "403 once", "500 lasting", "SIGKILL"]
    # A job must get over these by itself.
    HARMLESS = [*KINDS[:2], WORKER_KILLED]
    KINDS_WITH_WORKER = [*KINDS, WORKER_KILLED]

    def __init__(self, walc, archive):
        super().__init__(archive.minio)
        self.walc = walc
        self._setting, self._address = archive.via(self.endpoint).endpoint_setting
        # Google refuses a second write to one name within a second, with no fault of ours.
        self._least_patience = "3s" if archive.url.startswith("gs:") else "1ms"

    def arm(self, kind, point):
        failure = error(500, "InternalError")
        actions = [failure, drop_reply(), error(403, "AccessDenied"), failure]
        actions += [self._killer("wal-c"), self._killer("wal-c worker")]
        action = actions[self.KINDS_WITH_WORKER.index(kind)]

        def strike(request):
            self.met = self.met or f"{request.method} {request.target}"
            return action(request)

        lasts = "lasting" in kind
        self.met = None
        self.variables = {self._setting: self._address, "WALC_RETRY_TIMEOUT": self._least_patience if lasts else None}
        self.clear()
        self._rule = self.on(None, None, strike, nth=point, times=None if lasts else 1)

    def settle(self):
        """Also waits for what a dead job had on its way to the store."""
        self._rule.times = 0
        wait_until(lambda: all(request.body is None for request in self.seen()), "the last requests to end")

    def _killer(self, name):
        def kill(request):
            """The store carries the request out. To die before that is to die after the one before."""
            request.forward()
            for pid in processes.named(processes.started_with(f"{self._setting}={self._address}\0"), name):
                processes.send(pid, signal.SIGKILL)
            return reset()(request)

        return kill


class FileFaults(Faults):
    """By failing_files.c. Its SIGKILL hits whichever process takes the step, so the worker too."""

    KINDS = KINDS_WITH_WORKER = ["ENOSPC once", "EIO once", "ENOSPC lasting", "EIO lasting", "SIGKILL"]
    HARMLESS = []

    def __init__(self, walc):
        self.walc = walc
        self._mark, self._count = walc.cwd / "met", walc.cwd / "calls"
        preloading = walc.with_library("failing_files.c").env
        self._library = {name: preloading[name] for name in ("LD_PRELOAD", "ASAN_OPTIONS")}

    def arm(self, kind, point):
        self._mark.unlink(missing_ok=True)
        # A new file, which no process of an earlier run counts in.
        self._count.unlink(missing_ok=True)
        self._count.write_bytes(struct.pack("l", 0))
        code = 0 if kind == "SIGKILL" else getattr(errno, kind.split()[0])
        self.variables = {
            **self._library, "FAULT_MARK": self._mark, "FAULT_COUNT": self._count,
            "FAULT_AT": point, "FAULT_ERRNO": code, "FAULT_LASTS": "lasting" in kind or None,
        }

    @property
    def met(self):
        # Another thread may be killed or exit between making the mark and filling it.
        return (self._mark.read_text() or "a call") if self._mark.exists() else None

    def settle(self):
        with open(self._count, "r+b") as count:
            count.write(struct.pack("l", -(1 << 60)))


class SshFaults(Faults):
    """By faulty_ssh.py. Its SIGKILL hits whichever process made the request."""

    KINDS = KINDS_WITH_WORKER = ["reply lost once", "denied once", "replies lost lasting", "SIGKILL"]
    HARMLESS = KINDS[:1]

    def __init__(self, walc):
        self.walc, self._folder = walc, walc.cwd / "faulty"
        self._folder.mkdir()
        script = Path(__file__).with_name("faulty_ssh.py")
        (self._folder / "ssh").write_text(f'#!/bin/sh\nexec {sys.executable} -S {script} "$@"\n')
        (self._folder / "ssh").chmod(0o755)

    def arm(self, kind, point=0, request_type=0):
        (self._folder / "met").unlink(missing_ok=True)
        (self._folder / "count").write_text("")
        self.variables = {
            "PATH": f"{self._folder}:{self.walc.env['PATH']}", "REAL_SSH": shutil.which("ssh"), "FAULT_KIND": kind,
            "FAULT_AT": point, "FAULT_TYPE": request_type, "FAULT_COUNT": self._folder / "count",
            "FAULT_MARK": self._folder / "met", "WALC_RETRY_TIMEOUT": "1ms" if "lasting" in kind else None,
        }
        return self.walc.with_env(**self.variables)

    @property
    def met(self):
        return "a request" if (self._folder / "met").exists() else None

    def settle(self):
        (self._folder / "count").unlink()
