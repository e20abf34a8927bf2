"""The versions of PostgreSQL on this machine."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from support.processes import run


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
        found[major] = Installation(major, server.parent)
    return found


def newest_installation():
    return installations()[max(installations())]
