"""How the other commands meet a real thin copy: they show it, refuse it or end it, and never copy its traces."""

import json
import os
import shutil

import pytest

from support.backups import add_rows, back_up, backup_names
from support.fault_proxy import FaultProxy, error
from support.health import states
from support.locks import keys_denied, keys_for, through_profile
from support.marks import on_s3
from support.metrics import await_metrics, parse
from support.ports import free_port
from support.processes import run
from support.recovery import conninfo, create_branch
from support.releases import EARLIER_WAL_C
from support.runner import REPOSITORY, Runner
from support.unfinished import HOLDS, backed_up_source, holds, thin_copy, traces
from support.waiting import wait_until


@pytest.fixture
def source(walc, clusters):
    return backed_up_source(walc, clusters)


def status(walc, server, expect=0):
    return walc("status", "-D", server.data, "--json", expect=expect).json


def fill_condition(document):
    [found] = [condition for condition in document["conditions"] if condition["name"] == "fill"]
    return found["status"], f"{found['finding']}; {found['advice']}"


def test_nothing_reads_it_until_it_is_whole(source, clusters, walc, bare_walc, new_archive, archive, workdir):
    expected = source.fingerprint()
    source.stop()
    server = clusters.restore(walc, "--thin", "--as-copy")
    server.sql("CREATE ROLE streamer LOGIN REPLICATION")
    other = bare_walc.using(new_archive())
    attempts = [
        ["init", "--force"],
        ["clone", workdir / "clone"],
        ["clone", workdir / "clone", "-U", "streamer"],
        ["patroni", "clone", "--datadir", workdir / "clone", "--connstring", conninfo(server)],
    ]
    for words in attempts:
        assert "wal-c fill" in other(*words, on=server, expect=1).stderr, words
        assert not (workdir / "clone/global/pg_control").exists()

    branch = create_branch(walc, clusters, "team", "--thin")
    branch.sql("CREATE ROLE streamer LOGIN REPLICATION")
    team = walc.with_env(WALC_BRANCH="team")
    for words in ([branch.data], [], ["-U", "streamer"]):
        assert "wal-c fill" in team("backup-push", *words, on=branch, expect=1).stderr, words
    assert "wal-c fill" in team.with_library("as_root.c")("backup-push", branch.data, on=branch, expect=1).stderr
    assert not [key for key in archive.list("wal-c/branches/") if "basebackups" in key]

    for filled in (server, branch):
        bare_walc("fill", filled.data)
    assert holds(archive) == []
    for role in ("postgres", "streamer"):
        bare_walc("clone", workdir / role, "--promote", "-U", role, on=server)
        assert traces(workdir / role) == []
    clone = clusters.adopt(workdir / "streamer").start()
    clone.wait_for_promotion()
    assert clone.fingerprint() == expected
    name = back_up(team, branch)
    restored = clusters.restore(team, "--backup", name, "--to-consistent")
    assert traces(restored.data) == [] and restored.fingerprint() == expected


def test_delta_and_discard_end_it_with_its_hold(source, clusters, walc, bare_walc, archive, workdir):
    expected = source.fingerprint()
    outside = ("-T", f"{source.apart}={workdir}/moved")
    for words in (["restore", "--as-copy"], ["backup-fetch"], ["clone", "--promote"]):
        copy = thin_copy(walc, clusters, source, *outside)
        copy.sql("UPDATE cold SET n = 0 WHERE ctid = '(0,1)'")
        command = [words[0], copy.data, *(words[1:] or ["LATEST"]), *outside]
        assert "is running" in walc(*command, "--delta", on=source, expect=1).stderr
        copy.stop()
        assert "is not empty" in walc(*command, on=source, expect=1).stderr and len(holds(archive)) == 1
        walc(*command, "--delta", on=source)
        assert traces(copy.data) == holds(archive) == []
        assert (copy.data / source.cold).read_bytes() == (source.data / source.cold).read_bytes()
        if words[1:]:
            copy = clusters.adopt(copy.data, walc.env).start()
            copy.wait_for_promotion()
            assert copy.fingerprint() == expected
        copy.destroy()
        shutil.rmtree(workdir / "moved", ignore_errors=True)

    copy = thin_copy(walc, clusters, source, *outside)
    copy.sql("SELECT * FROM cold LIMIT 1")
    bare_walc("discard", copy.data, "--dry-run")
    assert len(holds(archive)) == 1
    bare_walc("discard", copy.data)
    assert holds(archive) == [] and not copy.data.exists() and not (workdir / "moved").exists()


