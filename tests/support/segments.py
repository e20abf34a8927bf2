"""Real WAL for tests of the hooks that need no running server."""

import shutil


class RecordedWal:
    """Consecutive finished segments of one cluster, oldest first. Tests share it, so it is read-only."""

    def __init__(self, clusters, count, wal_segsize):
        cluster = clusters.new(
            wal_segsize=wal_segsize, own_identity=True, archive_mode="on", archive_command=""
        ).start()
        cluster.sql("CREATE TABLE noise (line text)")
        cluster.switch_wal()
        self.names = []
        for _ in range(count):
            cluster.sql("INSERT INTO noise SELECT md5(random()::text) FROM generate_series(1, 3000)")
            self.names.append(cluster.switch_wal())
        cluster.stop("immediate")
        self._data = cluster.data

    def path(self, name):
        return self._data / "pg_wal" / name

    def read(self, name):
        return self.path(name).read_bytes()

    def lay_out(self, data, ready=True):
        """Copy the segments into a skeleton of a data directory, and return their paths there.

        With `ready`, each has the status file that marks it as waiting for the archiver.
        """
        (data / "pg_wal/archive_status").mkdir(parents=True)
        (data / "global").mkdir()
        for file in ("PG_VERSION", "global/pg_control"):
            shutil.copy(self._data / file, data / file)
        for name in self.names:
            shutil.copy(self.path(name), data / "pg_wal")
            if ready:
                (data / f"pg_wal/archive_status/{name}.ready").touch()
        return [data / "pg_wal" / name for name in self.names]
