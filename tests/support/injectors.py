"""Two ways to make a job fail at its Nth step, from outside the program.

`arm(kind, point)` sets the next fault. `start(*arguments)` runs wal-c into it, and `met` then names the step that
failed, if the job got that far.
"""

import errno
import signal
import threading

from support.fault_proxy import FaultProxy, drop_reply, error, reset
from support.waiting import wait_until


class StoreFaults(FaultProxy):
    KINDS = ["500 once", "reply lost once", "403 once", "500 lasting", "SIGKILL"]
    # A job must get over these by itself.
    HARMLESS = KINDS[:2]

    def __init__(self, walc, archive):
        super().__init__(archive.minio)
        self._walc = walc.using(archive.via(self.endpoint))
        self._started = threading.Event()

    def arm(self, kind, point):
        failure = error(500, "InternalError")
        actions = [failure, drop_reply(), error(403, "AccessDenied"), failure, self._kill]
        action = actions[self.KINDS.index(kind)]

        def strike(request):
            self.met = self.met or f"{request.method} {request.target}"
            return action(request)

        self.met, self._lasts = None, "lasting" in kind
        self._started.clear()
        self.clear()
        self.on(None, None, strike, nth=point, times=None if self._lasts else 1)

    def start(self, *arguments, **options):
        self._job = self._walc.start(*arguments, env={"WALC_RETRY_TIMEOUT": "1ms"} if self._lasts else {}, **options)
        self._started.set()
        return self._job

    def settle(self):
        """Wait for what a dead job had on its way to the store."""
        wait_until(lambda: all(request.body is None for request in self.seen()), "the last requests to end")

    def _kill(self, request):
        """The store carries the request out. To die before that is to die after the one before."""
        request.forward()
        self._started.wait()
        self._job.signal(signal.SIGKILL)
        return reset()(request)


class FileFaults:
    """By failing_files.c."""

    KINDS = ["ENOSPC once", "EIO once", "ENOSPC lasting", "EIO lasting", "SIGKILL"]
    HARMLESS = []

    def __init__(self, walc):
        self._mark = walc.cwd / "met"
        self._walc = walc.with_library("failing_files.c").with_env(FAULT_MARK=self._mark)

    def arm(self, kind, point):
        self._mark.unlink(missing_ok=True)
        code = 0 if kind == "SIGKILL" else getattr(errno, kind.split()[0])
        self._fault = {"FAULT_AT": point, "FAULT_ERRNO": code, "FAULT_LASTS": "lasting" in kind or None}

    def start(self, *arguments, **options):
        return self._walc.start(*arguments, env=self._fault, **options)

    @property
    def met(self):
        # Another thread may be killed or exit between making the mark and filling it.
        return (self._mark.read_text() or "a call") if self._mark.exists() else None

    def settle(self):
        pass
