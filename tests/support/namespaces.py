"""Running wal-c as if in a container of its own, which takes no root where users may make namespaces."""

import functools
import itertools
import shlex

import pytest

from support.processes import run
from support.runner import Runner

UNSHARE = ["unshare", "--user", "--map-current-user", "--keep-caps", "--mount"]
_numbers = itertools.count(1)


@functools.cache
def _are_allowed():
    return run(*UNSHARE, "--pid", "--fork", "--mount-proc", "true", expect=None).returncode == 0


def needs_namespaces(test):
    return pytest.mark.may_skip(pytest.mark.skipif(not _are_allowed(), reason="no user namespaces")(test))


def in_container(walc, *namespaces, binds=None):
    """A Runner for new namespaces, such as "--pid". `binds` is {mount point: directory to mount there}."""
    options = [*namespaces, *(["--fork", "--kill-child", "--mount-proc"] if "--pid" in namespaces else [])]
    steps = [shlex.join(["mount", "--bind", str(source), str(point)]) for point, source in (binds or {}).items()]
    steps.append(f'exec setpriv --inh-caps=-all --ambient-caps=-all {shlex.quote(str(walc.binary))} "$@"')
    script = walc.cwd / f"container{next(_numbers)}"
    script.write_text(f'#!/bin/sh\nexec {shlex.join([*UNSHARE, *options, "sh", "-c", " && ".join(steps)])} sh "$@"\n')
    script.chmod(0o700)
    return Runner(walc.env, walc.cwd, script)
