"""The resident worker makes the hooks faster, and whatever becomes of it they stay right."""

import os
import signal
import stat
from pathlib import Path

import pytest

from support import fault_proxy as faults
from support import processes
from support.archive import wal_key
from support.hooks import (
    PAGE, SEGMENT_KEY, Node, archived, archived_names, fill_archive, flipped, on_timeline, zstd,
)
from support.marks import on_both_stores, on_s3
from support.waiting import wait_until

WINDOW = 8
ALONE = "going without the worker"


@pytest.fixture
def walc(walc):
    return walc.with_env(WALC_LOG_LEVEL="debug")


@pytest.fixture
def proxied(walc, archive, proxy):
    return walc.using(archive.via(proxy.endpoint))


@pytest.fixture
def private_dir(sandbox):
    return sandbox.runtime_dir / f"wal-c-{os.getuid()}"


def the_worker(sandbox):
    [pid] = wait_until(sandbox.workers, "a worker")
    return pid


def open_files(pid):
    files = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        try:
            files.append(os.readlink(descriptor))
        except FileNotFoundError:
            pass
    return files


def cached(pid):
    return [file for file in open_files(pid) if file.endswith("(deleted)")]


def end(pid, number=signal.SIGTERM):
    processes.send(pid, number)
    wait_until(lambda: not processes.is_alive(pid), "the worker to end")


# Uploading ahead


@on_both_stores
def test_ready_segments_are_uploaded_ahead_and_their_status_is_left_alone(walc, wal, archive, sandbox):
    node = Node(walc, wal, ready=True)
    before = node.files()
    assert ALONE not in node.push(wal.names[0]).stderr
    wait_until(lambda: archived_names(archive) == wal.names[:WINDOW], "a window of segments")
    for name in wal.names[1:]:
        assert ALONE not in node.push(name).stderr
        assert archived(archive, name) == wal.read(name)
    assert node.files() == sorted([*before, "wal-c.archives"]) and len(sandbox.workers()) == 1


def test_a_segment_that_is_not_ready_is_not_uploaded(walc, wal, archive, sandbox):
    node = Node(walc, wal, ready=True)
    node.ready_file(wal.names[2]).unlink()
    node.push(wal.names[0])
    node.push(wal.names[1])
    end(the_worker(sandbox))
    assert archived_names(archive) == wal.names[:2]


@on_s3
def test_a_failure_in_the_middle_is_reported_for_that_segment_and_then_retried(proxied, proxy, wal, archive):
    node = Node(proxied, wal, ready=True)
    unlucky = wal.names[3]
    proxy.on("PUT", unlucky, faults.error(403, "AccessDenied"))
    for name in wal.names[:3]:
        node.push(name)
    for _ in range(2):
        assert "AccessDenied" in node.push(unlucky, expect=1).stderr
    wait_until(lambda: wal.names[WINDOW + 1] in archived_names(archive))
    assert unlucky not in archived_names(archive)
    # Any further, and readers would take the hole for a loss rather than for the end.
    assert wal.names[3 + WINDOW] not in archived_names(archive)
    proxy.clear()
    assert ALONE not in node.push(unlucky).stderr
    assert archived(archive, unlucky) == wal.read(unlucky)


def test_a_server_whose_segment_is_refused_uploads_no_later_ones(walc, wal, archive, sandbox):
    node = Node(walc, wal, ready=True)
    fill_archive(walc, wal, wal.names[:1])
    archive.put(wal_key(wal.names[1]), zstd(flipped(wal.read(wal.names[1]), 100)))
    node.push(wal.names[0])
    for _ in range(3):
        assert "different content" in node.push(wal.names[1], expect=1).stderr
    end(the_worker(sandbox))
    assert archived_names(archive) == wal.names[:2]


def test_an_upload_ahead_counts_only_for_the_same_bytes(walc, wal, archive):
    node = Node(walc, wal, ready=True)
    name = wal.names[1]
    node.push(wal.names[0])
    wait_until(lambda: name in archived_names(archive))
    refusal = node.push(name, flipped(wal.read(name), 2 * PAGE + 100), expect=1).stderr
    assert "stored other bytes" in refusal and archived(archive, name) == wal.read(name)


# Prefetching


@on_s3
def test_each_segment_is_downloaded_once_and_before_it_is_asked_for(proxied, proxy, walc, wal):
    fill_archive(walc, wal)
    node = Node(proxied, wal, empty=True)
    before = node.files()
    assert node.fetch(wal.names[0]) == wal.read(wal.names[0])
    wait_until(lambda: proxy.count("GET", wal.names[-1]), "the prefetch")
    for name in wal.names[1:]:
        assert node.fetch(name) == wal.read(name)
    assert [proxy.count("GET", name) for name in wal.names] == [1] * len(wal.names)
    assert node.files() == sorted([*before, "pg_wal/RECOVERYXLOG"])


