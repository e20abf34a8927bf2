"""The versions of PostgreSQL on this machine."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from support.processes import run

# A major version that hides all others, and takes the place of those that a test names.
ONLY_POSTGRES = os.environ.get("ONLY_POSTGRES")


@dataclass(frozen=True)
class Installation:
    major: int
    bin: Path


@functools.cache
def installations():
    """By major version: those in PG_BINDIRS, which ./dev sets, or else the distribution's."""
    if listed := os.environ.get("PG_BINDIRS"):
        servers = [Path(directory, "postgres") for directory in listed.split(":")]
    else:
        servers = Path("/usr/lib/postgresql").glob("*/bin/postgres")
    found = {}
    for server in servers:
        major = int(re.search(r"\d+", run(server, "--version").stdout)[0])
        if not ONLY_POSTGRES or major == int(ONLY_POSTGRES):
            found[major] = Installation(major, server.parent)
    return found


def newest_installation():
    return installations()[max(installations())]
