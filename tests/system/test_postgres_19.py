"""What only PostgreSQL 19 and later have. `./dev matrix 19` installs such a server."""

import concurrent.futures
import shutil

import pytest

from support.backups import back_up
from support.marks import on_versions
from support.recovery import start_options
from support.remote import listen_with_tls
from support.undoing import assert_state, commit, run_script, session, state_of, write_script
from support.waiting import wait_until

pytestmark = [on_versions(19), pytest.mark.thorough]


@pytest.fixture(autouse=True)
def since_19(postgres):
    if postgres.major < 19:
        pytest.skip("this came with PostgreSQL 19")


def test_repack_is_a_rewrite_and_what_it_copies_is_no_event(primary, walc, clusters):
    primary.sql("CREATE TABLE t (id int PRIMARY KEY, note text)", "INSERT INTO t SELECT generate_series(1, 4000)")
    back_up(walc, primary)
    expected = state_of(primary)
    primary.sql("REPACK t")
    with session(primary) as writer, concurrent.futures.ThreadPoolExecutor() as pool:
        # The concurrent form repeats in its new file what others commit while it waits for its last lock.
        writer.execute("BEGIN; LOCK t IN ROW EXCLUSIVE MODE")
        repack = pool.submit(primary.sql, "REPACK (CONCURRENTLY) t")
        wait_until(lambda: primary.value("SELECT count(*) FROM pg_locks WHERE NOT granted"), "REPACK to wait")
        writer.execute("DELETE FROM t WHERE id > 1000; SELECT txid_current()")
        [during] = writer.fetchone()
        writer.execute("COMMIT")
        repack.result()
    after = commit(primary, "UPDATE t SET note = 'wrong'")
    primary.archive_wal()

    events = walc("events", "--json").json
    assert [(event["kind"], *event["tables"]) for event in events] == [
        (kind, "public.t") for kind in ("rewrite", "delete", "rewrite", "update")]
    assert "nothing to undo" in write_script(walc, primary, events[2]["xid"], expect=1).stderr
    for xid in (after, during):
        run_script(primary, write_script(walc, primary, xid).script)
    assert_state(primary, expected)
    primary.archive_wal()
    assert clusters.restore(walc, "--as-copy").fingerprint() == primary.fingerprint()


def test_certificates_by_host_name_come_back_and_are_checked(primary, walc, clusters, postgres, workdir):
    primary.stop()
    listen_with_tls(primary)
    (etc := workdir / "etc").mkdir()
    for name in ("server.crt", "server.key"):
        shutil.move(primary.data / name, etc)
    (etc / "hosts").write_text("include sites\n")
    (etc / "sites").write_text(line := f'* "{etc}/server.crt" {etc}/server.key\n')
    primary.configure(ssl_sni=True, hosts_file=etc / "hosts").start()
    back_up(walc, primary)
    for name in ("hosts", "sites"):
        (etc / name).unlink()

    copy = clusters.restore(walc, "--as-copy")
    assert copy.sql("SELECT current_setting('ssl'), current_setting('hosts_file')") == [
        ("on", str(copy.data / "pg_hosts.conf"))]
    assert line in (copy.data / "pg_hosts.conf").read_text()

    (etc / "server.key").unlink()
    stderr = walc("restore", workdir / "new", "--as-copy", "--dry-run", *start_options(postgres), expect=1).stderr
    assert f'hosts_file: "pg_hosts.conf" names "{etc}/server.key"' in stderr
