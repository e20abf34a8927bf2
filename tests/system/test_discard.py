"""`discard` removes a copy or a branch's server with all that is its own, and nothing else."""

import os
import shutil
import signal

import pytest

from support.backups import FIRST_PART, Gate, add_rows, back_up
from support.marks import on_s3
from support.processes import is_alive, run
from support.recovery import contents, create_branch, start_options


@pytest.fixture
def source(primary, walc):
    """Backed up, with a table in the tablespace at `source.apart`."""
    primary.apart = primary.create_tablespace("apart")
    back_up(walc, add_rows(primary, options="TABLESPACE apart"))
    return primary


@pytest.fixture
def discard(bare_walc, workdir):
    """Runs with no archive, and requires the server and the directory to be gone."""
    def run_discard(server, *options):
        pid = server.pid
        result = bare_walc("discard", server.data, "--json", *options).json
        assert not server.data.exists() and not (pid and is_alive(pid))
        return result

    return run_discard


def refusal(walc, directory, *options):
    """Not even the option that gives something up may help."""
    stderr = walc("discard", directory, "--give-up-wal", *options, expect=1).stderr
    assert directory.exists()
    return stderr


@pytest.mark.thorough
def test_copies_go_with_their_tablespaces_and_wal(source, clusters, walc, bare_walc, discard, postgres, workdir):
    expected, before = source.fingerprint(), set(workdir.iterdir())
    outside = ["-T", f"{source.apart}={workdir}/moved", "--wal-dir", workdir / "wal"]
    copy = clusters.restore(walc, "--as-copy", *outside)
    later = copy.create_tablespace("later")
    (keepsake := later / "notes").write_text("somebody's")
    assert len(bare_walc("discard", copy.data, "--dry-run", "--json").json["outside"]) == 3 and copy.pid
    assert discard(copy)["was_running"] and list(later.iterdir()) == [keepsake]
    shutil.rmtree(later)

    discard(clusters.restore(walc, "--to-consistent", "--pause", *outside))
    walc("clone", workdir / "clone", "--promote", *outside, *start_options(postgres), on=source)
    discard(clusters.adopt(workdir / "clone"))
    walc("restore", workdir / "unstarted", "--as-copy", *outside)
    assert not discard(clusters.attach((workdir / "unstarted").rename(workdir / "renamed")))["was_running"]

    assert not [path for path in set(workdir.iterdir()) - before if path.is_dir()]
    assert source.fingerprint() == expected


def test_all_else_is_refused(source, clusters, walc, bare_walc, new_archive, discard, workdir):
    def apart(name):
        return "-T", f"{source.apart}={workdir}/{name}-apart"

    assert "did not make" in refusal(walc, source.data) and "did not make" in refusal(walc, workdir)
    assert "No such file" in walc("discard", workdir / "absent", expect=1).stderr
    walc("backup-fetch", workdir / "fetched", "LATEST", *apart("fetched"))
    assert "did not make" in refusal(walc, workdir / "fetched")
    walc("restore", workdir / "standby", "--standby", *apart("standby"))
    assert "or its standby" in refusal(walc, workdir / "standby")

    copy = clusters.restore(walc, "--as-copy", *apart("copy"))
    copy.tool("pg_basebackup", "-D", workdir / "based", "-c", "fast", "--no-sync",
              "-T", f"{workdir}/copy-apart={workdir}/based-apart")
    copy.stop()
    run("cp", "-a", copy.data, workdir / "copied")
    for name in ("based", "copied"):
        assert "not by wal-c" in refusal(walc, workdir / name)
    shutil.rmtree(workdir / "copied")

    (signal_file := copy.data / "standby.signal").touch()
    assert "is a standby" in refusal(walc, copy.data)
    signal_file.unlink()
    assert "set up to archive" in refusal(walc, copy.configure(archive_mode="on", archive_command="true").data)
    copy.configure(archive_mode="off", archive_command="")

    (link := copy.data / "pg_tblspc/99999").symlink_to(source.apart)
    files = contents(source.apart)
    assert "may be another server's" in refusal(walc, copy.data) and contents(source.apart) == files
    link.unlink()

    walc("discard", copy.data, "--dry-run")
    bare_walc.using(new_archive())("init", "--config", workdir / "own.conf", on=copy.start())
    assert "not marked as a copy" in refusal(walc, copy.configure(archive_mode="off").data)
    assert copy.pid

    # A copy that is rebuilt as the cluster is the cluster.
    reused = clusters.restore(walc, "--as-copy", *apart("reused"))
    reused.stop()
    source.stop()
    walc("restore", reused.data, "--delta", *apart("reused"))
    assert "is the cluster" in refusal(walc, reused.data)


