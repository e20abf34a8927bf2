"""Waiting for a condition instead of sleeping."""

import time


def wait_until(condition, what=None, timeout=60):
    """Poll `condition` and return its first true result. The timeout only guards against a hang."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or condition.__qualname__}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result
