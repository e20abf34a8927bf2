"""How each tool is set up and called. Methods return arguments; a Runner from `runner` takes them."""

import json
import os
import re
import shlex
import shutil

from support.installations import newest_installation
from support.processes import run
from support.releases import EARLIER_WAL_C
from support.runner import WAL_C, Runner
from support.waiting import wait_until


class Tool:
    backup_prefix = "basebackups_005/"
    is_peer, is_floor, is_wal_c, is_earlier = True, False, False, False
    archives, runs_ahead, takes_incrementals, clones = True, True, True, False
    syncs = True  # What it restores.
    codec = "zstd"
    only_rows = None

    @property
    def family(self):
        """The name without the setting."""
        return self.name.rpartition("-")[0] if self.is_peer and "-" in self.name else self.name

    @property
    def archive_name(self):
        """Settings that store the same objects share it."""
        return self.name

    def version(self):
        return " ".join(run(self.binary, "--version").stdout.split()[:3])

    def runner(self, sandbox, archive, cluster):
        self._cluster = cluster
        env = {**sandbox.env, **cluster.connection_env, **self.settings(sandbox, archive, cluster)}
        env["SSL_CERT_FILE"] = env["WALG_S3_CA_CERT_FILE"] = archive.minio.ca_file
        env = {name: value for name, value in env.items() if value is not None}
        return Runner(env, sandbox.path, self.binary)

    def prepare_archive(self, runner):
        pass

    def settle_in(self, archive):
        """The archive was written at another address."""

    def backup(self, data, for_incrementals):
        return ["backup-push", data]

    def push_as_archiver(self):
        """The archive_command while a backup runs."""
        return ["wal-push", "%p"]

    def start_daemon(self, runner, data):
        """If `push` needs one. The measurement ends it."""

    def push(self, data, path):
        return ["wal-push", path]

    def fetch(self, data, name, path):
        return ["wal-fetch", name, path]

    def restore_command(self, data):
        return shlex.join(map(str, [self.binary, *self.fetch(data, "%f", "%p")]))


class WalC(Tool):
    name = "wal-c"
    binary = WAL_C
    is_peer, is_wal_c = False, True
    clones = True

    def settings(self, sandbox, archive, cluster):
        return archive.env

    def prepare_archive(self, runner):
        """Claim it for the cluster as `init` would, but by a backup history file, which leaves the server alone."""
        data = runner.cwd / "claim"
        note = data / "pg_wal/000000010000000000000001.00000028.backup"
        note.parent.mkdir(parents=True)
        note.write_text("LABEL: none\n")
        (data / "global").symlink_to(self._cluster.data / "global")
        runner("wal-push", note)

    def settle_in(self, archive):
        """Otherwise wal-c would first probe the store again, which a node that replaces another does not have to."""
        key, address = "wal-c/archive.json", f"{archive.endpoint.rpartition(':')[2]}/{archive.bucket}/"
        marker, count = re.subn(r"(?<=:)\d+/[\w-]+/", address, archive.get(key).decode())
        assert count == 1, marker
        archive.put(key, marker.encode())

    def incremental(self, data, mode):
        return ["backup-push", data, f"--incremental={mode}"]

    def restore(self, target):
        """A copy, since the source is still running."""
        return ["restore", target, "--as-copy"]

    def clone(self, target):
        return ["clone", target]


class EarlierWalC(WalC):
    """Another build of wal-c, for the rows in which today's is meant to be no slower."""

    name = "wal-c-earlier"
    binary = EARLIER_WAL_C
    is_earlier = True
    only_rows = ("wal-push", "wal-fetch", "wal-one", "wal-start", "lost-node", "lost-node-stopped", "receive-latency",
                 "idle")


class EncryptingWalC(WalC):
    def settings(self, sandbox, archive, cluster):
        return {**archive.env, "WALG_LIBSODIUM_KEY": "a key of at least 25 characters"}


class WalG(Tool):
    binary = shutil.which("wal-g")

    def __init__(self, codec):
        self.name = f"wal-g-{codec}"
        self.codec = codec

    def settings(self, sandbox, archive, cluster):
        return {
            **archive.wal_g_env,
            "WALG_COMPRESSION_METHOD": self.codec,
            "WALG_ZSTD_LEVEL": "fastest" if self.codec == "zstd" else None,
            "WALG_UPLOAD_DISK_CONCURRENCY": "2",
            "WALG_DELTA_MAX_STEPS": "1",
        }

    def incremental(self, data):
        return ["backup-push", data]

    def restore(self, target):
        return ["backup-fetch", target, "LATEST"]


class WalRus(WalG):
    binary = shutil.which("walrus")
    takes_incrementals = syncs = False

    def __init__(self, codec):
        self.name = f"wal-rus-{codec}"
        self.codec = codec

    def settings(self, sandbox, archive, cluster):
        return {
            **archive.wal_g_env,
            "WALG_COMPRESSION_METHOD": self.codec,
            "WALG_COMPRESSION_LEVEL": 1,
            "WALG_UPLOAD_CONCURRENCY": 8,
            "WALG_UPLOAD_QUEUE": 4,
            "WALG_DOWNLOAD_CONCURRENCY": 8,
        }


