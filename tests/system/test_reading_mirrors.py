"""Reads go on from a mirror, nothing is absent until every archive says so, and `verify --repair` mends."""

import contextlib
import json
import shutil

import pytest

from support.archive import DirectoryArchive, S3Archive, wal_key
from support.backups import BACKUPS, add_rows, back_up, sentinel_key
from support.clusters import Clusters
from support.fault_proxy import FaultProxy, error, reset
from support.findings import DAMAGED, first_part, flip, known_damage
from support.installations import newest_installation
from support.instant import finish
from support.locks import make_lockable
from support.runner import Runner
from support.wal_g import KEY

ABSENT, STOP_RECOVERY = 74, 200


class History:
    """An archive with a full backup, an incremental on it, and four later segments. Its primary is gone."""

    def __init__(self, sandbox, templates):
        self.archive = DirectoryArchive(sandbox.path / "mirrored-history")
        walc = Runner(sandbox.env, sandbox.path).using(self.archive)
        clusters = Clusters(sandbox, newest_installation(), templates)
        cluster = clusters.new("mirrored", wal_segsize=1, autovacuum=False).archive_with(walc).start()
        self.full = back_up(walc, add_rows(cluster, rows=20000), "--full", "--part-size=8MB")
        self.child = back_up(walc, add_rows(cluster), "--incremental")
        self.segments = [add_rows(cluster).archive_wal() for _ in range(2)]
        self.middle, self.at_middle = cluster.value("SELECT pg_create_restore_point('middle')"), cluster.fingerprint()
        [(self.deletion,)] = cluster.sql("WITH d AS (DELETE FROM t WHERE id < 5000) SELECT txid_current()")
        self.segments += [add_rows(cluster).archive_wal() for _ in range(2)]
        self.contents = cluster.fingerprint()
        cluster.stop()
        cluster.destroy()

    def copy_to(self, archive):
        for key in self.archive.list():
            archive.put(key, self.archive.get(key))
        return archive


@pytest.fixture(scope="module")
def history(session_sandbox, templates):
    return History(session_sandbox, templates)


@pytest.fixture
def mirror(history, archive, workdir):
    history.copy_to(archive)
    return history.copy_to(DirectoryArchive(workdir / "west"))


@pytest.fixture
def both(walc, mirror):
    return walc.with_env(WALC_MIRRORS=f"west={mirror.url}", WALC_RETRY_TIMEOUT="1s")


@contextlib.contextmanager
def away(archive):
    """Every path in it fails, as on a mount that is gone."""
    moved = archive.path.with_suffix(".away")
    archive.path.rename(moved)
    archive.path.symlink_to(archive.path)
    yield
    archive.path.unlink()
    moved.rename(archive.path)


def content(archive):
    return {key: archive.get(key) for key in archive.list() if not key.startswith("wal-c/")}


def fetch(walc, workdir, name, *options, expect=0):
    (workdir / "fetched").unlink(missing_ok=True)
    result = walc("wal-fetch", name, workdir / "fetched", *options, expect=expect)
    return (workdir / "fetched").read_bytes() if expect == 0 else result.stderr


def successor(segment, steps=1):
    return f"{int(segment, 16) + steps:024X}"


def test_a_segment_comes_from_whichever_archive_has_it_sound(history, both, walc, archive, mirror, workdir):
    damaged, missing, in_both, _ = history.segments
    sound = {name: fetch(walc, workdir, name) for name in history.segments}
    flip(archive, wal_key(damaged))
    archive.delete(wal_key(missing))
    for name in (damaged, missing):
        assert fetch(both, workdir, name) == sound[name]
    assert known_damage(archive) == [wal_key(damaged)] and known_damage(mirror) == []
    # Each archive is judged by itself.
    assert len(both("verify", "--json", expect=DAMAGED).json["damage"]) == 2
    both("verify", "--target-storage", "west")

    flip(archive, wal_key(in_both))
    flip(mirror, wal_key(in_both))
    fetch(both, workdir, in_both, expect=STOP_RECOVERY)
    assert known_damage(mirror) == [wal_key(in_both)]
    mirror.delete(wal_key(missing))
    assert "gap" in fetch(both, workdir, missing, expect=STOP_RECOVERY)


