"""Each job meets a fault at its 1st, 2nd, 3rd... store request or file change, until a run meets none.

A job that reported success did its work, one that did not damaged nothing, and a rerun succeeds.
By default a few seeded points get one kind of fault each. With SWEEP=all, which `./dev sweep` sets, every point
gets every kind.
"""

import os
import random
import signal
from pathlib import Path

import pytest

from support.injectors import FileFaults, StoreFaults
from support.installations import newest_installation
from support.processes import run
from support.swept_jobs import JOBS, Recording

EVERY_POINT = os.environ.get("SWEEP") == "all"


@pytest.fixture(scope="session")
def recording(session_sandbox, templates):
    return Recording(session_sandbox, newest_installation(), templates)


@pytest.fixture(scope="session")
def failing_files(session_sandbox):
    source, library = Path(__file__).parent.parent / "support/failing_files.c", session_sandbox.path / "failing.so"
    run("cc", "-shared", "-fPIC", source, "-o", library, "-ldl")
    return library


@pytest.fixture
def walc(walc):
    return walc.with_env(WALC_WORKER="off")


@pytest.fixture
def faults(request, store, walc, archive):
    if store == "directory":
        yield FileFaults(walc, request.getfixturevalue("failing_files"))
    else:
        with StoreFaults(walc, archive) as proxy:
            yield proxy


def try_fault(job, faults, kind, point):
    """Return whether the job got as far as the fault."""
    job.rewind()
    faults.arm(kind, point)
    result = job.attempt(faults)
    faults.settle()
    try:
        failures = [-signal.SIGKILL] if kind == "SIGKILL" else [] if kind in faults.HARMLESS else [1, 200]
        assert result.returncode in (0, *(failures if faults.met else []))
        if result.returncode == 0 or job.looks_done():
            job.assert_done()
        if result.returncode != 0 or job.goes_on:
            job.assert_undamaged()
            job.rerun()
            job.assert_done()
    except Exception:
        print(f"{kind} at point {point} ({faults.met}) ended in {result.returncode}:\n{result.stderr}")
        raise
    return bool(faults.met)


@pytest.mark.timeout(7200 if EVERY_POINT else 300)
@pytest.mark.parametrize("store", ["s3", "directory"], indirect=True, ids=["requests", "files"])
@pytest.mark.parametrize("job_class", JOBS, ids=lambda job: job.__name__.lower())
def test_the_promise_holds_at_each_point(recording, clusters, walc, archive, faults, store, job_class):
    job, chance = job_class(recording, walc, archive, clusters), random.Random(job_class.__name__ + store)
    point, faults_met = 1 if EVERY_POINT else chance.randint(1, 2), []
    while True:
        kinds = faults.KINDS if EVERY_POINT else [chance.choice(faults.KINDS)]
        if not (met := sum(try_fault(job, faults, kind, point) for kind in kinds)):
            break
        faults_met.append(met)
        point = point + 1 if EVERY_POINT else point * 3 + chance.randint(1, 3)
    assert faults_met
    job.assert_recovers()
    print(f"{len(faults_met)} points, {sum(faults_met)} faults")
