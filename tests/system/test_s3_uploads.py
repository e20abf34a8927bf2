"""Uploads, in one piece and in parts, to stores that differ in what they support."""

import os
import signal

import pytest

from support import fault_proxy as faults
from support.archive import unzstd, wal_key
from support.clusters import Clusters
from support.fault_proxy import Response, error, error_body
from support.hooks import zstd
from support.installations import newest_installation
from support.marks import on_s3
from support.waiting import wait_until

pytestmark = on_s3
BEGIN = r"wal_005/.*\?uploads"
PART = r"partNumber="
COMPLETE = r"\?uploadId="


@pytest.fixture
def walc(walc, archive, proxy):
    return walc.using(archive.via(proxy.endpoint)).with_env(WALC_WORKER="off", WALC_RETRY_TIMEOUT="30")


@pytest.fixture(scope="module")
def large_segment(session_sandbox):
    """A segment so full of noise that it needs several parts."""
    clusters = Clusters(session_sandbox, newest_installation())
    cluster = clusters.new("noisy", own_identity=True, archive_mode="on", archive_command="").start()
    cluster.switch_wal()
    cluster.sql(f"SELECT pg_logical_emit_message(false, 'noise', '\\x{os.urandom(11 << 20).hex()}'::bytea)")
    name = cluster.switch_wal()
    cluster.stop("immediate")
    return cluster.data / "pg_wal" / name


def unfinished_uploads(archive, key):
    """Asks by key, since MinIO's list for a whole bucket includes the uploads to other buckets."""
    query = {"uploads": "", "prefix": f"{archive.prefix}/{key}"}
    return archive.minio.request("GET", f"/{archive.bucket}", query)[1].count(b"<Upload>")


@pytest.fixture
def push(walc, archive, large_segment):
    """Pushes the large segment, and checks that all of it is stored, or nothing after a failure."""

    def push(**options):
        result = walc("wal-push", large_segment, **options)
        key = wal_key(large_segment.name)
        if result.returncode == 0:
            assert unzstd(archive.get(key)) == large_segment.read_bytes()
        else:
            assert key not in archive
        assert unfinished_uploads(archive, key) == 0
        return result

    return push


def test_a_store_that_honours_conditions_on_whole_objects_only(walc, proxy, push, archive, large_segment):
    def ignore_condition(request):
        request.headers.pop("if-none-match", None)

    proxy.on("POST", COMPLETE, ignore_condition)
    push()
    key = wal_key(large_segment.name)
    other = bytearray(large_segment.read_bytes())
    other[100_000] ^= 1
    archive.put(key, zstd(bytes(other)))
    assert "different content" in walc("wal-push", large_segment, expect=1).stderr
    assert unzstd(archive.get(key)) == other and unfinished_uploads(archive, key) == 0


def without_checksum_headers(request):
    request.headers = {name: text for name, text in request.headers.items() if "-checksum-" not in name}
    return request.forward(resign=True)


def test_parts_cost_no_md5_no_sha256_and_no_extra_round_trip(proxy, push):
    push()
    parts = proxy.seen("PUT", PART)
    assert len(parts) > 1
    for part in parts:
        assert part.headers["x-amz-content-sha256"] == "UNSIGNED-PAYLOAD"
        assert "x-amz-checksum-crc32c" in part.headers and not {"content-md5", "expect"} & set(part.headers)
    assert len({request.client_port for request in proxy.requests}) <= len(parts)


@pytest.mark.parametrize("store_knows_crc", [True, False])
def test_a_bit_flipped_on_the_way_is_caught(walc, proxy, push, store_knows_crc):
    def flip(request):
        request.body = request.body[:-1] + bytes([request.body[-1] ^ 1])

    rule = proxy.on("PUT", PART, flip, times=1)
    if not store_knows_crc:
        proxy.on(None, None, without_checksum_headers)
    push()
    assert rule.hits == 1 and 400 in [request.status for request in proxy.seen("PUT", PART)]


@pytest.mark.parametrize("claimed", [False, True], ids=["first-write-small", "first-write-multipart"])
def test_a_store_with_only_the_plain_subset(walc, proxy, push, large_segment, archive, workdir, claimed):
    def garble(lines):
        status, *headers = lines
        recased = [f"{name.upper()}:  {text} " for name, text in (line.split(": ", 1) for line in headers)]
        return [status[: len("HTTP/1.1 200")], *recased, *recased]

    def be_plain(request):
        if request.method in ("PUT", "POST") and "content-length" not in request.headers:
            return Response(411, error_body("MissingContentLength"))
        if "if-none-match" in request.headers:
            return Response(501, error_body("NotImplemented"))
        if any("-checksum-" in name for name in request.headers) or b"<Checksum" in request.body[:999]:
            return Response(400, error_body("InvalidArgument"))
        if request.method == "PUT" and "content-md5" not in request.headers:
            return Response(403, error_body("Unchecked"))
        response = request.forward()
        response.edit_head = garble
        return response

    key = wal_key(large_segment.name)
    if claimed:
        # The archive now records that this store honours conditions, which is about to be wrong.
        push()
        archive.delete(key)
        proxy.clear()
    proxy.on(None, None, be_plain)
    push(env={"WALC_RETRY_TIMEOUT": "0"})
    parts = sorted(proxy.seen("PUT", PART), key=lambda part: int(part.query["partNumber"]))
    assert len({part.headers["content-length"] for part in parts[:-1]}) == 1
    walc("wal-fetch", large_segment.name, workdir / "fetched")
    assert (workdir / "fetched").read_bytes() == large_segment.read_bytes()

    archive.put(key, b"theirs")
    walc("wal-push", large_segment, expect=1)
    assert archive.get(key) == b"theirs"


