"""A restore that cannot be right stops, says why, and leaves nothing that a server would start on."""

import fcntl
import os
import resource
import shutil
import signal
import struct
import subprocess

import pytest

from support.archive import unzstd
from support.backups import BACKUPS, FIRST_PART, Gate, add_rows, back_up, edit_json, lose, sentinel_key
from support.marks import on_both_stores, on_s3
from support.outlines import Outline
from support.ports import free_port
from support.waiting import wait_until

SKIPPABLE_FRAME = 0x184D2A50


@pytest.fixture
def target(workdir):
    return workdir / "target"


@pytest.fixture
def expected(cluster, walc):
    """The data of a node that is lost, with rows from before and after its backup."""
    back_up(walc, add_rows(cluster))
    return lose(add_rows(cluster))


def assert_cannot_start(clusters, target):
    assert not (target / "global/pg_control").exists()
    (target / "postgresql.auto.conf").touch()
    clusters.adopt(target).start(expect=1)


@on_both_stores
def test_a_plain_start_with_no_environment_recovers(clusters, walc, archive, expected, target):
    report = walc("restore", target, "--listen-port", free_port(), env={"PATH": "/nowhere"}).stdout
    assert "will archive" in report and f"/bin/pg_ctl start -D {target}" in report
    restored = clusters.adopt(target)
    assert target.stat().st_mode & 0o777 == 0o700
    # Only what lets the sandbox find its processes and their reports.
    restored.env = {name: value for name, value in restored.env.items() if name.endswith("SAN_OPTIONS")}
    restored.start().wait_for_promotion()
    assert restored.fingerprint() == expected
    assert f"wal_005/{restored.archive_wal()}.zst" in archive


def test_a_named_backup_is_used_and_an_unknown_one_refused(cluster, clusters, walc, target):
    cluster.archive_wal()
    assert "holds no backup" in walc("backup-fetch", target, "LATEST", expect=1).stderr
    first, second = back_up(walc, add_rows(cluster)), back_up(walc, add_rows(cluster))
    expected = lose(cluster)
    assert "backup-list" in walc("restore", target, "--backup", first[:-1], expect=1).stderr
    assert not target.exists()
    assert walc("backup-fetch", target, "LATEST", "--json").json["backup_name"] == second
    assert not (target / "recovery.signal").exists() and not (target / "wal-c.conf").exists()
    restored = clusters.restore(walc, "--backup", first)
    assert first[5:] in (restored.data / "backup_label.old").read_text()
    assert restored.fingerprint() == expected


@on_s3
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=lambda ending: ending.name)
def test_an_ended_restore_cannot_start_and_can_be_rerun(clusters, walc, archive, expected, target, ending):
    with Gate(walc, archive, "GET", FIRST_PART, nth=4) as gate:
        job = gate.reached_by(gate.walc.start("restore", target))
        written = wait_until(lambda: [path for path in target.glob("base/*/*") if path.stat().st_size > 0])
        assert "another restore" in walc("restore", target, expect=1).stderr
        job.signal(ending)
        job.wait(130 if ending == signal.SIGINT else -ending)
    assert_cannot_start(clusters, target)

    # Neither size nor time shows that these are wrong.
    for path in written:
        status = path.stat()
        path.write_bytes(os.urandom(status.st_size))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    (target / "base/stray").write_text("not in the backup")
    restored = clusters.restore(walc, name=target.name)
    assert restored.fingerprint() == expected and not (target / "base/stray").exists()
    restored.assert_intact()


def test_a_full_disk_stops_the_restore(clusters, walc, expected, target):
    def limit_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    stderr = walc("restore", target, expect=1, preexec_fn=limit_size).stderr
    assert f'write "{target}/base/' in stderr and "the same command again" in stderr
    assert_cannot_start(clusters, target)
    assert clusters.restore(walc, name=target.name).fingerprint() == expected


@pytest.mark.parametrize("command", [("restore",), ("backup-fetch", "LATEST")], ids=lambda words: words[0])
def test_a_directory_in_use_is_refused(cluster, walc, target, command):
    back_up(walc, add_rows(cluster))
    expected = add_rows(cluster).fingerprint()
    verb, *rest = command
    for options in ([], ["--delta"]):
        assert "a server is running" in walc(verb, cluster.data, *rest, *options, expect=1).stderr
    cluster.stop()
    assert "is not empty" in walc(verb, cluster.data, *rest, expect=1).stderr
    assert cluster.start().fingerprint() == expected
    cluster.stop()

    target.mkdir()
    (target / ".precious").write_text("mine")
    assert "is not empty" in walc(verb, target, *rest, expect=1).stderr
    assert "Not a directory" in walc(verb, target / ".precious", *rest, expect=1).stderr
    assert os.listdir(target) == [".precious"] and (target / ".precious").read_text() == "mine"

    (target / ".precious").unlink()
    (target / "lost+found").mkdir()
    lock = os.open(target, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    assert "another restore" in walc(verb, target, *rest, expect=1).stderr
    os.close(lock)
    walc(verb, target, *rest)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]


