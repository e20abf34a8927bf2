"""Archives that WAL-G wrote: the recorded one, and its older and damaged forms."""

import gzip
import io
import json
import lzma
import tarfile

import pytest

from support.backups import BACKUPS, add_rows, back_up, backup_names, edit_json, sentinel_key
from support.marks import on_both_stores, on_versions
from support.recovery import create_branch
from support.wal_g import KEY, contents, load_recorded

pytestmark = on_versions(18)


@pytest.fixture
def walc(walc):
    return walc.with_env(**KEY)


@pytest.fixture
def links(archive, postgres):
    return load_recorded(archive)


def restore_link(clusters, walc, name, *options):
    restored = clusters.restore(walc, "--backup", name, "--to-consistent", *options)
    restored.assert_intact()
    return restored


def parts_of(archive, name):
    return archive.list(f"{BACKUPS}{name}/tar_partitions/")


def rewrite_tar(archive, key, edit, new_key=None, compress=bytes):
    """`edit` turns the list of (entry, content) into another."""
    stored = archive.get(key)
    with tarfile.open(fileobj=io.BytesIO(lzma.decompress(stored) if key.endswith(".lzma") else stored)) as tar:
        entries = [(entry, tar.extractfile(entry).read() if entry.isfile() else b"") for entry in tar]
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as tar:
        for entry, content in edit(entries):
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    archive.delete(key)
    archive.put(new_key or key, compress(out.getvalue()))


@on_both_stores
def test_every_link_restores_and_the_cluster_goes_on(clusters, walc, archive, links):
    [timeline] = walc("status", "--json").json["timelines"]
    assert [backup["restorable"] for backup in timeline["backups"]] == [True] * 5
    assert walc("verify", "--json").json["backups"] == 5
    dropped = [event["tables"] for event in walc("events", "--json").json if event["kind"] == "drop"]
    assert "public.table_0" in dropped[0]
    assert all(name.startswith("public.") for names in dropped for name in names)
    for link in links[:3]:
        assert contents(restore_link(clusters, walc, link["name"])) == link["contents"]
    branch = create_branch(walc, clusters, "side", "--backup", links[3]["name"], "--to-consistent")
    assert contents(branch) == links[3]["contents"]

    cluster = clusters.restore(walc)
    assert contents(cluster) == links[-1]["contents"]
    cluster.assert_intact()
    taken = walc("backup-push", cluster.data, "--incremental", "--json", on=cluster).json
    assert taken["method"] == "full" and "`merge`" in taken["reason"]
    walc("expire", "--keep-full", "1", "--confirm")
    assert backup_names(walc) == [link["name"] for link in links[:4]] + [taken["backup_name"]]
    walc("verify")


def test_merging_gives_an_indexed_full(clusters, walc, archive, links, workdir):
    (scratch := workdir / "scratch").mkdir()
    merged = walc("merge", "LATEST", "--scratch", scratch, "--json").json
    assert merged["links"] == 5 and not list(scratch.iterdir())
    for link in links:
        archive.delete(sentinel_key(link["name"]))
    cluster = clusters.restore(walc)
    assert contents(cluster) == links[-1]["contents"]
    cluster.assert_intact()
    assert back_up(walc, cluster, "--incremental").endswith("_D_" + merged["backup_name"][5:])


def test_a_lone_full_gains_an_index(clusters, walc, bare_walc, archive, links, workdir):
    walc, name = bare_walc.using(archive), links[0]["name"]
    for key in archive.list():
        if "_D_" in key or (key.startswith("wal_005/") and not key.endswith(".lzma")):
            archive.delete(key)
    before = archive.sizes(BACKUPS)
    assert walc("merge", name, "--json").json["backup_name"] == name
    assert before.items() < archive.sizes(BACKUPS).items()
    assert walc("merge", name, "--json").json["unchanged"]

    cluster = add_rows(clusters.restore(walc))
    taken = walc("backup-push", cluster.data, "--incremental=wal", "--json", on=cluster).json
    assert (taken["parent"], taken["method"]) == (name, "wal") and taken["stored_size"] < 300_000
    assert contents(restore_link(clusters, walc, taken["backup_name"])) == contents(cluster)

    def spoil(entries):
        return [(entry, b"17\n" if entry.name == "/PG_VERSION" else content) for entry, content in entries]

    [part] = [key for key in parts_of(archive, name) if "part_001" in key]
    rewrite_tar(archive, part, spoil, part.removesuffix(".lzma"))
    assert 'of "PG_VERSION" does not match' in walc("backup-fetch", workdir / "spoilt", name, expect=1).stderr
    walc("verify", expect=3)


