"""A newcomer's slips: each is answered, and soon, with what to do."""

import fcntl
import os
import re
import struct
import termios

import pytest

from support.backups import back_up
from support.marks import on_all_versions
from support.ports import free_port
from support.recovery import create_branch
from support.wal_g import KEY, load_recorded


def on_terminal(walc, columns, *arguments, **variables):
    """What a terminal of that width is sent."""
    screen, device = os.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    job = walc.start(*arguments, stdout=device, env={"TERM": "xterm", **variables})
    os.close(device)
    with open(screen, "rb", buffering=0) as pipe:
        shown = b""
        try:
            while piece := pipe.read(65536):
                shown += piece
        except OSError:  # How Linux says that the other end has closed.
            pass
    job.wait()
    return shown.decode().replace("\r\n", "\n")


@pytest.mark.parametrize("line, complaint, advice", [
    ("backup", 'no command "backup"', "backup-push, backup-list"),
    ("list", 'no command "list"', "backup-list, branch list"),
    ("branch craete dev", 'no command "branch craete"', "branch create, branch list"),
    ("st copy a b", 'no command "st copy"', "st ls, st cat"),
    ("st check", '"st check" needs another word', "are st check read, st check write\n"),
    ("delete --confirm", '"delete" needs another word', "delete retain"),
    ("help restor", 'no help on "restor"', "did you mean restore?"),
    ("catchup-push /data", 'no command "catchup-push"', "clone --delta"),
])
def test_a_half_named_command_leads_to_the_whole(walc, line, complaint, advice):
    result = walc(*line.split(), expect=1)
    assert complaint in result.stderr and advice in result.stderr and result.stdout == ""


@pytest.mark.parametrize("family, count", [("branch", 3), ("delete", 5), ("st check", 2)])
def test_a_family_of_commands_has_help_with_examples(bare_walc, family, count):
    text = bare_walc(*family.split(), "--help").stdout
    assert text == bare_walc("help", *family.split()).stdout
    assert text.count(f"Example: wal-c {family} ") == text.count("Example:") == count


@pytest.mark.parametrize("columns", [40, 60, 80])
@pytest.mark.parametrize("words", [["--help"], ["promote", "--help"]])
def test_help_fits_the_terminal(bare_walc, words, columns):
    shown = on_terminal(bare_walc, columns, *words)
    assert shown.split() == bare_walc(*words).stdout.split()
    assert max(len(line) for line in shown.splitlines()) <= columns


def test_status_fits_the_terminal_and_keeps_names_and_times_whole(walc, archive):
    load_recorded(archive)
    walc = walc.with_env(**KEY)
    tree = walc("status").stdout.partition("\n\n")[2]
    for columns in 40, 60, 80:
        shown = on_terminal(walc, columns, "status", NO_COLOR="1").partition("\n\n")[2]
        assert shown.split() == tree.split()
        assert all(len(line) <= columns or len(line.split()) == 1 for line in shown.splitlines())
        assert re.findall(r"\d-\d\d \d\d:\S+", shown) == re.findall(r"\d-\d\d \d\d:\S+", tree) != []
    assert "\x1b[32m" in on_terminal(walc, 80, "status")
    assert "\x1b" not in on_terminal(walc, 80, "status", TERM="dumb")


def test_status_asks_for_the_key_of_wal_gs_archive(walc, archive):
    load_recorded(archive)
    result = walc("status", expect=1)
    assert "WALG_LIBSODIUM_KEY" in result.stderr and result.stdout == ""


def test_a_full_disk_and_a_forbidden_path_get_advice(walc, workdir):
    with open("/dev/full", "w") as full:
        assert "make room" in walc("backup-list", "--json", stdout=full, expect=1).stderr
    (workdir / "closed").mkdir(0o500)
    assert "check the owner and mode" in walc("manual", "man", "closed/pages", expect=1).stderr


def test_init_and_check_give_up_early_on_a_closed_port(cluster, bare_walc):
    walc = bare_walc.with_env(WALC_ARCHIVE="s3://bucket/prod", AWS_ENDPOINT=f"http://127.0.0.1:{free_port()}",
                              AWS_ACCESS_KEY_ID="key", AWS_SECRET_ACCESS_KEY="secret", WALC_RETRY_TIMEOUT=None)
    for job in [walc.start(command, on=cluster) for command in ("init", "check")]:
        assert re.search(r"gave up after \d+ attempts in \d\.\d s.*\nHINT: .* the endpoint's", job.wait(1).stderr)
    assert "retrying" not in walc("check", "--retry-timeout", "0", expect=1).stderr


def test_init_warns_when_a_forgotten_scheme_makes_a_directory(clusters, bare_walc):
    warning = bare_walc("init", "--archive", "bucket/prod", on=clusters.new().start()).stderr
    assert "is lost with it" in warning and "s3://bucket/path" in warning


def test_a_branch_and_its_parent_are_not_mixed_up(primary, clusters, walc):
    back_up(walc, primary)
    branch = create_branch(walc, clusters, "dev")
    command = primary.value("SHOW archive_command")
    for verb in "check", "init":
        assert "does not belong to branch dev" in walc(verb, "--branch", "dev", on=primary, expect=1).stderr
    assert primary.value("SHOW archive_command") == command
    assert "belongs to branch dev" in walc("check", on=branch, expect=1).stderr
    walc("init", "--branch", "dev", on=branch)


@on_all_versions
def test_a_copy_that_init_made_the_cluster_is_that_to_other_hosts_too(primary, clusters, walc):
    back_up(walc, primary)
    primary.destroy()
    copy = clusters.restore(walc, "--as-copy")
    assert "this server is a copy" in walc("check", on=copy, expect=1).stderr
    walc("init", "--force", on=copy)
    walc("backup-push", "--with-wal", on=copy)


def test_clone_as_root_says_so_before_it_copies(cluster, bare_walc, workdir):
    walc = bare_walc.with_library("as_root.c")
    refusal = walc("clone", "new", "--start", "--listen-port", free_port(), on=cluster, expect=1).stderr
    assert "sudo -u postgres" in refusal and not (workdir / "new").exists()
    assert "now belong to" in walc("clone", "new", on=cluster).stderr
