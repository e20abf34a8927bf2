"""The list of files, the start-up pack and the hot list that every backup carries."""

import os
import shutil
import tempfile

import pytest

from support.archive import DirectoryArchive
from support.backups import PAGE, add_rows, back_up, edit_json, file_of, lose, sentinel_key
from support.fault_proxy import FaultProxy
from support.findings import flip, known_damage
from support.marks import on_all_versions, on_s3
from support.outlines import Outline, list_section
from support.releases import EARLIER_WAL_C
from support.remote import add_role, advised_grants, listen_with_tls, over_tls
from support.runner import Runner
from support.sandbox import DISK

MIB = 1 << 20
DAMAGED = 3
ALWAYS_PACKED = {"backup_label", "global/pg_control", "PG_VERSION", "postgresql.conf", "global/pg_filenode.map",
                 "pg_xact/0000", "pg_multixact/offsets/0000", "global/1262"}


def path_of(cluster, table):
    return str(file_of(cluster, table).relative_to(cluster.data))


def assert_outline_is_the_restore(walc, archive, name, workdir):
    """Return the packed files."""
    outline, target = Outline(archive, name), workdir / "fetched"
    walc("backup-fetch", target, name)
    listed = {path: (bool(is_directory), size) for part in outline.sections() for path, is_directory, _, size in part}
    restored = {str(path.relative_to(target)): (path.is_dir(), 0 if path.is_dir() else path.stat().st_size)
                for path in target.rglob("*")}
    # A restore leaves out a map that names no tablespace.
    assert {**restored, "": (True, 0), "tablespace_map": (False, 0)} == listed
    packed = outline.packed()
    assert ALWAYS_PACKED <= packed.keys()
    assert [path for path, content in packed.items() if (target / path).read_bytes() != content] == []
    shutil.rmtree(target)
    return packed


def stored_size(archive, name):
    return len(archive.get(Outline(archive, name).key("startup")))


def test_a_chain_under_load_and_its_merge(primary, walc, archive, workdir):
    primary.fill().sql("CREATE UNLOGGED TABLE passing (id int PRIMARY KEY)")
    wanted = {path_of(primary, "pg_class"), path_of(primary, "passing_pkey") + "_init",
              path_of(primary, "pgbench_accounts") + "_vm"}
    with primary.load():
        names = [back_up(walc, primary, "--part-size=4MB")]
        for method in ("wal", "scan"):
            names.append(back_up(walc, add_rows(primary, method), f"--incremental={method}"))
    assert [Outline(archive, name).base_steps for name in names] == [0, 1, 2]
    assert max(stored_size(archive, name) for name in names[1:]) < stored_size(archive, names[0]) / 4

    # A parent from before outlines, and one whose pack is damaged, leave the next backup to read the files.
    Outline(archive, older := back_up(walc, add_rows(primary), "--incremental=scan")).remove()
    names.append(back_up(walc, add_rows(primary), "--incremental=scan"))
    assert Outline(archive, names[-1]).sentinel["DeltaFrom"] == older
    key = Outline(archive, names[-1]).key("startup")
    sound = archive.get(key)
    flip(archive, key)
    result = walc("backup-push", add_rows(primary).data, "--incremental=scan", "--json", on=primary)
    assert "not building on the parent's start-up pack" in result.stderr
    archive.put(key, sound)
    names += [result.json["backup_name"], walc("merge", names[2], "--json").json["backup_name"]]
    assert [Outline(archive, name).base_steps for name in names[3:]] == [0, 0, 0]

    for name in names:
        packed = assert_outline_is_the_restore(walc, archive, name, workdir)
        assert wanted <= packed.keys() and len(packed) < 200
        assert not [path for path in packed if path.startswith("base/1/") and path[7].isdigit()]
    assert "WARNING" not in walc("verify").stderr


