"""The same random work leaves the same contents on a plain restore, and on one that crashes while it fills.

FILL_ROUNDS and FILL_SEED say how many sequences to play, and the first one's seed. A seed fixes the steps, but not how
far the fill has come at each.
"""

import contextlib
import os
import random
import signal

import pytest

from support import processes
from support.fault_proxy import delay
from support.instant import await_crash_recovery, fillers, finish, kill_everything, kill_fillers, reboot
from support.instant_work import Work
from support.marks import on_all_versions, on_s3
from support.mutants import build_mutant

FIRST_SEED, ROUNDS = int(os.environ.get("FILL_SEED", 0)), int(os.environ.get("FILL_ROUNDS", 3))
SEEDS = [pytest.param(FIRST_SEED + n, marks=[pytest.mark.repeat] * (n > 0)) for n in range(ROUNDS)]
STEPS = 40


def kill_filler(server):
    for pid in fillers(server)[-1:]:
        processes.send(pid, signal.SIGKILL)


def kill_backend(server):
    crashes = server.log.count("reinitializing")
    with contextlib.closing(server.connect()) as session:
        processes.send(session.get_backend_pid(), signal.SIGKILL)
        await_crash_recovery(server, crashes + 1)


def and_start(end):
    def upheaval(server):
        end(server)
        server.start()

    upheaval.__name__ = end.__name__
    return upheaval


def stop(server):
    server.stop()


UPHEAVALS = [kill_filler, kill_fillers, kill_backend, *map(and_start, [kill_everything, reboot, stop])]


def play(instant, valve, walc, seed):
    rng = random.Random(seed)
    plain = instant.restore("--as-copy")
    valve.hold(instant.seed.parts["cold"])
    # The first half of the work meets a thin copy, and the second races with the fill.
    slow = walc.using(instant.archive.via(valve.endpoint)).with_env(WALC_DOWNLOAD_CONNECTIONS=2)
    filling = instant.thin("--set", "fsync=on", "--set", "shared_buffers=2MB", walc=slow)
    for server in (plain, filling):
        server.create_tablespace("space")

    work, upheavals, fill = Work(rng, instant.seed, plain.postgres.major), [], None
    for step in range(STEPS):
        if step == STEPS // 2:
            valve.on("GET", "tar_partitions", delay(0.15))
        statements = work.next()
        print(step, statements)
        if step >= STEPS // 2 and not (fill and fill.running):
            fill = slow.start("fill", filling.data)
        for server in (plain, filling):
            server.sql(*statements)
        if rng.random() < 0.25:
            upheavals = upheavals or rng.sample(UPHEAVALS, len(UPHEAVALS))
            print(step, upheavals[-1].__name__)
            upheavals.pop()(filling)

    instant.assert_unfinished(filling, "cold")
    fill.kill()
    valve.clear()
    valve.release()
    finish(walc, filling)
    assert filling.restart().fingerprint() == plain.fingerprint()
    filling.assert_intact()


@on_s3
@on_all_versions
@pytest.mark.parametrize("seed", SEEDS)
def test_random_work_during_a_slow_fill(instant, valve, walc, seed):
    play(instant, valve, walc, seed)


@on_s3
@on_all_versions
@pytest.mark.repeat
def test_the_same_with_the_library_under_the_sanitizers(instant, valve, walc):
    """A sanitized build's library cannot have ASan, whose runtime must be the first thing that a server loads."""
    if b"__asan_init" in (program := walc.binary.read_bytes()) or b"__tsan_init" in program:
        pytest.skip("wal-c has a runtime of its own, and inherits the server's")
    sanitized = build_mutant(walc, [], ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"])
    runtime = processes.run("gcc", "-print-file-name=libasan.so").stdout.strip()
    # Left alone, ASan starts at the first malloc. With Debian's libraries that comes inside bindtextdomain, whose lock
    # the start then spoils, and the server hangs. An empty sanitized library that is initialised first avoids that.
    starter = walc.cwd / "start-asan.so"
    (source := starter.with_suffix(".c")).write_text("int unused;\n")
    processes.run("gcc", "-shared", "-fPIC", "-fsanitize=address", "-Wl,-z,initfirst", "-o", starter, source)
    options = walc.env["ASAN_OPTIONS"] + ":detect_leaks=0:detect_stack_use_after_return=0"
    play(instant, valve, sanitized.with_env(LD_PRELOAD=f"{runtime} {starter}", ASAN_OPTIONS=options), FIRST_SEED)