class WalRusDaemon(WalRus):
    """Only its daemon uploads ahead."""

    only_rows = ("wal-push", "wal-one")

    def __init__(self, codec):
        super().__init__(codec)
        self.name += "+daemon"

    def start_daemon(self, runner, data):
        runner.start("daemon", data / "socket", env={"PGDATA": data, "WALG_THREADS": os.cpu_count()})
        wait_until((data / "socket").exists, "the daemon")

    def push(self, data, path):
        return ["daemon-client", "--socket", data / "socket", "wal-push", data / path]


class Floor(Tool):
    """floor.c. It needs no hook, and signs no request."""

    name = "floor"
    binary = True  # The Bench compiles it.
    is_peer, is_floor = False, True

    def settings(self, sandbox, archive, cluster):
        self._archive, self._url = archive, f"{archive.endpoint}/{archive.bucket}/{archive.prefix}"
        return {}

    def prepare_archive(self, runner):
        bucket = self._archive.bucket
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": f"arn:aws:s3:::{bucket}/*"}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]}).encode()
        self._archive.minio.request("PUT", f"/{bucket}", {"policy": ""}, policy)

    def backup(self, data, for_incrementals):
        return ["put", self._url, data, 1, 24]

    def restore(self, target):
        return ["get", self._url, target, 1, 24]

    def push_all(self, pg_wal):
        return ["put", self._url, pg_wal, 16, 16]

    def fetch_all(self, pg_wal):
        """Like wal-c, it leaves syncing a fetched segment to the server."""
        return ["get-unsynced", self._url, pg_wal, 16, 16]


class PgBackRest(Tool):
    binary = shutil.which("pgbackrest")
    backup_prefix = "backup/"
    archive_name = "pgbackrest"

    def __init__(self, process_max):
        self.name = f"pgbackrest-{process_max}"
        self.runs_ahead = process_max == 8
        self._process_max = process_max

    def version(self):
        return run(self.binary, "version").stdout.strip()

    def settings(self, sandbox, archive, cluster):
        options = {
            "repo1-type": "s3",
            "repo1-path": f"/{archive.prefix}",
            "repo1-s3-bucket": archive.bucket,
            "repo1-s3-endpoint": archive.endpoint,
            "repo1-s3-region": archive.minio.region,
            "repo1-s3-key": archive.minio.access_key,
            "repo1-s3-key-secret": archive.minio.secret_key,
            "repo1-s3-uri-style": "path",
            **({"repo1-storage-ca-file": archive.minio.ca_file} if archive.minio.ca_file else {}),
            "repo1-bundle": "y",
            "compress-type": "zst",
            "compress-level": 1,
            "process-max": self._process_max,
            "start-fast": "y",
            "log-level-file": "off",
            "lock-path": sandbox.path / "lock",
            "spool-path": sandbox.path / "spool",
        }
        stanza = {
            "pg1-path": cluster.data,
            "pg1-port": cluster.port,
            "pg1-socket-path": cluster.socket_dir,
            "pg1-user": "postgres",
        }
        config = sandbox.path / "pgbackrest.conf"
        with open(config, "w") as file:
            for section, values in (("global", options), ("bench", stanza)):
                print(f"[{section}]", *(f"{name}={v}" for name, v in values.items()), sep="\n", file=file)
        return {"PGBACKREST_CONFIG": config, "PGBACKREST_STANZA": "bench"}

    def prepare_archive(self, runner):
        runner("stanza-create")

    def backup(self, data, for_incrementals):
        return ["backup", "--type=full", *(["--repo1-block"] if for_incrementals else [])]

    def incremental(self, data):
        return ["backup", "--type=incr", "--repo1-block"]

    def restore(self, target):
        return ["restore", f"--pg1-path={target}"]

    def push_as_archiver(self):
        return ["archive-push", "%p"]

    def push(self, data, path):
        return ["archive-push", *["--archive-async"] * self.runs_ahead, f"--pg1-path={data}", path]

    def fetch(self, data, name, path):
        return ["archive-get", "--archive-async", "--archive-get-queue-max=256MiB", f"--pg1-path={data}", name, path]


class PgBasebackup(Tool):
    name = "pg_basebackup"
    binary = newest_installation().bin / name
    archives, runs_ahead, takes_incrementals, clones = False, False, False, True

    def clone(self, target):
        return ["-D", target]


ENCRYPTING = EncryptingWalC()
FLOOR = Floor()
TOOLS = [WalC(), FLOOR, PgBackRest(2), PgBackRest(8), WalG("lz4"), WalG("zstd"), WalRus("lz4"), WalRus("zstd"),
         WalRusDaemon("lz4"), WalRusDaemon("zstd"), PgBasebackup()]
if EARLIER_WAL_C:
    TOOLS.insert(1, EarlierWalC())