def test_streamed_remote_and_resumed_backups(clusters, walc, archive, workdir):
    primary = listen_with_tls(clusters.new("primary", wal_segsize=1, autovacuum=False))
    add_role(primary.archive_with(walc).start(), "distant")
    add_rows(primary, rows=40000).sql("VACUUM FREEZE")
    distant = walc.with_env(**over_tls(primary, "distant"))
    streamed = distant("backup-push", "--json", "--incremental")
    primary.sql(*advised_grants(streamed.stderr))
    results = [streamed, distant("backup-push", "--json")]
    assert Outline(archive, streamed.json["backup_name"]).sentinel["WalC"]["Unsorted"]

    command = primary.value("SHOW archive_command")
    primary.configure(archive_command="")
    walc("backup-push", primary.data, "--part-size=2MB", "--wal-timeout=0.3s", on=primary, expect=1)
    primary.configure(archive_command=command).archive_wal()
    results.append(walc("backup-push", primary.data, "--part-size=2MB", "--json", on=primary))
    assert results[-1].json["resumed"] > 10 * MIB

    packs = [assert_outline_is_the_restore(walc, archive, result.json["backup_name"], workdir) for result in results]
    assert path_of(primary, "pg_proc") in packs[0] and packs[0].keys() == packs[1].keys() == packs[2].keys()
    assert "WARNING" not in walc("verify").stderr


@on_all_versions
def test_the_pack_has_every_catalog_that_a_first_transaction_reads(primary, walc, archive):
    primary.fill().sql("CREATE EXTENSION pg_buffercache")
    packed = Outline(archive, back_up(walc, primary)).packed()
    primary.stop()
    for cache in primary.data.rglob("pg_internal.init"):
        cache.unlink()
    primary.start().tool("pgbench", "--no-vacuum", "--transactions=1", "postgres")
    read = primary.sql("SELECT DISTINCT CASE reldatabase WHEN 0 THEN 'global' ELSE 'base/' || reldatabase END || '/' "
                       "|| relfilenode FROM pg_buffercache WHERE relfilenode < 16384 AND relforknumber = 0")
    assert len(read) > 20 and {path for (path,) in read} - packed.keys() == set()


def test_the_pack_keeps_to_its_limits(primary, walc, archive):
    folder = file_of(primary, "pg_class").parent
    for number in range(100_000, 100_700):
        (folder / f"{number}_vm").write_bytes(bytes(PAGE))
    (folder / "200000_fsm").write_bytes(bytes(4 * MIB + PAGE))
    for segment, size in [("0FFE", 32 * PAGE), ("0FFF", 32 * PAGE), ("0002", PAGE), ("0001", 32 * PAGE)]:
        (primary.data / "pg_commit_ts" / segment).write_bytes(bytes(size))
    packed = Outline(archive, back_up(walc, primary)).packed()
    assert sum(os.path.basename(path)[0].isdigit() and path.startswith(("base/", "global/")) for path in packed) == 512
    assert [path for path in packed if "pg_commit_ts" in path or "200000" in path] == ["pg_commit_ts/0002"]

    for number in range(8):
        (primary.data / f"stray{number}").write_bytes(bytes(3 * MIB))
    for options, most in [([], 16 * MIB), (["--memory=32MiB"], 4 * MIB)]:
        packed = Outline(archive, back_up(walc, primary, *options)).packed()
        assert most - 3 * MIB < sum(map(len, packed.values())) <= most
        assert ALWAYS_PACKED | {path_of(primary, "pg_attribute")} <= packed.keys()


