"""WAL and backups go to every archive, each is whole by itself, and an outage of one is caught up."""

import json
import os
import time

import pytest

from support.archive import S3Archive
from support.backups import back_up, backup_names
from support.fault_proxy import FaultProxy, hang
from support.metrics import measure
from support.mirroring import (
    KEY, OTHER_KEY, RECORD, add_mirror, alone, await_keepers, await_level, backups, new_mirror, restored_rows,
    segments, settings_file, unmounted,
)
from support.numbered_rows import begin, failed_restore, key_of, put
from support.recovery import create_branch
from support.waiting import wait_until


@pytest.fixture
def mirror(workdir, walc, primary, archive, sandbox):
    """The directory that mirrors `archive`."""
    mirror = new_mirror(workdir)
    add_mirror(walc, primary, f"dr={mirror.url}")
    primary.archive_wal()
    await_level(archive, mirror)
    await_keepers(sandbox)
    return mirror


def mirror_status(walc):
    document = walc("status", "--json").json
    [found], [condition] = document["mirrors"], [c for c in document["conditions"] if c["name"] == "mirrors"]
    return found, condition


def test_each_archive_is_whole_and_an_outage_of_either_is_caught_up(primary, clusters, walc, archive, mirror, sandbox):
    begin(walc, primary)
    put(primary, 1)
    taken = walc("backup-push", primary.data, "--incremental", on=primary)
    assert "copied backup" not in taken.stderr and len(backups(archive)) == 2
    assert mirror.sizes("basebackups_005/") == archive.sizes("basebackups_005/")

    for numbers, down, up in (((2, 3), mirror, archive), ((4, 5), archive, mirror)):
        with unmounted(down):
            written = set(put(primary, *numbers).values())
            name = back_up(walc, primary, "--incremental")
            assert written <= segments(up) and name in backups(up)
            if down is mirror:
                found, condition = mirror_status(walc)
                assert not found["reached"] and found["behind"]["backups"] >= 1 and condition["status"] == "failed"
                assert measure(walc)["mirror_up"] == 0
        await_level(archive, mirror)
        await_keepers(sandbox)

    assert put(primary, 6)[6] in segments(archive) & segments(mirror)
    found, condition = mirror_status(walc)
    assert found["behind"] == found["ahead"] == {"seconds": 0, "wal_files": 0, "wal_size": 0, "backups": 0}
    assert condition["status"] == "ok" and "Mirror dr is up to date" in walc("status").stdout
    assert "can be written" in walc("check", on=primary).stdout.split("dr, which is")[1]
    for each in (archive, mirror):
        alone(walc, each)("verify")
        assert restored_rows(clusters, alone(walc, each)) == [1, 2, 3, 4, 5, 6]


def test_a_mirror_with_its_own_key_and_codec(clusters, walc, archive, workdir, sandbox):
    walc = walc.with_env(WALG_LIBSODIUM_KEY=KEY)
    primary = clusters.new("primary", wal_segsize=1, autovacuum=False).archive_with(walc).start()
    mirror = new_mirror(workdir)
    file = settings_file(workdir, "vault", mirror, WALG_LIBSODIUM_KEY=OTHER_KEY, compression="lz4")
    begin(walc, primary)
    put(primary, 1)
    add_mirror(walc, primary, file)
    assert walc("policy", "--json").json["stored"] == {"mirrors": str(file), "mirror-addresses": f"vault={mirror.url}"}
    primary.archive_wal()
    await_level(archive, mirror)
    await_keepers(sandbox)
    assert key_of(mirror, put(primary, 2)[2]).endswith(".lz4")
    name = back_up(walc, primary, "--incremental")
    assert "_D_" in name and name in backups(mirror)
    put(primary, 3)

    own = alone(walc, mirror).with_env(WALG_LIBSODIUM_KEY=OTHER_KEY)
    assert "WARNING" not in own("verify").stderr
    assert restored_rows(clusters, own) == [1, 2, 3]
    assert "key" in failed_restore(alone(walc, mirror), clusters, "--as-copy")


