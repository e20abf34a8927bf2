"""What is particular to Google Cloud Storage and Azure Blob: in memory, or on the emulator that S3_SERVER names."""

import base64
import datetime
import random
import signal

import pytest

from support import azure, google
from support.archive import wal_key
from support.backups import Gate, add_rows, back_up, lose
from support.fault_proxy import FaultProxy, Response, drop_reply, reset_mid_body, respond
from support.hooks import Node, archived, fill_archive, flipped
from support.other_stores import CHOSEN_SERVER, SERVERS
from support.waiting import wait_until

on_both = pytest.mark.parametrize("cloud", ["gcs", "azure"])
on_google = pytest.mark.parametrize("cloud", ["gcs"])
on_azure = pytest.mark.parametrize("cloud", ["azure"])

WRITE = "PUT|POST"
PIECE = r"uploadType=multipart|comp=block$"
COMMIT = r"/compose|comp=blocklist"
LISTING = r"maxResults=|comp=list"
LARGE = random.Random(1).randbytes(9 << 20)


@pytest.fixture
def server(request, cloud):
    if cloud == CHOSEN_SERVER:
        yield request.getfixturevalue("minio")
        return
    with SERVERS[f"{cloud}-in-memory"]() as server:
        yield server


@pytest.fixture
def archive(server):
    archive = server.new_archive(prefix="a b+c/é")
    yield archive
    archive.destroy()


@pytest.fixture
def proxy(server):
    with FaultProxy(server) as proxy:
        yield proxy


@pytest.fixture
def walc(bare_walc, archive, proxy, workdir):
    (workdir / "small").write_bytes(b"small")
    return bare_walc.using(archive.via(proxy.endpoint)).with_env(WALC_WORKER="off", WALC_RETRY_TIMEOUT="30")


@pytest.fixture
def put_large(walc, workdir):
    (workdir / "large").write_bytes(LARGE)
    return lambda *options, **rest: walc.start("st", "put", "--no-compress", *options, "large", "large", **rest)


@on_both
def test_a_lost_node_comes_back_by_wal_gs_settings(bare_walc, archive, clusters):
    tuning = {"WALG_AZURE_BUFFER_SIZE": "1024", "WALG_AZURE_MAX_BUFFERS": "2", "WALG_GCS_MAX_RETRIES": "1",
              "GCS_NORMALIZE_PREFIX": "true"}
    walc = bare_walc.with_env(**archive.wal_g_env, **tuning)
    cluster = add_rows(clusters.new(wal_segsize=1).archive_with(walc).start())
    walc("backup-push", cluster.data, on=cluster)
    expected = lose(add_rows(cluster, "later"))
    assert clusters.restore(walc).fingerprint() == expected


@on_both
def test_only_the_stores_word_on_that_key_ends_a_recovery(walc, archive, proxy, wal):
    stored, absent = wal.names[:2]
    fill_archive(walc, wal, [stored])
    node, impatient = Node(walc, wal, empty=True), {"WALC_RETRY_TIMEOUT": "200ms"}
    node.fail_to_fetch(absent, expect=74)
    no_bucket = {"WALC_ARCHIVE": archive.url.replace("test-", "none-")}
    assert "does not create" in node.fail_to_fetch(stored, env=no_bucket, expect=200)
    for pattern in (r"wal_005/\w+\.zst(\?alt=media)?$", None):
        for action in (respond(404, b"<html>Not Found</html>"), respond(200, b"<html>Log in</html>")):
            proxy.clear()
            proxy.on(None, pattern, action)
            node.fail_to_fetch(stored, env=impatient, expect=200)


@on_both
def test_a_write_whose_reply_was_lost_is_recognised(walc, archive, proxy, put_large):
    for pattern in (PIECE, COMMIT):
        proxy.on(WRITE, pattern, drop_reply(), times=1)
    put_large().wait()
    assert archive.get("large") == LARGE and not archive.unfinished_uploads()
    proxy.clear()
    lost = proxy.on(WRITE, None, drop_reply(), times=1)
    walc("st", "put", "--no-compress", "small", "small")
    assert lost.hits == 1 and archive.sizes() == {"large": len(LARGE), "small": 5}


@on_both
def test_a_rival_that_comes_after_the_last_look_is_not_overwritten(walc, archive, proxy, put_large):
    proxy.on(WRITE, COMMIT, lambda _: archive.put("large", b"rival"), times=1)
    assert "exists" in put_large().wait(expect=1).stderr
    proxy.on(WRITE, None, lambda _: archive.put("small", b"rival"), times=1)
    assert "exists" in walc("st", "put", "--no-compress", "small", "small", expect=1).stderr
    assert (archive.get("large"), archive.get("small"), archive.unfinished_uploads()) == (b"rival", b"rival", [])


