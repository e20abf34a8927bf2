"""An archive that WAL-G has spread over its failover storages, so that no store is whole."""

import json

import pytest

from support.archive import DirectoryArchive, S3Archive
from support.backups import BACKUPS, add_rows, back_up, lose, sentinel_key
from support.findings import first_part
from support.marks import on_versions
from support.mirroring import backups, segments
from support.runner import Runner
from support.wal_g import KEY, WAL_G, contents, load_recorded, needs_wal_g

ABSENT, STOP_RECOVERY = 74, 200


@pytest.fixture
def stores(archive, workdir):
    stores = {"default": archive, **{name: DirectoryArchive(workdir / name) for name in ("near", "far")}}
    for store in stores.values():
        store.path.mkdir()
    return stores


@pytest.fixture
def config(stores, workdir):
    further = {name: store.wal_g_env for name, store in stores.items() if name != "default"}
    path = workdir / "walg.json"
    path.write_text(json.dumps({**stores["default"].wal_g_env, **KEY, "WALG_FAILOVER_STORAGES": further}))
    return path


@pytest.fixture
def spread(bare_walc, config):
    return bare_walc.with_env(WALG_CONFIG_PATH=config)


def placed(runner, *options):
    return sorted((row["backup_name"], row["storage_name"]) for row in runner("backup-list", "--json", *options).json)


def test_the_setting_is_read_from_json_yaml_and_the_environment(bare_walc, stores, workdir):
    name = "base_000000010000000000000002"
    stores["far"].put("pg/" + sentinel_key(name), b"{}")
    top = f"WALG_FILE_PREFIX: {stores['default'].url}\nWALG_STORAGE_PREFIX: pg\nWALG_FAILOVER_STORAGES:\n"
    (workdir / "a.yaml").write_text(
        f"{top}  near: &near\n    WALG_FILE_PREFIX: {stores['near'].url}\n    AWS_REGION: x\n"
        f"  Far:\n    <<: *near\n    WALG_FILE_PREFIX: {stores['far'].url}\n")
    assert placed(bare_walc, "--config", "a.yaml") == [(name, "far")]
    from_variable = bare_walc.using(stores["default"]).with_env(
        WALG_FAILOVER_STORAGES=json.dumps({"far": {"WALG_FILE_PREFIX": stores["far"].url + "/pg"}}))
    assert placed(from_variable) == placed(from_variable, "--target-storage", "far") == [(name, "far")]
    assert placed(from_variable, "--target-storage", "default") == []
    assert "default, far" in from_variable("backup-list", "--target-storage", "near", expect=1).stderr

    for entries, complaint in [
        ("  default:\n    WALG_FILE_PREFIX: /x\n", "cannot be used"),
        ("  a:\n    AWS_SECRET_ACCESS_KEY: hunter2\n", "no address"),
        ("  a:\n    WALG_FILE_PREFIX: x\n", "relative"),
        ("  a: hunter2\n", "not a mapping"),
        ("  a: &a\n    b: *a\n", "too deep"),
    ]:
        (workdir / "a.yaml").write_text(top + entries)
        stderr = bare_walc("backup-list", "--config", "a.yaml", expect=1).stderr
        assert complaint in stderr and "hunter2" not in stderr


def scatter(stores):
    """Moves each backup, and each WAL file, to the next store in turn."""
    first, turns = stores["default"], list(stores.values())
    names = sorted(key.split("/")[1].removesuffix("_backup_stop_sentinel.json")
                   for key in first.list(BACKUPS) if key.endswith("_sentinel.json"))
    groups = [first.list(f"{BACKUPS}{name}/") + [sentinel_key(name)] for name in names]
    for kind in (groups, [[key] for key in first.list("wal_005/")]):
        for number, keys in enumerate(kind, 1):
            for key in keys:
                data = first.get(key)
                first.delete(key)
                turns[number % 3].put(key, data)
    return [(name, list(stores)[number % 3]) for number, name in enumerate(names, 1)]


@on_versions(18)
def test_a_recorded_archive_is_whole_over_three_stores(spread, stores, clusters, workdir):
    notes = load_recorded(stores["default"])
    places = scatter(stores)
    assert placed(spread) == places
    # A failed attempt has left a part of the same name in another store.
    name, home = places[0]
    stores["default"].put(first_part(stores[home], name), b"left over")
    spread("verify")
    timelines = spread("status", "--json").json["timelines"]
    assert sum(len(t["backups"]) for t in timelines) == len(places) and not any(t["gaps"] for t in timelines)
    assert {row["status"] for row in spread("wal-show", "--detailed-json").json} == {"OK"}
    newest = places[-1][0]
    assert contents(clusters.restore(spread, "--backup", newest, "--to-consistent")) == notes[-1]["contents"]
    # Its chain lies in all three.
    assert {storage for _, storage in places} == set(stores)
    spread("delete", "retain", "FIND_FULL", "1", "--confirm")
    spread("backup-fetch", workdir / "data", newest)
    spread("verify")


