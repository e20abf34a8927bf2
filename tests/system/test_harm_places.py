"""A restore changes only the places that are proved to be its directory's own."""

import os
import shutil

from support.backups import add_rows, back_up
from support.namespaces import in_container, needs_namespaces
from support.processes import run
from support.recovery import contents, start_options
from support.waiting import wait_until


def stop_with_all_archived(cluster):
    cluster.archive_wal()
    expected = cluster.fingerprint()
    cluster.stop()
    return expected


def test_an_abandoned_directory_does_not_own_its_successors_tablespace(primary, clusters, walc, workdir):
    location = primary.create_tablespace("fast")
    back_up(walc, add_rows(primary, options="TABLESPACE fast"))
    stop_with_all_archived(primary)
    [folder] = (path for path in location.iterdir() if path.is_dir())
    run("cp", "-a", primary.data, workdir / "twin")

    def refusal(directory):
        return walc("restore", directory, "--delta", "--standby", expect=1).stderr

    # A rename keeps the proof, and a copy does not get it.
    assert f'the data directory "{primary.data}" uses it' in refusal(workdir / "twin")
    old = primary.data.rename(workdir / "old")
    assert "nothing shows that it belongs" in refusal(workdir / "twin")
    walc("restore", old, "--delta", "--standby", "--dry-run")

    # A server that wal-c never met leaves traces.
    table = next(folder.glob("*/[0-9]*"))
    with open(table):
        assert "open" in refusal(old)
    os.utime(table, (0, table.stat().st_mtime + 3600))
    assert "after this directory's server had stopped" in refusal(old)

    shutil.rmtree(folder)
    production = clusters.restore(walc, name="production")
    expected = add_rows(production).fingerprint()
    assert f'the server that runs in "{production.data}"' in refusal(old)
    production.stop()
    before = contents(location)
    assert f'the data directory "{production.data}" uses it' in refusal(old)
    assert "exists already" in walc("backup-fetch", old, "LATEST", "--delta", expect=1).stderr
    add_rows(clusters.restore(walc, "--delta", "--to-consistent", name="old")).stop()
    assert contents(location) == before and production.start().fingerprint() == expected


def test_nothing_changes_through_a_link_or_inside_another_server(primary, clusters, walc, workdir):
    location = primary.create_tablespace("fast")
    back_up(walc, add_rows(add_rows(primary, options="TABLESPACE fast"), "plain"))
    expected = stop_with_all_archived(primary)
    [folder] = (path for path in location.iterdir() if path.is_dir())
    (primary.data / "log").mkdir()
    (primary.data / "log/startup.log").write_text("production's")
    (primary.data / "pg_wal").rename(wal := workdir / "wal")
    (primary.data / "pg_wal").symlink_to(wal)
    before = [contents(path) for path in (primary.data, location, wal)]

    (workdir / "door").symlink_to(primary.data / "pg_twophase")
    for inside, what in ((primary.data / "copy", "data directory"), (workdir / "door", "data directory"),
                         (folder / "copy", "tablespace"), (wal / "copy", "WAL directory")):
        new = workdir / "new"
        for options in ([inside], [new, "--wal-dir", inside], [new, "-T", f"{location}={inside}"]):
            assert f"another server's {what}" in walc("restore", *options, "--as-copy", expect=1).stderr

    links, snapshot = workdir / "links", workdir / "snapshot"
    links.mkdir(mode=0o700)
    for path in primary.data.iterdir():
        (links / path.name).symlink_to(path)
    run("cp", "-al", primary.data, snapshot)
    for directory in (links, snapshot):
        assert "is not empty" in walc("restore", directory, "--delta", "--as-copy", "--wal-dir", wal, expect=1).stderr
        copy = clusters.restore(walc, "--delta", "--as-copy", name=directory.name)
        assert copy.fingerprint() == expected
        add_rows(add_rows(copy), "plain").stop()
    assert [contents(path) for path in (primary.data, location, wal)] == before

    # What --delta would prune includes a running server's tablespace.
    (snapshot / "lodger").mkdir()
    primary.start().sql(f"CREATE TABLESPACE lodger LOCATION '{snapshot}/lodger'")
    assert "is using" in walc("restore", snapshot, "--delta", "--as-copy", expect=1).stderr


