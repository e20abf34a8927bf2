"""The policy lives in the archive, and every host that writes or deletes follows it."""

import json
import signal
import time

import pytest

from support.archive import wal_key
from support.backups import Gate, add_rows, back_up, backup_names, edit_json, lose, sentinel_key
from support.fault_proxy import FaultProxy, Response
from support.hooks import Node, fill_archive
from support.locks import days_locked, keys_denied, lock_by_default, lock_of, make_lockable, through_profile
from support.marks import on_both_stores, on_s3
from support.streaming import await_stored, start_receiver, streaming_primary
from support.waiting import wait_until

MARKER = "wal-c/archive.json"
NO_WORKER = {"WALC_WORKER": "off"}


def record_key(version):
    return f"wal-c/policy/{version:010}.json"


def stored(walc, *options):
    return walc("policy", "--json", *options).json["stored"]


def in_force(walc, **env):
    return {row["name"]: (row["value"], row["source"]) for row in walc("policy", "--json", env=env).json["in_force"]}


def findings(result, step):
    return [(row["status"], row["finding"]) for row in result.json["steps"] if row["step"] == step]


@pytest.fixture
def locked(archive):
    return make_lockable(archive)


@pytest.fixture
def started(walc, wal):
    """A Runner for an archive that has its first segment."""
    fill_archive(walc, wal, wal.names[:1])
    return walc


@pytest.fixture
def uninitialised(clusters):
    return clusters.new(wal_segsize=1, autovacuum=False, archive_mode="on").start()


@on_s3
def test_a_rebuilt_node_keeps_retention_lock_and_format(locked, walc, uninitialised, clusters, sandbox):
    cluster, settings = uninitialised, sandbox.home / ".config/wal-c/wal-c.conf"
    walc("init", "--keep-window=14d", "--s3-retention-period=3d", "--delta-max-steps=2", on=cluster,
         env={"WALG_COMPRESSION_METHOD": "lz4", "WALG_S3_STORAGE_CLASS": "REDUCED_REDUNDANCY"})
    assert not any(word in settings.read_text() for word in ("keep-", "retention", "delta", "class", "\ncompression"))
    assert locked.minio.secret_key not in locked.get(record_key(1)).decode()
    back_up(walc, add_rows(cluster))
    expected = lose(add_rows(cluster))
    settings.unlink()

    # The variable equals the policy, and must not outrank its next change.
    rebuilt = clusters.restore(walc.with_env(WALC_S3_RETENTION_PERIOD="3d"))
    assert rebuilt.fingerprint() == expected
    assert "likely-compression = lz4" in (rebuilt.data / "wal-c.conf").read_text()
    assert days_locked(locked, f"wal_005/{rebuilt.archive_wal()}.lz4") == 3
    checked = walc("check", "--json", on=rebuilt)
    assert [findings(checked, step)[0][0] for step in ("retention", "policy", "lock")] == ["ok"] * 3
    assert walc("backup-push", rebuilt.data, "--json", on=add_rows(rebuilt)).json["parent"]
    assert [row["keep"] for row in walc("expire", "--json", "--confirm").json["backups"]] == [True, True]
    walc("policy", "--s3-retention-period=5d")
    assert in_force(walc, WALC_CONFIG=rebuilt.data / "wal-c.conf")["s3-retention-period"] == ("5d", "archive")
    assert [days_locked(locked, key) for key in locked.list("wal-c/terms/0")] == [0] * len(locked.list("wal-c/terms/0"))


@on_s3
def test_check_notices_what_is_not_stored_or_not_locked(locked, walc, primary):
    own = {"WALC_KEEP_FULL": "2"}
    assert "this host sets keep-full" in findings(walc("check", "--json", on=primary, env=own), "policy")[0][1]
    walc("policy", "--keep-full=3", "--s3-retention-period=1d")
    primary.archive_with(walc.with_env(WALC_S3_RETENTION_PERIOD="-1"))
    recent = walc("check", "--json", on=primary, env=own)
    assert "overrule the archive's keep-full = 3" in findings(recent, "policy")[0][1]
    assert findings(recent, "lock")[0][0] == "warning"

    edit_json(locked, MARKER, lambda marker: marker["policy"].update(changed="2020-01-01T00:00:00Z"))
    assert "is not locked" in walc("check", on=primary, expect=1).stderr
    blind = walc("check", "--json", on=primary, env=keys_denied(locked, "s3:GetObjectRetention"))
    assert "cannot tell" in findings(blind, "lock")[0][1]

    # As after a `policy` that was killed halfway, or a change of key by wal-c 0.1.
    edit_json(locked, MARKER, lambda marker: marker.pop("policy"))
    assert "had not learned" in findings(walc("check", "--json", on=primary), "policy")[0][1]
    assert json.loads(locked.get(MARKER))["policy"]["entries"]["keep-full"] == "3"
    edit_json(locked, MARKER, lambda marker: marker.pop("policy"))
    assert days_locked(locked, sentinel_key(back_up(walc, primary))) == 1


