"""One seed's steps, and the checks after each."""

import re
from random import Random

from soak.mistakes.probe import Probe, Violation
from soak.mistakes.steps import STEPS, World

LENGTH = 12


class Sequence:
    """`say` gets a line for each thing that happens, and `counts` is a Counter of them."""

    def __init__(self, seed, clusters, walc, archive, template, counts, say=print):
        self.seed, self.counts, self.say = seed, counts, say
        self.world = World(Random(seed), clusters, walc, archive, template)
        self.probe = Probe(clusters, self.world.new_host("probe").walc, archive)
        self.violations = []
        self._probed = self._verdict = None
        say(f"seed {seed}: {self.world.describe(self.world.newest)} has a backup; "
            f"the operator's clock is {self.world.operator.skew:+} s")

    def play(self, length=LENGTH):
        """Raise a Violation if any check failed. The steps go on after one, since worse may follow."""
        world = self.world
        for number in range(1, length + 1):
            # Timing can change how many draws a step takes, which must not shift the later steps.
            world.random = Random(f"{self.seed} {number}")
            self.say(f"{number:2} {world.write() or 'nobody writes'}")
            [name] = world.random.choices(list(STEPS), [weight(world) for weight in STEPS.values()])
            self.take(name)
        self.counts["commits acknowledged"] += sum(commit.acknowledged for commit in world.ledger.commits)
        self.counts["commits owed at the end"] += len(world.ledger.owed)
        if self.violations:
            raise Violation("; ".join(dict.fromkeys(self.violations)))

    def broken(self, how):
        self.violations.append(how)
        self.counts["BROKEN: " + re.sub(r" \[.*\]", "", how)] += 1
        self.say(f"      BROKEN: {how}")

    def take(self, name):
        before = self.probe.snapshot()
        self.say(f"   {name.replace('_', ' ')}")
        said = getattr(self.world, name)()
        self.say(f"      {said}")
        self.counts[f"step: {name}" + ", refused" * ("refused" in said and "(timeline" not in said)] += 1
        # Wrong usage has the exit code of a refusal.
        if re.search("there is no (option|command)", said):
            self.broken(f"wal-c does not understand the step {name}")
        self.world.settle()
        after = self.probe.snapshot()
        restored = self.check_default_restore(after)
        if not name.endswith("_object"):
            self.check_removals(before, after, restored)
        before.remove()

    def check_default_restore(self, snapshot):
        """Return the commits that it brings back."""
        if not self._probed or self._probed.objects != snapshot.objects:
            self._verdict = self.probe.default_restore(snapshot)
        # While it stays, no other object can get the inode of one of its own.
        if self._probed:
            self._probed.remove()
        self._probed, verdict, owed = snapshot, self._verdict, self.world.ledger.owed
        refuses = verdict.history is None
        self.counts[f"checks in which a default restore {'refused' if refuses else 'brought all back'}"] += 1
        self.say(f"      owed {sorted(owed)}; a restore "
                 + (f"refuses: {verdict.refusal}" if refuses else f"has {sorted(verdict.history)}"))
        if not refuses and owed - verdict.history:
            self.broken(f"a default restore exits 0 without the commits {sorted(owed - verdict.history)}")
        if refuses and verdict.is_healthy:
            self.broken("a default restore refuses, and health passes")
        if refuses and not self.world.is_troubled:
            self.broken("a default restore refuses, though nothing is damaged and no two primaries ran")
        return verdict.history or set()

    def check_removals(self, before, after, restored):
        removed = [key for key in before.objects if key not in after.objects and not key.startswith("wal-c/leases/")]
        if not removed:
            return
        self.counts["checks after objects were removed"] += 1
        missing = self.probe.out_of_reach(after, self.world.ledger.owed - restored)
        if lost := missing - self.probe.out_of_reach(before, missing):
            self.broken(f"the last way to the commits {sorted(lost)} was removed")