def fresh_volume(path):
    (path / "lost+found").mkdir(parents=True)
    (path / "lost+found").chmod(0)
    return path


def test_fresh_volumes_are_empty(primary, clusters, walc, workdir):
    back_up(walc, add_rows(primary))
    expected = stop_with_all_archived(primary)
    target = fresh_volume(workdir / "target")
    volumes = [target, *(fresh_volume(target / name) for name in ("pg_wal", "base"))]
    (target / "log").mkdir()
    for again in ([], ["--delta"]):
        restored = clusters.restore(walc, *again, name=target.name)
        assert restored.fingerprint() == expected
        back_up(walc, restored)
        walc("backup-push", on=restored)
        stop_with_all_archived(restored)
    assert all((volume / "lost+found").exists() for volume in volumes)


@needs_namespaces
def test_a_mounted_volume_must_be_empty_or_the_directorys_own(primary, clusters, walc, postgres, workdir):
    back_up(walc, add_rows(primary))
    expected = stop_with_all_archived(primary)
    target = workdir / "target"
    volumes = {target / name: fresh_volume(workdir / f"{name}-volume") for name in ("pg_wal", "global", "spare")}
    for point in volumes:
        point.mkdir(parents=True)
    mounted = in_container(walc, binds=volumes)
    mounted("restore", target, "--as-copy")

    for name in ("pg_wal", "base"):
        before = contents(primary.data / name)
        mistaken = in_container(walc, binds={**volumes, target / name: primary.data / name})
        assert f'mounted at "{target / name}"' in mistaken("restore", target, "--delta", "--as-copy", expect=1).stderr
        assert contents(primary.data / name) == before
    mounted("restore", target, "--delta", "--as-copy", *start_options(postgres))
    assert clusters.attach(target).fingerprint() == expected


def test_a_primary_comes_to_own_what_it_runs_on(primary, clusters, walc, workdir):
    primary.stop()
    (primary.data / "pg_wal").rename(wal := workdir / "wal")
    (primary.data / "pg_wal").symlink_to(wal)
    location = primary.start().create_tablespace("fast")
    # Over a connection, so that the watcher alone can leave the proof.
    walc("backup-push", on=add_rows(primary, options="TABLESPACE fast"))
    wait_until(lambda: list(location.glob("*.wal-c-owner")), "the watcher to note the tablespace")
    expected = add_rows(primary).fingerprint()
    primary.archive_wal()
    primary.lose_node()
    restored = clusters.restore(walc, "--delta", name=primary.data.name)
    assert restored.fingerprint() == expected and (restored.data / "pg_wal").resolve() == wal


def test_a_tablespace_belongs_to_the_directory_that_last_ran_on_it(primary, clusters, walc, workdir):
    primary.create_tablespace("fast")
    back_up(walc, add_rows(primary, options="TABLESPACE fast"))
    primary.lose_node()
    run("cp", "-a", primary.data, workdir / "new")
    successor = clusters.adopt(workdir / "new", primary.env).start()
    back_up(walc, add_rows(successor))
    successor.stop()
    successor.data.rename(workdir / "renamed")
    assert "exists already" in walc("restore", primary.data, "--delta", "--standby", "--dry-run", expect=1).stderr


def test_a_server_that_outlived_a_killed_delta_is_no_unfinished_restore(primary, walc):
    back_up(walc, add_rows(primary))
    primary.stop()
    (primary.data / "wal-c.restoring").write_text(str(primary.data))
    assert "is not empty" in walc("restore", primary.data, "--to-consistent", expect=1).stderr
    walc("restore", primary.data, "--delta")


def test_delta_reuses_a_tablespace_that_has_moved_with_its_directory(primary, clusters, walc, workdir):
    (primary.data / "inside").mkdir()
    primary.sql(f"CREATE TABLESPACE inside LOCATION '{primary.data}/inside'")
    back_up(walc, add_rows(primary, options="TABLESPACE inside"))
    expected = stop_with_all_archived(primary)
    primary.data.rename(workdir / "moved")
    assert clusters.restore(walc, "--delta", name="moved").fingerprint() == expected