def test_a_lock_on_a_directory_is_refused_and_one_that_is_there_is_reported(walc, archive, uninitialised):
    cluster, own = uninitialised, {"WALC_S3_RETENTION_PERIOD": "3d"}
    for words, env in (["--s3-retention-period=3d"], {}), ([], own):
        assert "can be locked" in walc("init", *words, on=cluster, env=env, expect=1).stderr
    assert cluster.value("SHOW archive_command") == "" and MARKER not in archive
    walc("init", "--keep-full=2", on=cluster)
    assert "can be locked" in walc("policy", "--keep-full=3", "--s3-retention-period=3d", expect=1).stderr
    assert stored(walc) == {"keep-full": "2"}
    for words in [], ["--store-only"]:
        assert "can be locked" in walc("check", *words, on=cluster, env=own, expect=1).stderr

    # As a copy of a locked archive has it.
    edit_json(archive, record_key(1), lambda record: record["entries"].update({"s3-retention-period": "3d"}))
    walc("policy", "--keep-full=3")
    assert "can be locked" in walc("check", on=cluster, expect=1).stderr
    assert wal_key(add_rows(cluster).archive_wal()) in archive
    back_up(walc, cluster, env=own)
    walc("policy", "--s3-retention-period=-1")
    walc("check", on=cluster)


@on_s3
@pytest.mark.thorough
def test_a_lock_on_an_incremental_holds_all_that_its_restore_needs(locked, walc, primary, clusters):
    back_up(walc, add_rows(primary))
    lose(primary)
    cluster = clusters.restore(walc)
    walc("policy", "--s3-retention-period=1d", "--s3-retention-mode=compliance")
    full = back_up(walc, cluster)
    assert days_locked(locked, wal_key("00000002.history")) == 1
    back_up(walc, add_rows(cluster), "--incremental", env={"WALC_S3_RETENTION_PERIOD": "20d"})
    walc("policy", "--s3-retention-period=30d", "--s3-retention-mode=governance")
    expected = add_rows(cluster).fingerprint()
    newest = back_up(walc, cluster, "--incremental")
    assert lock_of(locked, sentinel_key(full)) >= ("COMPLIANCE", lock_of(locked, sentinel_key(newest))[1])
    assert lock_of(locked, sentinel_key(full))[0] == "COMPLIANCE"

    # A shorter lock leaves a longer one alone.
    shorter = walc("backup-push", cluster.data, "--incremental", "--json", "--s3-retention-period=2d",
                   on=add_rows(cluster))
    assert shorter.json["parent"] == newest and days_locked(locked, sentinel_key(full)) == 30

    cluster.destroy()
    for key in locked.list():
        if days_locked(locked, key) < 30:
            locked.delete(key)
    assert clusters.restore(walc, "--backup", newest, "--to-consistent").fingerprint() == expected


@on_s3
def test_a_chain_that_cannot_be_held_is_not_built_on(locked, walc, primary):
    full = back_up(walc, add_rows(primary))
    lock_by_default(locked, days=4)
    parent = back_up(walc, add_rows(primary), "--incremental")
    assert {days_locked(locked, key) for key in locked.list(f"basebackups_005/{full}")} == {4}

    walc("policy", "--s3-retention-period=9d")
    push = ("backup-push", primary.data, "--json")
    no_parts = keys_denied(locked, "s3:PutObjectRetention", f"basebackups_005/{full}/*")
    late = walc(*push, "--incremental", on=add_rows(primary), env=no_parts, expect=1)
    assert "is complete, but its lock" in late.stderr and late.json["backup_name"] in backup_names(walc)

    walc("policy", "--s3-retention-period=12d")
    nothing = keys_denied(locked, "s3:PutObjectRetention", f"basebackups_005/{full}*")
    named = walc(*push, "--delta-from-name", parent, on=add_rows(primary), env=nothing, expect=1)
    instead = walc(*push, "--incremental", on=primary, env=nothing)
    assert instead.json["parent"] is None and "cannot be extended" in instead.json["reason"]
    assert "s3:PutObjectRetention" in named.stderr and "s3:PutObjectRetention" in instead.stderr


