"""The servers that can stand in for plain MinIO, and the choice among them by S3_SERVER.

The tests of the "s3" store run on the chosen one, whatever its kind. A server has `new_archive()`, `stop()` and the
`quirks` of test_store_contract.c. One that speaks HTTP also has `connect()`, for a FaultProxy.
"""

import functools
import json
import os
from pathlib import Path

from support.azure import AzureServer, new_key, start_azurite
from support.azure_memory import AzureMemory
from support.google import GoogleServer, start_fake_gcs_server
from support.google_memory import GoogleMemory
from support.minio import Minio
from support.ports import free_port
from support.processes import run
from support.s3_server import S3Server
from support.sftp import SshServer


class Garage(S3Server):
    quirks = {"CONTRACT_OVERWRITES": 1}

    def __init__(self, sandbox):
        super().__init__(sandbox)
        rpc = f"127.0.0.1:{free_port()}"
        (self.data / "garage.toml").write_text(
            f"""
            metadata_dir = "{self.data}/meta"
            data_dir = "{self.data}/blocks"
            db_engine = "sqlite"
            replication_factor = 1
            compression_level = "none"
            rpc_secret = "{self.secret_key}"
            rpc_bind_addr = "{rpc}"
            rpc_public_addr = "{rpc}"
            [s3_api]
            s3_region = "{self.region}"
            api_bind_addr = "127.0.0.1:{self.port}"
            """
        )
        garage = [os.environ["GARAGE_BINARY"], "--config", self.data / "garage.toml"]
        admin = functools.partial(run, *garage, env=self._env)
        self._start(*garage, "server", RUST_LOG="garage=warn")
        self._wait_until(lambda: admin("status", expect=None).returncode == 0)
        node = admin("node", "id", "--quiet").stdout.partition("@")[0]
        admin("layout", "assign", "--zone", "here", "--capacity", "10G", node)
        admin("layout", "apply", "--version", 1)
        admin("key", "import", "--yes", self.access_key, self.secret_key)
        admin("key", "allow", "--create-bucket", self.access_key)
        self._wait_until(self._answers)

    def remove_bucket(self, bucket):
        """Garage removes only empty buckets, so others stay until it stops."""
        self.request("DELETE", f"/{bucket}", expect=(204, 404, 409))


class SeaweedFs(S3Server):
    quirks = {"CONTRACT_ONLY_FLAT": 1}

    def __init__(self, sandbox):
        super().__init__(sandbox)
        credentials = [{"accessKey": self.access_key, "secretKey": self.secret_key}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (self.data / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._grpc_ports = {part: free_port() for part in ("master", "volume", "filer", "s3")}
        options = {
            "dir": self.data,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            # Each bucket takes several.
            "volume.max": 1000,
            "filer.localSocket": self.data / "filer.sock",
            "s3": "true",
            "s3.config": self.data / "s3.json",
            "s3.localSocket": self.data / "s3.sock",
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            **{f"{part}.port": free_port() for part in ("master", "volume", "filer")},
            **{f"{part}.port.grpc": port for part, port in self._grpc_ports.items()},
        }
        self._start(os.environ["SEAWEEDFS_BINARY"], "server", *(f"-{name}={to}" for name, to in options.items()))
        # It answers before it has anywhere to put an object.
        self._wait_until(lambda: self.request("PUT", "/probe/probe", body=b"probe", expect=None)[0] == 200)

    def stop(self):
        super().stop()
        # No option moves these.
        for part, port in self._grpc_ports.items():
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)


def azure_in_memory(_sandbox=None):
    key = new_key()
    return AzureServer(AzureMemory(key), key)


def gcs_in_memory(_sandbox=None):
    return GoogleServer(GoogleMemory())


# Each is called with a Sandbox.
SERVERS = {
    "minio": Minio,
    "minio-tls": functools.partial(Minio, tls=True),
    "garage": Garage,
    "seaweedfs": SeaweedFs,
    "azure": start_azurite,
    "azure-in-memory": azure_in_memory,
    "gcs": start_fake_gcs_server,
    "gcs-in-memory": gcs_in_memory,
    "sftp": SshServer,
}
CHOSEN_SERVER = os.environ.get("S3_SERVER", "minio")


def start_chosen_server(sandbox):
    return SERVERS[CHOSEN_SERVER](sandbox)
