"""Whatever an archive says, wal-c changes nothing outside the target, and names stay text."""

import json
import os
import re
import shutil
import struct
from types import SimpleNamespace

import pytest

from support.archive import DirectoryArchive, unzstd, wal_key
from support.backups import BACKUPS, LEASES, add_rows, back_up, edit_json, sentinel_key
from support.clusters import Clusters
from support.crafting import replace_in_index
from support.fault_proxy import FaultProxy, rewrite
from support.findings import first_part, flip
from support.hooks import zstd
from support.indexes import Root, text, xxh3
from support.installations import newest_installation
from support.marks import on_s3
from support.recovery import contents, start_options
from support.runner import Runner
from support.sandbox import Sandbox

ESCAPES = "\x1b[2J\x9b2J\x7f\r\nFORGED"
BAITS = [f"zz{number}" for number in range(12)]


@pytest.fixture(scope="module")
def sound(templates):
    """An archive with one backup, which has two tablespaces and some files and a directory to rename."""
    with Sandbox() as sandbox:
        archive = DirectoryArchive(sandbox.path / "archive")
        walc = Runner(sandbox.env, sandbox.path).using(archive)
        clusters = Clusters(sandbox, newest_installation(), templates)
        cluster = clusters.new(wal_segsize=1, autovacuum=False).archive_with(walc).start()
        locations = [cluster.create_tablespace(name) for name in ("first", "second")]
        links = sorted(str(link.relative_to(cluster.data)) for link in cluster.data.glob("pg_tblspc/*"))
        [folder] = os.listdir(locations[0])
        (cluster.data / "zdir").mkdir()
        for bait in BAITS:
            (cluster.data / bait).write_text("planted")
        name = back_up(walc, add_rows(cluster, options="TABLESPACE first"))
        cluster.archive_wal()
        cluster.destroy()
        yield SimpleNamespace(path=archive.path, name=name, locations=locations, links=links, folder=folder,
                              data=cluster.data)


@pytest.fixture
def outside(workdir):
    """Somebody's files, which must be as they were at the end."""
    (outside := workdir / "outside").mkdir(mode=0o755)
    (outside / "precious").write_text("mine")
    before = outside.stat().st_mode
    yield outside
    assert (outside / "precious").read_text() == "mine" and outside.stat().st_mode == before
    assert not list(outside.rglob("planted*"))


@pytest.fixture
def craft(sound, archive, workdir):
    """Each call starts from the sound archive, with the tablespaces' locations moved into the test's directory."""
    def craft(replacements, *locations):
        archive.destroy()
        shutil.copytree(sound.path, archive.path)
        for path in [workdir / "target", *workdir.glob("space*")]:
            shutil.rmtree(path, ignore_errors=True)
        moved = dict(zip(sound.locations, [*locations, workdir / "space1", workdir / "space2"]))
        replace_in_index(archive, sound.name, {**moved, **replacements})

    return craft


@pytest.fixture
def target(workdir):
    return workdir / "target"


def test_no_path_in_the_index_leads_out(walc, sound, craft, outside, target):
    link = sound.links[0]
    for path in ("../outside/planted", f"{outside}/planted", f"{link}/planted", f"{link}/precious", f"./{link}/planted",
                 f"{link}/{sound.folder}/../planted", f"{link}/{sound.folder}planted", link):
        craft({BAITS[0]: path}, outside)
        walc("backup-fetch", target, sound.name, expect=1)
        assert not (target / "global/pg_control").exists() and not list(outside.glob("*planted"))
        shutil.rmtree(outside / sound.folder, ignore_errors=True)
    craft({sound.folder: "PG_/.."}, outside)
    walc("backup-fetch", target, sound.name, expect=1)

    craft({"zdir": link}, outside)
    assert f'goes to "{outside / sound.folder}"' in walc("backup-fetch", target, sound.name).stderr
    assert sorted(os.listdir(outside)) == [sound.folder, f"{sound.folder}.wal-c-owner", "precious"]


def test_no_location_leads_into_another_servers_tablespace(walc, sound, craft, outside, target, workdir):
    (theirs := outside / "space" / sound.folder).mkdir(parents=True)
    for locations, complaint in [
        ([theirs.parent], "exists already"),
        ([f"{workdir}/missing/../outside/space"], "after a missing step"),
        ([f"{sound.data}/../outside/space"], "after a missing step"),
        ([f"{sound.data}/{sound.links[1]}/space", outside], "through another's link"),
        (["outside/space"], "contradicts itself"),
    ]:
        craft({}, *locations)
        assert complaint in walc("backup-fetch", target, sound.name, expect=1).stderr
        assert not os.listdir(theirs)