@on_s3
def test_a_store_that_ignores_the_request_for_a_lock_loses_nothing(walc, archive, primary):
    full = back_up(walc, add_rows(primary))
    sentinel = archive.get(sentinel_key(full))

    def without_locks(request):
        request.headers = {name: value for name, value in request.headers.items() if "object-lock" not in name}
        return request.forward(resign=True)

    with FaultProxy(archive.minio) as proxy:
        proxy.on("GET", "retention", lambda _: Response(200, sentinel))
        proxy.on("PUT", None, without_locks)
        result = walc.using(archive.via(proxy.endpoint))(
            "backup-push", primary.data, "--incremental", "--s3-retention-period=1d", on=add_rows(primary))
        assert "does not offer Object Lock" in result.stderr and not proxy.seen("PUT", "retention")


@on_s3
@pytest.mark.thorough
def test_resident_processes_follow_a_change(new_archive, bare_walc, clusters, wal):
    streamed, pushed = make_lockable(new_archive()), make_lockable(new_archive())
    cluster = streaming_primary(clusters)
    receiver = start_receiver(bare_walc.using(streamed), cluster)
    node = Node(bare_walc.using(pushed), wal)
    node.push(wal.names[0])
    for archive in (pushed, streamed):
        bare_walc.using(archive)("policy", "--s3-retention-period=2d", "--compression=lz4")

    def newest_streamed():
        time.sleep(2)
        add_rows(cluster, rows=1).switch_wal()
        await_stored(cluster, receiver)
        return [key for key in streamed.list("wal_005/") if key.endswith(".lz4")]

    assert days_locked(streamed, wait_until(newest_streamed)[0]) == 2
    node.push(wal.names[1])
    assert days_locked(pushed, f"wal_005/{wal.names[1]}.lz4") == 2
    receiver.signal(signal.SIGTERM)
    assert "WARNING" not in receiver.wait().stderr
    bare_walc.using(streamed)("verify")


@on_s3
def test_a_policy_costs_the_hooks_no_request(locked, walc, wal):
    with FaultProxy(locked.minio) as proxy:
        node = Node(walc.using(locked.via(proxy.endpoint)).with_env(**NO_WORKER), wal)
        node.push(wal.names[0])
        node.walc("policy", "--s3-retention-period=1d", "--compression=lz4")
        proxy.clear()
        node.push(wal.names[1])
        assert node.fetch(wal.names[1], env={"WALC_LIKELY_COMPRESSION": "lz4"}) == wal.read(wal.names[1])
        assert [request.method for request in proxy.requests] == ["GET", "GET", "PUT", "GET"]
    assert days_locked(locked, f"wal_005/{wal.names[1]}.lz4") == 1


@on_s3
def test_a_policy_that_cannot_be_read_neither_unlocks_nor_deletes(locked, walc, primary, clusters, wal):
    back_up(walc, add_rows(primary))
    back_up(walc, add_rows(primary))
    walc("policy", "--s3-retention-period=1d", "--keep-full=2")
    expected = lose(primary)
    put = ("st", "put", wal.path(wal.names[0]), "x", "--force")

    edit_json(locked, MARKER, lambda marker: marker.update(policy="torn"))
    walc(*put)
    assert days_locked(locked, "x.zst") == 1
    locked.put(record_key(1), b"{")
    assert "st rm" in walc(*put, expect=1).stderr
    assert "nothing is deleted" in walc("expire", "--keep-full=1", "--confirm", expect=1).stderr
    assert clusters.restore(walc, "--as-copy").fingerprint() == expected and len(backup_names(walc)) == 2

    walc("st", "rm", record_key(1))
    assert stored(walc, "--keep-full=2") == {"keep-full": "2"}
    locked.delete(record_key(1))
    assert "is missing" in walc("expire", "--keep-full=1", "--confirm", expect=1).stderr


@on_s3
def test_changes_at_once_are_all_kept(started, archive):
    races = [(r"policy/\d+", "keep-full", "keep-daily"), ("archive.json", "keep-weekly", "keep-yearly")]
    for held, ours, theirs in races:
        with Gate(started, archive, "PUT", held, times=1) as gate:
            slow = gate.reached_by(gate.walc.start("policy", f"--{ours}=1"))
            started("policy", f"--{theirs}=2")
            gate.open()
            slow.wait()
        assert {ours: "1", theirs: "2"}.items() <= json.loads(archive.get(MARKER))["policy"]["entries"].items()
    assert len(stored(started)) == 4


