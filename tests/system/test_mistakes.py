"""A few of the sequences of `./dev soak --only mistakes`, and proof that their checks can fail."""

import collections

import pytest

from soak.mistakes.sequence import Sequence
from soak.mistakes.servers import make_template
from support.installations import newest_installation


# Each of the last four has found a fault.
SEEDS = [1, 4, 20, 39, 40, 64]


@pytest.fixture(scope="session")
def template(session_sandbox):
    return make_template(session_sandbox, newest_installation())


@pytest.fixture
def sequence(clusters, bare_walc, archive, template):
    return lambda seed: Sequence(seed, clusters, bare_walc, archive, template, collections.Counter())


@pytest.mark.parametrize("seed", SEEDS)
def test_no_mistake_loses_an_acknowledged_commit_in_silence(sequence, seed):
    sequence(seed).play()


def test_the_checks_notice_a_commit_that_is_gone(sequence, archive):
    played = sequence(2)
    server = played.world.newest
    commit = server.commit(played.world.ledger)
    server.finish_segment()
    server.settle()
    server.host.lose(server.cluster)

    # Nothing in the archive says that its last segment was ever there.
    played.world.misbehave = lambda: archive.delete(f"wal_005/{commit.segment}.zst") or "done"
    played.take("misbehave")
    assert played.violations == [
        "a default restore exits 0 without the commits [1]",
        "the last way to the commits [1] was removed",
    ]
