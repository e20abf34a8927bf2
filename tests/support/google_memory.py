"""Just enough of Google's JSON API, in memory, to be a GoogleServer's backend where fake-gcs-server is not at hand."""

import base64
import datetime
import itertools
import json
import threading
from urllib.parse import unquote

from support.cloud_server import answer_batch, ranged
from support.fault_proxy import Response
from support.google import as_json, parse_path, parse_upload, refusal

# Python is too slow for more.
LARGEST_CHECKED = 4096


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return base64.b64encode((crc ^ 0xFFFFFFFF).to_bytes(4, "big")).decode()


def _now():
    return datetime.datetime.now(datetime.timezone.utc).isoformat()


class GoogleMemory:
    """`buckets` has each bucket's settings, and `generations` a list of (description, content) for each name."""

    def __init__(self):
        self.buckets, self.generations = {}, {}
        self._numbers = itertools.count(1)
        self._lock = threading.RLock()

    def stop(self):
        pass

    def answer(self, request):
        with self._lock:
            if request.path == "/batch/storage/v1":
                return answer_batch(request, self.answer)
            if request.path == "/storage/v1/b":
                settings = json.loads(request.body)
                self.buckets[settings["name"]], self.generations[settings["name"]] = settings, {}
                return as_json(settings)
            bucket, name, rest = parse_path(request)
            if bucket not in self.buckets:
                return Response(404)
            if request.path.startswith("/upload/"):
                return self._upload(request, bucket)
            if name:
                return self._on_object(request, bucket, name, rest)
            if request.path.endswith("/o"):
                return self._list(request.query, bucket)
            return as_json({"kind": "storage#bucket", **self.buckets[bucket]})

    def _find(self, bucket, name, generation=None):
        for found in self.generations[bucket].get(name, []):
            if found[0]["generation"] == generation if generation else "timeDeleted" not in found[0]:
                return found
        return None

    def _retire(self, bucket, name, when):
        if current := self._find(bucket, name):
            current[0]["timeDeleted"] = when
            if not self.buckets[bucket]["versioning"]["enabled"]:
                self.generations[bucket][name].remove(current)

    def _store(self, bucket, name, wish, content):
        description = {**wish, "kind": "storage#object", "name": name, "size": str(len(content)),
                       "generation": str(next(self._numbers)), "timeCreated": _now()}
        self._retire(bucket, name, description["timeCreated"])
        self.generations[bucket].setdefault(name, []).append((description, content))
        return description

    def _upload(self, request, bucket):
        is_bare = request.query["uploadType"] == "media"
        wish, content = ({"name": request.query["name"]}, request.body) if is_bare else parse_upload(request)
        if not is_bare and len(content) <= LARGEST_CHECKED and wish["crc32c"] != crc32c(content):
            return refusal(400, "invalid", "Provided CRC32C doesn't match calculated CRC32C.")
        return as_json(self._store(bucket, wish["name"], wish, content))

    def _on_object(self, request, bucket, name, rest):
        if rest == "/compose":
            wish = json.loads(request.body)
            content = b"".join(self._find(bucket, source["name"])[1] for source in wish["sourceObjects"])
            return as_json(self._store(bucket, name, wish["destination"], content))
        generation = request.query.get("generation") or request.query.get("sourceGeneration")
        if not (found := self._find(bucket, name, generation)):
            return Response(404)
        if rest:
            made = self._store(bucket, unquote(rest.rpartition("/")[2]), json.loads(request.body), found[1])
            return as_json({"kind": "storage#rewriteResponse", "done": True, "resource": made})
        if request.method == "DELETE":
            if generation:
                self.generations[bucket][name].remove(found)
            else:
                self._retire(bucket, name, _now())
            return Response(204)
        if request.query.get("alt") == "media":
            return ranged(request, found[1], {"x-goog-generation": found[0]["generation"]}) or Response(416)
        return as_json(found[0])

    def _list(self, query, bucket):
        items, folders, prefix = [], set(), query.get("prefix", "")
        for name, generations in self.generations[bucket].items():
            shown = [found[0] for found in generations if "versions" in query or "timeDeleted" not in found[0]]
            if not shown or not name.startswith(prefix) or name < query.get("startOffset", ""):
                continue
            if "delimiter" in query and "/" in name[len(prefix):]:
                folders.add(name[:name.index("/", len(prefix)) + 1])
            else:
                items += shown
        return as_json({"kind": "storage#objects", "items": items, "prefixes": sorted(folders)})
