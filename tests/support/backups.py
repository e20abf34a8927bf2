"""What the tests of backups and restores share."""

import json
import os
import threading

from support.fault_proxy import FaultProxy
from support.waiting import wait_until

BACKUPS = "basebackups_005/"
LEASES = "wal-c/leases/"
FIRST_PART = r"tar_partitions/part_001"
PAGE = 8192


class Gate(FaultProxy):
    """Holds the matching requests of `gate.walc` back until it is opened, which stops a job at a known point.

        with Gate(walc, archive, "GET", FIRST_PART) as gate:
            job = gate.reached_by(gate.walc.start("restore", directory))
            ...
            gate.open()
            job.wait()
    """

    def __init__(self, walc, archive, method, pattern, **when):
        super().__init__(archive.minio)
        self.walc = walc.using(archive.via(self.endpoint))
        self._opened = threading.Event()
        self._rule = self.on(method, pattern, self._hold, **when)
        self._jobs, self._start = [], self.walc.start
        self.walc.start = self._start_and_remember

    def _start_and_remember(self, *arguments, **options):
        self._jobs.append(self._start(*arguments, **options))
        return self._jobs[-1]

    def _hold(self, _):
        self._opened.wait()

    def answer(self, request):
        return request.forward() if self._reads_for_a_plan(request) else super().answer(request)

    def _reads_for_a_plan(self, request):
        """A restore's plan reads the configuration out of the parts. That is not yet the download."""
        restores = (job for job in self._jobs if job.running and {"restore", "create", "drill"} & set(job.command))
        planning = (job for job in restores if "restoring backup" not in job.stderr)
        return request.matches("GET", "tar_partitions/") and any(planning)

    def reached_by(self, job):
        wait_until(lambda: self._rule.hits or not job.running, "the job to reach the gate")
        assert job.running, job.stderr
        return job

    def open(self):
        self._opened.set()

    def close(self):
        self.open()
        super().close()


class BackupGate(Gate):
    """Stops a backup after it has listed the files and before it opens any table's."""

    def __init__(self, walc, archive):
        super().__init__(walc, archive, "PUT", FIRST_PART)

    def hold_backup(self, cluster, **how):
        # Sorts before "base", and is more than the job's memory can buffer.
        (cluster.data / "ballast").write_bytes(os.urandom(1 << 20) * 36)
        job = self.walc.start("backup-push", cluster.data, "--memory=32MB", on=cluster, **how)
        return self.reached_by(job)


def back_up(walc, cluster, *options, **how):
    """Return the new backup's name."""
    return walc("backup-push", cluster.data, "--json", *options, on=cluster, **how).json["backup_name"]


def back_up_standby(walc, standby, primary, *options):
    """The primary is made to finish the segment that the backup ends in, so that the archive has it whole."""
    job = walc.start("backup-push", standby.data, "--json", *options, on=standby)
    sessions = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'wal-c' AND query LIKE '%spcmapfile%'"
    wait_until(lambda: not job.running or standby.sql(sessions + " AND state = 'idle'"), "the backup's stop")
    primary.archive_wal()
    return job.wait().json


def fail_standby_backup(walc, standby, primary, *options):
    """Return what a backup says whose WAL the primary has finished but does not archive."""
    command = primary.value("SHOW archive_command")
    primary.configure(archive_command="").switch_wal()
    standby.catch_up_with(primary)
    stderr = walc("backup-push", standby.data, "--wal-timeout=0.3s", *options, on=standby, expect=1).stderr
    primary.configure(archive_command=command).archive_wal()
    return stderr


def backup_names(walc):
    return [row["backup_name"] for row in walc("backup-list", "--json").json]


def sentinel_key(name):
    return f"{BACKUPS}{name}_backup_stop_sentinel.json"


def edit_json(archive, key, edit):
    document = json.loads(archive.get(key))
    edit(document)
    archive.put(key, json.dumps(document).encode())


def add_rows(cluster, table="t", rows=1000, options=""):
    cluster.sql(
        f"CREATE TABLE IF NOT EXISTS {table} (id serial PRIMARY KEY, body text) {options}",
        f"INSERT INTO {table} (body) SELECT md5(random()::text) FROM generate_series(1, {rows})",
    )
    return cluster


def file_of(cluster, table):
    return cluster.data / cluster.value(f"SELECT pg_relation_filepath('{table}')")


def lose(cluster):
    """Archive all that is committed, destroy the node, and return what a restore must bring back."""
    cluster.archive_wal()
    expected = cluster.fingerprint()
    assert expected, "there is no table to compare"
    cluster.destroy()
    return expected


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)
