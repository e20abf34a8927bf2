"""What the stand-ins for Google Cloud Storage and Azure Blob share.

A CloudServer is what wal-c talks to. It enforces the service's documentation, and leaves the keeping of objects to
a backend: the public emulator in ./dev matrix, or a small one in memory where there is none. Like an S3Server, it can
be put behind a FaultProxy.
"""

import contextlib
import copy
import http.client
import re
import secrets
from urllib.parse import quote, urlencode

from support.archive import Archive
from support.fault_proxy import LoopbackServer, Request, Response
from support.ports import is_listening
from support.processes import Process
from support.waiting import wait_until


def target_of(path, query=None):
    """`path` is encoded already."""
    return f"{path}?{urlencode(query, quote_via=quote)}" if query else path


def new_request(method, path, query=None, body=b"", headers=None):
    return Request(None, method, target_of(path, query), headers or {}, body)


def ranged(request, data, headers):
    """The reply to a download of `data`, or None if its range starts beyond the end."""
    if "range" not in request.headers:
        return Response(200, data, headers)
    first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers["range"]).groups()
    first, last = int(first), min(int(last or len(data)), len(data) - 1)
    if first >= len(data):
        return None
    return Response(206, data[first:last + 1], {**headers, "content-range": f"bytes {first}-{last}/{len(data)}"})


def answer_batch(request, answer):
    """Carry out each request of a multipart/mixed batch."""
    boundary = request.headers["content-type"].partition("boundary=")[2]
    reply = ""
    for part in request.body.decode().split(f"--{boundary}")[1:-1]:
        head, _, inner = part.partition("\r\n\r\n")
        first, *lines = inner.strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        status = answer(Request(None, *first.split()[:2], headers, b"")).status
        number = re.search(r"Content-ID: (\d+)", head)[1]
        reply += f"--reply\r\nContent-ID: <response-{number}>\r\n\r\nHTTP/1.1 {status} Done\r\n\r\n"
    return Response(200, f"{reply}--reply--\r\n".encode(), {"content-type": "multipart/mixed; boundary=reply"})


class Emulator:
    """A backend that is a program."""

    def __init__(self, port, command, env, cwd):
        self.port = port
        self._process = Process(command, env=env, cwd=cwd)

        def listens():
            assert self._process.running, f"{command[0]} did not start:\n{self._process.stderr}"
            return is_listening(port)

        wait_until(listens, "the emulator to start", timeout=240)

    def answer(self, request):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as upstream:
            headers = {name: value for name, value in request.headers.items() if name != "expect"}
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                upstream.request(request.method, request.target, request.body or None, headers)
            reply = upstream.getresponse()
            dropped = {"connection", "transfer-encoding", "content-length" if request.method != "HEAD" else ""}
            kept = {name.lower(): value for name, value in reply.getheaders() if name.lower() not in dropped}
            return Response(reply.status, reply.read(), kept)

    def stop(self):
        self._process.kill()


class CloudServer(LoopbackServer):
    """A subclass has `answer`, and `archive_class`. If `logins` is set, it says which access tokens are good."""

    keeps_bodies = False
    ca_file = None
    logins = None

    def __init__(self, backend):
        self.backend = backend
        super().__init__()

    def new_archive(self, **options):
        self.requests = []
        return self.archive_class(self, **options)

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def has_good_token(self, request):
        return self.logins.accepts(request.headers.get("authorization", "").removeprefix("Bearer "))

    def stop(self):
        self.close()
        self.backend.stop()


class CloudArchive(Archive):
    """Lives under `prefix` in a new bucket of its own. `minio` is its CloudServer, as the S3Server is on S3."""

    def __init__(self, server, prefix="prod"):
        self.minio = server
        self.endpoint = server.endpoint
        self.bucket = f"test-{secrets.token_hex(6)}"
        self.prefix = prefix
        self.url = f"{self.scheme}://{self.bucket}/{prefix}"

    def via(self, endpoint):
        rerouted = copy.copy(self)
        rerouted.endpoint = endpoint
        return rerouted

    def _ask(self, *arguments, expect=(200, 201, 202, 204), **options):
        reply = self.minio.ask(*arguments, **options)
        assert reply.status in expect, f"{arguments}: {reply.status} {reply.body[:500]}"
        return reply
