"""Azure Blob Storage on loopback.

Azurite is laxer than Microsoft's documentation. So AzureServer adds the refusal of a range at the very end, of a
listing's start in an older version of the API and of a stale date, and markers that are not names. It also takes
access tokens, which Azurite does only over TLS.
"""

import base64
import hmac
import os
import re
import secrets
import time
from email.utils import formatdate, parsedate_to_datetime
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from support.cloud_server import CloudArchive, CloudServer, Emulator, new_request
from support.fault_proxy import Response, error_body
from support.ports import free_port

ACCOUNT = "test"
VERSION = "2021-12-02"
SIGNED_HEADERS = [
    "content-encoding", "content-language", "content-length", "content-md5", "content-type", "date",
    "if-modified-since", "if-match", "if-none-match", "if-unmodified-since", "range",
]


def refusal(status, code, message="injected"):
    return Response(status, error_body(code, message), {"x-ms-error-code": code, "x-ms-request-id": "1"})


def _hmac(key, text):
    return base64.b64encode(hmac.digest(base64.b64decode(key), text.encode(), "sha256")).decode()


def shared_key(request, key):
    """The Authorization header that the request must have."""
    headers = {**request.headers, "content-length": str(len(request.body or "") or "")}
    lines = [request.method, *(headers.get(name, "") for name in SIGNED_HEADERS)]
    lines += [f"{name}:{value}" for name, value in sorted(headers.items()) if name.startswith("x-ms-")]
    lines.append(f"/{ACCOUNT}{request.target.partition('?')[0]}")
    lines += sorted(f"{name.lower()}:{value}" for name, value in request.query.items())
    return f"SharedKey {ACCOUNT}:" + _hmac(key, "\n".join(lines))


def account_sas(key, permissions="rwdlacx"):
    fields = {"sp": permissions, "ss": "b", "srt": "sco", "se": "2099-01-01T00:00:00Z", "sv": VERSION}
    signed = [ACCOUNT, permissions, "b", "sco", "", fields["se"], "", "", VERSION, "", ""]
    return urlencode({**fields, "sig": _hmac(key, "\n".join(signed))})


class AzureArchive(CloudArchive):
    scheme = "azure"

    def __init__(self, server, prefix="prod", versioned=False):
        """Only the backend in memory keeps versions."""
        super().__init__(server, prefix)
        headers = {"x-ms-meta-versioned": "true"} if versioned else {}
        self._ask("PUT", f"/{ACCOUNT}/{self.bucket}", {"restype": "container"}, headers=headers)

    @property
    def endpoint_setting(self):
        return "WALC_AZURE_ENDPOINT", f"{self.endpoint}/{ACCOUNT}"

    @property
    def env(self):
        return {
            "WALC_ARCHIVE": self.url, "AZURE_STORAGE_ACCOUNT": ACCOUNT, "AZURE_STORAGE_ACCESS_KEY": self.minio.key,
            # Should a test ask for credentials by mistake, the request stays on this host.
            "AZURE_POD_IDENTITY_AUTHORITY_HOST": "http://127.0.0.1:1", "AZURE_AUTHORITY_HOST": "http://127.0.0.1:1",
            **dict([self.endpoint_setting]),
        }

    @property
    def wal_g_env(self):
        return {**self.env, "WALC_ARCHIVE": None, "WALG_AZ_PREFIX": self.url}

    def sizes(self, prefix=""):
        sizes, query = {}, {"restype": "container", "comp": "list", "prefix": f"{self.prefix}/{prefix}"}
        while True:
            page = ElementTree.fromstring(self._ask("GET", f"/{ACCOUNT}/{self.bucket}", query).body)
            for blob in page.iterfind("Blobs/Blob"):
                sizes[blob.findtext("Name")[len(self.prefix) + 1:]] = int(blob.findtext("Properties/Content-Length"))
            if not page.findtext("NextMarker"):
                return sizes
            query["marker"] = page.findtext("NextMarker")

    def unfinished_uploads(self):
        """None can be left that wal-c could have abandoned: Azure has no request for that."""
        return []

    def get(self, key):
        return self._ask("GET", self._path(key)).body

    def put(self, key, data):
        self._ask("PUT", self._path(key), body=data, headers={"x-ms-blob-type": "BlockBlob"})

    def delete(self, key):
        self._ask("DELETE", self._path(key))

    def set_tier(self, key, tier):
        self._ask("PUT", self._path(key), {"comp": "tier"}, headers={"x-ms-access-tier": tier})

    def tier(self, key):
        return self._ask("HEAD", self._path(key)).headers["x-ms-access-tier"]

    def destroy(self):
        self.minio.ask("DELETE", f"/{ACCOUNT}/{self.bucket}", {"restype": "container"})

    def _path(self, key):
        return quote(f"/{ACCOUNT}/{self.bucket}/{self.prefix}/{key}")


