"""What the measurements share: the servers, the data, and the archives that earlier rows filled."""

import fcntl
import os
import shutil
import sys
from pathlib import Path

from bench.dataset import Dataset
from support.archive import S3Archive
from support.clusters import Clusters
from support.installations import newest_installation
from support.minio import MINIO_BINARY, Minio
from support.ports import free_port, is_listening
from support.processes import Process, run
from support.sandbox import Sandbox
from support.waiting import wait_until

DISK = Path("/var/tmp")
# S3 as seen from inside its region.
FAR_DELAY_MS, FAR_MB_PER_S = 30, 90


class Bench:
    """`cleanup` is an ExitStack that ends all this."""

    def __init__(self, options, cleanup):
        if not MINIO_BINARY:
            sys.exit("the benchmark needs MinIO")
        memory, disk = cleanup.enter_context(Sandbox()), cleanup.enter_context(Sandbox(DISK))
        self.minio = Minio(memory)
        far = self._start_slow_link(disk, self.minio.port, FAR_DELAY_MS)
        self.endpoints = {"near": self.minio.endpoint, "far": f"http://127.0.0.1:{far}"}
        self.options = options
        self._archives = {}

        postgres = newest_installation()
        parent = self._claim_kept_data(cleanup) if options.keep_data else disk.path
        directory = parent / f"pg{postgres.major}-{options.orders}-{options.segments}"
        self.data = Dataset(Clusters(disk, postgres), directory, options.orders, options.segments)
        cleanup.callback(self.data.cluster.stop)
        port = self.data.cluster.port
        self.server_ports = {"direct": port, "capped": self._start_slow_link(disk, port, delay_ms=0)}

    def _start_slow_link(self, sandbox, target_port, delay_ms):
        program, port = sandbox.path / "slowlink", free_port()
        if not program.exists():
            run("cc", "-O2", "-pthread", Path(__file__).with_name("slowlink.c"), "-o", program, env=sandbox.env)
        Process([program, port, target_port, delay_ms, FAR_MB_PER_S], env=sandbox.env)
        wait_until(lambda: is_listening(port), "the relay to start")
        return port

    @staticmethod
    def _claim_kept_data(cleanup):
        directory = DISK / f"wal-c-bench-{os.getuid()}"
        directory.mkdir(mode=0o700, exist_ok=True)
        if directory.lstat().st_uid != os.getuid():
            sys.exit(f"{directory} belongs to someone else")
        try:
            fcntl.flock(cleanup.enter_context(open(directory / "lock", "w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit(f"another benchmark is using {directory}")
        return directory

    def archive(self, tool, contents):
        """The archive in which `tool` last stored `contents`, if it has."""
        return self._archives.get((tool, contents))

    def forget_archive(self, tool, contents):
        if old := self._archives.pop((tool, contents), None):
            old.destroy()
            # MinIO empties its trash only every few minutes, by when it would have filled the memory.
            for trash in self.minio.data.glob(".minio.sys/tmp/.trash/*"):
                shutil.rmtree(trash, ignore_errors=True)

    def new_archive(self, tool, contents):
        self.forget_archive(tool, contents)
        self._archives[tool, contents] = S3Archive(self.minio)
        return self._archives[tool, contents]