def test_a_tablespace_that_was_filled_long_after_the_stop_is_still_its_own(source, clusters, walc, bare_walc, workdir):
    copy = thin_copy(walc, clusters, source, "-T", f"{source.apart}={workdir}/moved")
    copy.stop()
    for name in ("global/pg_control", "global"):
        os.utime(copy.data / name, (1e9, 1e9))
    bare_walc("discard", copy.data, "--dry-run")
    bare_walc("fill", copy.data)
    bare_walc("discard", copy.data)
    assert not (workdir / "moved").exists()


def test_a_stopped_thin_copy_outlives_expiry_and_a_lost_one_is_given_up(source, clusters, walc, bare_walc, archive):
    expected = source.fingerprint()
    kept, lost = (thin_copy(walc, clusters, source) for _ in range(2))
    kept.stop()
    lost.stop()
    newest = back_up(walc, add_rows(source))
    walc("expire", "--keep-full=1", "--confirm")
    assert backup_names(walc) == [source.backup, newest]

    [name] = [hold["id"] for hold in walc("status", "--json").json["holds"] if hold["data_directory"] == str(lost.data)]
    assert "is still here" in walc("delete", "hold", name, "--confirm", expect=1).stderr
    run("rm", "-rf", lost.data)
    assert "no hold named" in walc("delete", "hold", name[1:], "--confirm", expect=1).stderr
    assert "--confirm" in walc("delete", "hold", name).stdout and len(holds(archive)) == 2
    assert walc("delete", "hold", name, "--confirm", "--json").json["hold"]["backup_name"] == source.backup

    [key] = holds(archive)
    os.utime(archive.path / key, (1e9, 1e9))
    state, text = fill_condition(walc("status", "--json").json)
    assert state == "warning" and "last seen on 2001" in text and "wal-c delete hold" in text
    if EARLIER_WAL_C:
        os.utime(archive.path / key)
        Runner(walc.env, walc.cwd, EARLIER_WAL_C)("expire", "--keep-full=1", "--confirm")
        assert backup_names(walc) == [source.backup, newest] and key in archive

    archive.delete(key)
    assert "has no hold" in fill_condition(status(bare_walc, kept))[1]
    walc("backup-mark", source.backup)
    assert fill_condition(status(bare_walc, kept))[0] == "ok"
    walc("backup-mark", "--impermanent", source.backup)
    kept.start()
    wait_until(lambda: key in archive, "the hold to be stored again")
    assert kept.fingerprint() == expected
    bare_walc("fill", kept.data)
    walc("expire", "--keep-full=1", "--confirm")
    assert backup_names(walc) == [newest]


def test_status_shows_the_fill_and_explains_a_start_without_the_library(source, clusters, walc, bare_walc, archive):
    copy = thin_copy(walc, clusters, source)
    before = status(bare_walc, copy)
    copy.sql("SELECT * FROM cold LIMIT 1")
    after = status(bare_walc, copy)["fill"]
    assert fill_condition(before)[0] == "ok" and before["healthy"]
    assert after["thin"] and after["filler_running"] and after["server_running"] and after["problem"] is None
    assert 0 < after["missing"] <= after["size"]
    assert all(after[figure] > before["fill"][figure] for figure in ("downloaded", "waits"))
    assert "no archive is named" in bare_walc("backup-list", env={"PGDATA": copy.data}, expect=1).stderr
    assert f"is a thin copy of backup {source.backup}" in bare_walc("status", "-D", copy.data).stdout

    copy.stop()
    wait_until(lambda: not status(bare_walc, copy)["fill"]["filler_running"], "the filler to leave")
    figures = parse(bare_walc("status", "-D", copy.data, "--prometheus").stdout)
    assert figures["fill_missing_bytes"] == status(bare_walc, copy)["fill"]["missing"] > 0
    assert figures["fill_unfinished"] == figures["archive_holds"] == 1 and figures["condition:fill"] == 0

    without = ("-o", "-c shared_preload_libraries=")
    copy.tool("pg_ctl", "start", "-w", "-D", copy.data, "-l", copy.log_path, *without, expect=1)
    assert "pg_replslot/wal-c.unfinished" in copy.log
    state, text = fill_condition(status(bare_walc, copy))
    assert state == "failed" and "command line" in text and "PANIC" in text
    copy.configure(shared_preload_libraries="")
    assert "the configuration leaves" in bare_walc("status", "-D", copy.data, "--max-lag=1d", expect=2).stderr

    bare_walc("fill", copy.data)
    whole = status(walc, copy)
    assert whole["fill"] is None and "fill" not in states(whole) and copy.start().fingerprint() == source.fingerprint()


