"""Archives with very many segments or backups, and with a long chain."""

from bench import long_archive
from support.archive import S3Archive
from support.backups import add_rows, back_up, backup_names
from support.minio import Minio

CHAIN_IN_LARGE_ARCHIVE = 100


def _list_segments(trial):
    long = long_archive.build(trial.archive, trial.size)
    [timeline] = trial.measure("status", "status")["timelines"]
    [wal] = timeline["wal"]
    assert wal["segments"] >= trial.size and len(timeline["windows"]) == 1

    planned = trial.measure("planning", "restore", "planned", "--dry-run", "--to-time", long.recent_time)
    assert planned["backup_name"] == long.newest_backup

    arguments = "wal-verify", "integrity", "--timeline=1", "--lsn", timeline["windows"][0]["to_lsn"]
    integrity = trial.measure("wal-verify", *arguments)["integrity"]
    assert integrity["status"] == "OK" and integrity["details"][0]["segments_count"] > trial.size - 5

    plan = trial.measure("expire's plan", "expire", "--keep-full=1")
    assert trial.size - 5 < plan["wal_objects"] < trial.size + 5
    return long


def segments(trial):
    long = _list_segments(trial)
    trial.measure("expire", "expire", "--keep-full=1", "--confirm")
    assert len(trial.archive.list("wal_005/")) < 10 and backup_names(trial.walc) == [long.newest_backup]
    trial.walc("verify")


def segments_in_s3(trial):
    minio = Minio(trial.sandbox)
    trial.use(S3Archive(minio))
    _list_segments(trial)
    minio.stop()


def backups(trial):
    """All are real, and lie in chains of a hundred."""
    cluster = trial.new_cluster().archive_with(trial.walc).start()
    names, middle = [], trial.size // 2
    for number in range(trial.size):
        add_rows(cluster, rows=1)
        names.append(back_up(trial.walc, cluster, "--incremental" if number % CHAIN_IN_LARGE_ARCHIVE else "--full"))
        if number == middle:
            middle_time = cluster.value("SELECT now()::text")
    cluster.archive_wal()
    expected = cluster.fingerprint()
    cluster.stop()
    assert sum("_D_" not in name for name in names) == trial.size // CHAIN_IN_LARGE_ARCHIVE

    assert [row["backup_name"] for row in trial.measure("list", "backup-list", "--detail")] == names
    [timeline] = trial.measure("status", "status")["timelines"]
    assert [backup["backup_name"] for backup in timeline["backups"] if backup["restorable"]] == names
    planned = trial.measure("planning", "restore", "planned", "--dry-run", "--to-time", middle_time)
    assert planned["backup_name"] == names[middle]
    assert trial.measure("verify --quick", "verify", "--quick")["backups"] == trial.size

    # A new full backup lets every chain go, at either size.
    names.append(back_up(trial.walc, cluster.start(), "--full"))
    cluster.archive_wal()
    cluster.stop()
    plan = trial.measure("expire's plan", "expire", "--keep-full=1")
    assert [backup["backup_name"] for backup in plan["backups"] if not backup["keep"]] == names[:-1]
    trial.measure("expire", "expire", "--keep-full=1", "--confirm")
    assert backup_names(trial.walc) == names[-1:]
    assert trial.clusters.restore(trial.walc).fingerprint() == expected


def chain(trial):
    """Each link changes its own fiftieth of a table's pages, so that a restore needs them all, and adds a table."""
    cluster = trial.new_cluster().archive_with(trial.walc).start()
    cluster.sql("CREATE TABLE wide WITH (fillfactor = 50) AS "
                "SELECT n, 0 AS version, repeat(md5(n::text), 30) AS body FROM generate_series(0, 49999) AS n",
                "VACUUM FREEZE wide")
    back_up(trial.walc, cluster)
    for link in range(1, trial.size):
        pages = f"SELECT format('(%s,1)', page)::tid FROM generate_series({link}, 12499, 50) AS page"
        cluster.sql(f"UPDATE wide SET version = {link} WHERE ctid = ANY (ARRAY({pages}))")
        newest = back_up(trial.walc, add_rows(cluster, f"t{link}", 10_000), "--incremental")
    cluster.archive_wal()
    expected = cluster.fingerprint()
    cluster.stop()

    restored = trial.path / "restored"
    assert trial.measure("restore", "restore", restored, "--as-copy")["backup_name"] == newest
    server = trial.start_restored(restored)
    assert server.fingerprint() == expected
    server.assert_intact()
    verified = trial.measure("verify", "verify")
    assert verified["ok"] and verified["backups"] == trial.size

    merged = trial.measure("merge", "merge", newest, budget_mib=256)
    assert merged["links"] == trial.size
    trial.walc("expire", "--keep-full=1", "--confirm")
    assert backup_names(trial.walc) == [merged["backup_name"]]
    assert trial.clusters.restore(trial.walc).fingerprint() == expected
