"""Where a branch's --after-start script begins, and what its failures advise."""

import pytest

from support.backups import back_up


@pytest.mark.thorough
def test_the_script_begins_in_the_database_that_the_variable_names(primary, clusters, walc, workdir):
    primary.sql("CREATE DATABASE shop")
    primary.sql("CREATE TABLE people AS SELECT 'secret' AS email", db="shop")
    back_up(walc, primary)
    (script := workdir / "mask.sql").write_text("SELECT 1 / 0;")
    options = ["--after-start", script, "--pg-bin", primary.postgres.bin]
    create = ["branch", "create", "dev", workdir / "dev", "--thin", *options, "--listen-port"]

    taken = walc(*create, primary.port, expect=1).stderr
    assert "--listen-port auto" in taken and "without --start" not in taken
    assert 'in database "shop"' in walc(*create, "auto", env={"PGDATABASE": "shop"}, expect=1).stderr
    assert "wal-c branch reset dev" in walc(*create, "auto", expect=1).stderr

    script.write_text("UPDATE people SET email = 'masked';")
    walc("branch", "reset", "dev", *options, "--confirm")
    server = clusters.attach(workdir / "dev", walc.env)
    server.socket_dir = primary.socket_dir
    assert server.sql("TABLE people", db="shop") == [("masked",)]
