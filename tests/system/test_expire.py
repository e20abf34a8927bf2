"""`expire` on real clusters: what it keeps restores, whoever else is at work and wherever it is stopped."""

import json
import random
import re
from datetime import datetime, timedelta, timezone

import pytest

from support.archive import wal_key
from support.backups import (
    BACKUPS, LEASES, BackupGate, Gate, add_rows, back_up, backup_names, edit_json, lose, sentinel_key,
)
from support.fault_proxy import FaultProxy, error, hang
from support.marks import on_s3, on_versions
from support.recovery import create_branch
from support.waiting import wait_until

# Batches of keys are deleted by this request; the first of an expiry holds sentinels.
REMOVAL = ("POST", r"\?delete")


def grow(cluster, segments=1):
    for _ in range(segments):
        add_rows(cluster, rows=100).archive_wal()
    return cluster


def take(walc, cluster, states, *options):
    """Back up some new rows, and note in `states` what the backup must restore to."""
    name = back_up(walc, add_rows(cluster, rows=100), *options)
    states[name] = cluster.fingerprint()
    return name


def make_older(archive, name, days):
    when = (datetime.now(timezone.utc) - timedelta(days=days)).strftime("%Y-%m-%dT%H:%M:%SZ")
    edit_json(archive, sentinel_key(name), lambda sentinel: sentinel.update(StartTime=when, FinishTime=when))


def expire(walc, *policy):
    """Return {name: reasons} of the backups that stay."""
    result = walc("expire", *policy, "--confirm", "--json").json
    kept = {row["backup_name"]: row["reasons"] for row in result["backups"] if row["keep"]}
    assert set(backup_names(walc)) == set(kept)
    return kept


def assert_restores(clusters, walc, expected, *options):
    restored = clusters.restore(walc, *options)
    assert restored.fingerprint() == expected
    restored.destroy()


def assert_each_restores(clusters, walc, states):
    for name in backup_names(walc):
        assert_restores(clusters, walc, states[name], "--backup", name, "--to-consistent")


def folders(archive):
    return {key.split("/")[1] for key in archive.list(BACKUPS) if key.count("/") > 1}


def test_the_policy_is_a_setting_and_a_slip_in_it_is_refused(primary, walc, archive, workdir):
    names = [back_up(walc, grow(primary)) for _ in range(2)]
    primary.stop()
    wait_until(lambda: not primary.residents("wal-c watcher"), "the watcher's last write")
    before = archive.sizes()
    for policy, complaint in [
        ("", "no policy"), ("--keep-full 0", "no policy"), ("--keep-window 14", "such as 36h"),
        ("--keep-wal 3m", "6mo"), ("--keep-full 1 --keep-window=", "--keep-window"),
        ("--keep-full=-1", "number"),
    ]:
        assert complaint in walc("expire", *policy.split(), "--confirm", expect=1).stderr
    (workdir / "policy").write_text('keep-full = 1\nkeep-window = "2 weeks"\n')
    saved = walc.with_env(WALC_CONFIG=str(workdir / "policy"))
    text = saved("expire", "--keep-window=off").stdout
    assert re.search(rf"delete +{names[0]}", text) and re.search(rf"keep +{names[1]} .* keep-full", text)
    assert re.search(r"timeline 1 from .*\nWould free [\d.]+ MiB: 1 backup .* Add --confirm", text)
    assert archive.sizes() == before
    assert list(expire(saved)) == names
    assert list(expire(saved, "--keep-window=off")) == names[1:]


def test_all_that_survives_restores_across_timelines(primary, clusters, walc, archive):
    states = {}
    pinned = take(walc, primary, states, "--permanent")
    take(walc, grow(primary), states)
    base = take(walc, grow(primary), states)
    child = take(walc, primary, states, "--incremental")
    primary.sql("SELECT pg_create_restore_point('good')")
    abandoned = take(walc, grow(primary), states)
    lose(grow(primary))
    failed = f"base_{'1':0>8}{'FF':0>16}"
    archive.put(f"{BACKUPS}{failed}/index/relations.zst", b"left by a backup that failed")

    # The newest backup is now on the lower timeline, and does not lead to the cluster.
    second = clusters.restore(walc, "--to-name", "good", "--take-over")
    present = grow(second).fingerprint()
    kept = expire(walc, "--keep-full=1")
    assert kept == {
        pinned: ["permanent"], base: ["keep-full", "parent"], child: ["keep-full", "latest"],
        abandoned: ["keep-full"],
    }
    assert folders(archive) == set(kept)
    assert_restores(clusters, walc, present, "--as-copy")
    assert_each_restores(clusters, walc, states)

    # The stored times of a bucket that was copied in reverse say nothing.
    newest = take(walc, second, states)
    present = lose(grow(second))
    for key in reversed(archive.list()):
        archive.put(key, archive.get(key))
    assert list(expire(walc, "--keep-full=1")) == [pinned, newest]
    assert wal_key("00000002.history") in archive and wal_key(abandoned[5:]) not in archive
    assert [t["gaps"] for t in walc("status", "--json").json["timelines"]] == [[], []]
    assert_each_restores(clusters, walc, states)
    restored = clusters.restore(walc)
    assert restored.fingerprint() == present
    restored.assert_intact()