@on_s3
def test_a_remembered_miss_does_not_hide_a_new_segment(proxied, proxy, walc, wal):
    fill_archive(walc, wal, wal.names[:1])
    node = Node(proxied, wal, empty=True)
    node.fetch(wal.names[0])
    wait_until(lambda: [request for request in proxy.seen("GET", wal.names[1]) if request.status == 404])
    fill_archive(walc, wal, wal.names[1:2])
    assert node.fetch(wal.names[1]) == wal.read(wal.names[1])
    node.fail_to_fetch(wal.names[2], expect=74)


@on_s3
def test_a_prefetcher_killed_half_way_leaves_nothing(proxied, proxy, walc, wal, sandbox, workdir):
    fill_archive(walc, wal, wal.names[:2])
    cache = workdir / "cache"
    node = Node(proxied.with_env(WALC_PREFETCH_DIR=cache), wal, empty=True)
    stalled = proxy.on("GET", wal.names[1], faults.stall_mid_body(), times=1)
    node.fetch(wal.names[0])
    wait_until(lambda: stalled.hits)
    waiting = node.start_fetch(wal.names[1])
    end(the_worker(sandbox), signal.SIGKILL)
    waiting.wait()
    assert node.fetched.read_bytes() == wal.read(wal.names[1]) and list(cache.iterdir()) == []


@on_s3
def test_stalled_prefetches_do_not_hold_up_the_next_timeline(proxied, proxy, walc, wal, archive):
    fill_archive(walc, wal, wal.names[:1])
    forked = on_timeline(2, wal.names[1])
    archive.put(wal_key(forked), zstd(wal.read(wal.names[1])))
    node = Node(proxied.with_env(WALC_STALL_TIMEOUT="1h"), wal, empty=True)
    stalled = proxy.on("GET", r"wal_005/00000001\w+\.zst", faults.hang(), nth=2)
    node.fetch(wal.names[0])
    wait_until(lambda: stalled.hits >= WINDOW)
    assert node.fetch(forked) == wal.read(wal.names[1])


def test_files_planted_in_the_cache_are_not_served(walc, wal, workdir):
    fill_archive(walc, wal, wal.names[:3])
    cache = workdir / "cache"
    cache.mkdir()
    (cache / wal.names[1]).touch()
    (cache / wal.names[2]).write_bytes(bytes(1 << 20))
    node = Node(walc.with_env(WALC_PREFETCH_DIR=cache), wal, empty=True)
    assert all(node.fetch(name) == wal.read(name) for name in wal.names[:3])


