"""What `undo` and its script say to somebody who has slipped."""

from support.backups import back_up
from support.undoing import commit, run_script, undo_arguments, write_script


def test_a_second_run_is_recognized_and_names_are_readable(primary, walc):
    primary.sql("CREATE DATABASE old TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")
    primary.sql(r'CREATE TABLE U&"gr\00F6\00DFe" (id int PRIMARY KEY)', "CREATE TABLE t (id int PRIMARY KEY)",
                r'INSERT INTO U&"gr\00F6\00DFe" VALUES (1)', "INSERT INTO t VALUES (1), (2)", db="old")
    back_up(walc, primary)
    assert " --xid: 0" in walc(*undo_arguments(walc, primary, 0), expect=1).stderr

    named = write_script(walc, primary, commit(primary, r'DELETE FROM U&"gr\00F6\00DFe"', db="old"), "--json")
    assert named.json["undone"] == ['public."größe": inserts 1 deleted row']
    run_script(primary, named.script, db="old")

    script = write_script(walc, primary, commit(primary, "DELETE FROM t", db="old")).script
    primary.sql("INSERT INTO t VALUES (1)", db="old")
    assert "skip_conflicts=on" in run_script(primary, script, db="old", stops=True)
    run_script(primary, script, "skip_conflicts", db="old")
    assert "Has this script run before?" in run_script(primary, script, db="old", stops=True)


def test_a_forgotten_option_is_named(walc):
    assert "--xid is missing" in walc("undo", "--output", "undo.sql", expect=1).stderr
    assert "--output is missing" in walc("extract", "--table", "orders", expect=1).stderr
    assert "--xid" in walc("undo", "--help").stdout