@on_versions(13, 15)
def test_older_backups_keep_only_their_own_wal(primary, clusters, walc, archive, workdir):
    states = {}
    old = take(walc, primary, states)
    recent = take(walc, grow(primary, 2), states)
    make_older(archive, old, 400)
    make_older(archive, recent, 8)
    earlier = add_rows(primary).fingerprint()
    time = primary.value("SELECT now()::text")
    lose(grow(primary, 3))

    policy = ("--keep-window=7d", "--keep-yearly=2", "--keep-wal=7d")
    planned = walc("expire", *policy, "--json").json["windows"]
    assert list(expire(walc, *policy)) == [old, recent]
    [timeline] = walc("status", "--json").json["timelines"]
    assert [window.pop("backup_name") for window in planned] == [old, recent]
    assert [{**window, "timeline": 1} for window in timeline["windows"]] == planned
    assert timeline["gaps"] == [] and len(timeline["expired"]) == 1
    assert "GAP" not in walc("status").stdout
    assert_restores(clusters, walc, states[old], "--backup", old, "--to-consistent")
    assert_restores(clusters, walc, earlier, "--to-time", time)

    # The gap is short enough to pass for the archive's end, where recovery would promote.
    assert "has expired" in walc("restore", workdir / "new", "--backup", old, expect=1).stderr
    walc("backup-fetch", workdir / "new", old)
    missing = timeline["expired"][0]["first_segment"]
    fetch = walc("wal-fetch", missing, "pg_wal/RECOVERYXLOG", cwd=workdir / "new", expect=200)
    assert "has expired" in fetch.stderr

    lost = f"{int(timeline['wal'][-1]['last_segment'], 16) - 1:024X}"
    archive.delete(wal_key(lost))
    assert [gap["first_segment"] for gap in walc("status", "--json").json["timelines"][0]["gaps"]] == [lost]


def test_a_branch_holds_its_past_and_expires_only_its_own(primary, clusters, walc, archive):
    base = back_up(walc, add_rows(primary))
    grow(primary, 2)
    branch = create_branch(walc, clusters, "dev")
    on_branch = walc.with_env(WALC_BRANCH="dev")
    present = grow(branch).fingerprint()
    newest = [back_up(walc, grow(primary)) for _ in range(2)][-1]
    primary.stop()

    assert "branch dev" in walc("backup-mark", "-i", base, expect=1).stderr
    edit_json(archive, f"{BACKUPS}{base}/metadata.json", lambda metadata: metadata.update(is_permanent=False))
    assert "a branch was made" in walc("delete", "target", base, "--confirm", expect=1).stderr
    assert expire(walc, "--keep-full=1") == {base: ["branch"], newest: ["keep-full", "latest"]}
    assert expire(on_branch, "--keep-full=1") == {}
    assert_restores(clusters, on_branch, present, "--as-copy")

    # A branch of the branch, from before its own backups, reads from both ancestors.
    create_branch(on_branch, clusters, "nested").stop()
    own = [back_up(on_branch, grow(branch)) for _ in range(2)][-1]
    later = lose(grow(branch))
    of_main = {key: size for key, size in archive.sizes().items() if "/dev/" not in key}
    assert list(expire(on_branch, "--keep-full=1")) == [own]
    assert of_main.items() <= archive.sizes().items()
    assert "branch nested" in on_branch("delete", "everything", "FORCE", "--confirm", expect=1).stderr
    assert_restores(clusters, on_branch, later, "--as-copy")
    assert_restores(clusters, walc.with_env(WALC_BRANCH="nested"), present, "--as-copy")

    # A mark that someone asked for outlives the branches.
    walc("backup-mark", base)
    for name in ("nested", "dev"):
        walc("branch", "delete", name, "--force", "--confirm")
    assert expire(walc, "--keep-full=1")[base] == ["permanent"]


@on_s3
@pytest.mark.parametrize("kind", ["--full", "--incremental"])
def test_a_running_backup_keeps_its_objects_parent_and_wal(primary, clusters, walc, archive, kind):
    states = {}
    parent = take(walc, primary, states)
    expected = grow(primary, 2).fingerprint()
    with Gate(walc, archive, "PUT", "_backup_stop_sentinel") as gate:
        job = gate.reached_by(gate.walc.start("backup-push", primary.data, kind, "--json", on=primary))
        newest = take(walc, grow(primary), states, "--full")
        before = set(archive.list())
        kept = expire(walc, "--keep-full=1")
        assert "running" in walc("delete", "everything", "--confirm", expect=1).stderr
        if kind == "--incremental":
            assert kept[parent] == ["running-job"]
            assert "running job" in walc("delete", "target", parent, "--confirm", expect=1).stderr
            assert [key for key in before - set(archive.list()) if key[8:32] >= parent[5:]] == []
        else:
            assert list(kept) == [newest]
        gate.open()
        name = job.wait().json["backup_name"]
    assert_restores(clusters, walc, expected, "--backup", name, "--to-consistent")
    assert list(expire(walc, "--keep-full=1")) == [newest]


