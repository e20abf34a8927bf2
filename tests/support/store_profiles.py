"""Actions that make a FaultProxy behave as the hosted stores are published or reported to behave.

    proxy.on(None, None, store_profiles.R2())

None of these stores has been run here. Each profile changes only what is known to differ from MinIO.
"""

import re
import threading
import time
from urllib.parse import quote, unquote_plus

from support.fault_proxy import Response, error_body

SSE = "x-amz-server-side-encryption"


def refusal(status, code, message="refused"):
    return Response(status, error_body(code, message))


def completes(request):
    return request.method == "POST" and "uploadId" in request.query


def creates(request):
    return completes(request) or (request.method == "PUT" and not request.query)


def checksum_headers(request):
    return [name for name in request.headers if "-checksum-" in name]


def drop_checksums(request):
    for name in checksum_headers(request):
        del request.headers[name]


class Profile:
    """`refuse` may answer in the store's place, or change the request."""

    server = None
    keeps_create_if_absent = False

    def __call__(self, request):
        if not request.is_signed_with(request.server.minio.secret_key):
            return refusal(403, "SignatureDoesNotMatch")
        response = self.refuse(request) or self.forward(request)
        response.headers["server"] = self.server
        return response

    def refuse(self, request):
        return None

    def forward(self, request):
        return request.forward(resign=True)


class OneWriteASecond(Profile):
    """Limits the writes to each key. The second is shortened, to keep the tests quick."""

    SECOND = 0.2

    def __init__(self):
        self._written = {}
        self._lock = threading.Lock()

    def forward(self, request):
        with self._lock:
            now = time.monotonic()
            if creates(request) and now - self._written.get(request.path, -1) < self.SECOND:
                return refusal(429, "TooManyRequests")
            if creates(request):
                self._written[request.path] = now
        return super().forward(request)


class R2(OneWriteASecond):
    server = "cloudflare"
    keeps_create_if_absent = True

    def __init__(self):
        super().__init__()
        self._piece_sizes = {}

    def refuse(self, request):
        if request.credential[2] not in ("auto", "us-east-1"):
            return refusal(400, "InvalidRegionName", "Must be one of: wnam, enam, weur, eeur, apac, oc, auto")
        if {"versions", "versioning", "retention", "object-lock"} & set(request.query):
            return refusal(501, "NotImplemented")
        if checksum_headers(request) and "content-md5" in request.headers:
            return refusal(400, "InvalidRequest", "You can only specify one non-default checksum at a time.")
        if checksum_headers(request) and "partNumber" in request.query:
            return refusal(501, "NotImplemented")
        drop_checksums(request)
        sizes = self._piece_sizes.setdefault(request.query.get("uploadId"), {})
        if "partNumber" in request.query:
            sizes[int(request.query["partNumber"])] = len(request.body)
        if completes(request) and len({sizes[number] for number in sorted(sizes)[:-1]}) > 1:
            return refusal(400, "InvalidPart", "All non-trailing parts must have the same length.")


class B2(Profile):
    server = "nginx"
    is_full = False

    def refuse(self, request):
        if self.is_full and request.method == "PUT":
            return refusal(403, "AccessDenied", "Cannot upload files, storage cap exceeded.")
        if creates(request) and "if-none-match" in request.headers:
            return refusal(501, "NotImplemented", "A header you provided implies functionality that is not implemented")
        for name in checksum_headers(request):
            return refusal(400, "InvalidArgument", f"Unsupported header '{name}' received for this API call.")


class Ceph(Profile):
    """A release that keeps conditions on whole objects only, and ignores checksums other than MD5."""

    def refuse(self, request):
        drop_checksums(request)
        if completes(request):
            request.headers.pop("if-none-match", None)


class OldCeph(Ceph):
    """One from before ListObjectsV2, whose parameters it ignores. Its pages are short, to have several."""

    PAGE = 2

    def forward(self, request):
        if request.method != "GET" or "max-keys" not in request.query:
            return super().forward(request)
        for name in ("list-type", "start-after", "continuation-token"):
            request.query.pop(name, None)
        request.query["max-keys"] = str(min(int(request.query["max-keys"]), self.PAGE))
        response = super().forward(request)
        text = re.sub(r"<NextMarker>.*</NextMarker>", "", response.body.decode())
        names = re.findall(r"<(?:Key|CommonPrefixes><Prefix)>([^<]*)<", text)
        if "delimiter" in request.query and names:
            last = quote(max(map(unquote_plus, names)))
            text = text.replace("<MaxKeys>", f"<NextMarker>{last}</NextMarker><MaxKeys>")
        response.body = text.encode()
        return response


class GoogleXml(OneWriteASecond):
    """Cloud Storage's XML API, with HMAC keys."""

    server = "UploadServer"

    def refuse(self, request):
        if "delete" in request.query or (completes(request) and "if-none-match" in request.headers):
            return refusal(400, "NotImplemented")
        if checksum_headers(request):
            return refusal(400, "InvalidArgument")
        request.headers.pop("if-none-match", None)


class Amazon(Profile):
    """Has storage classes. `cold` maps the paths of the objects that cannot be read to their classes."""

    server = "AmazonS3"
    keeps_create_if_absent = True
    metadata_limit = 2048
    default_encryption = "AES256"

    def __init__(self):
        self.classes = {}
        self.cold = {}

    def refuse(self, request):
        metadata = [name + text for name, text in request.headers.items() if name.startswith("x-amz-meta-")]
        if sum(map(len, metadata)) > self.metadata_limit:
            return refusal(400, "MetadataTooLarge")
        if (request.method == "PUT" and not request.query) or (request.method == "POST" and "uploads" in request.query):
            self.classes[request.path] = storage_class = request.headers.pop("x-amz-storage-class", "STANDARD")
            self.cold.pop(request.path, None)
            if storage_class in ("GLACIER", "DEEP_ARCHIVE"):
                self.cold[request.path] = storage_class
        if request.method == "GET" and request.path in self.cold:
            detail = f"<StorageClass>{self.cold[request.path]}</StorageClass></Error>".encode()
            return Response(403, error_body("InvalidObjectState").replace(b"</Error>", detail))

    def forward(self, request):
        """The store behind the proxy has no keys, so encryption is only reported."""
        asked = {name: request.headers.pop(name) for name in list(request.headers) if name.startswith(SSE)}
        response = super().forward(request)
        if "etag" in response.headers and not any("-customer-" in name for name in asked):
            response.headers[SSE] = asked.get(SSE, self.default_encryption)
        return response

    def transition(self, archive, keys, storage_class="GLACIER"):
        """As a lifecycle rule would."""
        self.cold |= {f"/{archive.bucket}/{archive.prefix}/{key}": storage_class for key in keys}
