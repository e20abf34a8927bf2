"""The command line: help, slips of the hand, and what a terminal shows."""

import os
import re
import select

import pytest

from support.backups import FIRST_PART, BackupGate, Gate
from support.marks import on_s3
from support.waiting import wait_until


def test_help_and_version(bare_walc):
    assert "WALG_S3_PREFIX" in bare_walc("help", "settings").stdout
    assert bare_walc("--version").stdout.startswith("wal-c version ")
    assert "restore" in bare_walc(expect=1).stderr


@pytest.mark.parametrize("line, complaint", [
    ("bakup-push /data", "did you mean backup-push?"),
    ("backup_list", "did you mean backup-list?"),
    ("restore new --strat", "did you mean --start?"),
    ("restore new --as_copy", "did you mean --as-copy?"),
    ("restore new --archvie=/a", "did you mean --archive?"),
    ("restore new -delta", "did you mean --delta?"),
    ("backup-list -detail", "did you mean --detail?"),
    ("restore", "DIR is missing"),
    ("backup-fetch new", "NAME is missing"),
    ("restore new LATEST", "one argument too many"),
    ("restore new --backup", "--backup needs a value"),
    ("restore new --pg-bin --as-copy", "--pg-bin needs a value"),
    ("restore new --listen-port 65536", "between 1 and 65535"),
    ("backup-push --checkpoint slow", "fast|spread"),
    ("backup-push -h /no/such/socket", "connect to PostgreSQL"),
    ("backup-push .", "name the server's data directory"),
    ("backup-list --archive swift://bucket", "s3://bucket/path"),
    ("backup-list --archive s3:/bucket", "s3://bucket/path"),
    ("help nonsense", "no help"),
])
def test_a_slip_is_named_and_nothing_is_done(walc, workdir, line, complaint):
    before = os.listdir(workdir)
    result = walc(*line.split(), expect=1)
    assert complaint in result.stderr and result.stdout == ""
    assert os.listdir(workdir) == before


def test_flags_may_come_first_and_their_values_are_not_commands(walc):
    assert walc("-d", "restore", "--json", "backup-list").json == []


def test_a_swallowed_wal_fetch_still_stops_recovery(walc):
    walc("--config", "wal-fetch", "000000010000000000000001", "target", expect=200)


def test_no_archive_is_an_error_that_says_how_to_name_one(bare_walc):
    assert "--archive" in bare_walc("backup-list", expect=1).stderr


def test_a_result_that_cannot_be_written_is_a_failure(walc):
    with open("/dev/full", "w") as full:
        assert "write the result" in walc("backup-list", "--json", stdout=full, expect=1).stderr


class Terminal:
    def __init__(self):
        self._screen, self.device = os.openpty()
        self._shown = b""

    def shown(self):
        while select.select([self._screen], [], [], 0)[0]:
            self._shown += os.read(self._screen, 65536)
        return self._shown.decode()

    def close(self):
        os.close(self._screen)
        os.close(self.device)


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    terminal.close()


@on_s3
@pytest.mark.thorough
def test_long_jobs_draw_a_bar_on_a_terminal_only(cluster, walc, archive, terminal, workdir):
    def watch(gate, job, activity):
        bar = rf"{activity} \[#*\.+\] +\d+%  .+ of .+/s, .+ left"
        wait_until(lambda: re.search(bar, terminal.shown()), f"the bar of {activity}")
        gate.open()
        wait_until(lambda: terminal.shown() and not job.running)
        assert terminal.shown().endswith("\x1b[K") and "\x1b" not in job.wait().stdout

    with BackupGate(walc, archive) as gate:
        watch(gate, gate.hold_backup(cluster, stderr=terminal.device), "backing up")
    with Gate(walc, archive, "GET", FIRST_PART, nth=4) as gate:
        watch(gate, gate.walc.start("backup-fetch", "shown", "LATEST", stderr=terminal.device), "restoring")
    assert not re.search("[\r\x1b]", walc("backup-fetch", "logged", "LATEST").stderr)
