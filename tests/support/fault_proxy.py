"""A loopback HTTP proxy in front of MinIO that records requests and misbehaves on demand.

    with FaultProxy(minio) as proxy:
        slow_down = proxy.on("PUT", r"wal_005/", error(503, "SlowDown"), times=3)
        walc.using(archive.via(proxy.endpoint))("wal-push", path)
        assert slow_down.hits == 3 and proxy.count("PUT", r"wal_005/") == 4

An action is a function from a Request to a Response. It may call `request.forward()`, before or after
changing the request, or not at all. It returns None to leave the request to the later rules and the store.
"""

import contextlib
import hashlib
import hmac
import http.client
import re
import socket
import struct
import threading
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote


@dataclass
class Response:
    """Header names are in lower case. Content-Length and Date are added unless given; None omits one."""

    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    # "stall" or "reset": what happens after `cut_at` bytes of the body, or before the head if that is None.
    fault: str = None
    cut_at: int = None
    # When a stall ends in a reset; by default, when the server closes.
    stall_seconds: float = None
    # Seconds between the eight pieces in which the body is then sent.
    pause: float = 0
    # Gets the lines of the head, and returns those to send.
    edit_head: object = None


class Request:
    """`path` and `query` are decoded, and header names are in lower case. `status` is set once answered."""

    def __init__(self, server, method, target, headers, body):
        path, _, query = target.partition("?")
        self.server = server
        self.method = method
        self.target = target
        self.path = unquote(path)
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        self.headers = headers
        self.body = body
        self.status = None

    def __repr__(self):
        return f"<{self.method} {self.target} -> {self.status}>"

    def matches(self, method, pattern):
        """Both are regular expressions or None. `pattern` is looked for in the decoded path and query."""
        target = unquote(self.target)
        return bool(re.fullmatch(method or ".*", self.method) and re.search(pattern or "", target))

    @property
    def credential(self):
        """The access key, day, region and service that it was signed for."""
        return re.search(r"Credential=([^,]+)/aws4_request", self.headers["authorization"])[1].split("/")

    def is_signed_with(self, secret):
        authorization = self.headers["authorization"]
        names, signature = re.search(r"SignedHeaders=(.+), Signature=(.+)", authorization).groups()
        return signature == self._signature(secret, self.credential[1:], names.split(";"))

    def forward(self, resign=False):
        """The store's Response. `resign` signs anew with the store's own keys, as any change requires."""
        minio = self.server.minio
        headers = {name: value for name, value in self.headers.items() if name != "expect"}
        target = self.target
        if resign:
            headers.pop("x-amz-security-token", None)
            names = sorted(name for name in headers if name == "host" or name.startswith("x-amz-"))
            scope = [headers["x-amz-date"][:8], minio.region, "s3"]
            signature = self._signature(minio.secret_key, scope, names)
            headers["authorization"] = (
                f"AWS4-HMAC-SHA256 Credential={minio.access_key}/{'/'.join(scope)}/aws4_request, "
                f"SignedHeaders={';'.join(names)}, Signature={signature}"
            )
            target = f"{quote(self.path)}?{self._canonical_query()}"
        with contextlib.closing(minio.connect()) as upstream:
            # The store may refuse before it has read the body.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                upstream.request(self.method, target, self.body or None, headers)
            reply = upstream.getresponse()
            dropped = {"connection", "transfer-encoding", "content-length" if self.method != "HEAD" else ""}
            kept = {name.lower(): value for name, value in reply.getheaders() if name.lower() not in dropped}
            return Response(reply.status, reply.read(), kept)

    def _canonical_query(self):
        return "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(self.query.items()))

    def _signature(self, secret, scope, names):
        payload = self.headers.get("x-amz-content-sha256") or hashlib.sha256(self.body).hexdigest()
        lines = "".join(f"{name}:{self.headers[name]}\n" for name in names)
        canonical = [self.method, quote(self.path), self._canonical_query(), lines, ";".join(names), payload]
        digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        scope = [*scope, "aws4_request"]
        key = f"AWS4{secret}".encode()
        to_sign = "\n".join(["AWS4-HMAC-SHA256", self.headers["x-amz-date"], "/".join(scope), digest])
        for message in [*scope, to_sign]:
            key = hmac.digest(key, message.encode(), "sha256")
        return key.hex()