def test_verify_and_copy_judge_an_outline(primary, walc, archive, workdir):
    full = back_up(walc, add_rows(primary))
    incremental = back_up(walc, add_rows(primary), "--incremental=scan")
    unchanged = path_of(primary, "pg_proc")
    primary.archive_wal()
    primary.stop()
    outline = Outline(archive, incremental)
    keys = [outline.key(name) for name in ("files", "startup", "hot")]
    sound = {key: archive.get(key) for key in archive.list("basebackups_005/")}

    # What cannot be read costs only time, so the backup stays usable, and is copied.
    for key in keys:
        flip(archive, key)
    said = walc("verify").stderr
    assert all(key in said for key in keys) and not known_damage(archive)
    archive.delete(keys[0])
    copy = DirectoryArchive(workdir / "copy")
    walc("copy", "--to", copy.path)
    for key in keys:
        archive.put(key, sound[key])
    walc("copy", "--to", copy.path)
    assert copy.get(keys[0]) == sound[keys[0]]

    # What can be read and is wrong would be restored, so that is damage.
    def repack(name, path):
        packed = Outline(archive, name).packed()
        Outline(archive, name).put_packed({**packed, path: bytes(len(packed[path]))})

    def relist(name, path):
        changed = [[(*entry[:2], 0o666, entry[3]) if entry[0] == path else entry for entry in part]
                   for part in Outline(archive, name).sections()]
        Outline(archive, name).put("files", b"".join(map(list_section, changed)))

    for edit, name, path, named in [(repack, full, unchanged, "startup"), (repack, incremental, unchanged, "startup"),
                                    (repack, incremental, "backup_label", "startup"),
                                    (relist, incremental, unchanged, "files")]:
        edit(name, path)
        damage = walc("verify", "--json", expect=DAMAGED).json["damage"]
        assert [Outline(archive, name).key(named) in found["problem"] for found in damage] == [True]
        for key, content in sound.items():
            archive.put(key, content)
    assert "WARNING" not in walc("verify").stderr


def lay_out(walc, target):
    """Return what the restore said, and the content of each file that it wrote whole."""
    result = walc("restore", target, "--thin", "--as-copy", "--no-start")
    whole = {path: (target / path).read_bytes() for path in ALWAYS_PACKED - {"postgresql.conf"}
             if not (target / path).is_symlink()}
    return result.stderr, whole


@on_s3
def test_laying_out_an_encrypted_chain_reads_no_part_and_no_index_of_one(clusters, walc, archive, workdir):
    walc = walc.with_env(WALC_LIBSODIUM_KEY="a key of at least 25 characters")
    primary = clusters.new("primary", wal_segsize=1, autovacuum=False).archive_with(walc).start()
    (primary.data / "conf.d").mkdir()
    (primary.data / "conf.d/tuning.conf").write_text("work_mem = 7MB\n")
    with open(primary.data / "postgresql.conf", "a") as settings:
        settings.write("include_dir = 'conf.d'\n")
    names = [back_up(walc, add_rows(primary), "--incremental=scan", "--part-size=2MB") for _ in range(4)]
    expected = lose(primary)
    assert b"WALC" not in archive.get(Outline(archive, names[0]).key("startup"))
    with FaultProxy(archive.minio) as proxy:
        said, whole = lay_out(walc.using(archive.via(proxy.endpoint)), workdir / "laid out")
        assert len(whole) == len(ALWAYS_PACKED) - 1 and "only after the download" not in said
        assert proxy.count("GET", "tar_partitions|index/(part_|backup_label|pg_control)") == 0
        assert [proxy.count("GET", f"{name}/index/(files|startup)") for name in names] == [1, 0, 0, 2]
    server = clusters.restore(walc, "--thin", "--as-copy")
    assert server.fingerprint() == expected and server.value("SHOW work_mem") == "7MB"


