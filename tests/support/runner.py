"""Running the program under test."""

import functools
import os
import tempfile
from pathlib import Path

from support.processes import Process, run

REPOSITORY = Path(__file__).resolve().parents[2]
WAL_C = Path(os.environ.get("WAL_C") or REPOSITORY / "build/wal-c").resolve()
WAL_C_CLIENT = WAL_C.with_name("wal-c-client")


@functools.cache
def _compiled(source):
    with tempfile.TemporaryDirectory() as directory:
        library = Path(directory, "library.so")
        run("cc", "-shared", "-fPIC", Path(__file__).with_name(source), "-o", library, "-ldl")
        return library.read_bytes()


class Runner:
    """Runs wal-c, or a peer, with `env` and nothing of the caller's environment.

        name = walc("backup-push", cluster.data, "--json", on=cluster).json["backup_name"]
        assert "no such" in walc("wal-fetch", segment, target, expect=74).stderr
        walc.with_env(WALC_WORKER="off").start("wal-push", path).kill()
    """

    def __init__(self, env, cwd, binary=WAL_C):
        self.env = env
        self.cwd = cwd
        self.binary = binary

    def __call__(self, *arguments, expect=0, **options):
        """Run to the end and return a Result. `expect` is an exit code, several, or None for any."""
        __tracebackhide__ = True
        return self.start(*arguments, **options).wait(expect)

    def start(self, *arguments, on=None, env=None, cwd=None, **popen_options):
        """Return a background Process. `on` is the Cluster to connect to; `env` is as in with_env."""
        env = {**self.env, **(on.connection_env if on else {}), **(env or {})}
        return Process([self.binary, *arguments], env=env, cwd=cwd or self.cwd, **popen_options)

    def with_env(self, **variables):
        """A runner with these variables as well; None removes one."""
        return Runner({**self.env, **variables}, self.cwd, self.binary)

    def with_library(self, source):
        """A runner that preloads this C file of ours, which is compiled into its working directory."""
        library = self.cwd / Path(source).with_suffix(".so")
        if not library.exists():
            library.write_bytes(_compiled(source))
        libraries = f"{self.env.get('LD_PRELOAD') or ''} {library}".strip()
        return self.with_env(LD_PRELOAD=libraries, ASAN_OPTIONS=self.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0")

    def using(self, archive):
        """A runner for another archive, or for `archive.via(endpoint)`."""
        return self.with_env(**archive.env)
