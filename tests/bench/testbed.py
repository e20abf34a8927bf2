"""What the measurements share: the servers, the data, and the archives that earlier rows filled."""

import fcntl
import os
import shutil
import signal
import sys
from functools import cached_property
from pathlib import Path

from bench.dataset import Dataset, SmallFiles
from bench.tools import FLOOR
from support.archive import S3Archive
from support.clusters import Clusters
from support.installations import newest_installation
from support.minio import MINIO_BINARY, Minio
from support.ports import free_port, is_listening
from support.processes import Process, run
from support.sandbox import DISK, Sandbox
from support.waiting import wait_until

# S3 as seen from inside its region.
FAR_DELAY_MS, FAR_MB_PER_S = 30, 90


class Relay:
    """slowlink.c."""

    def __init__(self, program, env, target_port, delay_ms, mb_per_s):
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self._process = Process([program, self.port, target_port, delay_ms, mb_per_s], env=env)
        wait_until(lambda: is_listening(self.port), "the relay to start")

    def downloaded(self):
        """The bytes that it has carried towards its clients so far."""
        reports = self._process.stderr.count("\n")
        self._process.signal(signal.SIGUSR1)
        wait_until(lambda: self._process.stderr.count("\n") > reports, "the relay to report")
        return int(self._process.stderr.split()[-1])

    def stop(self):
        self._process.kill()


class Bench:
    """`cleanup` is an ExitStack that ends all this."""

    def __init__(self, options, cleanup):
        if not MINIO_BINARY:
            sys.exit("the benchmark needs MinIO")
        self.options, self._cleanup, self._archives = options, cleanup, {}
        self._disk = cleanup.enter_context(Sandbox(DISK))
        self._data_parent = self._claim_kept_data(cleanup) if options.keep_data else self._disk.path
        FLOOR.binary = self.compiled("floor.c", "-lcurl", "-lzstd", "-lxxhash")
        self.minio = Minio(cleanup.enter_context(Sandbox()))
        self.endpoints = {"near": self.minio.endpoint, "far": f"http://127.0.0.1:{self.start_relay(self.minio.port)}"}
        self.data = self._start_data(Dataset)
        port = self.data.cluster.port
        self.server_ports = {"direct": port, "capped": self.start_relay(port, delay_ms=0)}

    def _start_data(self, kind, divisor=1):
        postgres, orders, segments = newest_installation(), self.options.orders // divisor, self.options.segments
        directory = self._data_parent / f"{kind.__name__.lower()}-pg{postgres.major}-{orders}-{segments}"
        data = kind(Clusters(self._disk, postgres), directory, orders, segments)
        self._cleanup.callback(data.cluster.stop)
        return data

    @cached_property
    def small_files(self):
        return self._start_data(SmallFiles)

    @cached_property
    def tenth(self):
        return self._start_data(Dataset, divisor=10)

    def seconds(self, in_full):
        """How long to keep a load up. A run with few segments is only a smoke test."""
        return in_full * min(1, self.options.segments / 40)

    @cached_property
    def _secure_minio(self):
        sandbox = self._cleanup.enter_context(Sandbox())
        minio = Minio(sandbox, tls=True)
        self.endpoints["tls"] = f"https://localhost:{self.start_relay(minio.port)}"
        return minio

    def compiled(self, source, *options):
        output = self._disk.path / Path(source).stem
        if not output.exists():
            run("cc", "-O2", "-pthread", Path(__file__).with_name(source), "-o", output, *options, env=self._disk.env)
        return output

    def start_relay(self, target_port, delay_ms=FAR_DELAY_MS, mb_per_s=FAR_MB_PER_S):
        return self.relay(target_port, delay_ms, mb_per_s).port

    def relay(self, target_port, delay_ms=FAR_DELAY_MS, mb_per_s=FAR_MB_PER_S):
        return Relay(self.compiled("slowlink.c"), self._disk.env, target_port, delay_ms, mb_per_s)

    def reached(self, archive, link):
        return archive.via(self.endpoints[link])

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
            self.remove_archive(old)

    @staticmethod
    def remove_archive(archive):
        archive.destroy()
        # MinIO empties its trash only every few minutes, by when it would have filled the memory.
        for trash in archive.minio.data.glob(".minio.sys/tmp/.trash/*"):
            shutil.rmtree(trash, ignore_errors=True)

    def new_archive(self, tool, contents, link="far"):
        self.forget_archive(tool, contents)
        self._archives[tool, contents] = S3Archive(self._secure_minio if link == "tls" else self.minio)
        return self._archives[tool, contents]
