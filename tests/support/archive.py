"""An archive as a test sees it: the settings that name it, and its objects by key.

All kinds have `url`, `env`, `list(prefix)`, `sizes(prefix)`, `get(key)`, `put(key, data)`, `delete(key)`
and `key in archive`. Keys are relative to the archive, as in "wal_005/00000002.history.zst".
"""

import copy
import secrets
import shutil
import subprocess
from xml.etree import ElementTree


def wal_key(name):
    return f"wal_005/{name}.zst"


def unzstd(data):
    return subprocess.run(["zstd", "-dc"], input=data, stdout=subprocess.PIPE, check=True).stdout


class Archive:
    def list(self, prefix=""):
        """The sorted keys that start with `prefix`, at any depth."""
        return sorted(self.sizes(prefix))

    def __contains__(self, key):
        return key in self.sizes(key)


class DirectoryArchive(Archive):
    """The directory itself is left for the first write to create."""

    def __init__(self, path):
        self.path = path
        self.url = str(path)
        self.env = {"WALC_ARCHIVE": self.url}
        self.wal_g_env = {"WALG_FILE_PREFIX": self.url}

    def sizes(self, prefix=""):
        sizes = {}
        for path in self.path.rglob("*"):
            key = str(path.relative_to(self.path))
            try:
                if key.startswith(prefix) and path.is_file():
                    sizes[key] = path.stat().st_size
            except FileNotFoundError:
                pass  # A running wal-c has just renamed it.
        return sizes

    def get(self, key):
        return (self.path / key).read_bytes()

    def put(self, key, data):
        path = self.path / key
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(data)

    def delete(self, key):
        (self.path / key).unlink()

    def destroy(self):
        shutil.rmtree(self.path, ignore_errors=True)


class S3Archive(Archive):
    """Lives under `prefix` in a new bucket of its own."""

    is_lockable = False

    def __init__(self, minio, prefix="prod"):
        self.minio = minio
        self.endpoint = minio.endpoint
        self.bucket = f"test-{secrets.token_hex(6)}"
        self.prefix = prefix
        self.url = f"s3://{self.bucket}/{prefix}"
        minio.request("PUT", f"/{self.bucket}")

    def via(self, endpoint):
        """The same archive, which wal-c reaches through `endpoint`. Python still goes direct."""
        rerouted = copy.copy(self)
        rerouted.endpoint = endpoint
        return rerouted

    @property
    def endpoint_setting(self):
        return "AWS_ENDPOINT", self.endpoint

    @property
    def aws_env(self):
        return {
            "AWS_ENDPOINT": self.endpoint,
            "AWS_REGION": self.minio.region,
            "AWS_ACCESS_KEY_ID": self.minio.access_key,
            "AWS_SECRET_ACCESS_KEY": self.minio.secret_key,
            **({"WALG_S3_CA_CERT_FILE": str(self.minio.ca_file)} if self.minio.ca_file else {}),
        }

    @property
    def env(self):
        return {"WALC_ARCHIVE": self.url, **self.aws_env}

    @property
    def wal_g_env(self):
        return {"WALG_S3_PREFIX": self.url, "AWS_S3_FORCE_PATH_STYLE": "true", **self.aws_env}

    def sizes(self, prefix=""):
        sizes = {}
        query = {"list-type": "2", "prefix": f"{self.prefix}/{prefix}"}
        while True:
            page = self._bucket_query(query)
            for entry in page.iterfind("{*}Contents"):
                sizes[entry.findtext("{*}Key")[len(self.prefix) + 1:]] = int(entry.findtext("{*}Size"))
            if page.findtext("{*}IsTruncated") != "true":
                return sizes
            query["continuation-token"] = page.findtext("{*}NextContinuationToken")

    def unfinished_uploads(self):
        """The full keys of multipart uploads that were neither completed nor aborted."""
        return [key.text for key in self._bucket_query({"uploads": ""}).iterfind("{*}Upload/{*}Key")]

    def get(self, key):
        return self.minio.request("GET", self._path(key))[1]

    def put(self, key, data):
        self.minio.request("PUT", self._path(key), body=data)

    def delete(self, key):
        # S3 reports success for a key that never existed, which would hide a typo in a test.
        self.minio.request("HEAD", self._path(key))
        self.minio.request("DELETE", self._path(key))

    def destroy(self):
        # MinIO keeps a bucket that has Object Lock, so that goes with the server.
        if not self.is_lockable:
            self.minio.remove_bucket(self.bucket)

    def _path(self, key):
        return f"/{self.bucket}/{self.prefix}/{key}"

    def _bucket_query(self, query):
        return ElementTree.fromstring(self.minio.request("GET", f"/{self.bucket}", query)[1])
