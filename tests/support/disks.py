"""A file system whose power a test can cut. disk_keeper.py lends it, and `./dev power-cuts` starts that."""

import os
import socket
from pathlib import Path

import pytest

from support.instant import kill_everything

KEEPER = os.environ.get("DISK_KEEPER")
needs_disks = [pytest.mark.may_skip, pytest.mark.skipif(not KEEPER, reason="only ./dev power-cuts has disks")]


class Disk:
    def __init__(self, kind):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(KEEPER)
            self._keeper = connection.makefile("rw")
        self.path = Path(self._ask(kind))

    def _ask(self, request):
        print(request, file=self._keeper, flush=True)
        answer = self._keeper.readline().strip()
        assert answer, f"the keeper of the disks failed at {request!r}"
        return answer

    def cut_power(self, server):
        """All that was not synced is lost. Returns with the disk mounted again and the server stopped."""
        kill_everything(server)
        self._ask("cut")
        self._ask("mount")
        (server.data / "postmaster.pid").unlink(missing_ok=True)

    def close(self):
        self._keeper.close()
