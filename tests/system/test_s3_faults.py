"""A store or a network that misbehaves costs time, never data."""

import re
import signal
import time
from email.utils import formatdate

import pytest

from support import fault_proxy as faults
from support.archive import unzstd, wal_key
from support.fault_proxy import Response, error, error_body
from support.marks import on_s3
from support.ports import free_port
from support.waiting import wait_until

pytestmark = on_s3
SEGMENT = r"wal_005/\w{24}\.zst"
LISTING = r"list-type=2"


@pytest.fixture
def walc(walc, archive, proxy):
    return walc.using(archive.via(proxy.endpoint)).with_env(WALC_WORKER="off", WALC_RETRY_TIMEOUT="30")


@pytest.fixture
def name(wal):
    return wal.names[0]


@pytest.fixture
def push(walc, wal, name):
    return lambda **options: walc("wal-push", wal.path(name), **options)


@pytest.fixture
def fetch(walc, wal, name, workdir):
    """Fetches the segment, and checks that the result is all of it, or nothing after a failure."""

    def fetch(**options):
        target = workdir / "fetched"
        result = walc("wal-fetch", name, target, **options)
        assert target.read_bytes() == wal.read(name) if result.returncode == 0 else not target.exists()
        return result

    return fetch


STOPS_RECOVERY = 200
PASSING_FAULTS = {
    "hang": faults.hang(),
    "reset": faults.reset(),
    "400-timeout": error(400, "RequestTimeout"),
    "408": faults.respond(408),
    "409": error(409, "ConditionalRequestConflict"),
    "429": faults.respond(429, b"Too many requests"),
    "502": faults.respond(502, b"<html><body>Bad gateway"),
    "503": error(503, "SlowDown"),
    "cut-off-error": lambda _: Response(404, error_body("NoSuchKey"), fault="reset", cut_at=70),
    "cut-off-unmeasured": faults.respond(404, error_body("NoSuchKey")[:70], {"content-length": None}),
}


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_burst_of_faults_is_outlasted(proxy, push, fetch, fault):
    rules = [proxy.on(method, SEGMENT, PASSING_FAULTS[fault], times=2) for method in ("PUT", "GET")]
    env = {"WALC_STALL_TIMEOUT": "500ms"} if fault == "hang" else {}
    assert push(env=env).stderr.count("retrying") == 1
    fetch(env=env)
    assert [rule.hits for rule in rules] == [2, 2]


@pytest.mark.parametrize("fault", [faults.stall_mid_body, faults.reset_mid_body])
def test_a_download_resumes_where_it_broke_off(proxy, push, fetch, fault):
    push()
    proxy.on("GET", SEGMENT, fault(), times=2)
    fetch(env={"WALC_STALL_TIMEOUT": "500ms"})
    requests = proxy.seen("GET", SEGMENT)
    starts = [int(re.search(r"\d+", request.headers.get("range", "0"))[0]) for request in requests]
    assert 0 == starts[0] < starts[1] < starts[-1]
    assert "if-match" in requests[-1].headers


def test_a_slow_download_is_no_stall(proxy, push, fetch):
    push()
    rule = proxy.on("GET", SEGMENT, faults.trickle(2.5))
    fetch(env={"WALC_STALL_TIMEOUT": "2", "WALC_RETRY_TIMEOUT": "0"})
    assert rule.hits == 1


def test_a_slow_upload_is_no_stall(proxy, push, archive, wal, name):
    proxy.slow_uploads(2.5)
    push(env={"WALC_STALL_TIMEOUT": "2", "WALC_RETRY_TIMEOUT": "0"})
    assert unzstd(archive.get(wal_key(name))) == wal.read(name)


def test_progress_moves_the_deadline(proxy, push, fetch):
    push()
    proxy.on("GET", SEGMENT, faults.delay(0.4))
    rule = proxy.on("GET", SEGMENT, faults.reset_mid_body(), times=4)
    fetch(env={"WALC_RETRY_TIMEOUT": "1"})
    assert rule.hits == 4


def test_retries_end(proxy, push, fetch, archive, name):
    proxy.on("PUT", SEGMENT, error(503, "SlowDown"))
    assert "SlowDown" in push(env={"WALC_RETRY_TIMEOUT": "0"}, expect=1).stderr
    assert proxy.count("PUT", SEGMENT) == 1
    assert "gave up after" in push(env={"WALC_RETRY_TIMEOUT": "1"}, expect=1).stderr
    assert proxy.count("PUT", SEGMENT) < 10
    assert wal_key(name) not in archive


def test_an_unreachable_store_is_named(fetch):
    address = f"127.0.0.1:{free_port()}"
    env = {"AWS_ENDPOINT": f"http://{address}", "WALC_RETRY_TIMEOUT": "200ms"}
    assert f"store at {address} is up" in fetch(env=env, expect=STOPS_RECOVERY).stderr