SMALL_BODY = 4096


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Clients are killed, time out and refuse certificates on purpose.
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass

    def _serve(self):
        owner = self.server.owner
        length = int(self.headers.get("content-length", 0))
        body = self._receive(length, owner.upload_seconds if length > SMALL_BODY else 0)
        if len(body) < length:
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(owner, self.command, self.path, headers, body)
        request.client_port = self.client_address[1]
        owner.requests.append(request)
        try:
            self._respond(request, owner.answer(request))
        finally:
            if not owner.keeps_bodies:
                request.body = None

    def _receive(self, length, seconds):
        steps, pieces = 16 if seconds else 1, []
        for step in range(steps):
            self.server.owner.closing.wait(seconds / steps)
            pieces.append(self.rfile.read(length * (step + 1) // steps - length * step // steps))
        return b"".join(pieces)

    def _respond(self, request, response):
        request.status = None if response.fault else response.status
        if not response.fault or response.cut_at is not None:
            self._send(response)
        if response.fault:
            self._break_off(response)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def _send(self, response):
        headers = {"content-length": len(response.body), "date": formatdate(usegmt=True), **response.headers}
        lines = [f"HTTP/1.1 {response.status} {http.client.responses.get(response.status, 'Unknown')}"]
        lines += [f"{name}: {value}" for name, value in headers.items() if value is not None]
        self.wfile.write("\r\n".join([*(response.edit_head or list)(lines), "", ""]).encode("latin-1"))
        body = b"" if self.command == "HEAD" else response.body[: response.cut_at]
        step = len(body) // (8 if response.pause else 1) + 1
        for start in range(0, len(body), step):
            self.server.owner.closing.wait(response.pause)
            self.wfile.write(body[start : start + step])
        if headers["content-length"] is None:
            self.close_connection = True

    def _break_off(self, response):
        self.close_connection = True
        if response.fault == "stall":
            self.server.owner.closing.wait(response.stall_seconds)
        else:
            # Lets what was sent arrive, since a reset discards unread data.
            self.server.owner.closing.wait(0.02)
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 512


class LoopbackServer:
    """Answers each Request through `answer`, on threads of its own. `tls` is a server's SSLContext."""

    keeps_bodies = True
    upload_seconds = 0

    def __init__(self, tls=None):
        self.requests = []
        self.closing = threading.Event()
        self._listener = _Listener(("127.0.0.1", 0), _Handler)
        self._listener.owner = self
        if tls:
            plain = self._listener.socket
            self._listener.socket = tls.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
        self.port = self._listener.server_address[1]
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()

    def slow_uploads(self, seconds):
        """On new connections, take so long to read a large body, with no room in the kernel to hide that."""
        self._listener.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SMALL_BODY)
        self.upload_seconds = seconds

    def seen(self, method=None, pattern=None):
        """The requests so far that match, as in Request.matches."""
        return [request for request in list(self.requests) if request.matches(method, pattern)]

    def count(self, method=None, pattern=None):
        return len(self.seen(method, pattern))

    def close(self):
        self.closing.set()
        self._listener.shutdown()
        self._listener.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@dataclass
class Rule:
    method: str
    pattern: str
    action: object
    nth: int
    times: int
    matched: int = 0
    hits: int = 0

    def claims(self, request):
        if not request.matches(self.method, self.pattern):
            return False
        self.matched += 1
        due = self.matched >= self.nth and (self.times is None or self.hits < self.times)
        self.hits += due
        return due


class FaultProxy(LoopbackServer):
    """Passes on what no rule claims, Host header and all, so that signatures hold."""

    keeps_bodies = False

    def __init__(self, minio, tls=None):
        self.minio = minio
        self._rules = []
        self._lock = threading.Lock()
        super().__init__(tls)

    def on(self, method, pattern, action, nth=1, times=None):
        """Apply `action` from the `nth` matching request on, `times` times or for good. Earlier rules win."""
        rule = Rule(method, pattern, action, nth, times)
        self._rules.append(rule)
        return rule

    def clear(self):
        """Forget the rules and the requests."""
        self._rules = []
        self.requests = []

    def answer(self, request):
        for rule in list(self._rules):
            with self._lock:
                claimed = rule.claims(request)
            if claimed and (response := rule.action(request)):
                return response
        return request.forward()


def error_body(code, message="injected"):
    elements = f"<Code>{code}</Code><Message>{message}</Message>"
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<Error>{elements}</Error>'.encode()


def respond(status, body=b"", headers=None):
    return lambda _: Response(status, body, headers or {})


def error(status, code, message="injected", headers=None):
    return respond(status, error_body(code, message), headers)


def hang():
    """Never answer. The store does not see the request."""
    return lambda _: Response(fault="stall")


def reset():
    """Break the connection. The store does not see the request."""
    return lambda _: Response(fault="reset")


def delay(seconds):
    """Hold the request back, then leave it to the later rules."""

    def action(request):
        request.server.closing.wait(seconds)

    return action


def rewrite(edit):
    """Pass the request on, and let `edit` change the Response in place."""

    def action(request):
        response = request.forward()
        edit(response)
        return response

    return action


def drop_reply():
    """The store carries the request out, but the client never hears of it."""
    return rewrite(lambda response: vars(response).update(fault="reset"))


def stall_mid_body():
    return rewrite(lambda response: vars(response).update(fault="stall", cut_at=len(response.body) // 2))


def reset_mid_body():
    return rewrite(lambda response: vars(response).update(fault="reset", cut_at=len(response.body) // 2))


def trickle(seconds):
    """Spread the reply's body over this long."""
    return rewrite(lambda response: vars(response).update(pause=seconds / 8))
