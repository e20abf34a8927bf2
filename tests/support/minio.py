"""A real S3 server on loopback, and just enough of a client to look behind wal-c's back."""

import hashlib
import hmac
import http.client
import os
import secrets
import shutil
import ssl
import time
from urllib.parse import quote

from support.ports import free_port
from support.processes import Process
from support.waiting import wait_until

MINIO_BINARY = os.environ.get("MINIO_BINARY", shutil.which("minio"))


class Minio:
    region = "us-east-1"

    def __init__(self, sandbox, certificates=None):
        """`certificates` is a directory with public.crt and private.key for localhost, which turns TLS on."""
        self._tls = certificates and ssl.create_default_context(cafile=certificates / "public.crt")
        options = ["--certs-dir", certificates] if certificates else []
        self.port = free_port()
        self.endpoint = f"https://localhost:{self.port}" if self._tls else f"http://127.0.0.1:{self.port}"
        self.access_key = "test" + secrets.token_hex(8)
        self.secret_key = secrets.token_hex(20)
        self.data = sandbox.path / "minio"
        self._process = Process(
            [MINIO_BINARY, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", *options, self.data],
            env={
                "HOME": sandbox.home,
                "MINIO_ROOT_USER": self.access_key,
                "MINIO_ROOT_PASSWORD": self.secret_key,
                "MINIO_SITE_REGION": self.region,
                "MINIO_BROWSER": "off",
                "MINIO_UPDATE": "off",
                "MINIO_CALLHOME_ENABLE": "off",
            },
        )
        wait_until(self._is_ready, "MinIO to start")

    def _is_ready(self):
        assert self._process.running, f"MinIO did not start:\n{self._process.stderr}"
        try:
            return self.request("GET", "/", expect=None)[0] == 200
        except OSError:
            return False

    def stop(self):
        self._process.kill()

    def request(self, method, path, query=None, body=b"", headers=None, expect=(200, 204)):
        """Send a signed request and return (status, body)."""
        path = quote(path)
        query = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted((query or {}).items()))
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        if self._tls:
            connection = http.client.HTTPSConnection("localhost", self.port, timeout=60, context=self._tls)
        try:
            connection.request(method, f"{path}?{query}", body, self._sign(method, path, query, headers))
            response = connection.getresponse()
            status, reply = response.status, response.read()
        finally:
            connection.close()
        assert expect is None or status in expect, f"{method} {path}: {status} {reply[:500]}"
        return status, reply

    def _sign(self, method, path, query, extra_headers):
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        payload = "UNSIGNED-PAYLOAD"
        headers = {"host": f"127.0.0.1:{self.port}", "x-amz-content-sha256": payload, "x-amz-date": now}
        headers = dict(sorted({**headers, **(extra_headers or {})}.items()))
        names = ";".join(headers)
        lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
        digest = hashlib.sha256("\n".join([method, path, query, lines, names, payload]).encode()).hexdigest()
        scope = f"{now[:8]}/{self.region}/s3/aws4_request"
        signature = f"AWS4{self.secret_key}".encode()
        for message in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{digest}"]:
            signature = hmac.digest(signature, message.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.access_key}/{scope}, "
            f"SignedHeaders={names}, Signature={signature.hex()}"
        )
        return headers
