"""Google Cloud Storage on loopback.

fake-gcs-server is laxer than Google's documentation. So GoogleServer adds conditions on composing, the deleting of
sources, pages that count folders, partial replies, the limit of one write a second to a name, customers' keys, access
tokens and the wording of a 404.
"""

import collections
import json
import os
import re
import threading
import time
from urllib.parse import quote, unquote

from support.cloud_server import CloudArchive, CloudServer, Emulator, new_request
from support.fault_proxy import Response
from support.ports import free_port

PIECES = ".wal-c-uploads/"
KEY_HASH = "x-goog-encryption-key-sha256"


def as_json(document, status=200):
    return Response(status, json.dumps(document).encode(), {"content-type": "application/json"})


def refusal(status, reason, message="injected"):
    return as_json({"error": {"code": status, "message": message, "errors": [{"reason": reason}]}}, status)


def object_path(bucket, name):
    return f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}"


def parse_path(request):
    """The bucket, the object's name or None, and what follows that, still encoded."""
    path = request.target.partition("?")[0]
    bucket, name, rest = re.fullmatch(r"(?:/upload)?/storage/v1/b/([^/]+)(?:/o(?:/([^/]+)(.*))?)?", path).groups()
    return bucket, name and unquote(name), rest or ""


def parse_upload(request):
    """The description and the content of a multipart/related upload."""
    boundary = request.headers["content-type"].partition("boundary=")[2].encode()
    _, description, content, _ = (b"\r\n" + request.body).split(b"\r\n--" + boundary)
    return json.loads(description.partition(b"\r\n\r\n")[2]), content.partition(b"\r\n\r\n")[2]


def _only_fields(document, fields):
    kept = {name: inner.split(",") if inner else None for name, inner in re.findall(r"(\w+)(?:\((.*?)\))?", fields)}
    return {
        name: [{field: item[field] for field in kept[name] if field in item} for item in value] if kept[name] else value
        for name, value in document.items() if name in kept
    }


class GoogleArchive(CloudArchive):
    scheme = "gs"

    def __init__(self, server, prefix="prod", versioned=False):
        super().__init__(server, prefix)
        bucket = {"name": self.bucket, "versioning": {"enabled": versioned}}
        self._ask("POST", "/storage/v1/b", body=json.dumps(bucket).encode())

    @property
    def endpoint_setting(self):
        return "STORAGE_EMULATOR_HOST", self.endpoint

    @property
    def env(self):
        # Should a test ask for credentials by mistake, the request stays on this host.
        return {"WALC_ARCHIVE": self.url, "GCE_METADATA_HOST": "127.0.0.1:1", **dict([self.endpoint_setting])}

    @property
    def wal_g_env(self):
        return {**self.env, "WALC_ARCHIVE": None, "WALG_GS_PREFIX": self.url}

    def _all_sizes(self, prefix):
        query = {"prefix": f"{self.prefix}/{prefix}"}
        page = json.loads(self._ask("GET", f"/storage/v1/b/{self.bucket}/o", query).body)
        return {item["name"][len(self.prefix) + 1:]: int(item["size"]) for item in page.get("items") or []}

    def sizes(self, prefix=""):
        return {key: size for key, size in self._all_sizes(prefix).items() if PIECES not in key}

    def unfinished_uploads(self):
        pieces = [key for key in self._all_sizes("") if PIECES in key]
        return sorted({f"{self.prefix}/{key.replace(PIECES, '').rpartition('/')[0]}" for key in pieces})

    def get(self, key):
        return self._ask("GET", self._path(key), {"alt": "media"}).body

    def put(self, key, data):
        query = {"uploadType": "media", "name": f"{self.prefix}/{key}"}
        self._ask("POST", f"/upload/storage/v1/b/{self.bucket}/o", query, data)

    def delete(self, key):
        self._ask("DELETE", self._path(key))

    def destroy(self):
        for key in self._all_sizes(""):
            self.minio.ask("DELETE", self._path(key))

    def _path(self, key):
        return object_path(self.bucket, f"{self.prefix}/{key}")


