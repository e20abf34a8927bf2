"""The IAM policies of docs/security.md, as MinIO enforces them, let each role do its job and no more."""

import json
import re
import signal

import pytest

from support.archive import wal_key
from support.backups import LEASES, BackupGate, Gate, add_rows, back_up, backup_names, lose, sentinel_key
from support.locks import keys_for, through_profile
from support.marks import on_s3
from support.runner import REPOSITORY
from support.streaming import TAILS, await_stored, start_receiver
from support.waiting import wait_until

pytestmark = on_s3
SECTION = re.compile(r"^### (\w+)\n[^#]*?```json\n(.*?)```", re.M | re.S)


@pytest.fixture
def roles(walc, archive):
    """A Runner for each role, whose keys have that role's policy."""
    page = (REPOSITORY / "docs/security.md").read_text().replace(":::backups", f":::{archive.bucket}")
    added = {role.lower(): json.loads(text) for role, text in SECTION.findall(page)}
    reader, added["reader"] = added["reader"], []
    policies = {role: {**reader, "Statement": reader["Statement"] + statements} for role, statements in added.items()}
    return {role: through_profile(walc, keys_for(archive.minio, policy), role) for role, policy in policies.items()}


def quietly(walc, *words, **options):
    """A refusal that is only a warning counts too."""
    __tracebackhide__ = True
    result = walc(*words, **options)
    assert "WARNING" not in result.stderr
    return result


def test_each_role_does_its_job(clusters, roles, archive, postgres, workdir):
    reader, archiver, backup, expiry = (roles[name] for name in ("reader", "archiver", "backup", "expiry"))
    cluster = clusters.new(wal_segsize=1, autovacuum=False, archive_mode="on").start()
    archiver("init", "--keep-full=2", on=cluster)
    quietly(archiver, "policy", "--keep-full=1")
    assert "without deleting" in archiver("check", on=cluster).stderr

    with BackupGate(backup, archive) as gate:
        gate.walc = backup.with_env(AWS_ENDPOINT=gate.endpoint)
        gate.hold_backup(cluster).kill()
    (cluster.data / "ballast").unlink()
    push = ("backup-push", cluster.data, "--part-size=4MB", "--json")
    with Gate(backup, archive, "PUT", "files_metadata") as gate:
        job = gate.reached_by(backup.with_env(AWS_ENDPOINT=gate.endpoint).start(*push, on=cluster))
        wait_until(lambda: sum("/index/part_" in key for key in archive.list()) >= 4, "parts to resume from")
        job.kill()
    assert quietly(backup, *push, on=cluster).json["resumed"]
    quietly(backup, *push, "--incremental", on=add_rows(cluster))
    merged = quietly(backup, "merge", "LATEST", "--json").json["backup_name"]
    quietly(backup, "backup-mark", merged)
    quietly(expiry, "expire", "--confirm")
    assert backup_names(reader) == [merged] and archive.list(LEASES) == archive.unfinished_uploads() == []

    expected = lose(add_rows(cluster))
    for command in ("verify", "status", "events"):
        quietly(reader, command)
    assert "last-drill.json" in reader("drill", "--scratch", workdir, "--pg-bin", postgres.bin).stderr
    copy = clusters.restore(reader, "--as-copy")
    assert copy.fingerprint() == expected
    copy.destroy()
    successor = clusters.restore(archiver)
    assert successor.fingerprint() == expected and wal_key(successor.archive_wal()) in archive

    successor.configure(archive_command="true")
    receiver = start_receiver(roles["receiver"], successor, "--interval", "20ms")
    await_stored(add_rows(successor), receiver)
    tails, segment = archive.list(TAILS), successor.switch_wal()
    wait_until(lambda: wal_key(segment) in archive and not set(tails) & set(archive.list(TAILS)), "the tails to go")
    receiver.signal(signal.SIGTERM)
    assert tails and "WARNING" not in receiver.wait().stderr


def test_the_first_writer_may_have_any_writing_role(clusters, roles, archive):
    cluster = clusters.new(wal_segsize=1).start()
    back_up(roles["backup"], cluster, "--with-wal")
    for key in archive.list():
        archive.delete(key)
    start_receiver(roles["receiver"], cluster).kill()
    assert "wal-c/archive.json" in archive


def test_no_role_does_anothers_job(roles, archive, workdir):
    segment = "0" * 7 + "1" + "0" * 15 + "1"
    keys = {"wal": wal_key(segment), "backup": sentinel_key(f"base_{segment}"), "tail": f"{TAILS}x.zst",
            "policy": "wal-c/policy/x"}
    (content := workdir / "content").write_text("x")
    allowed = set()
    for role, walc in roles.items():
        for kind, key in keys.items():
            for verb, words in (("write", ["put", content, key, "--no-compress"]), ("delete", ["rm", key])):
                result = walc("st", *words, expect=None)
                assert result.returncode == 0 or "AccessDenied" in result.stderr
                allowed |= {(role, verb, kind)} if result.returncode == 0 else set()
                archive.put(key, b"x")
            archive.delete(key)
    assert allowed == {
        ("archiver", "write", "wal"), ("archiver", "write", "policy"),
        ("receiver", "write", "wal"), ("receiver", "write", "tail"), ("receiver", "delete", "tail"),
        ("backup", "write", "wal"), ("backup", "write", "backup"), ("backup", "delete", "backup"),
        *(("expiry", "delete", kind) for kind in keys),
    }
