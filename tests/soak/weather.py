"""A store that is mostly a little unreliable, often very, and now and then down."""

import dataclasses
import threading
import time

from support.fault_proxy import FaultProxy, delay, drop_reply, error, hang, reset, reset_mid_body, stall_mid_body

STALL_TIMEOUT = 2
# The share of requests that fail, and the most seconds that this lasts.
SPELLS = [(0.01, 20), (0.01, 20), (0.01, 20), (0.1, 10), (0.1, 10), (1, 4)]


def briefly(stall):
    """Frees the connection's thread once the client has given up."""
    return lambda request: dataclasses.replace(stall(request), stall_seconds=STALL_TIMEOUT + 1)


FAULTS = {
    "503": (6, error(503, "SlowDown")),
    "500": (2, error(500, "InternalError")),
    "reset": (3, reset()),
    "reset after the store acted": (3, drop_reply()),
    "reset within the reply": (2, reset_mid_body()),
    "stall": (0.5, briefly(hang())),
    "stall within the reply": (0.5, briefly(stall_mid_body())),
    "carried out after the client gave up": (0.5, delay(STALL_TIMEOUT + 1)),
}


class Weather(FaultProxy):
    def __init__(self, minio, random, counts):
        super().__init__(minio)
        self._random, self._counts = random, counts
        self._share, self._until = 0, 0
        self._choosing = threading.Lock()
        self.on(None, None, self._strike)

    def _strike(self, request):
        with self._choosing:
            if time.monotonic() > self._until:
                self._share, seconds = self._random.choice(SPELLS)
                self._until = time.monotonic() + self._random.uniform(0, seconds)
                self.requests = []
            self._counts["store requests"] += 1
            if self._random.random() >= self._share:
                return None
            [name] = self._random.choices(list(FAULTS), [weight for weight, _ in FAULTS.values()])
            self._counts[f"store fault: {name}"] += 1
        return FAULTS[name][1](request)
