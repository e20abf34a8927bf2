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


def altered_server(postgres, folder, old, new):
    """An installation like this one, but for some bytes of its server."""
    # Debian's server looks for its shared files in a folder four levels up.
    root = postgres.bin.parents[3 if postgres.bin.match("lib/postgresql/*/bin") else 0]
    programs = folder / postgres.bin.relative_to(root)
    programs.mkdir(parents=True)
    for entry in {*postgres.bin.parent.iterdir(), root / "share", postgres.bin / "pg_ctl"} - {postgres.bin}:
        (folder / entry.relative_to(root)).symlink_to(entry)
    program = (postgres.bin / "postgres").read_bytes()
    assert old in program and len(old) == len(new)
    (programs / "postgres").write_bytes(program.replace(old, new))
    (programs / "postgres").chmod(0o700)
    return Installation(postgres.major, programs)
