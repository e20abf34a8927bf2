"""Which commits the archive owes its user. docs/development.md gives these rules in prose.

A commit is acknowledged once archive_command has succeeded for its segment and all before it, or a synchronous
receiver has confirmed it. That holds on every primary, a stray or a replaced one too. An acknowledged commit is
owed until an operator gives it up, and the methods of Ledger are the only ways to do that.
"""

from dataclasses import dataclass

BACKLOG, GIVEN_UP = "backlog", "given up"


@dataclass(eq=False)
class Commit:
    number: int
    # Where it ends, and in which segment.
    lsn: str
    segment: str
    archived: bool = False
    confirmed: bool = False
    # Why it may be missing, if it may.
    excuse: str = None

    @property
    def acknowledged(self):
        return self.archived or self.confirmed

    @property
    def owed(self):
        # Fencing promises that no receiver confirms the backlog of a primary that wal-c has replaced.
        return self.acknowledged and (not self.excuse or self.excuse == BACKLOG and self.confirmed)


class Ledger:
    """A history is the set of the numbers of the commits that one primary holds."""

    def __init__(self):
        self.commits = []

    @property
    def next_number(self):
        return len(self.commits) + 1

    def add(self, lsn, segment):
        self.commits.append(Commit(self.next_number, lsn, segment))
        return self.commits[-1]

    @property
    def owed(self):
        return {commit.number for commit in self.commits if commit.owed}

    def _outside(self, history):
        return [commit for commit in self.commits if commit.number not in history]

    def fail_over(self, history, fences):
        """A new primary began. What was committed by then and had not been acknowledged is lost with the old one."""
        for commit in self._outside(history):
            if not commit.acknowledged and commit.excuse != GIVEN_UP:
                commit.excuse = BACKLOG if fences else GIVEN_UP

    def go_back(self, history, left):
        """The operator began a primary at an earlier point of the history `left`."""
        for commit in self._outside(history):
            if commit.number in left:
                commit.excuse = GIVEN_UP

    def resolve(self, history):
        """The operator chose this side, with all that is on it."""
        for commit in self.commits:
            commit.excuse = None if commit.number in history else GIVEN_UP
