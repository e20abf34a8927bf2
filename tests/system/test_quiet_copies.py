"""A copy, a branch or a promoted clone runs none of production's workers, and has its own log and memory."""

from support import processes
from support.backups import add_rows, back_up
from support.recovery import start_options
from support.waiting import wait_until


def workers_of(server):
    """The worker has no database, so only the list of processes shows it."""
    children = open(f"/proc/{server.pid}/task/{server.pid}/children").read().split()
    return [pid for pid in children if "autoprewarm" in processes.proc_file(pid, "cmdline")]


def test_no_kind_of_copy_disturbs_production(cluster, clusters, walc, workdir, postgres):
    logs = workdir / "production's logs"
    logs.mkdir()
    cluster.configure(shared_preload_libraries="pg_stat_statements,pg_prewarm", logging_collector="on",
                      log_directory=logs, log_filename="server.log").restart()
    wait_until(lambda: workers_of(cluster), "production's worker")
    cluster.configure(shared_buffers="512GB", work_mem="64GB", huge_pages="on")
    back_up(walc, add_rows(cluster))

    def made_by(*command):
        data = workdir / command[0]
        result = walc(*command, data, *start_options(postgres), on=cluster)
        assert "background workers of pg_prewarm" in result.stdout and "not 512GB" in result.stdout
        return clusters.adopt(data)

    paused = clusters.restore(walc, "--to-consistent", "--pause")
    assert workers_of(paused) == []
    paused.sql("SELECT pg_wal_replay_resume()")
    paused.wait_for_promotion()
    others = made_by("restore", "--as-copy"), made_by("branch", "create", "b"), made_by("clone", "--promote")
    for copy in paused, *others:
        assert copy.fingerprint() == cluster.fingerprint() and workers_of(copy) == []
        assert "pg_stat_statements" in copy.value("SHOW shared_preload_libraries")
        assert copy.value("SELECT pg_size_bytes(current_setting('shared_buffers'))") <= 4 << 30
        assert "ready to accept" in (copy.data / "log/server.log").read_text()
        copy.stop()
    assert (logs / "server.log").read_text().count("ready to accept") == 1


def test_what_the_user_sets_outranks_the_quiet_and_a_branch_keeps_it(cluster, clusters, walc, workdir, postgres):
    cluster.configure(shared_preload_libraries="pg_prewarm")
    back_up(walc, add_rows(cluster))
    walc("branch", "create", "b", workdir / "branch", "--set", "max_worker_processes=4", *start_options(postgres))
    branch = clusters.adopt(workdir / "branch")
    wait_until(lambda: workers_of(branch), "the branch's worker")

    walc("backup-push", branch.data, "--branch", "b", on=branch)
    branch.stop()
    rebuilt = clusters.restore(walc, "--branch", "b")
    wait_until(lambda: workers_of(rebuilt), "the rebuilt branch's worker")


def test_init_lists_the_quiet_settings_that_a_copy_keeps(cluster, clusters, walc, new_archive, workdir):
    cluster.configure(shared_preload_libraries="pg_prewarm", work_mem="64GB")
    back_up(walc, add_rows(cluster))
    copy = clusters.restore(walc, "--as-copy")
    init = ("init", "--config", workdir / "own.conf")
    own = walc.using(new_archive())
    said = own(*init, on=copy).stdout
    assert "max_worker_processes = '0'" in said and "subscriptions are off" in said and "ALTER SYSTEM RESET" in said

    quiet = own(*init, "--json", on=copy).json["quiet_settings"]
    assert quiet.keys() >= {"max_worker_processes", "max_logical_replication_workers", "work_mem", "huge_pages"}
    for name in quiet:
        copy.sql(f"ALTER SYSTEM RESET {name}")
    copy.restart()
    wait_until(lambda: workers_of(copy), "the new cluster's worker")
    assert copy.value("SHOW max_logical_replication_workers") != "0"
    # This one is production's own, which nothing in the file shows; so it comes with a caution.
    assert list(own(*init, "--json", on=copy).json["quiet_settings"]) == ["shared_preload_libraries"]
    assert "do not reset it" in own(*init, on=copy).stdout


def test_init_takes_no_setting_of_an_ordinary_server_for_a_quiet_one(walc, clusters):
    cluster = clusters.new().start()
    cluster.sql("ALTER SYSTEM SET huge_pages = off")
    assert walc("init", "--json", on=cluster).json["quiet_settings"] == {}