def test_a_restore_does_without_a_missing_damaged_or_crafted_outline(primary, clusters, walc, archive, workdir):
    full, newest = (back_up(walc, add_rows(primary), "--incremental=scan") for _ in range(2))
    expected = lose(primary)
    sound = {key: archive.get(key) for key in archive.list("basebackups_005/")}
    said, whole = lay_out(walc, workdir / "sound")
    assert "takes longer" not in said
    outline = Outline(archive, newest)
    sections, packed = outline.sections(), outline.packed()

    def claim(**fields):
        edit_json(archive, sentinel_key(newest), lambda sentinel: sentinel["WalC"].update(fields))

    def add_entry(path):
        outline.put("files", b"".join(map(list_section, [sections[0] + [(path, 0, 0o600, 0)], *sections[1:]])))

    harms = [lambda: archive.delete(outline.key("files")), lambda: flip(archive, outline.key("files")),
             lambda: archive.delete(outline.key("startup")),
             lambda: flip(archive, Outline(archive, full).key("startup")),
             lambda: archive.put(outline.key("files"), sound[Outline(archive, full).key("files")]),
             lambda: claim(ListSize=1 << 40), lambda: claim(PackSize=1 << 40), lambda: claim(PackBase=2),
             lambda: claim(PackBase=0), lambda: add_entry("../outside"),
             lambda: outline.put_packed({**packed, "../outside": b"planted"}),
             lambda: outline.put_packed({**packed, "global/pg_control": b"short"})]
    for number, harm in enumerate(harms):
        harm()
        said, written = lay_out(walc, workdir / f"harmed{number}")
        assert "takes longer" in said and "global/pg_control" in written and written.items() <= whole.items(), number
        for key, content in sound.items():
            archive.put(key, content)
    assert not (workdir / "outside").exists() and not known_damage(archive)

    archive.delete(outline.key("files"))
    for name in ("startup", "hot"):
        flip(archive, outline.key(name))
    server = clusters.restore(walc, "--instant", "--as-copy")
    walc("fill", server.data)
    assert server.fingerprint() == expected


@pytest.mark.may_skip
@pytest.mark.skipif(not EARLIER_WAL_C, reason="EARLIER_WAL_C names no binary")
def test_0_1_builds_on_verifies_copies_and_restores_backups_with_outlines(primary, clusters, walc, workdir):
    earlier = Runner(walc.env, walc.cwd, EARLIER_WAL_C)
    for taker in (walc, earlier, walc):
        newest = back_up(taker, add_rows(primary), "--incremental=scan")
    expected = lose(primary)
    assert "_D_" in newest and earlier("verify", "--json").json["backups"] == 3
    earlier("copy", "--to", workdir / "copy")
    assert "WARNING" not in walc.using(DirectoryArchive(workdir / "copy"))("verify").stderr
    assert clusters.restore(earlier).fingerprint() == expected


def test_buffered_pages_are_hotter_than_changed_ones(primary, walc, archive):
    add_rows(primary, rows=100_000).sql("VACUUM FREEZE t", "CREATE EXTENSION pg_prewarm")
    table = path_of(primary, "t")
    full = back_up(walc, primary)
    assert Outline(archive, full).hot() == [], "a page cache that holds everything says nothing"

    primary.restart().sql("SELECT pg_prewarm('t', 'buffer', 'main', 384, 511)", "SELECT autoprewarm_dump_now()",
                          "UPDATE t SET body = '' WHERE ctid >= '(130,0)' AND ctid < '(140,0)'")
    incremental = back_up(walc, primary, "--incremental=scan")
    hot = Outline(archive, incremental).hot()
    assert hot[0] == (table, 384, 128) and (table, 128, 128) in hot and (table, 256, 128) not in hot
    assert Outline(archive, walc("merge", incremental, "--json").json["backup_name"]).hot() == hot


@pytest.mark.may_skip
def test_pages_in_the_page_cache_are_hot(primary, walc, archive):
    with tempfile.TemporaryDirectory(dir=DISK) as location:
        primary.sql(f"CREATE TABLESPACE on_disk LOCATION '{location}'")
        table = file_of(add_rows(primary, options="TABLESPACE on_disk"), "t").with_name("99999")
        with open(table, "w+b", buffering=0) as file:
            file.write(bytes(16 * MIB))
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            try:
                os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
                pytest.skip("this file system keeps its files in memory")
            except BlockingIOError:
                os.pread(file.fileno(), MIB, 5 * MIB)
                os.pread(file.fileno(), MIB // 2, 9 * MIB)
        hot = Outline(archive, back_up(walc, primary)).hot()
        primary.stop()
    assert [first for path, first, _ in hot if path.endswith("/99999")][:2] == [5 * 128, 9 * 128]
