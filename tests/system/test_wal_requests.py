"""The hooks make a few requests whatever the archive holds."""

import pytest

from support.fault_proxy import Response
from support.hooks import LISTING, Node, fill_archive
from support.marks import on_s3

pytestmark = on_s3
CROWD = [f"prod/wal_005/00000001{1 + number // 4096:08X}{number % 4096:08X}.zst" for number in range(100_000)]


def list_crowd(request):
    """Lists the WAL folder as if it held the crowd, which comes after all recorded segments."""
    query = request.query
    if query["prefix"] != "prod/wal_005/":
        return None
    after = query.get("continuation-token") or query.get("start-after", "")
    keys = [key for key in CROWD if key > after]
    page = keys[: min(int(query.get("max-keys", 1000)), 1000)]
    more = f"<NextContinuationToken>{page[-1]}</NextContinuationToken>" if len(keys) > len(page) else ""
    facts = "<Size>9</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
    contents = "".join(f"<Contents><Key>{key}</Key>{facts}</Contents>" for key in page)
    truncated = f"<IsTruncated>{'true' if more else 'false'}</IsTruncated>"
    return Response(200, f"<ListBucketResult>{truncated}{more}{contents}</ListBucketResult>".encode())


@pytest.fixture
def node(walc, archive, proxy, wal):
    walc = walc.using(archive.via(proxy.endpoint)).with_env(WALC_WORKER="off")
    fill_archive(walc, wal, wal.names[:1])
    proxy.clear()
    proxy.on("GET", LISTING, list_crowd)
    return Node(walc, wal)


def methods(proxy):
    return [request.method for request in proxy.requests]


def test_a_push_reads_the_marker_looks_for_other_codecs_and_writes(node, proxy, wal):
    node.push(wal.names[1])
    assert methods(proxy) == ["GET", "GET", "PUT"] and proxy.count("GET", LISTING) == 1


def test_a_warm_worker_only_writes_and_keeps_its_connection(node, proxy, wal):
    for name in wal.names[1:5]:
        node.push(name, env={"WALC_WORKER": "on"})
    assert methods(proxy) == ["GET"] * 2 + ["PUT"] * 4
    assert len({request.client_port for request in proxy.requests}) <= 2


def test_a_fetch_is_one_request(node, proxy, wal):
    assert node.fetch(wal.names[0]) == wal.read(wal.names[0])
    assert methods(proxy) == ["GET"]


@pytest.mark.parametrize("name, code, most", [
    ("00000001000000FF00000000", 74, 4), ("00000002.history", 74, 3), ("000000010000000000000FFF", 200, 10),
], ids=["end", "history", "gap"])
def test_a_miss_lists_only_a_little(node, proxy, name, code, most):
    assert ("has a gap" in node.fail_to_fetch(name, expect=code)) == (code == 200)
    assert len(proxy.requests) <= most
    assert max(int(request.query["max-keys"]) for request in proxy.seen("GET", "prefix=prod/wal_005/")) <= 100


def test_a_promotion_waits_for_no_history_of_the_first_timeline(node, proxy):
    node.walc("wal-fetch", "00000001.history", node.data / "pg_wal/RECOVERYHISTORY", expect=74)
    assert proxy.requests == []


def test_listing_backups_does_not_walk_the_wal(node, proxy):
    node.walc("backup-list")
    assert {request.query["prefix"] for request in proxy.seen("GET", LISTING)} == {"prod/basebackups_005/"}
