"""A real S3 server on loopback, and just enough of a client to look behind wal-c's back."""

import hashlib
import hmac
import http.client
import secrets
import ssl
import time
from urllib.parse import quote

from support.archive import S3Archive
from support.ports import free_port
from support.processes import Process
from support.waiting import wait_until


class S3Server:
    """A subclass runs its program with `_start`. With `ca_file`, it is reached by TLS as localhost."""

    region = "us-east-1"
    # The variables that tell test_store_contract.c how it is known to differ.
    quirks = {}

    def __init__(self, sandbox, ca_file=None):
        self.ca_file = ca_file
        self._tls = ca_file and ssl.create_default_context(cafile=ca_file)
        self.port = free_port()
        self.endpoint = f"https://localhost:{self.port}" if ca_file else f"http://127.0.0.1:{self.port}"
        # Garage takes keys of no other form.
        self.access_key = "GK" + secrets.token_hex(12)
        self.secret_key = secrets.token_hex(32)
        self.data = sandbox.path / type(self).__name__.lower()
        self.data.mkdir()
        self._env = {"HOME": sandbox.home}

    def _start(self, *command, **env):
        self._process = Process(command, env={**self._env, **env}, cwd=self.data)

    def _wait_until(self, condition):
        def holds():
            assert self._process.running, f"{type(self).__name__} did not start:\n{self._process.stderr}"
            try:
                return condition()
            except OSError:
                return False

        wait_until(holds, f"{type(self).__name__} to start")

    def _answers(self):
        return self.request("GET", "/", expect=None)[0] == 200

    def new_archive(self):
        return S3Archive(self)

    def stop(self):
        self._process.kill()

    def remove_bucket(self, bucket):
        """With all that is in it."""
        self.request("DELETE", f"/{bucket}", headers={"x-minio-force-delete": "true"}, expect=(204, 404))

    def connect(self):
        if self._tls:
            return http.client.HTTPSConnection("localhost", self.port, timeout=60, context=self._tls)
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def request(self, method, path, query=None, body=b"", headers=None, expect=(200, 204)):
        """Send a signed request and return (status, body)."""
        path = quote(path)
        query = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted((query or {}).items()))
        connection = self.connect()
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
        headers = {"host": self.endpoint.partition("//")[2], "x-amz-content-sha256": payload, "x-amz-date": now}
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