class AzureServer(CloudServer):
    archive_class = AzureArchive
    quirks = {"CONTRACT_TINY_PIECES": 33}
    page_size = 500

    def __init__(self, backend, key):
        self.key = key
        super().__init__(backend)

    def ask(self, method, path, query=None, body=b"", headers=None):
        """Straight to the backend, with the account's key."""
        headers = {"x-ms-version": VERSION, **(headers or {}), "x-ms-date": formatdate(usegmt=True)}
        request = new_request(method, path, query, body, headers)
        request.headers["authorization"] = shared_key(request, self.key)
        return self.backend.answer(request)

    def answer(self, request):
        authorization = request.headers.get("authorization", "")
        if authorization.startswith("Bearer "):
            if not self.has_good_token(request):
                return refusal(401, "InvalidAuthenticationInfo")
            request.headers["authorization"] = shared_key(request, self.key)
        elif authorization:
            age = time.time() - parsedate_to_datetime(request.headers["x-ms-date"]).timestamp()
            if authorization != shared_key(request, self.key) or abs(age) > 900:
                return refusal(403, "AuthenticationFailed", "Server failed to authenticate the request.")
        if request.query.get("comp") == "list":
            return self._list(request)
        if request.query.get("comp") == "block" and not request.body:
            return refusal(400, "InvalidHeaderValue")
        reply = self.backend.answer(request)
        return refusal(416, "InvalidRange") if reply.status == 206 and not reply.body else reply

    def _list(self, request):
        if "startFrom" in request.query and request.headers["x-ms-version"] < "2026-02-06":
            return refusal(400, "UnsupportedQueryParameter")
        query = {**request.query, "maxresults": min(int(request.query.get("maxresults", 5000)), self.page_size)}
        if "marker" in query:
            query["marker"] = bytes.fromhex(query["marker"]).decode()
        changed = new_request("GET", request.path, query, headers=request.headers)
        if "authorization" in changed.headers:
            changed.headers["authorization"] = shared_key(changed, self.key)
        reply = self.backend.answer(changed)
        if reply.status == 200 and (marker := ElementTree.fromstring(reply.body).findtext("NextMarker")):
            opaque = b"<NextMarker>" + marker.encode().hex().encode() + b"<"
            reply.body = re.sub(rb"<NextMarker>[^<]*<", opaque, reply.body)
        return reply


def new_key():
    return base64.b64encode(secrets.token_bytes(64)).decode()


def start_azurite(sandbox):
    port, key = free_port(), new_key()
    command = [os.environ["AZURITE_NODE"], os.environ["AZURITE_SCRIPT"], "--blobHost", "127.0.0.1", "--blobPort", port,
               "--location", sandbox.path / "azurite", "--disableTelemetry", "--silent"]
    env = {"HOME": sandbox.home, "AZURITE_ACCOUNTS": f"{ACCOUNT}:{key}"}
    (sandbox.path / "azurite").mkdir()
    return AzureServer(Emulator(port, command, env, sandbox.path), key)
