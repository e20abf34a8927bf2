"""Just enough of Azure's Blob service, in memory, to be an AzureServer's backend. Unlike Azurite, it keeps versions."""

import base64
import datetime
import json
import threading
import time
from dataclasses import dataclass, field
from email.utils import formatdate
from urllib.parse import parse_qsl
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from support.azure import ACCOUNT, account_sas, refusal, shared_key
from support.cloud_server import answer_batch, ranged
from support.fault_proxy import Request, Response

# Python is too slow for more.
LARGEST_CHECKED = 4096


def crc64(data):
    crc = ones = 2**64 - 1
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x9A6C9329AC4BC9B5 if crc & 1 else 0)
    return base64.b64encode((crc ^ ones).to_bytes(8, "little")).decode()


@dataclass
class Blob:
    content: bytes
    headers: dict
    written: float = field(default_factory=time.time)
    is_current: bool = True

    @property
    def version(self):
        return datetime.datetime.fromtimestamp(self.written, datetime.timezone.utc).strftime("%FT%T.%f0Z")


class Container:
    def __init__(self, is_versioned):
        self.is_versioned = is_versioned
        self.blobs, self.blocks = {}, {}

    def find(self, name, version=None):
        blobs = self.blobs.get(name, [])
        return next((blob for blob in blobs if (blob.version == version if version else blob.is_current)), None)

    def retire(self, name):
        if current := self.find(name):
            current.is_current = False
            if not self.is_versioned:
                self.blobs[name].remove(current)

    def store(self, request, name, content):
        if request.headers.get("if-none-match") == "*" and self.find(name):
            return refusal(409, "BlobAlreadyExists")
        kept = {key: value for key, value in request.headers.items() if key.startswith(("x-ms-meta-", "x-ms-access-"))}
        self.retire(name)
        self.blocks.pop(name, None)
        self.blobs.setdefault(name, []).append(Blob(content, {"x-ms-access-tier": "Hot", **kept}))
        return Response(201, headers={"x-ms-copy-status": "success"} if "x-ms-copy-source" in request.headers else {})

    def entry(self, name, blob, with_versions):
        current = "<IsCurrentVersion>true</IsCurrentVersion>" * blob.is_current
        version = f"<VersionId>{blob.version}</VersionId>{current}" if with_versions and self.is_versioned else ""
        return (f"<Blob><Name>{escape(name)}</Name>{version}<Properties><Content-Length>{len(blob.content)}"
                f"</Content-Length><Last-Modified>{formatdate(blob.written, usegmt=True)}</Last-Modified>"
                "</Properties></Blob>")

    def list(self, query):
        entries, prefix, with_versions = {}, query.get("prefix", ""), "include" in query
        for name, blobs in self.blobs.items():
            for blob in blobs if name.startswith(prefix) and name >= query.get("startFrom", "") else []:
                if "delimiter" in query and "/" in name[len(prefix):] and blob.is_current:
                    folder = name[:name.index("/", len(prefix)) + 1]
                    entries[folder, 0] = f"<BlobPrefix><Name>{escape(folder)}</Name></BlobPrefix>"
                elif with_versions or blob.is_current:
                    entries[name, blob.written] = self.entry(name, blob, with_versions)
        order = sorted(key for key in entries if key >= tuple(json.loads(query.get("marker", "[]"))))
        size = int(query.get("maxresults", 5000))
        marker = escape(json.dumps(order[size])) if len(order) > size else ""
        blobs = "".join(entries[key] for key in order[:size])
        page = f"<EnumerationResults><Blobs>{blobs}</Blobs><NextMarker>{marker}</NextMarker></EnumerationResults>"
        return Response(200, f'\ufeff<?xml version="1.0" encoding="utf-8"?>{page}'.encode())


class AzureMemory:
    def __init__(self, key):
        self.key = key
        self.containers = {}
        self._lock = threading.RLock()

    def stop(self):
        pass

    def answer(self, request):
        with self._lock:
            reply = self._answer(request) if self._is_authorised(request) else refusal(403, "AuthenticationFailed")
        reply.headers["x-ms-request-id"] = "1"
        return reply

    def _is_authorised(self, request):
        """A token is left only in a batch's inner request, whose outer one the AzureServer has checked."""
        authorization = request.headers.get("authorization", "")
        has_sas = set(parse_qsl(account_sas(self.key))) <= set(request.query.items())
        return has_sas or authorization.startswith("Bearer ") or authorization == shared_key(request, self.key)

    def _answer(self, request):
        bucket, _, name = request.path.removeprefix(f"/{ACCOUNT}/").partition("/")
        if request.query.get("restype") == "account":
            return Response(200, headers={"x-ms-is-hns-enabled": "false"})
        if request.method == "PUT" and not name:
            self.containers[bucket] = Container("x-ms-meta-versioned" in request.headers)
            return Response(201)
        if not (container := self.containers.get(bucket)):
            return refusal(404, "ContainerNotFound")
        if name:
            return (self._put if request.method == "PUT" else self._on_blob)(request, container, name)
        if request.method == "DELETE":
            del self.containers[bucket]
        if request.method == "POST":
            return answer_batch(request, self.answer)
        return container.list(request.query) if request.query.get("comp") == "list" else Response(200)

    def _put(self, request, container, name):
        stated, operation = request.headers.get("x-ms-content-crc64"), request.query.get("comp")
        if stated and len(request.body) <= LARGEST_CHECKED and stated != crc64(request.body):
            return refusal(400, "Crc64Mismatch")
        if operation == "block":
            container.blocks.setdefault(name, {})[request.query["blockid"]] = request.body
            return Response(201)
        if operation == "tier":
            container.find(name).headers["x-ms-access-tier"] = request.headers["x-ms-access-tier"]
            return Response(200)
        if operation == "blocklist":
            blocks = [container.blocks.get(name, {}).get(entry.text) for entry in ElementTree.fromstring(request.body)]
            if None in blocks:
                return refusal(400, "InvalidBlockList")
            return container.store(request, name, b"".join(blocks))
        if address := request.headers.get("x-ms-copy-source"):
            source = Request(None, "GET", address, {}, b"")
            blob = container.find(source.path.split("/", 5)[5], source.query.get("versionid"))
            return container.store(request, name, blob.content) if blob else refusal(404, "CannotVerifyCopySource")
        return container.store(request, name, request.body)

    @staticmethod
    def _on_blob(request, container, name):
        version = request.query.get("versionid")
        if not (blob := container.find(name, version)):
            return refusal(404, "BlobNotFound")
        headers = {**blob.headers, "etag": f'"{blob.version}"'}
        if request.headers.get("if-match", headers["etag"]) != headers["etag"]:
            return refusal(412, "ConditionNotMet")
        if request.method == "HEAD":
            return Response(200, blob.content, headers)
        if request.method == "GET":
            if headers["x-ms-access-tier"] == "Archive":
                return refusal(409, "BlobArchived")
            return ranged(request, blob.content, headers) or refusal(416, "InvalidRange")
        if version and blob.is_current:
            return refusal(403, "OperationNotAllowedOnRootBlob")
        if version:
            container.blobs[name].remove(blob)
        else:
            container.retire(name)
        return Response(202)
