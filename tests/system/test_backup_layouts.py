"""Data directories as people really have them: links, tablespaces, odd names and outside configuration."""

import os
import shutil

import pytest

from support.archive import unzstd
from support.backups import BACKUPS, add_rows, back_up, backup_names, file_of, lose
from support.marks import on_all_versions, on_versions
from support.processes import open_files, run
from support.waiting import wait_until


def move_and_link(path, target):
    shutil.move(path, target)
    path.symlink_to(target)


def test_links_are_resolved(clusters, walc, workdir):
    cluster = clusters.new().archive_with(walc)
    disk = workdir / "disk"
    disk.mkdir()
    for name in ("pg_wal", "pg_hba.conf", "pg_xact"):
        move_and_link(cluster.data / name, disk / name)
    (cluster.data / "stale").symlink_to("/nonexistent")
    move_and_link(cluster.data, disk / "data")
    add_rows(cluster.start())
    assert 'stale", a link to nothing' in walc("backup-push", cluster.data, on=cluster).stderr
    expected = lose(cluster)
    shutil.rmtree(disk)

    restored = clusters.restore(walc)
    assert restored.fingerprint() == expected
    assert [path for path in restored.data.rglob("*") if path.is_symlink()] == []


@pytest.mark.parametrize("name", ["pg_twophase", "base/1/12345"])
def test_a_link_to_missing_data_fails_the_backup(cluster, walc, name):
    # As where the backup runs in a container that lacks one of the server's volumes.
    if (cluster.data / name).exists():
        (cluster.data / name).rename(cluster.data / "pg_hidden")
    cluster.data.joinpath(name).symlink_to("/proc/self/cwd/pg_hidden")
    assert f'{name}": No such file' in walc("backup-push", cluster.data, on=cluster, expect=1).stderr
    assert backup_names(walc) == []


def test_a_link_that_leads_back_up_is_an_error(cluster, walc):
    (cluster.data / "base/loop").symlink_to(cluster.data)
    assert "a directory that contains it" in walc("backup-push", cluster.data, on=cluster, expect=1).stderr


@on_all_versions
def test_tablespaces_come_back_in_their_places(cluster, clusters, walc, workdir):
    location = workdir / 'a "b" \\ $pace %p'
    location.mkdir()
    cluster.sql(f"CREATE TABLESPACE odd LOCATION '{location}'")
    (location / "PG_9.6_201608131").mkdir()
    cluster.create_tablespace("unused")
    back_up(walc, add_rows(cluster, options="TABLESPACE odd"))
    expected = lose(add_rows(cluster))

    restored = clusters.restore(walc)
    assert restored.fingerprint() == expected
    assert location in file_of(restored, "t").resolve().parents
    assert len(os.listdir(location)) == 2 and not list(location.rglob("wal-c*"))
    add_rows(restored, "more", options="TABLESPACE unused").assert_intact()


def test_a_tablespace_in_use_is_not_overwritten(cluster, walc, workdir):
    cluster.create_tablespace("far")
    back_up(walc, add_rows(cluster, options="TABLESPACE far"))
    add_rows(cluster).sql("CHECKPOINT")
    before = file_of(cluster, "t").read_bytes()
    assert "-T " in walc("restore", workdir / "copy", "--standby", expect=1).stderr
    assert file_of(cluster, "t").read_bytes() == before and not (workdir / "copy").exists()


@on_versions(15, 18)
def test_tablespaces_inside_the_data_directory_come_back(cluster, clusters, walc):
    (cluster.data / "inner").mkdir()
    cluster.sql(f"CREATE TABLESPACE nested LOCATION '{cluster.data}/inner'")
    cluster.sql("SET allow_in_place_tablespaces = on", "CREATE TABLESPACE in_place LOCATION ''")
    add_rows(cluster, "a", options="TABLESPACE nested")
    back_up(walc, add_rows(cluster, "b", options="TABLESPACE in_place"))
    expected = lose(add_rows(cluster, "b"))
    assert clusters.restore(walc, name=cluster.data.name).fingerprint() == expected