def test_nothing_is_absent_or_deleted_while_a_storage_is_down(spread, stores, workdir):
    load_recorded(stores["default"])
    scatter(stores)
    unwritten = "0000000100000000000000F0"
    spread("wal-fetch", unwritten, workdir / "wal", expect=ABSENT)
    stores["far"].path.chmod(0)
    before = [stores[name].list() for name in ("default", "near")]
    assert "--without-archive far" in spread("wal-fetch", unwritten, workdir / "wal", expect=STOP_RECOVERY).stderr
    assert "far" in spread("delete", "retain", "1", "--confirm", expect=1).stderr
    [condition] = [c for c in spread("status", "--json").json["conditions"] if c["name"] == "mirrors"]
    assert condition["status"] == "failed"
    assert "far" not in dict(placed(spread)).values()
    stores["far"].path.chmod(0o755)
    assert "another failover storage" in spread(
        "delete", "retain", "1", "--confirm", "--target-storage", "near", expect=1).stderr
    assert [stores[name].list() for name in ("default", "near")] == before


def test_a_server_writes_to_a_failover_storage_only_in_an_outage(spread, stores, clusters):
    main, spare = stores["default"], stores["far"]
    cluster = clusters.new(wal_segsize=1, autovacuum=False).archive_with(spread).start()
    add_rows(cluster).archive_wal()
    assert spare.list() == []
    main.path.chmod(0)
    missed = add_rows(cluster).archive_wal()
    name = back_up(spread, cluster)
    assert missed in segments(spare) and backups(spare) == [name] and stores["near"].list() == []
    main.path.chmod(0o755)
    checked = spread("check", on=cluster).stdout
    assert "far, which is" in checked and "near, which is" in checked
    expected = lose(add_rows(cluster))
    assert clusters.restore(spread, "--as-copy").fingerprint() == expected


@pytest.mark.thorough
def test_a_backup_fails_over_when_the_main_bucket_is_missing(bare_walc, minio, clusters, workdir):
    main, spare = S3Archive(minio), DirectoryArchive(workdir / "spare")
    main.destroy()
    main.url = main.url.replace(main.bucket, "never-made")
    spare.path.mkdir()
    walc = bare_walc.using(main).with_env(WALG_FAILOVER_STORAGES=json.dumps({"spare": spare.wal_g_env}))
    cluster = clusters.new(wal_segsize=1, autovacuum=False).archive_with(walc).start()
    assert [back_up(walc, add_rows(cluster))] == backups(spare)
    expected = lose(add_rows(cluster))
    assert clusters.restore(bare_walc.using(spare), "--as-copy").fingerprint() == expected


@pytest.mark.may_skip
@needs_wal_g[1]
def test_what_the_real_wal_g_has_spread(spread, stores, config, sandbox, clusters, workdir):
    settings = {"WALG_CONFIG_PATH": config, "WALG_PG_WAL_SIZE": "1", "WALG_DELTA_MAX_STEPS": "5"}
    wal_g = Runner({**sandbox.env, **settings}, sandbox.path, WAL_G)
    cluster = clusters.new(wal_segsize=1, autovacuum=False).start()

    def work(storage, *options):
        add_rows(cluster.archive_with(wal_g.with_env(WALG_TARGET_STORAGE=storage)))
        wal_g("backup-push", cluster.data, "--target-storage", storage, *options, on=cluster)
        add_rows(cluster).archive_wal()

    work("near")
    work("far", "--full")
    work("far")
    work("far")
    # WAL-G's own way to leave a delta behind without its parent.
    wal_g("st", "transfer", "backups", "--source", "far", "--target", "default", "--max-backups", "1",
          "--appearance-checks", "0")
    add_rows(cluster.archive_with(wal_g.with_env(WALG_TARGET_STORAGE="near"))).archive_wal()
    places = placed(wal_g)
    assert placed(spread) == places and {storage for _, storage in places} == set(stores)
    assert spread("wal-verify", "integrity", "--json", on=cluster).json["integrity"]["status"] == "OK"
    assert [row["status"] for row in spread("wal-show", "--detailed-json").json] == ["OK"]
    tables = contents(cluster)
    expected = lose(cluster)

    spread("delete", "retain", "FIND_FULL", "1", "--confirm")
    assert placed(wal_g) == places[1:] and not stores["near"].list(BACKUPS)
    spread("verify")
    assert clusters.restore(spread, "--as-copy").fingerprint() == expected
    spread("backup-fetch", workdir / "fetched", "LATEST")
    fetched = clusters.adopt(workdir / "fetched").configure(archive_mode="off").recover_with(spread)
    assert contents(fetched) == tables