@on_both_stores
def test_any_damage_to_any_object_is_named(cluster, walc, archive, target):
    other, name = back_up(walc, cluster), back_up(walc, add_rows(cluster))
    cluster.destroy()
    archive.delete(f"{BACKUPS}{name}/index/relations.zst")  # No restore needs it.
    Outline(archive, name).remove()
    keys = [key for key in archive.list(f"{BACKUPS}{name}/") if key.endswith(".zst")]
    assert len(keys) == 7
    for key in keys:
        whole = archive.get(key)
        swapped = archive.get(key.replace(name, other))
        for damaged in (None, whole[:-1], whole + b"\0", flipped(whole, len(whole) // 2), swapped):
            if damaged is None:
                archive.delete(key)
            else:
                archive.put(key, damaged)
            stderr = walc("backup-fetch", target, name, expect=1).stderr
            assert key in stderr and "the same command again" not in stderr
            assert not (target / "global/pg_control").exists()
            if "tar_partitions" in key:
                shutil.rmtree(target)  # Or the pages that are there already would not be fetched.
        archive.put(key, whole)
    walc("backup-fetch", target, name)


def test_the_valid_control_file_of_another_backup_is_noticed(cluster, walc, archive, target):
    other, name = back_up(walc, cluster), back_up(walc, cluster)
    key = f"{BACKUPS}{name}/tar_partitions/pg_control.tar.zst"
    whole = archive.get(key)
    # The second frame is replaced by one as long and as valid, so that only the page's hash can tell.
    first_frame = whole[: whole.index(whole[:4], 4)]
    content = bytes(256) + unzstd(archive.get(key.replace(name, other)))[512:]
    frame = subprocess.check_output(["zstd", "-19", "--no-check"], input=content)
    spare = len(whole) - len(first_frame) - len(frame) - 8
    archive.put(key, first_frame + frame + struct.pack("<II", SKIPPABLE_FRAME, spare) + bytes(spare))
    stderr = walc("restore", target, expect=1).stderr
    assert '"global/pg_control" does not match the index' in stderr
    assert not (target / "global/pg_control").exists()


def test_a_part_that_the_index_does_not_name_is_ignored(clusters, walc, archive, expected):
    [part] = [key for key in archive.list(BACKUPS) if key.endswith("part_001.tar.zst")]
    archive.put(part.replace("001.tar", "002.tar"), b"not even zstd")
    assert clusters.restore(walc).fingerprint() == expected


def test_a_damaged_sentinel_leads_to_an_older_backup(cluster, clusters, walc, archive, target):
    back_up(walc, add_rows(cluster))
    newer = back_up(walc, add_rows(cluster))
    expected = lose(cluster)
    edit_json(archive, sentinel_key(newer), lambda sentinel: sentinel["WalC"].update(IndexHash="1"))
    assert "index/root.zst" in walc("restore", target, expect=1).stderr
    archive.put(sentinel_key(newer), b'{"LSN": 1')
    assert clusters.restore(walc).fingerprint() == expected


def test_missing_programs_are_noticed_before_the_download(walc, expected, target, workdir):
    stderr = walc("restore", target, "--start", "--pg-bin", workdir, expect=1).stderr
    assert "are not in" in stderr and not target.exists()


def test_programs_are_found_on_the_path(clusters, walc, postgres, expected, target):
    walc("restore", target, "--start", "--listen-port", free_port(), env={"PATH": f"/bin:{postgres.bin}"})
    assert clusters.adopt(target).fingerprint() == expected


def test_a_server_that_cannot_start_is_explained(cluster, walc, postgres, target):
    back_up(walc, cluster)
    words = ("restore", target, "--as-copy", "--start", "--pg-bin", postgres.bin)
    assert "--listen-port" in walc(*words, expect=1).stderr and not target.exists()
    assert "is taken" in walc(*words, "--listen-port", cluster.port, expect=1).stderr and not target.exists()
    stderr = walc(*words, "--listen-port", "auto", "--set", "superuser_reserved_connections=99", expect=1).stderr
    assert "max_connections" in stderr and "startup.log" in stderr and "--delta" in stderr


@on_s3
def test_ctrl_c_in_replay_stops_the_server_resumably(clusters, walc, archive, postgres, expected, target):
    with Gate(walc, archive, "GET", r"wal_005/\w+\.history") as gate:
        job = gate.reached_by(gate.walc.start("restore", target, "--start", "--pg-bin", postgres.bin))
        assert (target / "postmaster.pid").exists()
        job.signal(signal.SIGINT)
        wait_until(lambda: "stopping the server" in job.stderr)
        gate.open()
        job.wait(130)
        restored = clusters.adopt(target)
        assert not restored.pid
        restored.start().wait_for_promotion()
        assert restored.fingerprint() == expected
