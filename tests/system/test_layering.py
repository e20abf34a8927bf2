"""Each folder of the product includes only its own headers and those of the layers below it."""

import os
import re

import pytest

from support.runner import REPOSITORY

BELOW = {
    "client": {"wal"},
    "cmd": {"upkeep", "backup", "wal", "archive", "postgres", "storage", "base"},
    "upkeep": {"backup", "wal", "archive", "postgres", "storage", "base"},
    "backup": {"wal", "archive", "postgres", "storage", "base"},
    "wal": {"archive", "postgres", "storage", "base"},
    "archive": {"postgres", "storage", "base"},
    "postgres": {"base"},
    "storage": {"base"},
    "base": set(),
}
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def folder_of(header, source):
    """The top folder in which the compiler finds `header`, or None for a system header."""
    for path in (source.parent / header, REPOSITORY / header):
        if path.exists():
            return os.path.relpath(path, REPOSITORY).split("/")[0]
    return None


@pytest.mark.parametrize("layer", BELOW)
def test_includes_point_downward(layer):
    sources = list((REPOSITORY / layer).rglob("*.[ch]"))
    assert sources
    violations = [
        f"{source.relative_to(REPOSITORY)} includes {header}"
        for source in sources
        for header in INCLUDE.findall(source.read_text())
        if folder_of(header, source) not in {None, layer, *BELOW[layer]}
    ]
    assert violations == []


def test_every_folder_of_c_has_its_place():
    folders = {path.relative_to(REPOSITORY).parts[0] for path in REPOSITORY.glob("*/**/*.[ch]")}
    assert {name for name in folders if not name.startswith(("build", "tests", "."))} == set(BELOW)
