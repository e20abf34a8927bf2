"""wal-c on stores that behave as R2, B2, Ceph and Google's XML API are published to, and in cold storage."""

import json
import os

import pytest

from support import store_profiles as profiles
from support.archive import wal_key
from support.marks import on_s3

pytestmark = on_s3
MARKER = "wal-c/archive.json"
HISTORY = "00000002.history"
every_profile = pytest.mark.parametrize(
    "profile", [profiles.Amazon, profiles.R2, profiles.B2, profiles.Ceph, profiles.OldCeph, profiles.GoogleXml]
)


@pytest.fixture
def walc(walc, archive, proxy):
    return walc.using(archive.via(proxy.endpoint)).with_env(WALC_WORKER="off", WALC_RETRY_TIMEOUT="30")


@pytest.fixture
def amazon(proxy):
    proxy.on(None, None, profile := profiles.Amazon())
    return profile


@every_profile
def test_every_kind_of_request_works_and_nothing_is_overwritten(walc, proxy, archive, wal, workdir, profile):
    proxy.on(None, None, profile())
    walc = walc.with_env(AWS_REGION="eu-west-1")
    first = walc("wal-push", wal.path(wal.names[0]))
    assert bool(json.loads(archive.get(MARKER))["conditional_writes_on"]) == profile.keeps_create_if_absent
    assert ("two writers" in first.stderr) != profile.keeps_create_if_absent
    for name in wal.names[1:5]:
        walc("wal-push", wal.path(name))
    walc("wal-fetch", wal.names[4], workdir / "fetched")
    assert (workdir / "fetched").read_bytes() == wal.read(wal.names[4])
    walc("wal-fetch", wal.names[5], workdir / "absent", expect=74)
    listed = walc("st", "ls", "wal_005").stdout
    assert all(name in listed for name in wal.names[:5])

    content = os.urandom(11 << 20)
    (workdir / "large").write_bytes(content)
    walc("st", "put", "--no-compress", "large", "large", env={"WALC_MEMORY": "64MB"})
    assert archive.get("large") == content
    walc("st", "rm", "large")
    assert "large" not in archive

    archive.put(wal_key(wal.names[5]), b"theirs")
    walc("wal-push", wal.path(wal.names[5]), expect=1)
    assert archive.get(wal_key(wal.names[5])) == b"theirs"
    walc("check", "--store-only")


@pytest.mark.thorough
@every_profile
def test_a_cluster_comes_back(walc, proxy, cluster, clusters, workdir, profile):
    proxy.on(None, None, profile())
    cluster.fill()
    for _ in range(2):
        walc("backup-push", cluster.data, on=cluster)
    walc("expire", "--keep-full=1", "--confirm")
    cluster.archive_wal()
    walc("verify")
    expected = cluster.fingerprint()
    cluster.destroy()
    walc("backup-fetch", workdir / "fetched", "LATEST")
    assert clusters.adopt(workdir / "fetched").recover_with(walc).fingerprint() == expected


def test_a_full_b2_account_is_not_taken_for_missing_rights(walc, proxy, wal):
    proxy.on(None, None, b2 := profiles.B2())
    b2.is_full = True
    assert "quota" in walc("wal-push", wal.path(wal.names[0]), expect=1).stderr


def test_a_cold_class_holds_only_wal_and_archiving_goes_on(walc, amazon, archive, wal, workdir):
    walc = walc.with_env(WALG_S3_STORAGE_CLASS="DEEP_ARCHIVE")
    (workdir / HISTORY).write_text("1\t0/F000000\tno recovery target specified\n")
    for path in [wal.path(wal.names[0]), wal.path(wal.names[1]), workdir / HISTORY]:
        walc("wal-push", path)
    root = f"/{archive.bucket}/{archive.prefix}/"
    assert sorted(amazon.cold) == [root + wal_key(name) for name in wal.names[:2]]

    said = walc("wal-fetch", wal.names[0], workdir / "fetched", expect=200).stderr
    thaw = f"--bucket {archive.bucket} --key {archive.prefix}/{wal_key(wal.names[0])} --restore-request Days=7"
    assert "aws s3api restore-object" in said and thaw in said.replace("'", "")
    checked = walc("check", "--store-only", expect=1)
    assert "s3-storage-class" in checked.stdout + checked.stderr

    amazon.transition(archive, [wal_key(wal.names[0])], "INTELLIGENT_TIERING")
    assert "--restore-request '{}'" in walc("wal-fetch", wal.names[0], workdir / "fetched", expect=200).stderr


def test_a_lifecycle_rule_freezes_nothing_that_newer_backups_need(walc, proxy, amazon, archive, cluster, clusters):
    walc("backup-push", cluster.data, on=cluster)
    walc("policy", "--keep-full=5")
    cluster.archive_wal()
    amazon.transition(archive, archive.list())
    proxy.requests.clear()

    cluster.sql("CREATE TABLE later AS SELECT generate_series(1, 100) n")
    walc("backup-push", cluster.data, on=cluster)
    cluster.archive_wal()
    assert len(walc("backup-list", "--json").json) == 2
    expected = cluster.fingerprint()
    cluster.destroy()
    assert clusters.restore(walc).fingerprint() == expected
    assert 403 in [request.status for request in proxy.seen("GET", MARKER)]


def test_only_records_are_repeated_in_metadata(walc, proxy, amazon, archive, wal, workdir):
    history = "1\t0/F000000\tno recovery target specified\n"
    (workdir / HISTORY).write_text(history)
    walc("wal-push", wal.path(wal.names[0]))
    walc("wal-push", workdir / HISTORY)
    assert all("x-amz-meta-walc-copy" not in request.headers for request in proxy.seen("PUT", wal.names[0]))
    amazon.transition(archive, archive.list())
    walc("wal-fetch", HISTORY, workdir / "fetched")
    assert (workdir / "fetched").read_text() == history

    # As another program, or an earlier wal-c, would have stored it.
    archive.put(MARKER, archive.get(MARKER))
    assert "restore-object" in walc("wal-push", wal.path(wal.names[1]), expect=1).stderr
    amazon.cold.clear()
    walc("policy", "--keep-full=5")
    amazon.transition(archive, archive.list())
    walc("wal-push", wal.path(wal.names[1]))


@pytest.mark.parametrize("default, settings, is_repeated", [
    ("AES256", {"WALG_S3_SSE": "AES256"}, True),
    ("AES256", {"WALG_S3_SSE": "aws:kms"}, False),
    ("AES256", {"S3_REQUEST_ADDITIONAL_HEADERS": "{x-amz-server-side-encryption: 'aws:kms'}"}, False),
    ("aws:kms", {}, False),
])
def test_metadata_gives_nothing_away_that_the_users_key_protects(walc, proxy, amazon, wal, workdir, default, settings,
                                                                 is_repeated):
    amazon.default_encryption = default
    walc = walc.with_env(**settings)
    (workdir / HISTORY).write_text("1\t0/F000000\tat restore point \"before the merger\"\n")
    walc("wal-push", wal.path(wal.names[0]))
    walc("wal-push", workdir / HISTORY)
    walc("policy", "--keep-full=5")
    assert proxy.seen("PUT", HISTORY)
    repeated = [request.path for request in proxy.requests if "x-amz-meta-walc-copy" in request.headers]
    assert bool(repeated) == is_repeated, repeated


def test_a_store_with_little_room_for_metadata_still_takes_records(walc, amazon, archive, wal):
    amazon.metadata_limit = 100
    walc("wal-push", wal.path(wal.names[0]))
    assert MARKER in archive