def test_a_segment_is_absent_only_when_every_archive_says_so(history, both, archive, mirror, workdir):
    last = history.segments[-1]
    unwritten = successor(last, 5)
    fetch(both, workdir, unwritten, expect=ABSENT)
    for down, name, other in [(archive, "default", "west"), (mirror, "west", "default")]:
        with away(down):
            assert fetch(both, workdir, last)
            assert f"--without-archive {name}" in fetch(both, workdir, unwritten, expect=STOP_RECOVERY)
            fetch(both, workdir, unwritten, "--without-archive", other, expect=STOP_RECOVERY)
            fetch(both, workdir, unwritten, "--without-archive", name, expect=ABSENT)
        fetch(both, workdir, unwritten, expect=ABSENT)
    assert "default, west" in fetch(both, workdir, unwritten, "--without-archive", "wets", expect=STOP_RECOVERY)
    # An empty mount point has said nothing.
    mirror.destroy()
    mirror.path.mkdir()
    assert "there is no archive" in fetch(both, workdir, unwritten, expect=STOP_RECOVERY)


def test_a_restore_needs_neither_archive_to_be_whole(history, both, archive, mirror, clusters):
    # The largest part, which the plan has no reason to read.
    flip(archive, max(archive.sizes(f"{BACKUPS}{history.full}/tar_").items(), key=lambda item: item[1])[0])
    flip(archive, wal_key(history.segments[0]))
    archive.delete(wal_key(history.segments[3]))
    mirror.delete(wal_key(history.segments[1]))
    flip(mirror, wal_key(history.segments[2]))
    assert clusters.restore(both, "--as-copy").fingerprint() == history.contents
    assert known_damage(archive) == [history.full, wal_key(history.segments[0])]
    assert [row["storage_name"] for row in both("backup-list", "--json").json] == ["default"] * 2


def test_backup_fetch_goes_on_even_if_it_cannot_record_the_damage(history, both, archive, workdir):
    flip(archive, first_part(archive, history.child))
    shutil.rmtree(archive.path / "wal-c/findings", ignore_errors=True)
    (archive.path / "wal-c").chmod(0o555)
    result = both("backup-fetch", workdir / "data", "LATEST", "--json")
    (archive.path / "wal-c").chmod(0o755)
    assert result.json["backup_name"] == history.child and "another archive" in result.stderr
    assert (workdir / "data/global/pg_control").exists()


def test_only_a_restore_to_the_end_waits_for_an_archive_that_is_down(history, both, archive, clusters, workdir):
    with away(archive):
        for role in ([], ["--as-copy"]):
            assert "--without-archive default" in both("restore", workdir / "data", *role, expect=1).stderr
        assert not (workdir / "data").exists()
        assert clusters.restore(both, "--to-name", "middle").fingerprint() == history.at_middle
        events = both("events", "--json", "--min-rows", 1000).stdout
        assert "public.t" in events and str(history.deletion) in events


@pytest.mark.thorough
def test_drill_undo_and_branches_go_on_from_the_mirror(history, both, archive, mirror, clusters, workdir):
    programs = ["--pg-bin", clusters.postgres.bin]
    with away(archive):
        both("drill", "--scratch", workdir, *programs)
        script = both("undo", "--xid", history.deletion, "--scratch", workdir, *programs).stdout
        assert "public.t" in script
    flip(archive, first_part(archive, history.child))
    flip(archive, wal_key(history.segments[1]))
    both("branch", "create", "dev", workdir / "dev", "--start", "--listen-port", 1 + clusters.new().port, *programs)
    assert clusters.adopt(workdir / "dev", both.env).fingerprint() == history.contents


def test_the_filler_goes_on_from_the_mirror(instant, walc, archive, workdir):
    mirror = DirectoryArchive(workdir / "west")
    instant.seed.copy_to(mirror)
    both = walc.with_env(WALC_MIRRORS=f"west={mirror.url}")
    server = instant.thin(walc=both)
    assert mirror.list("wal-c/leases/backup-reader-fill-")
    flip(archive, instant.seed.parts["cold"])
    assert server.fingerprint() == instant.seed.contents
    assert known_damage(archive) == [instant.seed.backup]
    finish(both, server)
    assert not mirror.list("wal-c/leases/backup-reader-fill-")


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_an_outage_is_waited_for_once(history, walc, archive, mirror, workdir):
    with FaultProxy(archive.minio) as proxy:
        both = walc.using(archive.via(proxy.endpoint)).with_env(
            WALC_MIRRORS=f"west={mirror.url}", WALC_FAILOVER_TIMEOUT="200ms")
        is_down, refused = True, []
        proxy.on(None, None, lambda request: (refused.append(request) or reset()(request)) if is_down else None)
        fetch(both, workdir, history.segments[0])
        attempts = len(refused)
        for name in history.segments[1:]:
            fetch(both, workdir, name)
        both("backup-fetch", workdir / "data", "LATEST")
        assert 0 < attempts == len(refused)
        # What was true of it a moment ago must not stand in the way once it is the only one left.
        is_down = False
        with away(mirror):
            fetch(both, workdir, history.segments[0])
            both("backup-fetch", workdir / "again", "LATEST")


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_download_that_meets_an_outage_goes_on(history, walc, archive, mirror, workdir):
    with FaultProxy(archive.minio) as proxy:
        both = walc.using(archive.via(proxy.endpoint)).with_env(
            WALC_MIRRORS=f"west={mirror.url}", WALC_RETRY_TIMEOUT="300ms")
        outage = proxy.on("GET", "tar_partitions/", error(503, "SlowDown"))
        both("backup-fetch", workdir / "data", "LATEST")
        assert outage.hits and (workdir / "data/global/pg_control").exists() and known_damage(archive) == []