def test_a_signal_ends_a_request_that_hangs(walc, proxy):
    rule = proxy.on(None, None, faults.hang())
    process = walc.start("check", "--store-only", env={"WALC_STALL_TIMEOUT": "1h"})
    wait_until(lambda: rule.hits)
    process.signal(signal.SIGTERM)
    wait_until(lambda: not process.running)
    process.wait(143)


def test_requests_are_signed_with_the_store_s_time(proxy, push):
    def keep_other_time(request):
        theirs = time.time() + 7200
        if request.headers["x-amz-date"] < time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(theirs - 900)):
            date = formatdate(theirs, usegmt=True)
            return Response(403, error_body("RequestTimeTooSkewed"), {"date": date})
        request.headers["x-amz-date"] = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        return request.forward(resign=True)

    proxy.on(None, None, keep_other_time)
    assert "behind" in push(env={"WALC_RETRY_TIMEOUT": "0"}).stderr
    assert [request.status for request in proxy.requests].count(403) == 1


@pytest.mark.parametrize(
    "fault, advice",
    [
        (error(403, "AccessDenied"), "s3:ListBucket"),
        (error(403, "InvalidObjectState"), "restore-object"),
        (error(404, "NoSuchBucket"), "bucket's name"),
        (faults.respond(404, b"<html>Not found</html>"), "endpoint"),
        (faults.respond(302, headers={"location": "/elsewhere"}), "endpoint"),
    ],
)
def test_a_refusal_is_not_absence(proxy, push, fetch, fault, advice):
    push()
    rule = proxy.on("GET", SEGMENT, fault)
    assert advice in fetch(expect=STOPS_RECOVERY).stderr
    assert rule.hits == 1 and proxy.count(None, "elsewhere") == 0


def test_a_write_whose_reply_was_lost_is_recognised(proxy, push, archive, wal, name):
    proxy.on("PUT", SEGMENT, faults.drop_reply(), times=1)
    push()
    assert [request.status for request in proxy.seen("PUT", SEGMENT)] == [None, 412]
    # A conflict would have been settled by comparing the contents.
    assert proxy.count("GET", SEGMENT) == 0
    assert unzstd(archive.get(wal_key(name))) == wal.read(name)


def test_another_s_write_is_not_taken_for_ours(proxy, push, archive, name):
    def let_another_win(_):
        archive.put(wal_key(name), b"theirs")
        return Response(fault="reset")

    proxy.on("PUT", SEGMENT, let_another_win, times=1)
    push(expect=1)
    assert archive.get(wal_key(name)) == b"theirs"


def shorten_pages(request):
    request.query["max-keys"] = "1"
    return request.forward(resign=True)


def ignore_token(request):
    request.query.pop("continuation-token", None)
    return shorten_pages(request)


def withhold_token(request):
    response = shorten_pages(request)
    response.body = re.sub(rb"<NextContinuationToken>.*</NextContinuationToken>", b"", response.body)
    return response


def test_a_listing_is_whole_or_an_error(walc, proxy, archive, cluster):
    names = [walc("backup-push", cluster.data, "--json", on=cluster).json["backup_name"] for _ in range(2)]
    cluster.stop()
    proxy.clear()
    proxy.on("GET", LISTING, shorten_pages)
    listed = walc("backup-list").stdout
    assert all(name in listed for name in names)
    assert proxy.count("GET", "continuation-token") >= 1

    for fault in (ignore_token, withhold_token):
        proxy.clear()
        proxy.on("GET", LISTING, fault)
        assert "cannot be completed" in walc("backup-list", expect=1).stderr

    before = archive.list()
    for folder in ("basebackups_005", "wal_005"):
        proxy.clear()
        proxy.on("GET", f"prefix=prod/{folder}", withhold_token)
        assert "cannot be completed" in walc("expire", "--keep-full=1", "--confirm", expect=1).stderr
        assert archive.list() == before


def fail_each_key(request):
    keys = re.findall(rb"<Key>.*?</Key>", request.body)
    errors = b"".join(b"<Error>%s<Code>InternalError</Code></Error>" % key for key in keys)
    return Response(200, b"<DeleteResult>%s</DeleteResult>" % errors)


@pytest.mark.parametrize(
    "fault", [fail_each_key, faults.respond(200, b"<DeleteResult/>"), error(400, "NotImplemented")]
)
def test_keys_that_a_batch_leaves_are_deleted_singly(walc, proxy, archive, fault):
    rule = proxy.on("POST", r"\?delete", fault)
    proxy.on("DELETE", None, error(500, "InternalError"), times=1)
    walc("check", "--store-only")
    deleted = {request.path.split("/", 3)[3] for request in proxy.seen("DELETE")}
    assert rule.hits and deleted and not deleted & set(archive.list())


def test_a_key_that_cannot_be_deleted_is_reported(walc, proxy):
    proxy.on("POST", r"\?delete", fail_each_key)
    proxy.on("DELETE", None, error(403, "AccessDenied"))
    assert "s3:DeleteObject" in walc("check", "--store-only").stderr
