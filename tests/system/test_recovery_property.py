"""Whatever a cluster has been through, a restore to a recorded point holds exactly the recorded state.

For a long run: RECOVERY_SEEDS=1-20 RECOVERY_ROUNDS=8 ./dev test -k recorded_state
"""

import os
import random

import pytest

from support.targets import plan
from support.workload import SETTINGS, Workload

FIRST_SEED, _, LAST_SEED = os.environ.get("RECOVERY_SEEDS", "1").partition("-")
ROUNDS = int(os.environ.get("RECOVERY_ROUNDS", len(Workload.UPHEAVALS)))
VERSIONS = (18, 13, 15)
SEEDS = range(int(FIRST_SEED), int(LAST_SEED or FIRST_SEED) + 1)


@pytest.mark.timeout(100 * ROUNDS)
@pytest.mark.parametrize(
    "seed, postgres", [(seed, VERSIONS[(seed - 1) % len(VERSIONS)]) for seed in SEEDS], indirect=["postgres"]
)
def test_a_restore_holds_the_recorded_state(clusters, walc, seed):
    chance = random.Random(seed)
    workload = Workload(chance, clusters, walc, clusters.new(**SETTINGS).archive_with(walc).start())
    workload.run(ROUNDS)
    targets = list(workload.targets())

    # Planning is cheap, so every target is planned. Those of one state must agree on its last commit.
    last_commits = {}
    for target in targets:
        commit = plan(walc, *target.options)["last_commit"]
        if commit:
            state = frozenset(target.state.items())
            assert last_commits.setdefault(state, commit) == commit, (target.options, workload.story)
    assert len({commit["time"] for commit in last_commits.values()}) == len(last_commits) > ROUNDS

    for kind in ("time", "lsn", "xid"):
        for target in chance.sample([target for target in targets if target.kind == kind], ROUNDS // 2):
            restored = clusters.restore(walc, *target.options)
            assert restored.fingerprint() == target.state, (target.options, workload.story)
            restored.destroy()

    latest = clusters.restore(workload.walc, "--as-copy")
    assert latest.fingerprint() == workload.points[-1].after
    latest.assert_intact()