@on_s3
def test_whoever_comes_between_the_plan_and_the_deletion_is_spared(primary, clusters, walc, archive):
    states = {}
    unwanted, marked, read, parent = (take(walc, primary, states) for _ in range(4))
    newest = take(walc, primary, states)
    hidden = archive.get(sentinel_key(newest))
    with Gate(walc, archive, *REMOVAL) as gate:
        job = gate.reached_by(gate.walc.start("expire", "--keep-full=1", "--confirm"))
        assert "another expire" in walc("delete", "garbage", "--confirm", expect=1).stderr
        walc("backup-mark", marked)
        elsewhere = {"backup": newest[:-2] + "FF", "reads": read, "expires": "2999-01-01T00:00:00Z"}
        archive.put(f"{LEASES}backup-far.json", json.dumps(elsewhere).encode())
        # A whole incremental of a doomed parent, from its lease to its sentinel.
        archive.delete(sentinel_key(newest))
        child = take(walc, primary, states, "--incremental")
        archive.put(sentinel_key(newest), hidden)
        gate.open()
        assert f"keeping backup {parent} after all" in job.wait().stderr
    assert set(backup_names(walc)) == folders(archive) == {marked, read, parent, newest, child}
    for name in (marked, read, child):
        assert_restores(clusters, walc, states[name], "--backup", name, "--to-consistent")


@on_s3
def test_an_expiry_stopped_at_any_step_is_finished_by_the_next(primary, clusters, walc, archive):
    states = {}
    chain = [take(walc, primary, states, kind) for kind in ("--full", "--incremental")]
    newest = take(walc, primary, states, "--full")
    with BackupGate(walc, archive) as gate:
        gate.hold_backup(primary).kill()
    assert archive.unfinished_uploads() and archive.list(LEASES)
    expected = lose(grow(primary))
    whole = {name: archive.list(f"{BACKUPS}{name}/") for name in states}

    # The parent's sentinel cannot be removed, after the child's has been.
    with FaultProxy(archive.minio) as proxy:
        proxy.on(*REMOVAL, error(403, "AccessDenied"), nth=2, times=1)
        walc.using(archive.via(proxy.endpoint))("expire", "--keep-full=1", "--confirm", expect=1)
    assert set(backup_names(walc)) == set(states)

    # Each run is killed as it asks to remove the parent's sentinel, some WAL, and some backup's data.
    for doomed, listed in [
        (sentinel_key(chain[0]), [chain[0], newest]), ("wal_005/", [newest]), ("tar_partitions/", [newest]),
    ]:
        with FaultProxy(archive.minio) as proxy:
            held = []

            def hold(request):
                if doomed.encode() in request.body:
                    held.append(request)
                    return hang()(request)

            proxy.on(*REMOVAL, hold)
            job = walc.using(archive.via(proxy.endpoint)).start("expire", "--keep-full=1", "--confirm")
            wait_until(lambda: held or not job.running, f"the removal of {doomed}")
            assert held, job.stderr
            job.kill()
        assert sorted(backup_names(walc)) == listed
        assert all(archive.list(f"{BACKUPS}{name}/") == whole[name] for name in states)
    assert list(expire(walc, "--keep-full=1")) == [newest] == list(folders(archive))
    assert archive.list(LEASES) == archive.unfinished_uploads() == []
    assert archive.list("wal_005/")[0].startswith(f"wal_005/{newest[5:]}")
    assert_restores(clusters, walc, expected)
    walc("delete", "everything", "--confirm")
    assert archive.list() == []


def test_random_histories_restore_as_promised(primary, clusters, walc, archive):
    dice = random.Random(1)
    states, ages, cluster = {}, list(range(90, 0, -10)), primary
    for step, age in enumerate(ages):
        name = take(walc, grow(cluster), states, dice.choice(["--full", "--incremental", "--incremental"]))
        make_older(archive, name, age)
        if "_D_" in name and dice.random() < 0.5:
            merged = walc("merge", name, "--json").json["backup_name"]
            states[merged] = states[name]
        if step == 4:
            lose(cluster)
            cluster = clusters.restore(walc)
        if step % 3 == 2:
            rules = ["--keep-full=2", "--keep-monthly=3", "--keep-weekly=2", f"--keep-window={age + 15}d"]
            expire(walc, *dice.sample(rules, 2), f"--keep-wal={age + 5}d")
    present = lose(grow(cluster))
    assert 1 < len(backup_names(walc)) < len(states)
    assert_each_restores(clusters, walc, states)
    assert_restores(clusters, walc, present)
