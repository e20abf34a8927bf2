"""The root side of the power cuts: lends file systems on loop devices to tests, which run unprivileged.

    disk_keeper.py FOLDER UID

It listens on FOLDER/socket, which only that user can use, until its standard input closes. A connection stands for one
disk. Its first line names the kind of file system, and later lines are "cut" or "mount". Each is answered with the
mount point. The disk is removed when the connection closes. A client never names a path.
"""

import contextlib
import fcntl
import os
import signal
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

SIZE = 1 << 30
MAKERS = {
    "ext4": ["mkfs.ext4", "-q", "-E", "nodiscard,lazy_journal_init=1"],
    "xfs": ["mkfs.xfs", "-q", "-K"],
}
# Nothing in a data directory may need to be executed. Nor should ext4 commit its journal before it is asked to.
OPTIONS = {"ext4": "loop,noexec,nosuid,nodev,noinit_itable,commit=300", "xfs": "loop,noexec,nosuid,nodev"}
# The same on both file systems: stop at once, and write neither the data nor the log.
FS_IOC_SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, 2


class Disk:
    def __init__(self, folder, kind, owner):
        self.kind, self.owner = kind, owner
        self.point = Path(tempfile.mkdtemp(dir=folder))
        self.image = self.point.with_suffix(".img")

    def create(self):
        with open(self.image, "xb") as image:
            image.truncate(SIZE)
        subprocess.run([*MAKERS[self.kind], self.image], check=True)
        self._mount()
        os.chown(self.point, self.owner, -1)
        os.chmod(self.point, 0o700)
        subprocess.run(["sync", "--file-system", self.point], check=True)

    def cut(self):
        fd = os.open(self.point, os.O_RDONLY | os.O_DIRECTORY)
        try:
            # On the mere mount point, this would shut down the machine's own file system.
            if os.fstat(fd).st_dev == self.point.parent.stat().st_dev:
                raise RuntimeError(f"{self.point} is not mounted")
            fcntl.ioctl(fd, FS_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING))
        finally:
            os.close(fd)

    def mount(self):
        """Again. The client has ended all that used it."""
        subprocess.run(["umount", self.point], check=True)
        self._mount()

    def _mount(self):
        subprocess.run(["mount", "-t", self.kind, "-o", OPTIONS[self.kind], self.image, self.point], check=True)

    def remove(self):
        subprocess.run(["umount", "--lazy", "--quiet", self.point])
        self.image.unlink(missing_ok=True)
        self.point.rmdir()


class Lender(socketserver.StreamRequestHandler):
    def handle(self):
        requests = (line.decode().strip() for line in self.rfile)
        disk = Disk(self.server.folder, next(requests), self.server.owner)
        try:
            disk.create()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(f"{disk.point}\n".encode())
                for request in requests:
                    {"cut": disk.cut, "mount": disk.mount}[request]()
                    self.wfile.write(f"{disk.point}\n".encode())
        finally:
            disk.remove()


def serve(folder, owner):
    # It must outlive an interrupted run, to unmount its disks.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.umask(0o077)
    with socketserver.ThreadingUnixStreamServer(str(folder / "socket"), Lender) as server:
        server.folder, server.owner = folder, owner
        os.chown(folder / "socket", owner, -1)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sys.stdin.read()
        server.shutdown()
    (folder / "socket").unlink()


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))
