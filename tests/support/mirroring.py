"""An archive with a mirror, outages of either, and the proof that each is whole by itself."""

import contextlib

from support.archive import DirectoryArchive
from support.numbered_rows import rows
from support.processes import named
from support.waiting import wait_until

RECORD = "wal-c/mirrors/mirror.of.json"
KEY = "the first archive's key, of 25 characters"
OTHER_KEY = "the mirror's own key, of 25 characters"


def new_mirror(workdir, name="mirror"):
    return DirectoryArchive(workdir / name)


def settings_file(workdir, name, archive, **settings):
    path = workdir / f"{name}.conf"
    path.write_text("".join(f'{key} = "{value}"\n' for key, value in {**archive.env, **settings}.items()))
    return path


def add_mirror(walc, server, place):
    """The first archive must know its cluster, which it learns from the first segment."""
    server.archive_wal()
    walc("policy", "--mirrors", place)
    # The server's worker would learn of the change only within 30 seconds.
    server.restart()


def alone(walc, archive):
    """A runner that knows of no other archive than this one."""
    return walc.using(archive).with_env(WALC_MIRRORS="none")


@contextlib.contextmanager
def unmounted(archive):
    """Leaves an empty mount point, into which nothing may be written."""
    away = archive.path.with_suffix(".away")
    archive.path.rename(away)
    archive.path.mkdir()
    yield
    assert archive.list() == []
    away.rename(archive.path)


def segments(archive):
    return {key[len("wal_005/"):][:24] for key in archive.list("wal_005/") if key.count(".") == 1 and len(key) > 32}


def backups(archive):
    suffix = "_backup_stop_sentinel.json"
    return [key.split("/")[1].removesuffix(suffix) for key in archive.list("basebackups_005/") if key.endswith(suffix)]


def await_level(first, mirror):
    wait_until(lambda: segments(first) == segments(mirror) and backups(first) == backups(mirror), "the catching up")


def await_keepers(sandbox):
    wait_until(lambda: not named(sandbox.pids(), "wal-c keeper"), "the keeper to leave")


def restored_rows(clusters, walc, *options):
    copy = clusters.restore(walc, "--as-copy", *options)
    found = rows(copy)
    copy.stop("immediate")
    return found
