"""`copy`: the copy restores by itself, at any moment, and nothing sound in it is ever overwritten."""

import json
import os
import re
import signal

import pytest

from support.archive import DirectoryArchive, wal_key
from support.backups import BACKUPS, Gate, add_rows, back_up, backup_names, lose, sentinel_key
from support.fault_proxy import FaultProxy, error
from support.marks import on_both_stores, on_s3
from support.recovery import create_branch
from support.streaming import await_stored, start_receiver, streaming_primary
from support.waiting import wait_until


@pytest.fixture
def small(walc, clusters):
    return add_rows(clusters.new(wal_segsize=1, autovacuum=False).archive_with(walc).start())


def stored(archive):
    """All but what describes the store, a job, or where a branch's server is."""
    local = ("archive.json", "-probe", "writer.json")
    return {
        key: archive.get(key) for key in archive.list()
        if not key.endswith(local) and not re.search(r"/leases/|/findings/|/terms/(?!\d+\.json)", key)
    }


def settings_file(path, archive):
    path.write_text(json.dumps(archive.wal_g_env))
    return path


def test_a_damaged_branch_does_not_stop_the_copying_of_the_rest(small, walc, archive, new_archive):
    name, copy = back_up(walc, small), new_archive()
    for record in b"{", b'{"format": 999}':
        archive.put("wal-c/branches/dev/branch.json", record)
        assert "not all branches are copied" in walc("copy", "--to", copy.url, expect=3).stderr
        assert backup_names(walc.using(copy)) == [name]


@on_both_stores
def test_the_copy_alone_restores_chains_and_branches(small, clusters, walc, archive, new_archive):
    (small.data / "ballast").write_bytes(os.urandom(18 << 20))
    full = back_up(walc, small)
    branch = add_rows(create_branch(walc, clusters, "dev"), "of_branch")
    of_branch = lose(branch)
    copy = new_archive()
    assert walc("copy", "--to", copy.url, "--memory=32MB", "--json").json["backups"] == 1
    delta = back_up(walc, add_rows(small), "--incremental")
    walc("backup-mark", delta)
    expected = lose(add_rows(small))
    second = walc("copy", "--to", copy.url, "--json").json
    assert second["backups"] == 1 and second["size"] < 9 << 20
    assert walc("copy", "--to", copy.url, "--json").json["objects"] == 0
    assert stored(copy) == stored(archive)
    archive.destroy()

    there = walc.using(copy)
    assert backup_names(there) == [full, delta]
    there("verify")
    assert clusters.restore(there.with_env(WALC_BRANCH="dev"), "--as-copy").fingerprint() == of_branch
    restored = clusters.restore(there)
    assert restored.fingerprint() == expected
    restored.assert_intact()


@on_s3
def test_a_killed_copy_has_no_half_backup_or_gap_and_resumes(small, walc, bare_walc, archive, workdir):
    source = DirectoryArchive(workdir / "source")
    name = back_up(walc, small)
    for _ in range(14):
        add_rows(small, rows=1).archive_wal()
    small.stop()
    walc("copy", "--to", source.url)
    copy = type(archive)(archive.minio)
    segments = [key for key in source.list("wal_005/") if key.count(".") == 1]

    for held, reached in [(segments[3], lambda: segments[10] in copy), ("part_001.tar", lambda: copy.list(BACKUPS))]:
        with Gate(bare_walc, copy, "PUT", held) as gate:
            job = gate.reached_by(gate.walc.start("copy", "--from", source.url, "--to", copy.url))
            wait_until(reached)
            job.kill()
            assert sentinel_key(name) not in copy
            assert (segments[11] in copy) == (held != segments[3])
    copy.put(f"{BACKUPS}{name}/tar_partitions/part_099.tar.zst", b"of an earlier attempt")
    result = walc("copy", "--from", source.url, "--to", settings_file(workdir / "to.json", copy), "--json").json
    assert stored(copy) == stored(source) and (result["wal_files"], result["backups"]) == (0, 1)
    copy.destroy()


@pytest.mark.thorough
def test_one_backup_brings_its_chain_and_the_wal_asked_for(small, clusters, walc, as_wal_g, archive, new_archive):
    def advance():
        for _ in range(10):
            add_rows(small, rows=1).archive_wal()
        return small

    back_up(walc, small)
    full = back_up(walc, advance())
    delta = back_up(walc, advance(), "--incremental")
    at_backup = small.fingerprint()
    back_up(walc, advance())
    expected = lose(small)
    copy = new_archive()
    files = [settings_file(archive.path.with_name(f"{n}.json"), it) for n, it in enumerate([archive, copy])]
    there = walc.using(copy)

    as_wal_g("copy", "-f", files[0], "-t", files[1], "-b", delta)
    assert backup_names(there) == [full, delta] and sum(key.endswith(".zst") for key in copy.list("wal_005/")) <= 6
    there("verify")
    assert clusters.restore(there, "--as-copy").fingerprint() == at_backup
    as_wal_g("copy", "-f", files[0], "-t", files[1], "-b", delta, "-w")
    assert clusters.restore(there, "--as-copy").fingerprint() == expected