def test_what_a_later_release_stored_survives(started, archive, wal):
    started("policy", "--keep-full=2")
    later = {"mirrors": [{"url": "s3://other"}], "keep-hourly": "24", "compression": "future"}
    edit_json(archive, record_key(1), lambda record: (record["entries"].update(later), record.update(note=1)))
    assert stored(started, "--keep-daily=7", "--unset=keep-full") == {**later, "keep-daily": "7"}
    assert json.loads(archive.get(record_key(2)))["note"] == 1 and "does not know it" in started("policy").stdout
    assert "keep-hourly" in started("expire", expect=1).stderr
    started("wal-push", wal.path(wal.names[1]), env={**NO_WORKER, "WALC_LIBSODIUM_KEY": "k" * 32})
    assert wal_key(wal.names[1]) in archive and json.loads(archive.get(MARKER))["policy"]["version"] == 2
    assert "keep-hourly" not in stored(started, "--unset=keep-hourly")


def test_the_archives_rules_never_shorten_a_hosts_own(started, workdir):
    started("policy", "--keep-full=1", "--keep-monthly=6", "--keep-wal=1h")
    archives = {"keep-full": ("1", "archive"), "keep-monthly": ("6", "archive")}
    assert in_force(started) == {**archives, "keep-wal": ("1h", "archive")}
    assert in_force(started, WALC_KEEP_WINDOW="30d") == {**archives, "keep-window": ("30d", "host")}
    assert in_force(started, WALC_KEEP_FULL="5") == {**archives, "keep-full": ("5", "host")}
    assert in_force(started, WALC_KEEP_WAL="7d") == {"keep-wal": ("7d", "host")}
    (fallback := workdir / "fallback.conf").write_text("fallback-keep-daily = 3\nfallback-compression = lz4\n")
    assert in_force(started, WALC_CONFIG=fallback) == {
        **in_force(started), "compression": ("lz4", "fallback"), "keep-daily": ("3", "fallback")}
    started("policy", "--keep-daily=2")
    assert in_force(started, WALC_CONFIG=fallback)["keep-daily"] == ("2", "archive")


def test_adding_a_rule_takes_none_away(walc, primary, archive, workdir):
    """Neither one that a rebuilt node has only as a fallback, nor one whose record has gone."""
    names = [back_up(walc, add_rows(primary)) for _ in range(3)]
    (settings := workdir / "rebuilt.conf").write_text("fallback-keep-window = 30d\n")
    walc("policy", "--keep-monthly=12")
    walc("restore", workdir / "again", "--standby", "--config", settings)
    for file in (settings, workdir / "again/wal-c.conf"):
        walc("expire", "--confirm", "--config", file)
        assert backup_names(walc) == names

    walc("policy", "--keep-window=30d")
    archive.delete(record_key(2))
    assert stored(walc, "--keep-yearly=1") == {"keep-monthly": "12", "keep-window": "30d", "keep-yearly": "1"}
    archive.delete(record_key(3))
    assert len(stored(walc, "--keep-yearly=1")) == 3
    walc("expire", "--confirm")
    assert backup_names(walc) == names


@on_s3
@pytest.mark.thorough
def test_a_lock_on_a_copied_or_merged_backup_holds_what_came_before_it(locked, walc, primary, new_archive, clusters):
    safe = make_lockable(new_archive())
    back_up(walc, add_rows(primary))
    walc("copy", "--to", safe.url, "--s3-retention-period=1d")
    expected = add_rows(primary).fingerprint()
    newest = back_up(walc, primary, "--incremental")
    primary.destroy()
    walc("copy", "--to", safe.url, "--s3-retention-period=9d")
    merged = walc("merge", newest, "--json", "--s3-retention-period=9d").json["backup_name"]
    for archive, name in ((safe, newest), (locked, merged)):
        for key in archive.list("basebackups_005/") + archive.list("wal_005/"):
            if days_locked(archive, key) < 9:
                archive.delete(key)
        copy = clusters.restore(walc.using(archive), "--backup", name, "--to-consistent", "--as-copy")
        assert copy.fingerprint() == expected


def test_a_policy_that_is_passed_on_keeps_what_the_hosts_rules_kept(walc, new_archive, uninitialised):
    walc("init", "--keep-full=1", "--keep-wal=1h", on=uninitialised)
    copy, successor, own = new_archive(), new_archive(), {"WALC_KEEP_WINDOW": "30d"}
    walc("copy", "--to", copy.url, env=own)
    walc.using(successor)("init", "--force", on=uninitialised, env=own)
    for archive in (successor, copy):
        assert stored(walc.using(archive)) == {"keep-full": "1", "keep-window": "30d"}


