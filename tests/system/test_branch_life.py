"""Branches for development: a script before the first client, resetting, expiry, and narrow credentials."""

import json
import re
import signal

import psycopg2
import pytest

from support.backups import BACKUPS, add_rows, back_up, backup_names, edit_json, lose
from support.locks import keys_for, through_profile
from support.marks import on_s3, on_versions
from support.ports import free_port
from support.recovery import create_branch
from support.runner import REPOSITORY
from support.waiting import wait_until

BRANCHES = "wal-c/branches/"
MASK = "UPDATE people SET email = 'masked';\n"


def branches(walc):
    return {row["name"]: row for row in walc("branch", "list", "--json").json}


def emails(server):
    return {email for (email,) in server.sql("SELECT email FROM people")}


def is_permanent(archive, backup):
    return json.loads(archive.get(f"{BACKUPS}{backup}/metadata.json"))["is_permanent"]


def age(archive, record):
    edit_json(archive, BRANCHES + record, lambda branch: branch.update(expires="2020-01-01T00:00:00Z"))


def note_server(archive, name, **place):
    edit_json(archive, f"{BRANCHES}{name}/wal-c/writer.json", lambda writer: writer.update(place))


@pytest.fixture
def script(primary, workdir):
    """Writes the --after-start script, and returns its path."""
    primary.sql("CREATE TABLE people AS SELECT 'secret' AS email")

    def write(text):
        (workdir / "mask.sql").write_text(text)
        return workdir / "mask.sql"
    return write


@on_versions(13, 18)
def test_no_client_gets_in_until_the_script_has_succeeded(primary, clusters, walc, workdir, script):
    primary.configure(max_prepared_transactions=2).restart()
    back_up(walc, primary)
    primary.sql("BEGIN", "INSERT INTO people VALUES ('prepared')", "PREPARE TRANSACTION 'later'")
    primary.sql("SELECT pg_create_restore_point('fork')")
    primary.archive_wal()
    data, port, signs = workdir / "dev", free_port(), workdir / "runs"
    options = ["--pg-bin", primary.postgres.bin, "--listen-port", port, "--set", "listen_addresses=127.0.0.1"]

    def assert_unreachable():
        pid_file = data / "postmaster.pid"
        for host in ["127.0.0.1", primary.socket_dir, *(pid_file.read_text().split("\n")[4:5] if dead else [])]:
            with pytest.raises(psycopg2.OperationalError):
                psycopg2.connect(host=host, port=port, user="postgres")

    def assert_closed():
        assert branches(walc)["dev"]["state"] == "closed" and not server.pid
        for opened in ("", f"-c listen_addresses=127.0.0.1 -c unix_socket_directories={workdir}"):
            log = workdir / "start.log"
            server.tool("pg_ctl", "start", "-D", data, "-o", opened, "-l", log, expect=1)
            assert "closed-until-after-start-script-succeeds" in log.read_text()
            log.unlink()
        for words in (["restore"], ["branch", "create", "child"]):
            assert "has not succeeded" in walc(*words, workdir / "other", "--branch", "dev", expect=1).stderr

    hanging = script(f"ALTER SYSTEM SET work_mem = '5MB';\n\\! touch {signs}\nSELECT pg_sleep(999);\n")
    job = walc.start("branch", "create", "dev", data, "--thin", "--after-start", hanging, *options)
    wait_until(signs.exists, "the script")
    server = clusters.attach(data, walc.env)
    server.socket_dir = primary.socket_dir
    for dead in (False, True):
        if dead:
            job.signal(signal.SIGKILL)
            job.wait(expect=None)
        assert server.pid
        assert_unreachable()
    server.kill()
    assert_closed()

    reset = ["branch", "reset", "dev", "--confirm"]
    for text, complaint in [(f"SELECT 1;\nSELECT 1 / 0;\n{MASK}", "mask.sql:2: ERROR:  division by zero"),
                            (f"BEGIN;\n{MASK}", "lacks its COMMIT")]:
        assert complaint in walc(*reset, "--after-start", script(text), expect=1).stderr
    assert_closed()
    assert "is empty" in walc(*reset, "--after-start", script("\n"), expect=1).stderr

    opened = walc(*reset, "--after-start", script(f"\\connect template1\n\\connect postgres\n{MASK}"))
    assert "can still read production's data" in opened.stdout
    psycopg2.connect(host="127.0.0.1", port=port, user="postgres").close()
    assert emails(server) == {"masked"} and not server.sql("SELECT * FROM pg_prepared_xacts")
    assert emails(server.restart()) == {"masked"}

    (workdir / "mask.sql").unlink()
    server.sql("INSERT INTO people VALUES ('mine')")
    walc(*reset)
    assert emails(server) == {"masked"} and (data / "wal-c.fill").exists()
    server.kill()
    early = walc("restore", workdir / "other", "--branch", "dev", "--to-name", "fork", expect=1)
    assert "before the --after-start script" in early.stderr
    assert "while it replays" in walc("restore", workdir / "other", "--branch", "dev", "--standby", expect=1).stderr
    assert emails(clusters.restore(walc, "--branch", "dev", "--as-copy")) == {"masked"}


