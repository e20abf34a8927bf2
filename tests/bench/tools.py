"""How each tool is set up and called. Methods return arguments; a Runner from `runner` takes them."""

import shutil

from support.installations import newest_installation
from support.processes import run
from support.runner import WAL_C, Runner


class Tool:
    backup_prefix = "basebackups_005/"
    is_peer = True
    runs_wal_rows = True
    archives, clones = True, False

    def version(self):
        return " ".join(run(self.binary, "--version").stdout.split()[:3])

    def runner(self, sandbox, archive, cluster):
        env = {**sandbox.env, **cluster.connection_env, **self.settings(sandbox, archive, cluster)}
        return Runner(env, sandbox.path, self.binary)

    def prepare_archive(self, runner):
        pass

    def backup(self, data, for_incrementals):
        return ["backup-push", data]

    def push_as_archiver(self):
        """The archive_command while a backup runs."""
        return ["wal-push", "%p"]

    def push(self, data, path):
        return ["wal-push", path]

    def fetch(self, data, name, path):
        return ["wal-fetch", name, path]


class WalC(Tool):
    name = "wal-c"
    binary = WAL_C
    is_peer = False
    clones = True

    def settings(self, sandbox, archive, cluster):
        return archive.env

    def incremental(self, data, mode):
        return ["backup-push", data, f"--incremental={mode}"]

    def restore(self, target):
        return ["restore", target]

    def clone(self, target):
        return ["clone", target]


class EncryptingWalC(WalC):
    def settings(self, sandbox, archive, cluster):
        return {**archive.env, "WALG_LIBSODIUM_KEY": "a key of at least 25 characters"}


class WalG(Tool):
    binary = shutil.which("wal-g")

    def __init__(self, codec):
        self.name = f"wal-g-{codec}"
        self._codec = codec

    def settings(self, sandbox, archive, cluster):
        return {
            **archive.wal_g_env,
            "WALG_COMPRESSION_METHOD": self._codec,
            "WALG_UPLOAD_DISK_CONCURRENCY": "2",
            "WALG_DELTA_MAX_STEPS": "1",
        }

    def incremental(self, data):
        return ["backup-push", data]

    def restore(self, target):
        return ["backup-fetch", target, "LATEST"]


class PgBackRest(Tool):
    binary = shutil.which("pgbackrest")
    backup_prefix = "backup/"

    def __init__(self, process_max):
        self.name = f"pgbackrest-{process_max}"
        self.runs_wal_rows = process_max == 8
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
        return ["archive-push", "--archive-async", f"--pg1-path={data}", path]

    def fetch(self, data, name, path):
        return ["archive-get", "--archive-async", f"--pg1-path={data}", name, path]


class PgBasebackup(Tool):
    name = "pg_basebackup"
    binary = newest_installation().bin / name
    archives, clones = False, True

    def clone(self, target):
        return ["-D", target]


ENCRYPTING = EncryptingWalC()
TOOLS = [WalC(), PgBackRest(2), PgBackRest(8), WalG("lz4"), WalG("zstd"), PgBasebackup()]
