"""A versioned bucket after a wipe: reading it as it was, putting it back, and freeing what has expired."""

import base64
import hashlib
import json
import os
import re
import time
from datetime import datetime, timezone
from xml.etree import ElementTree

import pytest

from support.archive import wal_key
from support.backups import backup_names
from support.locks import days_locked, keys_denied, make_lockable, through_profile
from support.marks import on_s3
from support.recovery import create_branch, start_options
from support.rivals import await_presence, production, put, rows

pytestmark = on_s3
LOCK = {"WALC_S3_RETENTION_PERIOD": "2d", "WALC_S3_RETENTION_MODE": "compliance"}


def configure(archive, subject, body):
    md5 = base64.b64encode(hashlib.md5(body.encode()).digest()).decode()
    archive.minio.request("PUT", f"/{archive.bucket}", {subject: ""}, body.encode(), {"content-md5": md5})


def set_versioning(archive, status="Enabled"):
    configure(archive, "versioning", f"<VersioningConfiguration><Status>{status}</Status></VersioningConfiguration>")


def versions(archive):
    """The key of each version that holds an object."""
    reply = ElementTree.fromstring(archive.minio.request("GET", f"/{archive.bucket}", {"versions": ""})[1])
    assert reply.findtext("{*}IsTruncated") == "false"
    return [key.text.removeprefix(f"{archive.prefix}/") for key in reply.findall("{*}Version/{*}Key")]


def now():
    time.sleep(0.01)
    moment = datetime.now(timezone.utc).isoformat()
    time.sleep(0.01)
    return moment


def suggested_time(result):
    return re.search(r"add --as-of (\S+) to read", result.stderr)[1]


def content(archive):
    return {key: archive.get(key) for key in archive.list() if not re.search("leases/|primary-|probe", key)}


def test_everything_comes_back_after_a_stolen_key_wipes_a_locked_bucket(clusters, walc, archive):
    make_lockable(archive)
    server = production(clusters, walc.with_env(**LOCK))
    walc("policy", "--s3-retention-period", "2d", "--s3-retention-mode", "compliance")
    assert "survives a stolen key for 2 days" in walc("check", on=server).stdout
    server.fill(1)
    walc("backup-push", "--incremental", server.data, on=server)
    put(server, 2)
    expected = server.fingerprint()
    server.lose_node()
    whole = content(archive)
    for number, (key, data) in enumerate(whole.items()):
        if number % 3 != 1:
            archive.delete(key)
        if number % 3 != 0:
            archive.put(key, os.urandom(len(data) if number % 2 else 9))
    archive.put("wal-c/archive.json", b"pay up")

    when = suggested_time(walc("restore", clusters.sandbox.path / "refused", expect=1))
    assert suggested_time(walc("undelete", expect=1)) == when
    wiped = versions(archive)
    copy = clusters.restore(walc, "--as-of", when)
    assert copy.fingerprint() == expected
    assert copy.value("SHOW archive_mode") == "off"
    walc("verify", "--as-of", when)
    assert len(walc("backup-list", "--json", "--as-of", when).json) == 2
    for writer in ["backup-push", "expire --keep-full 1", "restore new --take-over"]:
        assert "wal-c undelete" in walc(*writer.split(), "--as-of", when, expect=1).stderr
    assert "Add --confirm" in walc("undelete", "--as-of", when).stdout
    assert versions(archive) == wiped

    done = walc("undelete", "--as-of", when, "--confirm", "--json").json
    assert done["backups"] == 2 and done["deleted"] > 0 and done["overwritten"] > 0
    assert content(archive) == whole
    assert days_locked(archive, archive.list("wal_005/")[-1]) == 2
    assert "has all that it had" in walc("undelete", "--as-of", when).stdout
    assert clusters.restore(walc, "--replace-primary").fingerprint() == expected


def test_wal_that_arrived_during_the_wipe_comes_back_too(clusters, walc, archive, new_archive):
    set_versioning(archive)
    server = production(clusters, walc)
    before = now()
    put(server, 2)
    lost = server.archive_wal()
    walc("backup-push", server.data, on=server)
    put(server, 3)
    server.lose_node()
    for key in [wal_key(lost), *archive.list("basebackups_005/")]:
        archive.delete(key)
    assert suggested_time(walc("backup-list")) > before

    second = new_archive()
    walc("copy", "--as-of", before, "--to", second.url)
    assert rows(clusters.restore(walc.using(second), "--as-copy")) == [1]
    assert walc("undelete", "--as-of", before, "--confirm", "--json").json["backups"] == 2
    assert rows(clusters.restore(walc, "--as-copy", "--backup", backup_names(walc)[0])) == [1, 2, 3]
    walc("undelete", "--as-of", before, "--confirm", "--discard-newer")
    assert wal_key(lost) not in archive and len(backup_names(walc)) == 1
    assert wal_key(lost) in versions(archive)


def test_undelete_keeps_off_another_cluster_and_a_bucket_that_would_forget(clusters, walc, archive, workdir):
    set_versioning(archive)
    production(clusters, walc).destroy()
    before = now()
    assert "wal-c undelete" in walc("delete", "everything", "--confirm").stderr
    other = clusters.new(own_identity=True, wal_segsize=1).archive_with(walc).start()
    other.sql("CREATE TABLE u ()")
    other.archive_wal()
    other.destroy()
    held = versions(archive)
    assert "belongs to another cluster" in walc("undelete", "--as-of", before, "--confirm", expect=1).stderr
    assert "there is no archive" in walc("undelete", "--as-of", "2001-01-01", "--confirm", expect=1).stderr
    assert "in the future" in walc("status", "--as-of", "2999-01-01", expect=1).stderr
    assert "keeps no old versions" in walc("status", "--as-of", before, "--archive", workdir, expect=1).stderr
    set_versioning(archive, "Suspended")
    assert "keeps no versions now" in walc("undelete", "--as-of", before, "--confirm", expect=1).stderr
    assert versions(archive) == held