@pytest.mark.may_skip
def test_a_server_that_cannot_be_seen_is_refused(source, clusters, walc):
    copy = clusters.restore(walc, "--as-copy", "-T", f"{source.apart}={source.apart}-copy")
    sidecar = ["unshare", "-U", "--map-current-user", "--keep-caps", "-pf", "--mount-proc"]
    if run(*sidecar, "true", expect=None).returncode != 0:
        pytest.skip("there are no PID namespaces")
    run(*sidecar, walc.binary, "discard", copy.data, env=walc.env, expect=1)
    assert copy.fingerprint() == source.fingerprint()


def test_a_branchs_last_commits_reach_its_archive_first(primary, clusters, walc, discard):
    back_up(walc, add_rows(primary))
    branch = add_rows(create_branch(walc, clusters, "staging"))
    expected = branch.fingerprint()
    assert discard(branch)["branch"] == "staging"
    rebuilt = clusters.restore(walc, "--branch", "staging")
    assert rebuilt.fingerprint() == expected

    command = rebuilt.value("SHOW archive_command")
    assert "elsewhere" in refusal(walc, rebuilt.configure(archive_command="true").data)
    add_rows(rebuilt.configure(archive_command=command)).stop("immediate")
    assert "--give-up-wal" in walc("discard", rebuilt.data, expect=1).stderr
    discard(rebuilt, "--give-up-wal")
    walc("branch", "delete", "staging", "--confirm")


@on_s3
@pytest.mark.thorough
def test_an_unfinished_restore_goes_and_an_interrupted_discard_goes_on(source, clusters, walc, archive, discard,
                                                                       workdir):
    def killed_restore(name, *options):
        with Gate(walc, archive, "GET", FIRST_PART) as gate:
            job = gate.reached_by(gate.walc.start("restore", workdir / name, *options,
                                                  "-T", f"{source.apart}={workdir}/{name}-apart"))
            assert "at work" in refusal(walc, workdir / name)
            job.signal(signal.SIGKILL)
            job.wait(expect=None)
        return clusters.attach(workdir / name)

    refusal(walc, killed_restore("standby", "--standby").data)
    discard(killed_restore("unfinished", "--as-copy"))
    assert not (workdir / "unfinished-apart").exists()

    copy = clusters.restore(walc, "--as-copy", "-T", f"{source.apart}={workdir}/copy-apart")
    (count := workdir / "count").touch()
    killed = walc.with_library("failing_files.c").with_env(FAULT_ERRNO=0, FAULT_COUNT=count, FAULT_MARK=os.devnull)
    kills = 0
    while copy.data.exists():
        count.write_bytes(bytes(8))
        # In small steps while the tablespace and the proofs go, and then in strides.
        stride = 6 if (copy.data / "wal-c.role").exists() and kills < 30 else 60
        kills += killed("discard", copy.data, env={"FAULT_AT": stride}, expect=(0, -signal.SIGKILL)).returncode != 0
    assert kills > 10 and not list(workdir.glob("copy-apart/*/*"))


@pytest.mark.may_skip
def test_mounted_volumes_are_emptied_and_stay(primary, walc, workdir):
    if run("unshare", "-Urm", "true", expect=None).returncode != 0:
        pytest.skip("there are no mount namespaces")
    back_up(walc, add_rows(primary))
    (data := workdir / "volume").mkdir()
    script = f"""mount -t tmpfs -o mode=700 none "$1" && mkdir "$1/pg_wal" && mount -t tmpfs none "$1/pg_wal" &&
        unshare --map-user={os.getuid()} sh -c '"$0" restore "$1" --as-copy >&2 && "$0" discard "$1" >&2' "$0" "$1" &&
        find "$1" -mindepth 1"""
    assert run("unshare", "-Urm", "sh", "-c", script, walc.binary, data, env=walc.env).stdout == f"{data}/pg_wal\n"


def test_a_copy_that_a_debian_cluster_has_adopted_is_refused(primary, walc, workdir):
    back_up(walc, primary)
    walc("restore", workdir / "copy", "--as-copy")
    (config := workdir / "etc/18/main").mkdir(parents=True)
    (config / "postgresql.conf").write_text(f"data_directory = '{workdir}/copy'\n")
    assert "pg_dropcluster" in refusal(walc.with_env(PG_CLUSTER_CONF_ROOT=workdir / "etc"), workdir / "copy")
