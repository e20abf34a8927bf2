"""backup-fetch --restore-only and --mask."""

import shutil

import psycopg2
import pytest

from support.backups import add_rows, back_up, file_of
from support.marks import on_versions
from support.wal_g import KEY, load_recorded


def files_in(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()}


@on_versions(18)
def test_only_what_is_named_comes_back_and_never_passes_for_the_cluster(primary, clusters, walc, archive, workdir):
    primary.create_tablespace("space")
    databases = ["shop", "a, b", "other"]
    for database in databases:
        primary.sql(f'CREATE DATABASE "{database}"')
        for table in ["orders", "orders_old", '"Big One"', "unwanted"]:
            primary.sql(
                f"CREATE TABLE {table} (id serial PRIMARY KEY, body text) TABLESPACE space",
                f"INSERT INTO {table} (body) SELECT string_agg(md5(n::text), '') FROM generate_series(1, 999) n",
                db=database,
            )
        primary.sql("VACUUM FULL pg_rewrite, pg_namespace", db=database)
    back_up(walc, add_rows(primary))
    for database in databases:
        primary.sql("INSERT INTO orders (body) VALUES ('incremental')", db=database)
    back_up(walc, primary, "--incremental")
    for database in databases:
        primary.sql("INSERT INTO orders (body) VALUES ('replayed')", "VACUUM orders", db=database)
    primary.archive_wal()
    expected, stored = primary.fingerprint(), archive.list()

    for wish, complaint in [("shoq", "no database named"), ("shop/absent", '"public.absent"'), ("shop,", "is not")]:
        assert complaint in walc("backup-fetch", "refused", "LATEST", "--restore-only", wish, expect=1).stderr
    assert not (workdir / "refused").exists()

    [space] = (link.resolve() for link in (primary.data / "pg_tblspc").iterdir())
    wishes = ['--restore-only=shop/ord*, "a, b"', "--restore-only=sh*/public/Big One", f"-T{space}={workdir}/moved"]
    fetched = walc("backup-fetch", "part", "LATEST", "--json", *wishes)
    assert fetched.json["partial"] and "not the whole cluster" in fetched.stderr
    listed = (workdir / "part/wal-c.partial").read_text().splitlines()
    assert [line for line in listed if line.startswith(("shop", "a, b"))] == ["shop/public.unwanted"]
    assert "other/public.orders" in listed

    part = clusters.adopt(workdir / "part").recover_with(walc)
    rows = "SELECT id, md5(body) FROM {} WHERE id > 0 ORDER BY id"
    for database, table in [("shop", "orders"), ("shop", '"Big One"'), ("a, b", "unwanted"), ("postgres", "t")]:
        assert part.sql(rows.format(table), db=database) == primary.sql(rows.format(table), db=database)
    part.sql("INSERT INTO orders (body) VALUES ('its index and sequence work')", db="shop")
    for database in ["shop", "other"]:
        with pytest.raises(psycopg2.Error, match="could not open file"):
            part.sql("TABLE unwanted", db=database)
    part.sql("DROP TABLE unwanted", db="shop")
    part.sql("DROP DATABASE other")
    assert part.value("SHOW archive_mode") == "off"
    assert "is a copy" in walc("backup-push", part.data, "--with-wal", on=part, expect=1).stderr
    assert "is a copy" in walc("wal-push", part.data / "pg_wal/00000002.history", expect=1).stderr

    whole = walc("backup-fetch", "whole", "LATEST", "--json", "--restore-only=*", f"-T{space}={workdir}/all")
    assert not whole.json["partial"] and "a copy all the same" in whole.stderr
    assert "archive_mode = 'off'" in (workdir / "whole/postgresql.auto.conf").read_text()
    history = shutil.copy(part.data / "pg_wal/00000002.history", workdir / "whole/pg_wal")
    assert "is a copy" in walc("wal-push", history, expect=1).stderr

    table = file_of(primary, "t").relative_to(primary.data)
    masked = walc("backup-fetch", "masked", "LATEST", "--mask", f"base/*/{table.name}")
    assert "ONLY A PART" in masked.stdout and files_in(workdir / "masked") == {str(table), "wal-c.restoring"}
    assert (workdir / "masked" / table).stat().st_size == file_of(primary, "t").stat().st_size
    walc("backup-fetch", "control", "LATEST", "--mask", "global/pg_control")
    assert files_in(workdir / "control") == {"global/pg_control"}
    assert "no file" in walc("backup-fetch", "none", "LATEST", "--mask", "pg_control", expect=1).stderr
    part.stop()
    assert "is not empty" in walc("backup-fetch", "part", "LATEST", "--delta", "--mask=*", expect=1).stderr

    # None of this counts as having read the backup, or has harmed its source.
    assert [key for key in archive.list() if key not in stored and "wal_005" not in key] == []
    assert primary.fingerprint() == expected


def test_a_mask_takes_files_out_of_a_chain_of_wal_gs(walc, archive, workdir):
    walc = walc.with_env(**KEY)
    load_recorded(archive)
    assert not walc("backup-fetch", "whole", "LATEST", "--json").json["partial"]
    walc("backup-fetch", "some", "LATEST", "--mask", "base/*/12[0-9]*")
    files = files_in(workdir / "some") - {"wal-c.restoring"}
    assert files == {str(path.relative_to(workdir / "whole")) for path in workdir.glob("whole/base/*/12[0-9]*")}
    assert files and all((workdir / "some" / f).read_bytes() == (workdir / "whole" / f).read_bytes() for f in files)
