"""Builds of wal-c and its library from a changed copy of their sources, so that the product needs no switch."""

import os
import re
import shutil

from support.instant import LIBRARY, install
from support.processes import run
from support.runner import REPOSITORY

# Each change is a file, a text that occurs in it once, and what takes its place.
FORGETS_BITS_AT_SYNC = [
    ("preload/descriptors.c", "int error = fill_file_store(&directory_map, file);", "int error = 0;"),
]
FORGETS_REMOVED_FILES = [
    ("fillmap/file.c", "error = fill_file_store(map, file);", "error = 0;"),
]
TRUSTS_ANY_NAME = [
    ("fillmap/file.c", "if (!is_placeholder(map->root, fill_map_name(map, file))) {",
     "if (!is_placeholder(map->root, fill_map_name(map, file)) && fill_file_is_complete(map, file)) {"),
    ("fillmap/file.c", "if (!is_placeholder(map->root, name))", "if (false)"),
]


def _compile(sources, *arguments):
    options = ["-std=gnu11", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64", '-DWAL_C_VERSION="test"', "-pthread"]
    run("cc", *options, f"-I{sources}", f"-I{REPOSITORY}", *arguments)


def build_mutant(walc, changes, library_options=()):
    """A Runner for it. A change outside preload/ needs wal-c's objects, which WAL_C_OBJECTS names."""
    mutant, sources = install(walc, walc.cwd / "mutant"), walc.cwd / "mutant-sources"
    for folder in ("preload", "fillmap"):
        shutil.copytree(REPOSITORY / folder, sources / folder)
    for name, old, new in changes:
        text = (sources / name).read_text()
        assert text.count(old) == 1, f"{name} no longer has exactly one {old!r}"
        (sources / name).write_text(text.replace(old, new))

    library = ["-shared", "-fPIC", "-fvisibility=hidden", *library_options, "-o", mutant.binary.with_name(LIBRARY)]
    _compile(sources, *library, *sources.glob("*/*.c"), "-ldl")
    if shared := {sources / name for name, _, _ in changes if not name.startswith("preload/")}:
        needed = re.findall(r"Shared library: \[(lib.+)\]", run("readelf", "--dynamic", walc.binary).stdout)
        objects = [REPOSITORY / "cmd/main.c", *shared, os.environ["WAL_C_OBJECTS"]]
        headers = run("pkg-config", "--cflags", "libpq", "libcurl").stdout.split()
        _compile(sources, *headers, "-o", mutant.binary, *objects, *(f"-l:{name}" for name in needed))
    return mutant