@pytest.mark.thorough
def test_undelete_spares_what_a_sound_archive_has_gained_since(clusters, walc, archive):
    set_versioning(archive)
    server = production(clusters, walc)
    put(create_branch(walc, clusters, "dev"), 10, 11)
    before = now()
    walc("backup-mark", backup_names(walc)[0])
    walc("branch", "reset", "dev", "--confirm", "--pg-bin", clusters.postgres.bin)
    put(clusters.adopt(clusters.sandbox.path / "dev", walc.env), 20)
    put(server, 2)
    await_presence(archive, 1)
    assert "a primary is running" in walc("undelete", "--as-of", before, "--confirm", "--discard-newer",
                                          expect=1).stderr
    assert walc("undelete", "--as-of", before, "--confirm", "--json").json["remade_branches"] == ["dev"]
    assert json.loads(archive.get(f"basebackups_005/{backup_names(walc)[0]}/metadata.json"))["is_permanent"]
    put(server, 3)
    assert rows(clusters.restore(walc, "--as-copy")) == [1, 2, 3]
    assert rows(clusters.restore(walc, "--as-copy", "--branch", "dev")) == [1, 20]


@pytest.mark.thorough
def test_a_restore_of_the_past_stops_at_wal_whose_versions_have_been_removed(clusters, walc, archive):
    set_versioning(archive)
    server = production(clusters, walc)
    server.sql("INSERT INTO t VALUES (2)")
    key = wal_key(server.archive_wal())
    server.lose_node()
    archive.delete("wal-c/terms/primary-1")
    before = now()
    archive.delete(key)
    listed = archive.minio.request("GET", f"/{archive.bucket}", {"versions": "", "prefix": f"{archive.prefix}/{key}"})
    version = ElementTree.fromstring(listed[1]).findtext("{*}Version/{*}VersionId")
    archive.minio.request("DELETE", f"/{archive.bucket}/{archive.prefix}/{key}", {"versionId": version})
    refusal = walc("restore", "new", "--as-of", before, *start_options(clusters.postgres), expect=1)
    assert key.split("/")[1][:24] in refusal.stderr


@pytest.mark.thorough
def test_the_base_of_a_listed_backup_is_not_freed_though_its_wal_has_expired(clusters, walc, archive):
    set_versioning(archive)
    server = production(clusters, walc)
    walc("backup-push", server.data, on=server)
    server.stop()
    oldest, newest = backup_names(walc)
    walc("delete", "retain", "FULL", "1", "--confirm")
    heir = f"basebackups_005/{newest}_D_{oldest.removeprefix('base_')}_backup_stop_sentinel.json"
    archive.put(heir, archive.get(f"basebackups_005/{newest}_backup_stop_sentinel.json"))
    assert "freed" in walc("expire", "--keep-full", "2", "--free-deleted-after", "now", "--confirm").stderr
    assert any(f"{oldest}/tar_partitions/" in key for key in versions(archive))


def test_only_what_retention_gave_up_is_freed_and_only_when_due(clusters, walc, archive):
    set_versioning(archive)
    server = production(clusters, walc)
    for number in (2, 3):
        walc("backup-push", server.data, on=server)
        put(server, number)
    server.stop()
    oldest, wiped, _ = backup_names(walc)
    walc("delete", "retain", "FULL", "2", "--confirm")
    gone = [key for key in versions(archive) if key not in archive and not key.startswith("wal-c/")]
    assert any(oldest in key for key in gone) and any(key.startswith("wal_005/") for key in gone)
    assert "--as-of" not in walc("restore", "new", "--backup", "base_none", expect=1).stderr

    walc("policy", "--free-deleted-after", "now")
    walc("expire", "--keep-full", "2", "--confirm")
    assert set(gone) <= set(versions(archive))
    stolen = archive.list(f"basebackups_005/{wiped}/tar_partitions/")[0]
    archive.delete(stolen)
    assert "freed" in walc("expire", "--keep-full", "2", "--free-deleted-after", "now", "--confirm").stderr
    assert not set(gone) & set(versions(archive)) and stolen in versions(archive)
    walc("delete", "everything", "FORCE", "--free-deleted-after", "now", "--confirm")
    assert versions(archive) == []


@pytest.mark.parametrize("versioned, denied, finding", [
    (False, None, "keeps no versions, so the archive would not survive"),
    (True, None, "this key may remove them"),
    (True, "s3:DeleteObjectVersion", "which survive a stolen key for 9 days, unless it may change"),
])
def test_check_says_whether_a_stolen_key_is_survived(walc, archive, versioned, denied, finding):
    if versioned:
        set_versioning(archive)
        configure(archive, "lifecycle", "<LifecycleConfiguration><Rule><Status>Enabled</Status><Filter><Prefix>prod/"
                  "</Prefix></Filter><NoncurrentVersionExpiration><NoncurrentDays>9</NoncurrentDays>"
                  "</NoncurrentVersionExpiration></Rule></LifecycleConfiguration>")
    if denied:
        walc = through_profile(walc, keys_denied(archive, denied), "node")
    assert finding in walc("check", "--store-only").stdout
