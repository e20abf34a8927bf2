"""Restoring and merging chains of backups."""

import filecmp
import json

import pytest

from support.backups import BACKUPS, Gate, add_rows, back_up, backup_names, lose, sentinel_key
from support.marks import on_both_stores, on_s3


@pytest.fixture
def cluster(walc, clusters):
    return clusters.new("primary", wal_segsize=1, autovacuum=False).archive_with(walc).start()


def short_chain(walc, cluster):
    names = [back_up(walc, add_rows(cluster, rows=30000))]
    for mode in ("wal", "scan"):
        cluster.sql("UPDATE t SET body = md5(body) WHERE id % 3000 = 1")
        names.append(back_up(walc, add_rows(cluster), f"--incremental={mode}"))
    return names


def assert_same_trees(left, right):
    paths = [sorted(path.relative_to(root) for path in root.rglob("*")) for root in (left, right)]
    assert paths[0] == paths[1]
    for path in paths[0]:
        assert (left / path).stat().st_mode == (right / path).stat().st_mode
        assert (left / path).is_dir() or filecmp.cmp(left / path, right / path, shallow=False), path


@on_s3
@pytest.mark.thorough
def test_every_link_of_a_chain_taken_under_load_restores(cluster, clusters, walc):
    add_rows(cluster, "untouched", rows=20000)
    settings = [["--part-size=4MB"], ["--compression-level=5"], ["--jobs=1", "--compression=lz4"],
                ["--memory=32MB", "--part-size=1MB"], ["--jobs=7", "--compression=none"]]
    names = []
    with cluster.load():
        for number, options in enumerate(settings):
            add_rows(cluster, f"since_{number}")
            names.append(back_up(walc, cluster, f"--incremental={['scan', 'wal'][number % 2]}", *options))
    assert ["_D_" in name for name in names] == [False, True, True, True, True]
    expected = lose(cluster)

    for name in names:
        restored = clusters.restore(walc, "--backup", name, "--as-copy", "--memory=32MB")
        assert restored.fingerprint() == expected
        restored.assert_intact()
        restored.destroy()


def test_frames_that_later_links_replaced_are_not_downloaded(cluster, walc, workdir):
    def stored_size(*options):
        return walc("backup-push", cluster.data, "--json", *options, on=cluster).json["stored_size"]

    add_rows(cluster, rows=300000)
    cluster.sql("ALTER TABLE t DROP CONSTRAINT t_pkey")
    sizes = [stored_size()]
    cluster.sql("DELETE FROM t WHERE id % 50 = 0 AND id > 1000")
    sizes.append(stored_size("--incremental"))
    assert sizes[1] > sizes[0] / 2
    fetched = walc("backup-fetch", workdir / "fetched", "LATEST", "--json").json
    assert fetched["downloaded"] < 1.15 * sizes[0]


def test_a_broken_chain_is_refused_before_anything_is_written(cluster, clusters, walc, archive, workdir):
    full, middle, newest = short_chain(walc, cluster)
    expected = lose(cluster)
    target = workdir / "target"

    root = f"{BACKUPS}{middle}/index/root.zst"
    kept = archive.get(root)
    archive.delete(root)
    assert root in walc("backup-fetch", target, newest, expect=1).stderr
    archive.put(root, kept)

    archive.delete(sentinel_key(middle))
    for command in (["backup-fetch", target, newest], ["restore", target, "--backup", newest], ["merge", newest]):
        assert f"builds on {middle}, which is not in the archive" in walc(*command, expect=1).stderr
    assert not target.exists()

    for target_options in ([], ["--to-lsn", walc("restore", target, "--dry-run", "--json").json["last_commit"]["lsn"]]):
        assert walc("restore", target, "--dry-run", "--json", *target_options).json["backup_name"] == full
    [timeline] = walc("status", "--json").json["timelines"]
    assert [backup["restorable"] for backup in timeline["backups"]] == [True, False]
    assert clusters.restore(walc).fingerprint() == expected


@pytest.mark.parametrize("memory, jobs", [("32MB", 2), ("36MB", 3), ("96MB", 8)])
@pytest.mark.thorough
def test_merging_leaves_memory_for_uploads(cluster, clusters, walc, memory, jobs):
    cluster.fill(6)
    walc("backup-push", on=cluster)
    add_rows(cluster)
    walc("backup-push", "--incremental", on=cluster)
    merged = walc("merge", "LATEST", "--json", "--memory", memory, "--jobs", jobs).json["backup_name"]
    expected = lose(cluster)
    assert clusters.restore(walc, "--backup", merged).fingerprint() == expected


@on_both_stores
def test_merging_gives_an_equal_full_that_is_preferred(cluster, clusters, walc, archive, workdir):
    names = short_chain(walc, cluster)
    before = archive.sizes(BACKUPS)
    merged = walc("merge", "LATEST", "--json", "--memory=32MB").json
    name = merged["backup_name"]
    assert (name, merged["merged"], merged["links"]) == (names[-1][:29], names[-1], 3)
    assert before.items() <= archive.sizes(BACKUPS).items()
    assert "DeltaFrom" not in json.loads(archive.get(sentinel_key(name)))
    for again in (names[-1], name):
        assert walc("merge", again, "--json").json["unchanged"]

    walc("backup-fetch", workdir / "chain", names[-1])
    assert walc("backup-fetch", workdir / "merged", "LATEST", "--json").json["backup_name"] == name
    assert_same_trees(workdir / "chain", workdir / "merged")

    cluster.sql("DELETE FROM t WHERE id % 4000 = 2")
    taken = walc("backup-push", cluster.data, "--incremental=wal", "--json", on=cluster).json
    assert (taken["parent"], taken["method"]) == (name, "wal")
    expected = lose(cluster)
    for key in before:
        archive.delete(key)
    restored = clusters.restore(walc)
    assert restored.fingerprint() == expected
    restored.assert_intact()


@on_s3
def test_a_merge_that_fails_or_dies_leaves_the_chain_alone(cluster, walc, archive):
    names = short_chain(walc, cluster)
    before = archive.sizes(BACKUPS)
    part = f"{BACKUPS}{names[1]}/tar_partitions/part_001.tar.zst"
    sound = archive.get(part)
    archive.put(part, sound[:-40] + bytes(40))
    assert f"{part}, frame" in walc("merge", names[1], expect=1).stderr
    archive.put(part, sound)
    assert archive.sizes(BACKUPS) == before

    with Gate(walc, archive, "PUT", "sentinel") as gate:
        gate.reached_by(gate.walc.start("merge", "LATEST")).kill()
        assert backup_names(walc) == names
        assert walc("merge", "LATEST", "--json").json["links"] == 3
    assert before.items() <= archive.sizes(BACKUPS).items()
