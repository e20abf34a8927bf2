"""Each top folder includes only those below it, and its subfolders never include each other in a circle."""

import collections
import graphlib
import os
import re

import pytest

from support.runner import REPOSITORY

BELOW = {
    "client": {"wal"},
    "preload": {"postgres", "fillmap", "base"},
    "cmd": {"upkeep", "recovery", "backup", "wal", "archive", "postgres", "storage", "fillmap", "base"},
    "upkeep": {"recovery", "backup", "wal", "archive", "postgres", "storage", "fillmap", "base"},
    "recovery": {"backup", "wal", "archive", "postgres", "storage", "fillmap", "base"},
    "backup": {"wal", "archive", "postgres", "storage", "fillmap", "base"},
    "wal": {"archive", "postgres", "storage", "fillmap", "base"},
    "archive": {"postgres", "storage", "fillmap", "base"},
    "postgres": {"fillmap", "base"},
    "storage": {"base"},
    "fillmap": {"base"},
    "base": set(),
}
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def includes_in(layer):
    """Pairs of a source and a header of the project that it includes, as paths from the top."""
    sources = list((REPOSITORY / layer).rglob("*.[ch]"))
    assert sources
    for source in sources:
        for header in INCLUDE.findall(source.read_text()):
            found = [path for path in (source.parent / header, REPOSITORY / header) if path.exists()]
            if found:
                yield os.path.relpath(source, REPOSITORY), os.path.relpath(found[0], REPOSITORY)


@pytest.mark.parametrize("layer", BELOW)
def test_includes_point_downward(layer):
    allowed = {layer, *BELOW[layer]}
    assert [pair for pair in includes_in(layer) if pair[1].split("/")[0] not in allowed] == []


@pytest.mark.parametrize("layer", BELOW)
def test_subfolders_form_no_circle(layer):
    """A top folder's loose files count as one more subfolder."""
    uses = collections.defaultdict(set)
    for source, header in includes_in(layer):
        uses[os.path.dirname(source)] |= {os.path.dirname(header)} - {os.path.dirname(source)}
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as circle:
        pytest.fail("these folders include each other: " + " -> ".join(reversed(circle.args[1])))


def test_only_its_own_folder_looks_inside_an_archive_or_a_store():
    private = {"archive/state.h": "archive/", "storage/store_impl.h": "storage/"}
    assert all((REPOSITORY / header).exists() for header in private)
    pairs = [pair for layer in BELOW for pair in includes_in(layer)]
    assert [(source, header) for source, header in pairs if not source.startswith(private.get(header, ""))] == []


def test_every_folder_of_c_has_its_place():
    folders = {path.relative_to(REPOSITORY).parts[0] for path in REPOSITORY.glob("*/**/*.[ch]")}
    assert {name for name in folders if not name.startswith(("build", "tests", "."))} == set(BELOW)