@on_s3
def test_a_bad_change_is_refused_whole(started, archive):
    for words, cause in [
        (["--keep-window=14"], "--keep-window"), (["--unset=keep-windw"], "did you mean keep-window"),
        (["--keep-wal=1d", "--unset=keep-wal"], "both set and unset"), (["--s3-storage-class=GLACIER"], "read back"),
        (["--s3-retention-period=1d"], "enable Object Lock"), (["--s3-storage-class=NONE_SUCH"], "InvalidStorageClass"),
        (["--archive", archive.url + "x"], "there is no archive"),
    ]:
        assert cause in started("policy", "--keep-full=1", *words, expect=1).stderr
    assert archive.list("wal-c/policy/") == [] and "policy" not in json.loads(archive.get(MARKER))


@on_s3
def test_a_copy_begins_with_the_policy_and_then_has_its_own(locked, started, new_archive, wal, workdir):
    started("policy", "--keep-full=4", "--s3-retention-period=2d")
    safe, plain = make_lockable(new_archive()), new_archive()
    started("copy", "--to", safe.url)
    assert days_locked(safe, wal_key(wal.names[0])) == 2
    assert "--s3-retention-period -1" in started("copy", "--to", plain.url, expect=1).stderr
    started("copy", "--to", plain.url, "--s3-retention-period=-1")
    (folder := workdir / "second").mkdir()
    assert "can be locked" in started("copy", "--to", folder, expect=1).stderr
    started("copy", "--to", folder, "--s3-retention-period=-1")
    assert stored(started.using(plain)) == {"keep-full": "4", "s3-retention-period": "-1"}

    started("policy", "--keep-full=1", "--unset=s3-retention-period")
    fill_archive(started, wal, wal.names[1:2])
    started("copy", "--to", safe.url)
    assert stored(started.using(safe))["keep-full"] == "4" and days_locked(safe, wal_key(wal.names[1])) == 2


@on_both_stores
def test_only_force_deletes_the_policy_with_everything(started, archive, wal):
    started("policy", "--compression=lz4")
    started("delete", "everything", "--confirm")
    assert archive.list() == [record_key(1)]
    Node(started, wal).push(wal.names[0], env=NO_WORKER)
    assert f"wal_005/{wal.names[0]}.lz4" in archive
    started("delete", "everything", "FORCE", "--confirm")
    assert archive.list() == []


@on_s3
def test_init_moves_settings_into_the_archive_where_it_may(walc, archive, new_archive, uninitialised, workdir):
    (settings := workdir / "old.conf").write_text("keep-full = 3\n")
    walc = walc.with_env(WALC_CONFIG=settings)
    limited = through_profile(walc, keys_denied(archive, "s3:PutObject", "wal-c/policy/*"), "limited")
    assert "stays in this host's settings" in limited("init", on=uninitialised).stderr
    assert in_force(walc) == {"keep-full": ("3", "fallback")}
    walc("init", on=uninitialised)
    assert in_force(walc) == {"keep-full": ("3", "archive")} and "keep-full" not in settings.read_text()

    settings.write_text(settings.read_text() + "keep-full = 9\n")
    walc("init", on=uninitialised)
    assert in_force(walc) == {"keep-full": ("9", "host")} and stored(walc) == {"keep-full": "3"}
    walc("init", "--keep-full=4", on=uninitialised)
    successor = walc.using(new_archive())
    successor("init", "--force", on=uninitialised)
    assert in_force(successor) == {"keep-full": ("4", "archive")}


@on_s3
def test_a_branch_follows_the_main_archive(locked, walc, primary, clusters, workdir):
    back_up(walc, add_rows(primary))
    primary.archive_wal()
    walc("policy", "--s3-retention-period=2d")
    walc("branch", "create", "trial", workdir / "trial")
    branch = clusters.adopt(workdir / "trial").start()
    branch.wait_for_promotion()
    add_rows(branch).archive_wal()
    assert {days_locked(locked, key) for key in locked.list("wal-c/branches/trial/wal_005/")} == {2}
    assert "main archive" in walc("policy", "--branch=trial", "--keep-full=1", expect=1).stderr
    assert stored(walc.with_env(WALC_BRANCH="trial"), "--branch=", "--keep-full=1")["keep-full"] == "1"