def test_links_in_a_reused_directory_are_not_followed(walc, archive, sound, craft, outside, target):
    craft({})
    walc("backup-fetch", target, sound.name)
    (target / "log").mkdir(exist_ok=True)
    for old, link, new in [(BAITS[0], "door", "door/planted"), ("zdir", "log/door", "log/door")]:
        (target / link).symlink_to(outside)
        replace_in_index(archive, sound.name, {old: new})
        assert "through the link" in walc("backup-fetch", target, sound.name, "--delta", expect=1).stderr
        replace_in_index(archive, sound.name, {new: old})
    (target / BAITS[0]).unlink(missing_ok=True)
    (target / BAITS[0]).symlink_to(outside / "precious")
    walc("backup-fetch", target, sound.name, "--delta")


def test_no_set_id_bit_comes_out(walc, archive, sound, craft, target):
    craft({})
    root = Root(archive, sound.name)
    key = f"{root.folder}index/part_001.zst"
    index = unzstd(archive.get(key))
    old_seal = struct.pack("<QQ", len(index), xxh3(index))
    for name in (BAITS[0], "zdir"):
        mode = index.index(text(name)) + len(text(name))
        index = index[:mode] + struct.pack("<I", 0o6750) + index[mode + 4:]
    root.data_parts[0] = root.data_parts[0].replace(old_seal, struct.pack("<QQ", *root.put_index("part_001", index)))
    root.seal()
    walc("backup-fetch", target, sound.name, umask=0)
    assert [(target / name).stat().st_mode & 0o7777 for name in (BAITS[0], "zdir")] == [0o750] * 2


def test_files_that_would_steer_wal_c_or_recovery_are_left_out(walc, sound, craft, target):
    steering = ["wal-c.conf", "wal-c.bootstrap.conf", "wal-c.pgpass", "standby.signal", "recovery.signal", "promote",
                "postmaster.pid", "postmaster.opts", "tablespace_map", "wal-c.config/wal-c.conf",
                "wal-c.config/tablespace_map"]
    craft({"zdir": "wal-c.config", **dict(zip(BAITS, steering))})
    assert 'leaving out "wal-c.conf"' in walc("backup-fetch", target, sound.name).stderr
    assert [path for path in steering if (target / path).exists()] == []
    assert (target / BAITS[-1]).exists()


def test_names_in_records_reach_no_file_outside_a_directory_archive(walc, sound, archive, craft, outside):
    climbing = "../../outside"
    (outside / "metadata.json").write_text('{"is_permanent": true}')
    craft({})
    (outside.with_name(f"outside{sentinel_key('')[len(BACKUPS):]}")).write_bytes(archive.get(sentinel_key(sound.name)))
    branch = {"inherits": [{"timeline": 1, "until": "0/1"}], "created": "2020-01-01T00:00:00Z"}
    for key, record in {
        "wal-c/expired.json": {"removing": [climbing]},
        f"{LEASES}backup-x.json": {"backup": f"{sound.name}/../{climbing}", "reads": climbing},
        "wal-c/branches/b.json": {**branch, "backup": climbing, "marked": [climbing]},
        "wal-c/branches/...json": {**branch, "backup": sound.name},
    }.items():
        archive.put(key, json.dumps(record).encode())
    before = contents(outside)
    assert [row["name"] for row in walc("branch", "list", "--json").json] == ["b"]
    for words in (["expire", "--keep-full=1"], ["delete", "garbage"], ["branch", "delete", "b", "--force"]):
        walc(*words, "--confirm")
        assert contents(outside) == before, words
    assert "no backup named" in walc("backup-mark", "-i", climbing, expect=1).stderr
    assert contents(outside) == before

    craft({})
    (archive.path / BACKUPS / sound.name / "door").symlink_to(outside)
    assert "behind a link" in walc("delete", "everything", "FORCE", "--confirm", expect=1).stderr
    assert contents(outside) == before


@on_s3
def test_a_key_with_dots_is_not_copied_out_of_a_directory(walc, sound, archive, outside, workdir):
    for key in (source := DirectoryArchive(sound.path)).list():
        archive.put(key, source.get(key))
    real, climbing = "index/relations.zst", "../../../outside/planted"

    def list_it(response):
        response.body = response.body.replace(real.encode(), climbing.encode())

    def serve_it(request):
        request.path = request.path.replace(climbing, real)
        return request.forward(resign=True)

    with FaultProxy(archive.minio) as proxy:
        proxy.on("GET", "list-type", rewrite(list_it))
        proxy.on("GET|HEAD", "planted", serve_it)
        said = walc.using(archive.via(proxy.endpoint))("copy", "--to", workdir / "copy", expect=1).stderr
    assert "leads out of the archive" in said