def test_a_reset_goes_back_to_the_fork_or_on_to_the_newest_state(primary, clusters, walc, archive, workdir):
    first = back_up(walc, add_rows(primary))
    at_backup = primary.fingerprint()
    add_rows(primary).archive_wal()
    at_fork = primary.fingerprint()
    dev = create_branch(walc, clusters, "dev", "--set", "work_mem=7MB")
    early = ["branch", "create", "early", workdir / "early", "--to-consistent", "--pg-bin", primary.postgres.bin]
    walc(*early, "--listen-port", "auto")
    before = branches(walc)
    assert [before["dev"][key] for key in ("state", "port", "directory", "expires")] == [
        "running", dev.port, str(dev.data), None]
    listed = walc("branch", "list").stdout
    assert re.search(rf"dev .* running +{before['dev']['host']} +{dev.port} +{dev.data}\n", listed)
    assert before["early"]["state"] == "stopped"

    back_up(walc, add_rows(dev, "own"), "--branch", "dev")
    second = back_up(walc, add_rows(primary))
    changed = dev.fingerprint()
    assert "Add --confirm" in walc("branch", "reset", "dev").stdout and dev.fingerprint() == changed
    walc("branch", "create", "child", workdir / "child", "--branch", "dev")
    assert "other branches read from it" in walc("branch", "reset", "dev", "--confirm", "--force", expect=1).stderr
    walc("branch", "delete", "child", "--confirm")
    assert "something other" in walc("branch", "reset", "dev", primary.data, "--confirm", expect=1).stderr

    walc("branch", "reset", "dev", "--confirm")
    assert dev.fingerprint() == at_fork and dev.value("SHOW work_mem") == "7MB"
    assert backup_names(walc.with_env(WALC_BRANCH="dev")) == []
    assert branches(walc)["dev"]["fork_lsn"] == before["dev"]["fork_lsn"]
    walc("branch", "reset", "early", "--confirm")
    restarted = clusters.adopt(workdir / "early", walc.env)
    assert restarted.fingerprint() == at_backup and restarted.port == before["early"]["port"]

    walc("discard", restarted.data)
    assert branches(walc)["early"]["state"] == "gone"
    walc("branch", "delete", "early", "--confirm")
    walc("branch", "reset", "dev", "--to-newest", "--confirm")
    assert dev.fingerprint() == primary.fingerprint()
    assert (is_permanent(archive, first), is_permanent(archive, second)) == (False, True)

    # The archive can name any directory, and only the branch's own is ever removed.
    note_server(archive, "dev", data_directory=str(primary.data))
    assert "something other" in walc("branch", "reset", "dev", "--confirm", "--force", expect=1).stderr
    assert "still being written" in walc("branch", "reset", "dev", workdir / "new", "--confirm", expect=1).stderr
    expected = lose(add_rows(dev, "after_reset"))
    assert clusters.restore(walc, "--branch", "dev", "--as-copy").fingerprint() == expected


