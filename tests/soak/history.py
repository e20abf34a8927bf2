"""Every state that the cluster has had, as a tree of commits, and the ways to name each to `restore`."""

import itertools
from dataclasses import dataclass, field


@dataclass(eq=False)
class Point:
    """One commit. It is recorded before it is sent, since the server may die without answering."""

    number: int
    parent: "Point" = field(repr=False)
    # As Cluster.fingerprint gives it. No two are equal.
    state: dict = field(repr=False)
    # Counts the deaths of the primary.
    life: int = 0
    timeline: int = 1
    xid: int = None
    # These three lie after this commit and before the next.
    time: str = None
    lsn: str = None
    name: str = None
    # The archive has promised to hold it.
    stored: bool = False

    def ancestry(self):
        """Itself first."""
        point = self
        while point:
            yield point
            point = point.parent


@dataclass
class Target:
    kind: str
    options: list
    point: Point
    abandoned: bool


class History:
    """`head` is the last commit that the primary acknowledged."""

    def __init__(self, state):
        self.head = Point(0, None, state)
        self.points = [self.head]
        self.life = 0
        self._bases = {}

    def propose(self, state, timeline, xid):
        self.points.append(Point(len(self.points), self.head, state, self.life, timeline, xid))
        return self.points[-1]

    def identify(self, cluster):
        state = cluster.fingerprint()
        point = next((point for point in reversed(self.points) if point.state == state), None)
        assert point, f"{cluster.data} is in a state that the cluster never had: {state}"
        return point

    def mark_stored(self, last):
        for point in itertools.takewhile(lambda point: not point.stored, last.ancestry()):
            point.stored = True

    def last_stored(self):
        return next(point for point in self.head.ancestry() if point.stored)

    def add_base(self, name, life):
        """A backup of that life has just finished, so it leads to the next commit and all that follows from it."""
        self._bases[name] = (len(self.points), life)

    def copy_base(self, name, source):
        if source in self._bases:
            self._bases[name] = self._bases[source]

    def drop_base(self, name):
        self._bases.pop(name, None)

    def restorable(self):
        """{point: the next commit} for those with a backup in their past and stored WAL in their future."""
        bases, reached, found = set(self._bases.copy().values()), set(), {}
        for point in list(self.points):
            if (point.number, point.life) in bases or point.parent in reached:
                reached.add(point)
            if point.stored and point.parent in reached and point.parent.life == point.life:
                found[point.parent] = point
        return found

    def choose_target(self, random, kind, abandoned):
        """A target of that kind, on an abandoned timeline or not as asked, if there is one."""
        present = set(self.head.ancestry())
        targets = []
        for point, following in self.restorable().items():
            lost = following not in present
            # Later timelines reuse the xids and LSNs of an abandoned one.
            place = ["--timeline", point.timeline] if lost else []
            options = {
                "time": ["--to-time", point.time],
                "name": ["--to-name", point.name],
                "lsn": ["--to-lsn", point.lsn, "--before", *place],
                "xid": ["--to-xid", point.xid, *place],
            }[kind]
            if options[1]:
                targets.append(Target(kind, options, point, lost))
        targets = [target for target in targets if target.abandoned == abandoned] or targets
        return random.choice(targets) if targets else None