def test_what_cannot_be_a_mirror_is_refused(clusters, walc, bare_walc, archive, workdir, wal):
    server = clusters.new("primary", wal_segsize=1).start()
    foreign, mirror = new_mirror(workdir, "foreign"), new_mirror(workdir)
    walc.using(foreign)("wal-push", wal.path(wal.names[0]))
    (workdir / "alias").symlink_to(archive.path)
    for place, reason in [
        (foreign.url, "belongs to another cluster"), (archive.url, "is the archive itself"),
        (workdir / "alias", "under another name"), (archive.path / "inner", "one inside the other"),
        (server.data / "inner", "inside the data directory"), (workdir / "typo.conf", "typo.conf"),
        (f"{mirror.url},{mirror.url}/", "the name or the place of"), ("relative", "relative path"),
        (f"default={mirror.url}", "cannot name a mirror"),
    ]:
        assert reason in walc("init", "--mirrors", place, on=server, expect=1).stderr, place
    assert RECORD not in foreign and walc("policy", "--json").json["stored"] == {}

    # The saved settings are all that the hooks have when the first archive is gone.
    key_file = settings_file(workdir, "dr", mirror)
    walc.with_env(WALG_LIBSODIUM_KEY=KEY)("init", "--mirrors", key_file, "--keep-full", 3, on=server)
    assert alone(walc, mirror)("policy", "--json").json["stored"] == {"keep-full": "3"}
    for note in (workdir / "run").rglob("*.mirrors"):
        note.unlink()
    with unmounted(archive):
        name = server.restart().archive_wal()
        assert not mirror.get(key_of(mirror, name)).startswith(b"\x28\xb5\x2f\xfd"), "it must have the first's key"
    await_level(archive, mirror)

    bare_walc("policy", "--unset", "mirrors")
    assert RECORD not in mirror and bare_walc("policy", "--json").json["stored"] == {"keep-full": "3"}
    assert server.restart().archive_wal() not in segments(mirror)


def test_one_bucket_under_two_names_is_refused(minio, bare_walc, workdir, wal, request):
    archive = S3Archive(minio)
    request.addfinalizer(archive.destroy)
    walc = bare_walc.using(archive).with_env(WALC_WORKER="off")
    walc("wal-push", wal.path(wal.names[0]))
    with FaultProxy(minio) as proxy:
        alias = settings_file(workdir, "alias", archive.via(proxy.endpoint))
        assert "under another name" in walc("policy", "--mirrors", alias, expect=1).stderr


@pytest.mark.parametrize("silent", ["first", "mirror"])
def test_a_silent_store_is_waited_for_once(minio, bare_walc, workdir, wal, request, silent):
    bucket, directory = S3Archive(minio), new_mirror(workdir)
    request.addfinalizer(bucket.destroy)
    with FaultProxy(minio) as proxy:
        first, other = (bucket.via(proxy.endpoint), directory)[::1 if silent == "first" else -1]
        walc = bare_walc.using(first).with_env(WALC_WORKER="off")
        walc("wal-push", wal.path(wal.names[0]))
        walc("policy", "--mirrors", settings_file(workdir, "other", other))
        walc("copy", "--catch-up")
        walc("wal-push", wal.path(wal.names[1]))
        proxy.on(None, None, hang())
        assert "going on without" in walc("wal-push", wal.path(wal.names[2])).stderr
        for path in map(wal.path, wal.names[3:6]):
            assert walc("wal-push", path).stderr == ""
        assert not any(proxy.count(None, name) for name in wal.names[3:6]) and len(segments(directory)) == 6
        proxy.clear()
        walc("copy", "--catch-up")
        assert segments(bucket) == segments(directory)


def test_other_wal_under_a_name_is_refused_whichever_archive_has_it(walc, archive, workdir, wal):
    walc, mirror = walc.with_env(WALC_WORKER="off"), new_mirror(workdir)
    walc("wal-push", wal.path(wal.names[0]))
    walc("policy", "--mirrors", mirror.url)
    walc("copy", "--catch-up")
    name = "00000002.history"
    ours, theirs = workdir / "a" / name, workdir / "b" / name
    for number, path in enumerate((ours, theirs), 1):
        path.parent.mkdir()
        path.write_text(f"1\t0/{number}00000\tno recovery target specified\n")
    alone(walc, archive)("wal-push", theirs)
    assert "different content" in walc("wal-push", ours, expect=1).stderr
    assert mirror.list(f"wal_005/{name}") == []
    archive.delete(f"wal_005/{name}.zst")
    alone(walc, mirror)("wal-push", theirs)
    assert "different content" in walc("wal-push", ours, expect=1).stderr


def test_a_hole_in_a_lagging_mirror_is_not_the_end_of_its_wal(primary, clusters, walc, mirror):
    begin(walc, primary)
    written = put(primary, 1, 2, 3)
    primary.stop()
    mirror.delete(key_of(mirror, written[2]))
    assert written[2] in failed_restore(alone(walc, mirror), clusters, "--as-copy")
    past = time.time() - 7200
    for path in (walc.cwd / "archive1/wal_005").iterdir():
        os.utime(path, (past, past))
    mirror.put(RECORD, json.dumps({"first": "x", "since": "2020-01-01T00:00:00Z"}).encode())
    found, condition = mirror_status(walc)
    assert found["behind"]["wal_files"] == 1 and condition["status"] == "failed"
    assert measure(walc)["mirror_lag_seconds"] >= 7200
    walc("copy", "--catch-up")
    assert restored_rows(clusters, alone(walc, mirror)) == [1, 2, 3]