@pytest.mark.parametrize(
    "fault",
    [
        faults.respond(200, b" \n" * 100 + error_body("InternalError")),
        faults.respond(200, b"<CompleteMultipartUploadResult><Bucket>"),
        faults.respond(200),
        error(409, "OperationAborted"),
    ],
    ids=["200-with-error", "200-cut-off", "200-empty", "409"],
)
def test_only_a_whole_result_finishes_an_upload(proxy, push, fault):
    proxy.on("POST", COMPLETE, fault, times=2)
    push()
    assert proxy.count("POST", COMPLETE) == 3


@pytest.mark.parametrize("then", [lambda _: None, error(404, "NoSuchUpload")], ids=["412", "404"])
def test_a_completion_whose_reply_was_lost_is_recognised(proxy, push, then):
    proxy.on("POST", COMPLETE, faults.drop_reply(), times=1)
    rule = proxy.on("POST", COMPLETE, then)
    push()
    assert rule.hits == 1 and proxy.count("GET", r"/wal_005/\w+\.zst$") == 0


def test_an_upload_that_met_a_conflict_is_begun_again(proxy, push):
    def spoil_the_first_upload(request):
        if request.query["uploadId"] == proxy.seen("POST", COMPLETE)[0].query["uploadId"]:
            return Response(409, error_body("ConditionalRequestConflict"))

    proxy.on("POST", COMPLETE, spoil_the_first_upload)
    push()
    assert [request.status for request in proxy.seen("POST", COMPLETE)] == [409, 200]


def test_an_upload_that_vanished_is_no_success(proxy, push):
    proxy.on("POST", COMPLETE, error(404, "NoSuchUpload"))
    assert "lifecycle rule" in push(expect=1).stderr


def test_a_failed_part_stops_the_others_and_leaves_nothing(proxy, push):
    proxy.on("PUT", PART, faults.hang(), times=1)
    proxy.on("PUT", PART, error(403, "AccessDenied"))
    assert "s3:PutObject" in push(env={"WALC_STALL_TIMEOUT": "1h"}, expect=1).stderr


def interrupt(process, proxy, number):
    """Send the signal while parts are on their way, and return the key of their object."""
    wait_until(lambda: proxy.seen("PUT", PART) or not process.running)
    process.signal(number)
    process.wait(expect=None)
    key = proxy.seen("PUT", PART)[0].path.split("/", 3)[3]
    proxy.clear()
    return key


def test_the_next_push_clears_what_a_killed_one_left(walc, proxy, push, archive, large_segment):
    proxy.on("PUT", PART, faults.hang())
    key = interrupt(walc.start("wal-push", large_segment), proxy, signal.SIGKILL)
    assert unfinished_uploads(archive, key) == 1
    push()


@pytest.mark.parametrize("number, left", [(signal.SIGTERM, 0), (signal.SIGKILL, 1)], ids=["TERM", "KILL"])
def test_the_uploads_of_an_interrupted_backup_go(walc, proxy, archive, cluster, number, left):
    (cluster.data / "noise").write_bytes(os.urandom(20 << 20))
    proxy.on("PUT", rf"basebackups_005/.*{PART}", faults.hang())
    key = interrupt(walc.start("backup-push", cluster.data, on=cluster), proxy, number)
    assert unfinished_uploads(archive, key) == left
    walc("backup-push", cluster.data, on=cluster)
    assert unfinished_uploads(archive, key) == 0


def test_encryption_and_class_are_asked_for_on_new_objects_only(proxy, push, archive, large_segment):
    wanted = {
        "x-amz-server-side-encryption": "aws:kms",
        "x-amz-server-side-encryption-aws-kms-key-id": "arn:aws:kms:eu-west-1:1:key/k",
        "x-amz-storage-class": "STANDARD_IA",
    }

    def settings_of(request):
        return {name: text for name, text in request.headers.items() if name in wanted}

    def check_and_strip(request):
        creates = request.matches("POST", BEGIN) or (request.method == "PUT" and not request.query)
        due = {name: text for name, text in wanted.items() if "wal_005" in request.path or "class" not in name}
        if settings_of(request) != (due if creates else {}) or not request.is_signed_with(secret):
            return Response(403, error_body("AccessDenied"))
        request.headers = {name: text for name, text in request.headers.items() if name not in wanted}
        return request.forward(resign=True)

    secret = proxy.minio.secret_key
    env = dict(zip(["WALG_S3_SSE", "WALG_S3_SSE_KMS_ID", "WALG_S3_STORAGE_CLASS"], wanted.values()))
    # MinIO has no key service here, and its refusal must not lead to an object in the clear.
    assert "WALG_S3_SSE" in push(env={"WALG_S3_SSE": "AES256"}, expect=1).stderr
    assert archive.list() == []

    proxy.on(None, None, check_and_strip)
    push(env=env)

    archive.delete(wal_key(large_segment.name))
    proxy.clear()
    push()
    assert not any(map(settings_of, proxy.requests))
