"""Clusters with very many files, and with much data."""

import os
import shutil
import struct

from support.backups import PAGE, add_rows, file_of
from support.processes import run

ROWS_PER_GIB = 4 * (1 << 30) // PAGE


def _assert_equal(original, restored):
    run("diff", "--recursive", "--brief", "--exclude=pg_internal.init", original, restored)


def files(trial):
    """All lie in one folder, as those of one database do. A quarter hold a page, and the others are empty."""
    cluster = add_rows(trial.new_cluster(checksums=False).archive_with(trial.walc).start())
    (folder := cluster.data / "base/99999").mkdir()

    def write(number, version):
        content = struct.pack("<QQ", number, version) * (PAGE // 16) if version else b""
        with open(f"{folder}/{100_000 + number}", "wb", buffering=0) as file:
            file.write(content)

    for number in range(trial.size):
        write(number, number % 4 == 0)
    full = trial.measure("backup", "backup-push", cluster.data, on=cluster)
    assert full["files"] > trial.size

    # A hundredth of the files each change, gain a page and go. No WAL knows of that.
    for number in range(0, trial.size, 100):
        write(number, 2)
        write(number + 1, 2)
        (folder / str(100_000 + number + 4)).unlink()
    incremental = trial.measure("incremental", "backup-push", cluster.data, "--incremental=scan", on=cluster)
    assert incremental["parent"] == full["backup_name"]
    cluster.archive_wal()
    expected = cluster.fingerprint()
    cluster.stop()

    restored = trial.path / "restored"
    assert trial.measure("restore", "restore", restored)["backup_name"] == incremental["backup_name"]
    _assert_equal(folder, restored / "base/99999")
    assert trial.measure("restore --delta", "restore", restored, "--delta")["downloaded"] < full["stored_size"] / 2
    assert len(os.listdir(restored / "base/99999")) == trial.size - trial.size // 100
    shutil.rmtree(restored / "base/99999")
    assert trial.start_restored(restored).fingerprint() == expected
    verified = trial.measure("verify", "verify")
    assert verified["ok"] and verified["backups"] == 2


def data(trial):
    """One table whose pages all differ and compress about 3 to 1. It is loaded without WAL."""
    cluster = trial.new_cluster(wal_level="minimal", max_wal_senders=0).start()
    rows = trial.size * ROWS_PER_GIB
    with cluster.connect() as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TABLE t (id bigint, body bytea) WITH (toast_tuple_target = 8160)")
        cursor.execute("ALTER TABLE t ALTER body SET STORAGE plain")
        cursor.execute("TRUNCATE t")
        cursor.execute(
            "INSERT INTO t SELECT n, substr(%s, (n * 7919 %% 16000000)::int + 1, 650) || %s "
            "FROM (SELECT generate_series(1, %s::bigint) AS n) AS numbers",
            (os.urandom(16_001_000), bytes(1330), rows),
        )
    connection.close()
    assert cluster.value("SELECT pg_relation_size('t')") == trial.size << 30
    folder = file_of(cluster, "t").parent.relative_to(cluster.data)
    last_rows = f"SELECT id, md5(body) FROM t WHERE ctid = '({rows // 4 - 1},4)'"
    expected = cluster.sql(last_rows)
    assert expected[0][0] == rows
    cluster.stop()
    cluster.configure(wal_level="replica").archive_with(trial.walc).start()

    assert trial.measure("backup", "backup-push", cluster.data, on=cluster)["size"] > trial.size << 30
    cluster.archive_wal()
    cluster.stop()
    restored = trial.path / "restored"
    trial.measure("restore", "restore", restored)
    _assert_equal(cluster.data / folder, restored / folder)
    assert trial.start_restored(restored).sql(last_rows) == expected