def test_each_expires_by_its_own_policy_and_keeps_what_the_other_lacks(primary, clusters, walc, archive, mirror):
    shared = [begin(walc, primary), back_up(walc, primary)]
    walc("policy", "--keep-full", 1)
    assert "no retention policy" in walc("expire").stderr
    walc.using(mirror)("policy", "--keep-full", 3)
    walc("copy", "--catch-up")
    with unmounted(mirror):
        lagging = [back_up(walc, primary) for _ in put(primary, 1, 2)]
        unsent = set(put(primary, 3).values())
        primary.stop()
        expired = walc("expire", "--confirm", "--json", expect=1).json
        assert "not set up" in expired["mirrors"][0]["error"]
        assert backups(archive) == lagging and "not-mirrored" in expired["backups"][2]["reasons"]
        assert "mark when it is caught up" in walc("backup-mark", lagging[0]).stderr
    assert not unsent & segments(mirror)

    walc("copy", "--catch-up")
    assert backups(archive) == lagging and backups(mirror) == shared + lagging
    assert json.loads(mirror.get(f"basebackups_005/{lagging[0]}/metadata.json"))["is_permanent"]
    walc("backup-mark", "--impermanent", lagging[0])
    assert not json.loads(mirror.get(f"basebackups_005/{lagging[0]}/metadata.json"))["is_permanent"]
    walc("expire", "--confirm")
    assert backups(archive) == lagging[1:] and backups(mirror) == shared[1:] + lagging
    assert restored_rows(clusters, alone(walc, mirror), "--backup", shared[1]) == [1, 2, 3]

    # Nothing that either has deleted comes back, not even a backup whose WAL is still there.
    primary.start()
    newest = back_up(walc, primary)
    walc.using(mirror)("delete", "target", newest, "--confirm")
    before = segments(archive), segments(mirror), backups(archive), backups(mirror)
    assert walc("copy", "--catch-up", "--json").json["backups"] == 0
    assert (segments(archive), segments(mirror), backups(archive), backups(mirror)) == before
    taken = walc("backup-push", primary.data, "--incremental", "--json", on=primary).json
    assert "has been deleted from" in taken["reason"] and taken["backup_name"] in backups(mirror)


def test_a_mirror_is_not_let_go_with_wal_that_only_it_has(walc, archive, workdir, wal):
    walc, mirror = walc.with_env(WALC_WORKER="off"), new_mirror(workdir)
    walc("wal-push", wal.path(wal.names[0]))
    walc("policy", "--mirrors", mirror.url)
    walc("copy", "--catch-up")
    with unmounted(archive):
        walc("wal-push", wal.path(wal.names[1]))
    key = key_of(mirror, wal.names[1])
    sound = mirror.get(key)
    mirror.put(key, sound[:100])
    assert "cannot be taken back" in walc("policy", "--mirrors", "none", expect=1).stderr and RECORD in mirror
    mirror.put(key, sound)
    walc("policy", "--mirrors", "none")
    assert wal.names[1] in segments(archive) and RECORD not in mirror


@pytest.mark.thorough
def test_a_branch_is_mirrored_and_deleted_from_both(primary, clusters, walc, archive, mirror, sandbox):
    begin(walc, primary)
    put(primary, 1)
    branch = create_branch(walc, clusters, "dev")
    put(branch, 2)
    own = "wal-c/branches/dev/wal_005/"
    wait_until(lambda: {key for key in archive.list(own) if key.endswith(".zst")} <= set(mirror.list(own)))
    await_keepers(sandbox)
    put(branch, 3)
    name = back_up(walc, branch, "--branch", "dev")
    assert backup_names(alone(walc, mirror).with_env(WALC_BRANCH="dev")) == [name]
    branch.stop()
    assert restored_rows(clusters, alone(walc, mirror), "--branch", "dev") == [1, 2, 3]
    with unmounted(mirror):
        assert "may still have" in walc("branch", "delete", "dev", "--confirm", "--force", expect=1).stderr
    walc("copy", "--catch-up")
    assert archive.list("wal-c/branches/") == []
    walc("branch", "delete", "dev", "--confirm", "--force")
    assert mirror.list("wal-c/branches/") == []


def test_a_host_that_names_a_mirror_sets_it_up_once(clusters, walc, archive, workdir):
    mirror = new_mirror(workdir)
    walc = walc.with_env(WALC_MIRRORS=mirror.url)
    primary = clusters.new("primary", wal_segsize=1).archive_with(walc).start()
    primary.archive_wal()
    await_level(archive, mirror)
    assert alone(walc, archive)("policy", "--json").json["stored"] == {"mirrors": mirror.url}
    with unmounted(mirror):
        primary.archive_wal()
        assert "not set up" in walc("copy", "--catch-up", expect=1).stderr
