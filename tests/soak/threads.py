"""Background work whose failure ends the run."""

import threading
from random import Random


class Threads:
    def __init__(self):
        self._failures = []

    def start(self, work, *arguments, random):
        """`work` gets a generator of its own as its last argument, seeded from `random`."""
        own = Random(random.random())

        def run():
            try:
                work(*arguments, own)
            except Exception as failure:
                self._failures.append(failure)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def check(self):
        if self._failures:
            raise self._failures[0]