def test_a_damaged_prefetch_is_fetched_again(walc, wal, archive, sandbox):
    fill_archive(walc, wal, wal.names[:3])
    good = archive.get(wal_key(wal.names[1]))
    archive.put(wal_key(wal.names[1]), flipped(good, len(good) // 2))
    node = Node(walc, wal, empty=True)
    node.fetch(wal.names[0])
    node.fail_to_fetch(wal.names[1], expect=200)
    archive.put(wal_key(wal.names[1]), good)
    assert node.fetch(wal.names[1]) == wal.read(wal.names[1])


def test_fetches_at_once_and_backward_get_their_own_segments(walc, wal):
    fill_archive(walc, wal, wal.names[:4])
    nodes = [Node(walc, wal, name, empty=True) for name in ("first", "second")]
    for name in [*wal.names[:4], *reversed(wal.names[:4])]:
        for fetch in [node.start_fetch(name) for node in nodes * 2]:
            fetch.wait()
        assert all(node.fetched.read_bytes() == wal.read(name) for node in nodes)


def test_the_cache_of_an_earlier_restore_is_not_served_to_another_cluster(walc, wal, record_wal, archive):
    other = record_wal(2, 1)
    assert other.names == wal.names[:2]
    fill_archive(walc, wal, wal.names[:2])
    earlier = Node(walc, wal, empty=True)
    earlier.fetch(wal.names[0])
    processes.run("rm", "-r", earlier.data)
    archive.destroy()
    fill_archive(walc, other)
    assert Node(walc, other, empty=True).fetch(wal.names[1]) == other.read(wal.names[1])


def test_the_cache_is_bounded_and_outside_the_data_directory(walc, wal, sandbox):
    fill_archive(walc, wal)
    node = Node(walc.with_env(WALC_DOWNLOAD_CONNECTIONS="3"), wal, empty=True)
    node.fetch(wal.names[0])
    worker = the_worker(sandbox)
    wait_until(lambda: len(cached(worker)) == 3, "three prefetched segments")
    node.fetch(wal.names[-2])
    wait_until(lambda: len(cached(worker)) == 1, "those to be dropped")
    assert not any(file.startswith(str(node.data)) for file in open_files(worker))


def test_only_recovery_prefetches(walc, wal, sandbox):
    fill_archive(walc, wal, wal.names[:2])
    node = Node(walc, wal, empty=True)
    assert node.fetch(wal.names[0], to=wal.names[0]) == wal.read(wal.names[0])
    assert list(sandbox.runtime_dir.glob("*/*")) == []


# The worker's life


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("hook", ["push", "fetch"])
def test_a_lost_worker_is_bypassed_and_replaced(walc, wal, archive, sandbox, fate, hook):
    node = Node(walc, wal)
    if hook == "fetch":
        fill_archive(walc, wal, wal.names[:3])

    def call(name):
        log = (node.start_push if hook == "push" else node.start_fetch)(name).wait().stderr
        assert (archived(archive, name) if hook == "push" else node.fetched.read_bytes()) == wal.read(name)
        return log

    call(wal.names[0])
    lost = the_worker(sandbox)
    processes.send(lost, fate)
    call(wal.names[1])
    assert ALONE not in call(wal.names[2])
    processes.send(lost, signal.SIGCONT)
    wait_until(lambda: not processes.is_alive(lost), "the replaced worker to leave")
    assert the_worker(sandbox) != lost


@on_s3
def test_a_worker_killed_during_an_upload_is_bypassed(proxied, proxy, wal, archive, sandbox):
    stalled = proxy.on("PUT", SEGMENT_KEY, faults.hang(), times=1)
    push = Node(proxied, wal).start_push(wal.names[0])
    wait_until(lambda: stalled.hits)
    end(the_worker(sandbox), signal.SIGKILL)
    assert ALONE in push.wait().stderr and archived(archive, wal.names[0]) == wal.read(wal.names[0])


def test_a_worker_of_other_settings_or_another_program_is_not_used(walc, wal, new_archive, sandbox, workdir):
    node, second = Node(walc, wal), new_archive()
    node.push(wal.names[0])
    node.push(wal.names[0], env=second.env)
    assert archived_names(second) == wal.names[:1]
    processes.run("cp", walc.binary, workdir / "upgraded")
    node.walc.binary = workdir / "upgraded"
    node.push(wal.names[1])
    assert len(sandbox.workers()) == 3


def test_the_worker_leaves_when_idle(walc, wal, sandbox, private_dir):
    node = Node(walc.with_env(WALC_WORKER_IDLE_TIMEOUT="1s"), wal)
    assert ALONE not in node.push(wal.names[0]).stderr
    wait_until(lambda: not sandbox.workers(), "the worker to leave")
    assert list(private_dir.iterdir()) == []


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_worker_holds_nothing_of_the_server_and_leaves_with_it(walc, clusters, sandbox, ending):
    cluster = clusters.new(wal_segsize=1).archive_with(walc.with_env(WALC_WORKER_IDLE_TIMEOUT="1h")).start()
    cluster.archive_wal()
    worker = the_worker(sandbox)
    assert os.readlink(f"/proc/{worker}/cwd") == "/"
    assert os.getsid(worker) not in map(os.getsid, [cluster.pid, *processes.children_of(cluster.pid)])
    assert set(open_files(worker)) & set(open_files(cluster.pid)) <= {"/dev/null"}
    assert not any(file.startswith(("pipe:", str(cluster.data))) for file in open_files(worker))
    cluster.stop() if ending == "stop" else cluster.kill(wait_for_reaping=False)
    wait_until(lambda: not sandbox.workers(), "the worker to leave")


def test_no_worker_detaches_where_the_postmaster_is_pid_1(walc, wal, archive, sandbox):
    node = Node(walc, wal)
    (node.data / "postmaster.pid").write_text(f"1\n{node.data}\n")
    assert "PID 1" in node.push(wal.names[0]).stderr
    assert archived_names(archive) == wal.names[:1] and not sandbox.workers()


def test_the_socket_is_private_or_not_used(walc, wal, archive, sandbox, private_dir):
    node = Node(walc, wal)
    node.push(wal.names[0])
    assert stat.S_IMODE(private_dir.stat().st_mode) == 0o700
    assert [path.is_socket() for path in private_dir.iterdir()] == [True]
    private_dir.chmod(0o755)
    assert "not a directory private" in node.push(wal.names[1]).stderr
    assert archived_names(archive) == wal.names[:2]


def test_the_daemon_serves_both_hooks_in_the_foreground(walc, wal, archive, sandbox, private_dir):
    daemon = walc.start("daemon")
    wait_until(lambda: "serving" in daemon.stderr, "the daemon to listen")
    writer, reader = Node(walc, wal, ready=True), Node(walc, wal, "reader", empty=True)
    (writer.data / "postmaster.pid").write_text(f"1\n{writer.data}\n")
    writer.push(wal.names[0])
    wait_until(lambda: archived_names(archive) == wal.names[:WINDOW], "a window of segments")
    assert ALONE not in reader.start_fetch(wal.names[0]).wait().stderr
    assert not sandbox.workers()
    daemon.signal(signal.SIGTERM)
    daemon.wait(0)
    assert not any(path.is_socket() for path in private_dir.iterdir())