def test_long_and_odd_names_survive_both_ways_of_unpacking(cluster, walc, archive, workdir):
    names = [b"x" * 99, b"y" * 100, b"z" * 255, b"-rf"]
    names += [b"a b'\"$%\\*", b"line\nbreak", b"caf\xc3\xa9", b"\xff\xfe"]
    deep = cluster.data.joinpath("extra", *["d" * 200] * 6)
    deep.mkdir(parents=True)
    (deep / "empty").mkdir()
    for folder in (cluster.data / "extra", deep):
        for number, name in enumerate(names):
            (folder / os.fsdecode(name)).write_bytes(os.urandom(number * 4096 + number % 2))
    for size in ((1 << 20) - 512, 1 << 20, (1 << 20) + 1):
        (deep / str(size)).write_bytes(os.urandom(size))
    name = back_up(walc, cluster)

    walc("backup-fetch", workdir / "fetched", name)
    (workdir / "by-hand").mkdir()
    part = archive.get(f"{BACKUPS}{name}/tar_partitions/part_001.tar.zst")
    (workdir / "part.tar").write_bytes(unzstd(part))
    run("tar", "-xf", workdir / "part.tar", "-C", workdir / "by-hand")
    for copy in ("fetched", "by-hand"):
        run("diff", "-r", cluster.data / "extra", workdir / copy / "extra")


def test_names_that_json_spells_alike_stay_apart(primary, walc, workdir):
    """A chain with a link in lzma is read by its lists of files, as WAL-G's are."""
    (folder := primary.data / "latin1").mkdir()
    paths = [folder / os.fsdecode(b"caf" + letter) for letter in (b"\xe8", b"\xe9")]
    for path in paths:
        path.write_bytes(os.urandom(100))
    back_up(walc, primary)
    paths[0].write_text("changed")
    walc("backup-fetch", workdir / "fetched", back_up(walc, primary, "--incremental", "--compression=lzma"))
    run("diff", "-r", folder, workdir / "fetched/latin1")


@pytest.mark.thorough
def test_more_files_than_one_part_holds(cluster, walc, archive, workdir):
    (cluster.data / "many").mkdir()
    for number in range(20_000):
        (cluster.data / f"many/{number}").write_text(str(number))
    name = back_up(walc, cluster, preexec_fn=open_files(512))
    assert f"{BACKUPS}{name}/tar_partitions/part_002.tar.zst" in archive
    # Many writers outrun the threads that sync, and what waits for those is open.
    slow = walc.with_library("slow_sync.c")
    slow("backup-fetch", workdir / "fetched", name, "--jobs=256", "--memory=3GB", preexec_fn=open_files(1024))
    run("diff", "-r", cluster.data / "many", workdir / "fetched/many")


def test_an_old_recovery_target_does_not_cut_the_next_recovery_short(cluster, clusters, walc):
    cluster.configure(recovery_target="immediate", recovery_target_action="promote")
    back_up(walc, add_rows(cluster))
    expected = lose(add_rows(cluster))
    assert clusters.restore(walc).fingerprint() == expected


def start_as_debian_does(cluster, etc):
    (etc / "conf.d").mkdir(parents=True)
    for name in ("postgresql.conf", "pg_hba.conf", "pg_ident.conf"):
        shutil.move(cluster.data / name, etc)
    with open(etc / "postgresql.conf", "a") as file:
        file.write(f"data_directory = '{cluster.data}'\nhba_file = '{etc}/pg_hba.conf'\n"
                   f"external_pid_file = '{etc}/main.pid'\ninclude_dir = 'conf.d'\n")
    (etc / "conf.d/10-tuning.conf").write_text("work_mem = 7MB\ninclude '../paths.conf'\n")
    (etc / "conf.d/20-site.conf").write_text("cluster_name = 'main'")
    (etc / "pg_hba.conf").write_text("local all @admins trust\n")
    (etc / "admins").write_text("postgres\n")
    (etc / "paths.conf").write_text(f"ident_file '{etc}/pg_ident.conf'\n")
    cluster.tool("pg_ctl", "start", "-w", "-D", cluster.data, "-l", cluster.log_path,
                 "-o", f"-c config_file={etc}/postgresql.conf")
    return add_rows(cluster)


def assert_runs_on_its_own_files(restored):
    for setting in ("data_directory", "config_file", "hba_file", "ident_file"):
        assert restored.value(f"SHOW {setting}").startswith(str(restored.data))


@on_versions(13, 18)
def test_configuration_outside_the_data_directory_comes_back(clusters, walc, workdir):
    cluster = start_as_debian_does(clusters.new().archive_with(walc), workdir / "etc")
    back_up(walc, cluster)
    expected = lose(cluster)
    shutil.rmtree(workdir / "etc")

    restored = clusters.restore(walc)
    assert restored.fingerprint() == expected
    assert (restored.value("SHOW work_mem"), restored.value("SHOW cluster_name")) == ("7MB", "main")
    assert_runs_on_its_own_files(restored)


