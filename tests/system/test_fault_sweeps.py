"""Each job meets a fault at its 1st, 2nd, 3rd... store request or file change, until a run meets none.

A job that reported success did its work, one that did not damaged nothing, and a rerun succeeds.
By default a few seeded points are tried; with SWEEP=all, which `./dev sweep` sets, every one.
"""

import functools
import itertools
import os
import random
import signal
import sys

import pytest

from support import swept_hooks, swept_jobs, swept_records
from support.injectors import FileFaults, SshFaults, StoreFaults
from support.installations import newest_installation
from support.sftp import SftpArchive
from support.swept_jobs import Recording

JOBS = [*swept_jobs.JOBS, *swept_hooks.JOBS, *swept_records.JOBS]
EVERY_POINT = os.environ.get("SWEEP") == "all"
# The points this near a job's start or end get every kind of fault. Those between, where a restore does the same
# to hundreds of files, get the kinds in turn.
ENDS = 60


@pytest.fixture(scope="session")
def recording(session_sandbox, templates):
    return Recording(session_sandbox, newest_installation(), templates)


@pytest.fixture
def walc(walc):
    return walc.with_env(WALC_WORKER="off")


@pytest.fixture
def faults(request, store, walc, archive):
    if store == "directory":
        yield FileFaults(walc)
    elif isinstance(archive, SftpArchive):
        yield SshFaults(walc)
    else:
        with StoreFaults(walc, archive) as proxy:
            yield proxy


def try_fault(job, faults, kind, point):
    """Return whether the job got as far as the fault."""
    job.rewind()
    job.fault = kind
    faults.arm(kind, point)
    result = job.attempt(faults)
    faults.settle()
    try:
        failures = [-signal.SIGKILL] if kind == "SIGKILL" else [] if kind in faults.HARMLESS else [job.failure_code]
        assert result.returncode in (job.success_code, *(failures if faults.met else []))
        assert job.lasting_keys() <= set(job.archive.list())
        job.assert_no_false_finding()
        if result.returncode == job.success_code or job.looks_done():
            job.assert_done()
        if result.returncode != job.success_code or job.goes_on:
            job.assert_undamaged()
            job.rerun()
            job.assert_done()
    except Exception:
        print(f"{kind} at point {point} ({faults.met}) ended in {result.returncode}:\n{result.stderr}")
        raise
    return bool(faults.met)


def sweep(attempt, kinds):
    for point in itertools.count(1):
        chosen = kinds if point <= ENDS else [kinds[point % len(kinds)]]
        # Threads and retries make one run a little longer than another.
        if not any([attempt(kind, point) for kind in chosen]) and not any(attempt(kind, point) for kind in kinds):
            break
    for late, kind in itertools.product(range(max(1, point - ENDS), point), kinds):
        attempt(kind, late)


def sample(attempt, kinds, chance):
    point = chance.randint(1, 2)
    while attempt(chance.choice(kinds), point):
        point = point * 3 + chance.randint(1, 3)


@pytest.mark.timeout(7200 if EVERY_POINT else 300)
@pytest.mark.parametrize("store", ["s3", "directory"], indirect=True, ids=["requests", "files"])
@pytest.mark.parametrize("job_class", JOBS, ids=lambda job: job.__name__.lower())
def test_the_promise_holds_at_each_point(recording, clusters, walc, archive, faults, store, job_class, capsys):
    job, points = job_class(recording, walc, archive, clusters), []

    @functools.cache
    def attempt(kind, point):
        if met := try_fault(job, faults, kind, point):
            points.append(point)
        return met

    kinds = faults.KINDS_WITH_WORKER if job.uses_worker else faults.KINDS
    if EVERY_POINT:
        sweep(attempt, kinds)
    else:
        sample(attempt, kinds, random.Random(job_class.__name__ + store))
    assert points
    job.assert_recovers()
    if EVERY_POINT:
        with capsys.disabled():
            # Of a parallel run, only stderr reaches the terminal.
            counts = f"{len(set(points))} points, {len(points)} faults"
            print(f"\n{job_class.__name__} on {store}: {counts}", file=sys.stderr)