def test_expire_ends_the_branches_that_are_past_their_time(primary, clusters, walc, archive, workdir):
    old = back_up(walc, add_rows(primary))
    for ttl in ("8", "0s", "soon"):
        assert "--ttl" in walc("branch", "create", "x", workdir / "x", "--ttl", ttl, expect=1).stderr
    here = create_branch(walc, clusters, "here", "--thin", "--ttl", "8h")
    far = create_branch(walc, clusters, "far", "--ttl", "1s")
    walc("branch", "create", "child", workdir / "child", "--branch", "here", "--ttl", "8h")
    walc("branch", "create", "liar", workdir / "liar", "--ttl", "1s")
    note_server(archive, "far", host="elsewhere")
    note_server(archive, "liar", data_directory=str(here.data))
    new = back_up(walc, add_rows(primary))
    wait_until(lambda: branches(walc)["liar"]["expired"])
    assert not branches(walc)["here"]["expired"] and branches(walc)["far"]["state"] == "running"
    age(archive, "here.json")

    assert "Would end branch far" in walc("expire").stdout and len(branches(walc)) == 4 and far.pid
    ended = walc("expire", "--keep-full=1", "--confirm", "--json").json["branches"]
    assert {row["name"]: row["keep"] for row in ended} == {"far": False, "liar": False, "here": True}
    assert set(branches(walc)) == {"here", "child"} and here.pid and backup_names(walc) == [old, new]
    wait_until(lambda: not far.pid, "the far server to stop by itself")
    walc("discard", far.data, "--give-up-wal")
    assert archive.list(f"{BRANCHES}far/") == []

    age(archive, "child.json")
    assert "Removed its server" in walc("expire", "--keep-full=1", "--confirm").stdout
    assert not here.data.exists() and not (workdir / "child").exists()
    assert branches(walc) == {} and backup_names(walc) == [new]


@pytest.mark.thorough
def test_a_backup_that_cannot_be_thin_is_restored_whole(primary, walc, workdir, clusters):
    back_up(walc, add_rows(primary), "--compression", "lzma", "--compression-level", "1")
    programs = ["--pg-bin", primary.postgres.bin]
    made = walc("branch", "create", "dev", workdir / "dev", "--thin", "--listen-port", "auto", *programs)
    assert clusters.adopt(workdir / "dev", walc.env).fingerprint() == primary.fingerprint()
    extracted = walc("extract", "--table", "t", "--format", "csv", "--output", "-", "--scratch", workdir, *programs)
    assert extracted.stdout.count("\n") == 1001
    assert "downloading the whole backup" in made.stderr and "downloading the whole backup" in extracted.stderr


@on_s3
@pytest.mark.thorough
def test_a_branch_needs_to_write_only_below_its_own_prefix(primary, clusters, walc, archive, workdir, script):
    [text] = re.findall(r"```json\n(.*?)```", (REPOSITORY / "docs/branches.md").read_text(), re.S)
    policy = json.loads(text.replace(":::backups", f":::{archive.bucket}"))
    alice = through_profile(walc, keys_for(archive.minio, policy), "alice")
    on_branch = alice.with_env(WALC_BRANCH="alice")
    kept = back_up(walc, primary, "--permanent")
    base = back_up(walc, add_rows(primary))

    def quietly(runner, *words, **how):
        __tracebackhide__ = True
        said = runner(*words, **how).stderr
        assert "WARNING" not in said and "no protection" not in said

    assert "branches/alice2/*" in alice("branch", "create", "alice2", workdir / "other", expect=1).stderr
    options = ["--thin", "--after-start", script(MASK), "--pg-bin", primary.postgres.bin, "--listen-port", "auto"]
    quietly(alice, "branch", "create", "alice", workdir / "alice", *options)
    server = clusters.adopt(workdir / "alice", alice.env)
    assert "already" in walc("branch", "create", "alice", workdir / "other", expect=1).stderr

    newest = back_up(walc, add_rows(primary))
    walc("expire", "--keep-full=1", "--confirm")
    assert backup_names(walc) == [kept, base, newest]
    walc("copy", "--to", second := workdir / "second")
    assert "alice" in walc("branch", "list", "--archive", second).stdout
    quietly(alice, "branch", "reset", "alice", "--confirm")
    expected = add_rows(server, "own").fingerprint()
    server.stop()
    assert "thin copy" in alice("branch", "delete", "alice", "--confirm", expect=1).stderr
    quietly(alice, "discard", server.data)
    server = clusters.restore(on_branch)
    assert server.fingerprint() == expected and emails(server) == {"masked"}
    quietly(on_branch, "backup-push", server.data, on=server)
    quietly(on_branch, "check", on=server)
    quietly(alice, "discard", server.data)
    quietly(alice, "branch", "delete", "alice", "--confirm")
    assert archive.list(BRANCHES) == []

    # Its holder cannot have somebody else take the mark off a permanent backup.
    quietly(alice, "branch", "create", "alice", workdir / "again", "--ttl", "8h", "--listen-port", "auto")
    edit_json(archive, f"{BRANCHES}alice/branch.json", lambda branch: branch.update(marked=[kept]))
    age(archive, "alice/branch.json")
    walc("expire", "--keep-full=1", "--confirm")
    assert archive.list(BRANCHES) == [] and backup_names(walc) == [kept, newest]