def test_a_fill_whose_backup_is_gone_fails_the_health(source, clusters, walc, bare_walc, archive):
    copy = thin_copy(walc, clusters, source)
    for key in archive.list(f"basebackups_005/{source.backup}"):
        archive.delete(key)
    assert "which is gone" in fill_condition(walc("status", "--json").json)[1]
    bare_walc("fill", copy.data, expect=None)
    state, text = fill_condition(wait_until(lambda: (found := status(bare_walc, copy))["fill"]["problem"] and found))
    assert state == "failed" and "cannot finish" in text


@on_s3
def test_the_fill_shows_while_the_store_is_down(source, clusters, walc, bare_walc, archive):
    with FaultProxy(archive.minio) as proxy:
        copy = thin_copy(walc.using(archive.via(proxy.endpoint)), clusters, source)
        proxy.on("GET", "", error(503, "SlowDown"))
        quickly = bare_walc.with_env(WALC_RETRY_TIMEOUT="100ms")
        down = status(quickly, copy, expect=1)
        assert down["fill"]["missing"] > 0 and not down["healthy"]
        assert "is a thin copy" in quickly("status", "-D", copy.data, expect=1).stdout
        assert parse(quickly("status", "-D", copy.data, "--prometheus", expect=1).stdout)["fill_running"] == 1

        daemon = quickly.start("daemon", "-D", copy.data, "--config", copy.data / "wal-c.fill/settings",
                               "--metrics", port := free_port())
        wait_until(lambda: "metrics are on" in daemon.stderr or not daemon.running and daemon.wait(), "the daemon")
        query = copy._start_tool("psql", "-XAtc", "SELECT count(*) FROM cold", "postgres", "postgres")
        assert await_metrics(port, lambda figures: figures["fill_blocked"])["condition:fill"] >= 1
        assert "queries wait" in fill_condition(status(quickly, copy, expect=1))[1]
        proxy.clear()
        assert query.wait().stdout == "3000\n"
        await_metrics(port, lambda figures: not figures["fill_blocked"])
        daemon.kill()
        copy.stop()


@on_s3
def test_holds_under_narrow_permissions(source, clusters, walc, bare_walc, archive, workdir):
    page = (REPOSITORY / "docs/security.md").read_text().replace(":::backups", f":::{archive.bucket}")
    reader = json.loads(page.split("### Reader")[1].split("```json")[1].split("```")[0])
    read_only = {**reader, "Statement": reader["Statement"][:-1]}
    team = "wal-c/branches/team/"
    in_branch = {"Effect": "Allow", "Action": "s3:*", "Resource": f"arn:aws:s3:::{archive.bucket}/prod/{team}*"}
    create_branch(walc, clusters, "team").stop()

    for name, policy, options, folder in [
        ("reader", reader, [], ""),
        ("team", {**reader, "Statement": [*read_only["Statement"], in_branch]}, ["--branch=team"], team),
        ("read-only", read_only, [], None),
    ]:
        copy = thin_copy(through_profile(walc, keys_for(archive.minio, policy), name), clusters, source, *options)
        assert [key.partition(HOLDS)[0] for key in holds(archive)] == ([] if folder is None else [folder])
        assert len(walc("expire", "--keep-full=1", "--json").json["holds"]) == (folder is not None)
        assert "WARNING" not in bare_walc("discard", copy.data).stderr and holds(archive) == []

    # Only the mark as it is now can stand in for the hold of a server that will take writes.
    source.stop()
    walc("branch", "delete", "team", "--confirm", "--force")
    unable = through_profile(walc, keys_denied(archive, "s3:PutObject", "wal-c/leases/*"), "unable")
    instant = ("restore", workdir / "instant", "--instant", "--no-start", "-T", f"{source.apart}={workdir}/moved")
    assert "backup-mark" in unable(*instant, expect=1).stderr
    walc("backup-mark", source.backup)
    unable(*instant)