class GoogleServer(CloudServer):
    archive_class = GoogleArchive
    quirks = {"CONTRACT_TINY_PIECES": 1025}
    page_size = 1000

    def __init__(self, backend):
        super().__init__(backend)
        self._lock = threading.Lock()
        self._name_locks = collections.defaultdict(threading.Lock)
        self._written_at, self._key_hashes = {}, {}

    def ask(self, *arguments, **options):
        """Straight to the backend, under none of the rules."""
        return self.backend.answer(new_request(*arguments, **options))

    def answer(self, request):
        if self.logins and not self.has_good_token(request):
            return refusal(401, "authError", "Invalid Credentials")
        if request.path == "/batch/storage/v1":
            return refusal(400, "invalid") if request.body.count(b"Content-ID") > 100 else self.backend.answer(request)
        bucket, name, rest = parse_path(request)
        if request.method == "POST":
            return self._write(request, bucket, name, rest)
        if request.method == "GET" and request.path.endswith("/o") and not name:
            reply = self._list(request)
        else:
            reply = self.backend.answer(request)
        if reply.status == 404:
            return self._not_found(request, bucket, name)
        has_key = self._key_hashes.get((bucket, name)) == request.headers.get(KEY_HASH)
        if request.query.get("alt") == "media" and not has_key:
            return Response(400, b"The target object is encrypted by a customer-supplied encryption key.")
        if reply.status == 200 and "fields" in request.query:
            return as_json(_only_fields(json.loads(reply.body), request.query["fields"]))
        return reply

    def _not_found(self, request, bucket, name):
        has_bucket = self.ask("GET", f"/storage/v1/b/{bucket}").status == 200
        message = f"No such object: {bucket}/{name}" if has_bucket else "The specified bucket does not exist."
        is_download = request.query.get("alt") == "media"
        return Response(404, message.encode()) if is_download else refusal(404, "notFound", message)

    def _list(self, request):
        query = {name: value for name, value in request.query.items() if name not in ("maxResults", "pageToken")}
        reply = self.ask("GET", request.path, query)
        if reply.status != 200:
            return reply
        whole = json.loads(reply.body)
        entries = [((item["name"], int(item["generation"])), "items", item) for item in whole.get("items") or []]
        entries += [((folder, 0), "prefixes", folder) for folder in whole.get("prefixes") or []]
        start = tuple(json.loads(bytes.fromhex(request.query.get("pageToken", "")) or "[]"))
        entries = sorted((entry for entry in entries if entry[0] >= start), key=lambda entry: entry[0])
        size = min(int(request.query.get("maxResults", self.page_size)), self.page_size)
        page = {"kind": "storage#objects"}
        for _, member, entry in entries[:size]:
            page.setdefault(member, []).append(entry)
        if len(entries) > size:
            page["nextPageToken"] = json.dumps(entries[size][0]).encode().hex()
        return as_json(page)

    def _write(self, request, bucket, name, rest):
        if rest.startswith("/rewriteTo/"):
            name = unquote(rest.rpartition("/")[2])
        name = name or parse_upload(request)[0]["name"]
        with self._lock:
            lock = self._name_locks[bucket, name]
        with lock:
            if self.ask("GET", f"/storage/v1/b/{bucket}").status == 404:
                return self._not_found(request, bucket, name)
            exists = self.ask("GET", object_path(bucket, name)).status == 200
            if exists and request.query.get("ifGenerationMatch") == "0":
                return refusal(412, "conditionNotMet", "At least one of the pre-conditions you specified did not hold.")
            if exists and time.monotonic() < self._written_at.get((bucket, name), 0) + 1:
                return refusal(429, "rateLimitExceeded", "The object exceeded the rate limit for mutation operations.")
            reply = self._compose(request, bucket) if rest == "/compose" else self.backend.answer(request)
            if reply.status == 200:
                self._written_at[bucket, name] = time.monotonic()
                self._key_hashes[bucket, name] = request.headers.get(KEY_HASH)
            return reply

    def _compose(self, request, bucket):
        wish = json.loads(request.body)
        names = [source["name"] for source in wish["sourceObjects"]]
        if not 1 <= len(names) <= 32:
            return refusal(400, "invalid", "The number of source components is not between 1 and 32.")
        for name in names:
            if self.ask("GET", object_path(bucket, name)).status != 200:
                return refusal(404, "notFound", f"Object {name} (generation: 0) not found.")
            if self._key_hashes.get((bucket, name)) != request.headers.get(KEY_HASH):
                return refusal(400, "invalid", "The sources have another customer-supplied encryption key.")
        reply = self.backend.answer(request)
        for name in names if reply.status == 200 and wish.get("deleteSourceObjects") else []:
            self.ask("DELETE", object_path(bucket, name))
        return reply


def start_fake_gcs_server(sandbox):
    port = free_port()
    options = {"scheme": "http", "host": "127.0.0.1", "port": port, "backend": "memory", "log-level": "error",
               "public-host": f"127.0.0.1:{port}", "external-url": f"http://127.0.0.1:{port}"}
    command = [os.environ["FAKE_GCS_BINARY"], *(f"-{name}={value}" for name, value in options.items())]
    return GoogleServer(Emulator(port, command, {"HOME": sandbox.home}, sandbox.path))