def test_older_forms(clusters, walc, archive, links):
    """Lists inside the sentinels and no metadata, as up to v0.2.9; gzip; and names as BASE_BACKUP spells them."""
    def make_old(sentinel):
        files = json.loads(archive.get(listing))["Files"]
        kept = {key: sentinel[key] for key in ("LSN", "FinishLSN", "PgVersion")}
        if "DeltaFrom" in sentinel:
            kept.update({key: sentinel[key] for key in ("DeltaFrom", "DeltaFullName", "DeltaCount")})
            kept["DeltaFromLSN"] = sentinel["DeltaLSN"]
        sentinel.clear()
        sentinel.update(kept, Files=files, Spec=None)

    def respell(entries):
        for entry, _ in entries:
            entry.name = "." + entry.name if entry.isdir() else entry.name.lstrip("/")
        return entries

    for link in links:
        listing = f"{BACKUPS}{link['name']}/files_metadata.json"
        edit_json(archive, sentinel_key(link["name"]), make_old)
        archive.delete(listing)
        archive.delete(f"{BACKUPS}{link['name']}/metadata.json")
    for part in parts_of(archive, links[1]["name"]):
        rewrite_tar(archive, part, respell, part + ".gz", gzip.compress)
    for key in archive.list("wal_005/"):
        if "." not in key:
            archive.put(key + ".gz", gzip.compress(archive.get(key)))
            archive.delete(key)
    walc("verify")
    for link in (links[1], links[4]):
        assert contents(restore_link(clusters, walc, link["name"])) == link["contents"]


def test_an_increment_may_hold_pages_past_its_size(walc, archive, links, workdir):
    """As when the file grew while WAL-G read it."""
    name, grown = links[1]["name"], {}

    def shorten(entries):
        for entry, content in entries:
            if content.startswith(b"wi1") and (count := int.from_bytes(content[12:16], "little")):
                last = int.from_bytes(content[12 + 4 * count:][:4], "little")
                grown[entry.name] = (last + 1) * 8192, content[-8192:]
                content = content[:4] + (last * 8192).to_bytes(8, "little") + content[12:]
            yield entry, content

    rewrite_tar(archive, *archive.list(f"{BACKUPS}{name}/tar_partitions/part_001"), shorten)
    walc("backup-fetch", workdir / "target", name)
    assert grown
    for path, (size, page) in grown.items():
        restored = (workdir / f"target{path}").read_bytes()
        assert (len(restored), restored[-8192:]) == (size, page)


def test_what_is_missing_or_damaged_fails(walc, archive, links, workdir):
    full, plain, *_, newest = (link["name"] for link in links)
    [part] = [key for key in parts_of(archive, plain) if "part_001" in key]
    [first] = [key for key in parts_of(archive, full) if "part_001" in key]
    [sealed] = [key for key in parts_of(archive, newest) if "part_001" in key]

    def without_an_increment():
        rewrite_tar(archive, part, lambda entries: [pair for pair in entries if not pair[1].startswith(b"wi1")])

    def with_a_long_increment():
        rewrite_tar(archive, part, lambda entries: [(e, c + b"x" * c.startswith(b"wi1")) for e, c in entries])

    first_listing, listing = (f"{BACKUPS}{name}/files_metadata.json" for name in (full, plain))
    for key, damage, words in [
        (first, lambda: archive.delete(first), "is missing"),
        (first, lambda: archive.put(first, archive.get(first)[:-900]), "cut short"),
        (sealed, lambda: archive.put(sealed, archive.get(sealed)[:24 + 8209]), "cut short"),
        (part, without_an_increment, "no part of backup"),
        (part, with_a_long_increment, "not a sound increment"),
        (part, lambda: rewrite_tar(archive, part, lambda entries: entries * 2), "comes twice"),
        (listing, lambda: archive.delete(listing), "is a delta"),
        (first_listing, lambda: archive.delete(first_listing), "which does not list it"),
    ]:
        sound = archive.get(key)
        damage()
        assert words in walc("backup-fetch", workdir / "target", newest, expect=1).stderr
        assert words in walc("verify", expect=3).stdout
        assert not (workdir / "target/global/pg_control").exists()
        archive.put(key, sound)
    walc("backup-fetch", workdir / "target", newest)


def entry(path, kind=tarfile.REGTYPE, target="", content=b"x"):
    made = tarfile.TarInfo(path)
    made.type, made.linkname, made.mode = kind, target, 0o6700
    return made, content * (kind == tarfile.REGTYPE)