def test_an_encrypted_archive_is_copied_without_its_key(clusters, walc, new_archive):
    keyed, copy = walc.with_env(WALG_LIBSODIUM_KEY="k" * 32, WALG_COMPRESSION_METHOD="lz4"), new_archive()
    cluster = add_rows(clusters.new(wal_segsize=1).archive_with(keyed).start())
    back_up(keyed, cluster)
    walc("copy", "--to", copy.url)
    add_rows(cluster)
    name = back_up(keyed, cluster, "--incremental")
    expected = cluster.fingerprint()
    walc("copy", "--to", copy.url)
    assert "no key is set" in walc.using(copy)("backup-fetch", "keyless", name, expect=1).stderr
    assert clusters.restore(keyed.using(copy), "--as-copy").fingerprint() == expected


def test_the_copy_knows_the_archive_from_before_an_upgrade(small, walc, archive, new_archive):
    def record(location):
        members = {"system_identifier": 7, "major_version": 15, "time": "2026-01-01T00:00:00Z"}
        return json.dumps({"archive": location, **members}).encode()

    def named_by_copy():
        walc("copy", "--to", copy.url)
        return walc.using(copy)("status", "--json").json["upgraded_from"]["archive"]

    key, copy = "wal-c/predecessor.json", new_archive()
    back_up(walc, small)
    archive.put(key, record("/old"))
    assert named_by_copy() == "/old"
    copy.put(key, b"damaged")
    assert named_by_copy() == "/old"
    copy.put(key, record("/its/own"))
    assert named_by_copy() == "/its/own"


def test_what_expired_is_not_lost_in_the_copy(small, walc, new_archive):
    walc("backup-mark", back_up(walc, small))
    for _ in range(12):
        add_rows(small, rows=1).archive_wal()
    back_up(walc, small)
    walc("expire", "--keep-full=1", "--confirm")
    copy = new_archive()
    walc("copy", "--to", copy.url)
    walc.using(copy)("verify")
    copy.delete("wal-c/expired.json")
    walc.using(copy)("verify", expect=3)


@on_s3
@pytest.mark.thorough
def test_a_follower_outlives_an_outage_and_keeps_up_with_tails(clusters, walc, archive, new_archive, workdir):
    primary, copy = streaming_primary(clusters), new_archive()
    receiver = start_receiver(walc, primary)
    first = back_up(walc, primary, "--with-wal")

    def caught_up():
        await_stored(primary, receiver)
        wait_until(lambda: all(copy.sizes(folder) == archive.sizes(folder) for folder in ("wal_005/", "wal-c/tails/")))

    with FaultProxy(archive.minio) as proxy:
        target = settings_file(workdir / "far.json", copy.via(proxy.endpoint))
        follower = walc.start("copy", "--to", target, "--follow", "--interval=100ms", env={"WALC_RETRY_TIMEOUT": 0})
        wait_until(lambda: sentinel_key(first) in copy)
        add_rows(primary)
        caught_up()
        proxy.on("GET", ".", error(503, "SlowDown"))
        wait_until(lambda: "will try again" in follower.stderr)
        second = back_up(walc, add_rows(primary), "--with-wal")
        proxy.clear()
        wait_until(lambda: sentinel_key(second) in copy)
        expected = add_rows(primary).fingerprint()
        caught_up()
        follower.signal(signal.SIGTERM)
        follower.wait()
    receiver.kill()
    primary.destroy()
    archive.destroy()
    assert clusters.restore(walc.using(copy)).fingerprint() == expected


def test_a_follower_leaves_out_what_the_copy_has_expired(small, walc, archive, new_archive):
    copy = new_archive()
    old, new = back_up(walc, small), back_up(walc, add_rows(small))
    walc("copy", "--to", copy.url)
    walc.using(copy)("expire", "--keep-full=1", "--confirm")
    oldest = copy.list("wal_005/")[0].split(".")[0]
    follower = walc.start("copy", "--to", copy.url, "--follow", "--interval=100ms")
    segment = add_rows(small).archive_wal()
    wait_until(lambda: "up to date" in follower.stderr and wal_key(segment) in copy)
    assert backup_names(walc.using(copy)) == [new] and copy.list("wal_005/")[0].startswith(oldest)
    assert sentinel_key(old) in archive


def test_a_wrong_destination_is_refused_and_left_alone(clusters, walc, wal, archive, new_archive, workdir):
    walc("wal-push", wal.path(wal.names[0]))
    diverged, foreign = new_archive(), new_archive()
    history = workdir / "00000002.history"
    for there, position in [(walc, "0/4000000"), (walc.using(diverged), "0/5000000")]:
        there("wal-push", wal.path(wal.names[0]))
        history.write_text(f"1\t{position}\tno recovery target specified\n")
        there("wal-push", history)
    clusters.new(own_identity=True).archive_with(walc.using(foreign)).start().archive_wal()
    before = stored(diverged), stored(foreign)
    for options, complaint in [
        (["--to", diverged.url], "00000002.history.zst differs"),
        (["--to", diverged.url, "--follow"], "differs"),
        (["--to", foreign.url], "another cluster"),
        (["--to", archive.url + "/"], "the same archive"),
        (["--to", "mistyped.json"], "mistyped.json"),
        (["--to", workdir / "new", "--from", workdir / "mistyped"], "no archive"),
        (["--to", workdir / "new", "-b", "LATEST"], "no backup"),
        (["--to", workdir / "new", "--branch=dev"], "--branch"),
        ([], "--to is missing"),
    ]:
        assert complaint in walc("copy", *options, expect=1).stderr
    assert (stored(diverged), stored(foreign)) == before
    assert not (workdir / "new").exists() and not (workdir / "mistyped.json").exists()
