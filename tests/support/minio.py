"""MinIO, the S3 server of the default suite."""

import os
import shutil

from support.processes import run
from support.s3_server import S3Server

MINIO_BINARY = os.environ.get("MINIO_BINARY", shutil.which("minio"))


def certificate(directory, name):
    """A self-signed certificate for localhost, and its key."""
    files = directory / f"{name}.crt", directory / f"{name}.key"
    options = "-x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=localhost"
    extensions = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=critical,CA:FALSE"]
    run("openssl", "req", *options.split(), *extensions, "-out", files[0], "-keyout", files[1])
    return files


class Minio(S3Server):
    quirks = {"CONTRACT_ONLY_FLAT": 1}

    def __init__(self, sandbox, tls=False):
        certificates = sandbox.path / "certificates"
        certificates.mkdir()
        public = None
        if tls:
            public, private = certificate(certificates, "public")
            private.rename(certificates / "private.key")
        super().__init__(sandbox, public)
        options = ["--quiet", "--address", f"127.0.0.1:{self.port}", "--certs-dir", certificates]
        self._start(
            *[MINIO_BINARY, "server", *options, self.data],
            MINIO_ROOT_USER=self.access_key,
            MINIO_ROOT_PASSWORD=self.secret_key,
            MINIO_SITE_REGION=self.region,
            MINIO_BROWSER="off",
            MINIO_UPDATE="off",
            MINIO_CALLHOME_ENABLE="off",
        )
        self._wait_until(self._answers)