def test_oddities_of_a_sound_backup(walc, archive, links, workdir):
    """A pipe, an exclusive backup's label, what WAL-G once unpacked of ours, and a last file without padding."""
    name = links[1]["name"]
    [part] = [key for key in parts_of(archive, name) if "part_001" in key]
    added = [entry("/pipe", tarfile.FIFOTYPE), entry("/backup_label"), entry("/wal-c.config/postgresql.conf"),
             entry("/last")]
    rewrite_tar(archive, part, lambda entries: entries + added, compress=lambda tar: tar.rstrip(b"\0"))
    edit_json(archive, f"{BACKUPS}{name}/files_metadata.json",
              lambda files: files["Files"].update({made.name: {} for made, _ in added}))
    assert '"pipe"' in walc("backup-fetch", workdir / "target", name).stderr
    assert (workdir / "target/backup_label").read_text().startswith("START WAL")
    assert (workdir / "target/last").read_text() == "x"
    assert [path.read_text() == "x" for path in workdir.glob("target/**/postgresql.conf*")] == [False]


def test_a_tablespace_inside_the_data_directory_comes_twice(walc, archive, links, workdir):
    older, newer = (link["name"] for link in links[1:3])
    [part] = [key for key in parts_of(archive, older) if "part_001" in key]
    spec = {"base_prefix": "/data", "tablespaces": ["7"], "7": {"loc": "/data/inner", "link": "pg_tblspc/7"}}
    path, sound = "/inner/PG_18_202506291/5/9", archive.get(part)
    for name in (older, newer):
        edit_json(archive, sentinel_key(name), lambda sentinel: sentinel.update(Spec=spec))
        edit_json(archive, f"{BACKUPS}{name}/files_metadata.json",
                  lambda files, skips=name == newer: files["Files"].update({path: {"IsSkipped": skips}}))
    for number, (second, name, code) in enumerate([(b"x", newer, 0), (b"y", older, 0), (b"y", newer, 1)]):
        archive.put(part, sound)
        copies = [entry(path), entry(path, content=second)]
        rewrite_tar(archive, part, lambda entries, copies=copies: entries + copies)
        moved = workdir / f"moved{number}"
        said = walc("backup-fetch", workdir / f"target{number}", name, "-T", f"/data/inner={moved}", expect=code).stderr
        assert "two versions" in said if code else (moved / "PG_18_202506291/5/9").read_text() == "x"
    assert "two versions" in walc("verify", expect=3).stdout


def test_no_entry_writes_outside_the_target(walc, archive, links, workdir):
    name = links[1]["name"]
    [part] = [key for key in parts_of(archive, name) if "part_001" in key]
    (outside := workdir / "outside").mkdir()
    spec = {"tablespaces": ["7"], "7": {"loc": str(outside), "link": "pg_tblspc/7"}}
    edit_json(archive, sentinel_key(name), lambda sentinel: sentinel.update(Spec=spec))

    sound = archive.get(part), archive.get(listing := f"{BACKUPS}{name}/files_metadata.json")
    for number, (added, code) in enumerate([
        ([entry("/../outside/a")], 1),
        ([entry("/hard", tarfile.LNKTYPE, str(outside / "a"))], 1),
        ([entry("/door", tarfile.SYMTYPE, str(outside)), entry("/door/a"), entry("/pg_tblspc/7/a"),
          entry("/wal-c.conf"), entry("/standby.signal")], 0),
    ]):
        rewrite_tar(archive, part, lambda entries: entries + added)
        edit_json(archive, listing, lambda files: files["Files"].update({made.name: {} for made, _ in added}))
        walc("backup-fetch", workdir / f"target{number}", name, "-T", f"{outside}={outside}/{number}", expect=code)
        assert not list(outside.rglob("a"))
        archive.put(part, sound[0])
        archive.put(listing, sound[1])
    assert (workdir / "target2/door/a").stat().st_mode & 0o7777 == 0o700
    assert not {"wal-c.conf", "standby.signal"} & {path.name for path in (workdir / "target2").iterdir()}


def test_a_writer_without_the_key_is_refused(bare_walc, walc, archive, links, workdir):
    segment = workdir / links[0]["name"][5:]
    bare_walc.using(archive)("wal-fetch", segment.name, segment)
    assert "no key is set" in bare_walc.using(archive)("wal-push", segment, expect=1).stderr
    assert not archive.list("wal-c/")


def test_a_segment_in_another_codec_is_not_overwritten(walc, archive, links, workdir):
    [key, *_] = [key for key in archive.list("wal_005/") if key.endswith(".lz4") and len(key) == 36]
    segment = workdir / key[8:32]
    walc("wal-fetch", segment.name, segment)
    walc("wal-push", segment)
    archive.put(key, archive.get(key)[:-30])
    assert key in walc("wal-push", segment, expect=1).stderr
    assert archive.list(key[:32] + ".zst") == []