def spoil_everything(history, archive):
    """Returns the keys."""
    folder = f"{BACKUPS}{history.full}/"
    flipped = [first_part(archive, history.child), f"{folder}index/part_001.zst", wal_key(history.segments[0])]
    removed = [sentinel_key(history.full), f"{folder}index/root.zst", f"{folder}metadata.json",
               first_part(archive, history.full), *map(wal_key, history.segments[1:3])]
    for key in flipped:
        flip(archive, key)
    for key in removed:
        archive.delete(key)
    archive.put(sentinel_key(history.child), b"{")
    return sorted([*flipped, *removed, sentinel_key(history.child)])


def test_repair_takes_only_good_copies_from_the_mirror(history, both, archive, mirror):
    sound = content(archive)
    spoiled = spoil_everything(history, archive)
    hopeless = [wal_key(history.segments[0]), first_part(mirror, history.child)]
    for key in hopeless:
        flip(mirror, key, at=300)
    before = {key: archive.get(key) for key in hopeless}
    report = both("verify", "--repair", "--json", expect=DAMAGED).json
    assert {key: archive.get(key) for key in hopeless} == before
    assert {item["from"] for item in report["mended"]} == {"west"}

    for key in hopeless:
        mirror.put(key, sound[key])
    mended = report["mended"] + both("verify", "--repair", "--json").json["mended"]
    assert sorted(item["object"] for item in mended) == spoiled
    assert content(archive) == sound and known_damage(archive) == []

    spoil_everything(history, mirror)
    both("verify", "--repair", "--target-storage", "west")
    assert content(mirror) == sound


def test_repair_refuses_a_segment_of_another_history(history, both, archive, mirror, walc, clusters, workdir):
    """A server that was started twice from the same files writes other WAL under the same names."""
    rival = DirectoryArchive(workdir / "rival")
    server = clusters.new(wal_segsize=1).archive_with(walc.using(rival)).start()
    wanted = history.segments[1]
    while add_rows(server, rows=3).archive_wal() < wanted:
        pass
    mirror.put(wal_key(wanted), rival.get(wal_key(wanted)))
    archive.delete(wal_key(wanted))
    assert "does not join" in both("verify", "--repair", expect=DAMAGED).stderr
    assert wal_key(wanted) not in archive


def test_repair_encrypts_and_compresses_as_each_archive_does(wal, walc, archive, workdir):
    mirror = DirectoryArchive(workdir / "west")
    own = {"WALG_LIBSODIUM_KEY": "ab" * 32, "WALG_LIBSODIUM_KEY_TRANSFORM": "hex", "WALG_COMPRESSION_METHOD": "lz4"}
    settings = workdir / "west.conf"
    settings.write_text(json.dumps({**mirror.env, **own}))
    first = walc.with_env(**KEY, WALC_WORKER="off")
    for path in map(wal.path, wal.names[:5]):
        first("wal-push", path)
        first.using(mirror).with_env(**own)("wal-push", path)
    name = wal.names[2]
    flip(archive, wal_key(name))
    both = first.with_env(WALC_MIRRORS=settings)
    assert fetch(both, workdir, name) == wal.read(name)
    both("verify", "--repair")
    assert wal_key(name) not in archive and fetch(first, workdir, name) == wal.read(name)


def test_repair_takes_the_newest_good_version(history, bare_walc, minio):
    archive = history.copy_to(make_lockable(S3Archive(minio)))
    sound = content(archive)
    spoiled = spoil_everything(history, archive)
    archive.put(wal_key(history.segments[0]), b"overwritten once more")
    mended = bare_walc.using(archive)("verify", "--repair", "--json").json["mended"]
    assert sorted(item["object"] for item in mended) == spoiled
    assert content(archive) == sound and known_damage(archive) == []