def test_a_copy_beside_a_debian_server_keeps_off_its_files(clusters, walc, workdir):
    cluster = start_as_debian_does(clusters.new().archive_with(walc), workdir / "etc")
    (workdir / "etc/paths.conf").unlink()
    assert "paths.conf" in walc("backup-push", cluster.data, on=cluster).stderr
    expected = cluster.fingerprint()
    copy = clusters.restore(walc, "--as-copy")
    assert copy.fingerprint() == expected and copy.value("SHOW cluster_name") == "main"
    assert_runs_on_its_own_files(copy)
    assert (workdir / "etc/main.pid").read_text().split() == [str(cluster.pid)]

    walc("backup-fetch", workdir / "fetched", "LATEST")
    fetched = clusters.adopt(workdir / "fetched").configure(archive_mode=False)
    assert_runs_on_its_own_files(fetched.recover_with(walc))


@pytest.mark.parametrize("line", [
    "include '{data}/extra.conf'",
    "include '../{data.name}/extra.conf'",
    "include 'extra.conf'\ninclude_dir '{data.parent}/empty.d'",
    "include 'extra.conf'\ndata_directory = '{data}'",
])
@pytest.mark.thorough
def test_configuration_that_names_the_old_place_still_starts(clusters, walc, workdir, line):
    cluster = clusters.new().archive_with(walc)
    (workdir / "empty.d").mkdir()
    (cluster.data / "extra.conf").write_text("work_mem = 7MB\n")
    with open(cluster.data / "postgresql.conf", "a") as file:
        file.write(line.format(data=cluster.data) + "\n")
    back_up(walc, add_rows(cluster.start()))
    expected = lose(cluster)
    (workdir / "empty.d").rmdir()
    restored = clusters.restore(walc)
    assert restored.fingerprint() == expected and restored.value("SHOW work_mem") == "7MB"
    if "data_directory" in line:
        walc("backup-fetch", workdir / "fetched", "LATEST")
        fetched = clusters.adopt(workdir / "fetched").configure(archive_mode=False)
        assert fetched.recover_with(walc).value("SHOW data_directory") == str(fetched.data)


@pytest.mark.parametrize("place", ["inside", "outside"])
def test_an_included_file_does_not_lead_a_fetched_copy_to_the_old_files(clusters, walc, workdir, place):
    cluster = clusters.new(wal_segsize=1).archive_with(walc)
    included = "paths.conf" if place == "inside" else workdir / "paths.conf"
    (cluster.data / included).write_text(lines := f"data_directory = '{cluster.data}'\nwork_mem = 7MB\n")
    with open(cluster.data / "postgresql.conf", "a") as file:
        file.write(f"include '{included}'\n")
    walc("backup-fetch", workdir / "fetched", back_up(walc, cluster.start()))
    for name, value in (("data_directory", workdir / "fetched"), ("work_mem", 7168)):
        assert cluster.tool("postgres", "-D", workdir / "fetched", "-C", name).stdout == f"{value}\n"
    assert (cluster.data / included).read_text() == lines


def test_a_lost_certificate_does_not_keep_the_server_down(cluster, clusters, walc, workdir):
    with open(cluster.data / "postgresql.conf", "a") as file:
        file.write(f"ssl = on\nssl_cert_file = '{workdir}/lost.pem'\n")
    back_up(walc, add_rows(cluster))
    expected = lose(cluster)
    assert "Repaired ssl" in walc("restore", workdir / "restored").stdout
    restored = clusters.adopt(workdir / "restored").start()
    restored.wait_for_promotion()
    assert restored.fingerprint() == expected


def test_a_data_directory_with_a_newline_needs_a_connection(clusters, walc, workdir):
    cluster = clusters.new(wal_segsize=1).archive_with(walc)
    cluster.data = cluster.data.rename(workdir / "two\nlines")
    cluster.tool("pg_ctl", "start", "-W", "-D", cluster.data, "-l", cluster.log_path)
    wait_until(lambda: "ready to accept" in cluster.log)
    assert "garbles postmaster.pid" in walc("backup-push", cluster.data, on=add_rows(cluster), expect=1).stderr
    walc("backup-push", on=cluster)
    expected = lose(cluster)
    assert clusters.restore(walc).fingerprint() == expected