@on_both
def test_a_bit_flipped_on_the_way_is_caught(walc, archive, proxy):
    def flip(request):
        request.body = flipped(request.body, request.body.rindex(b"small"))

    damage = proxy.on(WRITE, None, flip, times=1)
    assert "CRC" in walc("st", "put", "--no-compress", "small", "small").stderr.upper()
    assert damage.hits == 1 and archive.get("small") == b"small"


@on_both
def test_a_download_resumes_but_never_in_another_object(walc, archive, proxy):
    def replace(_):
        archive.put("file", b"ABCDEFGH")

    archive.put("file", b"abcdefgh")
    download = r"/file(\?alt=media)?$"
    proxy.on("GET", download, reset_mid_body(), times=1)
    assert walc("st", "cat", "file").stdout == "abcdefgh"
    assert proxy.seen("GET", download)[-1].headers["range"].startswith("bytes=4-")
    proxy.on("GET", download, reset_mid_body(), times=1)
    proxy.on("GET", download, replace, times=1)
    assert "replaced" in walc("st", "cat", "file", expect=1).stderr


@on_both
def test_a_listing_is_whole_or_an_error_and_deleting_takes_batches(walc, archive, proxy, server, monkeypatch):
    monkeypatch.setattr(server, "page_size", 2)
    for number in range(5):
        archive.put(f"folder/{number} %+", b"x")
    first = []

    def repeat_the_first_page(request):
        first.append(request.forward())
        return first[0]

    for action in (repeat_the_first_page, lambda request: Response(200, request.forward().body[:-9])):
        proxy.clear()
        proxy.on("GET", LISTING, action)
        walc("st", "rm", "folder", env={"WALC_RETRY_TIMEOUT": "100ms"}, expect=1)
        assert len(archive.list()) == 5
    proxy.clear()
    walc("st", "rm", "folder")
    assert not archive.list() and (proxy.count("POST", "batch"), proxy.count("DELETE")) == (1, 0)


@on_both
def test_what_a_batch_leaves_is_deleted_alone(walc, archive, proxy):
    partial = b"--r\r\nContent-ID: 0\r\n\r\nHTTP/1.1 500 No\r\n"
    for action in (respond(400), respond(200, partial, {"x-ms-request-id": 1})):
        archive.put("folder/a", b"a")
        archive.put("folder/b", b"b")
        proxy.clear()
        proxy.on("POST", "batch", action)
        walc("st", "rm", "folder")
        assert not archive.list()


@on_both
def test_a_wiped_versioned_bucket_is_read_as_it_was_and_put_back(bare_walc, cloud, wal):
    with SERVERS[f"{cloud}-in-memory"]() as server:
        archive = server.new_archive(versioned=True)
        walc = bare_walc.using(archive).with_env(WALC_WORKER="off")
        fill_archive(walc, wal, wal.names[:2])
        whole = {key: archive.get(key) for key in archive.list()}
        before = datetime.datetime.now(datetime.timezone.utc).isoformat()
        for key in whole:
            archive.delete(key)
        archive.put(wal_key(wal.names[0]), b"pay up")
        node = Node(walc, wal, empty=True)
        assert [node.fetch(name, "--as-of", before) for name in wal.names[:2]] == list(map(wal.read, wal.names[:2]))
        walc("undelete", "--as-of", before, "--confirm")
        assert all(archive.get(key) == whole[key] for key in map(wal_key, wal.names[:2]))


@on_google
def test_pieces_are_hidden_and_go_when_the_upload_is_interrupted(walc, archive, proxy, put_large):
    held = proxy.on("POST", COMMIT, lambda _: Response(fault="stall"))
    upload = put_large()
    wait_until(lambda: held.hits, "the commit")
    assert archive.unfinished_uploads() and google.PIECES not in walc("st", "ls").stdout
    upload.signal(signal.SIGINT)
    upload.wait(expect=None)
    assert not archive.unfinished_uploads() and not archive.list()


@on_google
@pytest.mark.thorough
def test_the_next_backup_removes_the_pieces_of_a_killed_one(walc, archive, cluster):
    (cluster.data / "ballast").write_bytes(LARGE * 2)
    with Gate(walc, archive, "POST", COMMIT) as gate:
        gate.reached_by(gate.walc.start("backup-push", cluster.data, on=cluster)).kill()
        assert archive.unfinished_uploads()
        (cluster.data / "ballast").unlink()
        back_up(walc, cluster)
        assert not archive.unfinished_uploads()