def assert_is_text(result):
    for said in (result.stdout, result.stderr):
        assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]|^FORGED", said, re.M), said


def test_fields_of_the_archive_stay_text(clusters, walc, sound, archive, craft, postgres, target, workdir):
    odd = f"'\"$(touch ran)`touch ran`%p\\{ESCAPES}\nwork_mem = 77MB #"
    craft({"template0": odd}, workdir / f"space{odd}")
    name = sound.name + odd + os.fsdecode(b"\xff")
    (archive.path / BACKUPS / sound.name).rename(archive.path / BACKUPS / name)
    (archive.path / sentinel_key(sound.name)).rename(archive.path / sentinel_key(name))
    edit_json(archive, sentinel_key(name), lambda sentinel: sentinel.update(Hostname=odd, DataDir=odd, UserData=odd))
    edit_json(archive, f"{BACKUPS}{name}/metadata.json", lambda fields: fields.update(hostname=odd, data_dir=odd))
    drill = {"time": "2020-01-01T00:00:00Z", "error": odd, "host": odd, "backup_name": odd, "target": odd}
    archive.put("wal-c/last-drill.json", json.dumps(drill).encode())
    archive.put(f"wal_005/{odd}", b"")

    def assert_shows_it_as_text(*words, expect=0):
        assert_is_text(plain := walc(*words, expect=expect))
        assert_is_text(document := walc(*words, "--json", expect=expect))
        assert "FORGED" in plain.stdout and json.dumps(odd)[1:-1] in json.dumps(document.json), words

    for words in (["backup-list", "--detail"], ["status"], ["expire", "--keep-full=1"],
                  ["restore", target, "--dry-run"], ["merge", "LATEST"]):
        assert_shows_it_as_text(*words)
    # `verify` names a backup only if it is damaged.
    part = first_part(archive, name)
    whole = flip(archive, part)
    assert_shows_it_as_text("verify", expect=3)
    archive.put(part, whole)
    assert_is_text(walc("verify"))

    for words in (["backup-list", "--pretty"], ["wal-show", "--detailed-json"], ["st", "ls", "-r"]):
        assert_is_text(listed := walc(*words))
        assert "FORGED" in listed.stdout, words
    for words in (["wal-show"], ["wal-verify", "integrity", "--timeline=1", "--lsn=0/F00000"],
                  ["status", "--prometheus"], ["events"]):
        assert_is_text(walc(*words))
    assert_is_text(refusal := walc("restore", target, "--only-database", "none", expect=1))
    assert "FORGED" in refusal.stderr

    assert_is_text(walc("restore", target, *start_options(postgres)))
    restored = clusters.adopt(target)
    assert restored.value("SELECT count(*) FROM t") == 1000 and restored.value("SHOW work_mem") != "77MB"
    assert "FORGED" not in (target / "postgresql.auto.conf").read_text() and not list(workdir.rglob("ran"))

    restored.destroy()
    history = wal_key("00000002.history")
    archive.put(history, zstd(unzstd(archive.get(history)) + f"\n{ESCAPES[:4]} 0/0\n".encode()))
    assert_is_text(complaint := walc("restore", target, "--dry-run", expect=1))
    assert r"\x1b[2J" in complaint.stderr.split("00000002.history")[1]


def test_names_from_the_server_stay_text(primary, clusters, walc, postgres, workdir):
    database = f"dbname=postgres port=1 ';--{ESCAPES}"
    table = f"t'); DROP TABLE t; --{ESCAPES}"
    add_rows(primary).sql(f'CREATE DATABASE "{database}"')
    primary.sql(f'CREATE TABLE "{table}" (n int)', db=database)
    (primary.data / f"link{ESCAPES}").symlink_to("nowhere")
    assert_is_text(pushed := walc("backup-push", primary.data, on=primary))
    assert "FORGED" in pushed.stderr
    primary.sql(f'DROP TABLE "{table}"', f"SELECT pg_create_restore_point('{ESCAPES}')", db=database)
    primary.archive_wal()

    assert_is_text(listed := walc("events"))
    assert len(listed.stdout.splitlines()) == 3 and listed.stdout.count("FORGED") == 3
    assert_is_text(listed := walc("events", "--json"))
    assert [(event["database"], event["tables"]) for event in listed.json][0] == (database, [f'public."{table}"'])
    assert_is_text(walc("restore", workdir / "copy", "--only-database", "postgres", *start_options(postgres)))
    copy = clusters.adopt(workdir / "copy")
    assert copy.value("SELECT count(*) FROM t") == 1000
    assert (database,) not in copy.sql("SELECT datname FROM pg_database")
