"""Whatever happens between two backups, every link of the chain restores to its moment.

PROPERTY_SEEDS=N tries that many seeds.
"""

import os
import random

import pytest

from support.changes import Changes
from support.marks import on_all_versions

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", 1)))


def rounds(rng, disruption):
    """Each mode meets every everyday change once, and `wal` meets the disruption."""
    plan = []
    for mode in ("wal", "scan"):
        changes = rng.sample(Changes.EVERYDAY, len(Changes.EVERYDAY))
        cut = rng.randrange(3, len(changes) - 3) if mode == "wal" else len(changes)
        plan += [(mode, part) for part in (changes[:cut], changes[cut:]) if part]
    rng.shuffle(plan)
    return [*plan, ("wal", [disruption, *rng.sample(Changes.EVERYDAY[:3], 2)])]


def expected_method(mode, changes, checksums):
    if "enable_checksums" in changes and not checksums:
        return "full"
    return "scan" if "run_minimal" in changes else mode


@on_all_versions
@pytest.mark.parametrize("checksums", [True, False], ids=["checksums", "plain"])
@pytest.mark.parametrize("seed", SEEDS)
def test_every_link_restores(clusters, postgres, walc, workdir, checksums, seed):
    rng = random.Random(f"{seed} {postgres.major} {checksums}")
    summaries = {"summarize_wal": checksums == (seed % 2 == 0)} if postgres.major >= 17 else {}
    cluster = clusters.new(checksums=checksums, wal_segsize=1, autovacuum=False, **summaries)
    cluster.archive_with(walc).start()
    work = Changes(cluster, rng)
    disruption = Changes.DISRUPTIONS[((postgres.major - 13) // 2 + checksums + seed) % 3]
    walc("backup-push", cluster.data, on=cluster)

    links = []
    for mode, changes in rounds(rng, disruption):
        for change in changes:
            getattr(work, change)()
        taken = walc("backup-push", cluster.data, f"--incremental={mode}", "--json", on=cluster).json
        assert taken["method"] == expected_method(mode, changes, checksums), (changes, taken["reason"])
        if taken["method"] == "wal" and disruption not in changes:
            assert ("summaries" in taken["reason"]) == any(summaries.values()), taken["reason"]
        links.append((taken["backup_name"], mode, changes, Changes.state(cluster)))
    tablespace = cluster.value("SELECT pg_tablespace_location(oid) FROM pg_tablespace WHERE spcname = 'other'")
    cluster.destroy()

    # The cluster goes on from an earlier link, and those after it are no longer its past.
    fork = rng.choice(links[:-1])[0]
    moved = ["-T", f"{tablespace}={workdir / 'moved'}"]
    cluster = clusters.restore(walc, "--backup", fork, "--to-consistent", "--take-over", *moved)
    work.cluster, work.sql = cluster, cluster.sql
    mode, changes = rng.choice(["wal", "scan"]), rng.sample(Changes.EVERYDAY, 3)
    for change in changes:
        getattr(work, change)()
    taken = walc("backup-push", cluster.data, f"--incremental={mode}", "--json", on=cluster).json
    assert (taken["parent"], taken["method"]) == (fork, mode)
    expected = Changes.state(cluster)
    cluster.destroy()
    restored = clusters.restore(walc, "--as-copy", "-T", f"{workdir / 'moved'}={workdir / 'last'}")
    assert Changes.state(restored) == expected, (fork, mode, changes)
    restored.destroy()

    for name, mode, changes, expected in links:
        restored = clusters.restore(walc, "--backup", name, "--to-consistent", "-T", f"{tablespace}={workdir / name}")
        assert Changes.state(restored) == expected, (mode, changes)
        assert restored.value("SELECT count(*) FROM scratch") == 0
        restored.assert_intact()
        restored.destroy()