@on_google
def test_a_writer_that_may_not_delete_still_composes(archive, proxy, put_large):
    denied = google.refusal(403, "forbidden", "It lacks storage.objects.delete.")
    proxy.on("POST", COMMIT, lambda request: denied if b"deleteSourceObjects" in request.body else None)
    proxy.on(None, "batch", lambda _: denied)
    proxy.on("DELETE", None, lambda _: denied)
    assert "remove the pieces" in put_large().wait().stderr
    assert archive.get("large") == LARGE


@on_google
def test_a_customers_key_goes_with_every_request(walc, put_large, workdir):
    key = {"GCS_ENCRYPTION_KEY": base64.b64encode(bytes(range(32))).decode()}
    put_large(env=key).wait()
    walc("st", "get", "--no-decompress", "large", "back", env=key)
    assert (workdir / "back").read_bytes() == LARGE
    assert "GCS_ENCRYPTION_KEY" in walc("st", "cat", "large", expect=1).stderr
    assert "32 bytes" in walc("st", "ls", env={"GCS_ENCRYPTION_KEY": "c2hvcnQ="}, expect=(1, 2)).stderr
    assert "doubled slashes" in walc("st", "ls", env={"GCS_NORMALIZE_PREFIX": "false"}, expect=(1, 2)).stderr


@on_google
def test_segments_take_the_storage_class(walc, proxy, wal):
    classes = {}

    def note(request):
        description = google.parse_upload(request)[0]
        classes[description["name"].rpartition("/")[2]] = description.get("storageClass")

    proxy.on("POST", PIECE, note)
    fill_archive(walc.with_env(WALC_S3_STORAGE_CLASS="NEARLINE"), wal, wal.names[:1])
    assert classes[f"{wal.names[0]}.zst"] == "NEARLINE"


@on_azure
def test_a_cold_segment_is_named_and_cold_records_stop_nothing(walc, archive, wal):
    first, second, third = wal.names[:3]
    fill_archive(walc.with_env(WALC_S3_STORAGE_CLASS="COOL"), wal, [first])
    assert archive.tier(wal_key(first)) == "Cool"
    for key in archive.list():
        archive.set_tier(key, "Archive")
    node = Node(walc, wal)
    assert "archive tier" in node.fail_to_fetch(first, expect=200)
    node.push(second)
    assert archived(archive, second) == wal.read(second)
    assert "HOT, COOL or COLD" in node.push(third, env={"WALC_S3_STORAGE_CLASS": "ARCHIVE"}, expect=1).stderr


@on_azure
def test_a_hierarchical_namespace_is_refused(walc, archive, proxy):
    proxy.on("GET", "restype=account", respond(200, headers={"x-ms-is-hns-enabled": "true", "x-ms-request-id": 1}))
    assert "hierarchical namespace" in walc("st", "put", "small", "small", expect=1).stderr
    assert not archive.list()

    def as_in_a_data_lake(request):
        reply = request.forward()
        reply.body = reply.body.replace(b"<Properties>", b"<Properties><ResourceType>file</ResourceType>")
        return reply

    archive.put("file", b"x")
    proxy.on("GET", LISTING, as_in_a_data_lake)
    assert "hierarchical namespace" in walc("st", "ls", expect=1).stderr


@on_azure
def test_an_older_service_is_not_told_where_to_start(walc, proxy, wal):
    fill_archive(walc, wal, [wal.names[0], wal.names[2]])
    node = Node(walc, wal, empty=True)
    outcome = node.start_fetch(wal.names[1]).wait(expect=None).returncode
    assert proxy.count("GET", "startFrom=")
    refused = proxy.on("GET", "startFrom=", lambda _: azure.refusal(400, "InvalidHeaderValue"))
    node.fail_to_fetch(wal.names[1], expect=outcome)
    node.fail_to_fetch(wal.names[1], expect=outcome, env={"AZURE_BLOB_STORE_API_VERSION": "2019-07-07"})
    assert refused.hits == 1


@on_azure
def test_a_wrong_clock_is_corrected(walc, archive):
    archive.put("file", b"content")
    result = walc.with_library("other_host.c")("st", "cat", "file", env={"HOST_SKEW": 7200})
    assert result.stdout == "content" and "clock is" in result.stderr
