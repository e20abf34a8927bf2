"""A root that runs under its own systemd, as a machine does."""

import os
import shlex
import subprocess
import time
from pathlib import Path

from roots import PATH, output_of
from support import processes
from support.waiting import wait_until

# It shares this machine's kernel, and must change nothing in it.
DROPPED_CAPABILITIES = "-sys_module,-sys_time,-sys_rawio,-sys_boot,-mknod,-syslog,-audit_control,-audit_read"
PREPARE = """
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --bind -o ro /proc/sys /proc/sys
mount -t tmpfs run /run
[ ! -e /dev/console ] || mount --bind /dev/null /dev/console
systemctl --root=/ --quiet mask console-getty.service getty.target timers.target
exec setpriv --bounding-set="$1" /lib/systemd/systemd
"""


def new_control_group():
    """A group below our own, which is all that its systemd will see."""
    mount = output_of("findmnt", "--noheadings", "--first-only", "--types=cgroup2", "--output=TARGET").strip()
    own, = (line[4:] for line in Path("/proc/self/cgroup").read_text().splitlines() if line.startswith("0::"))
    group = Path(mount, own, f"wal-c-test-{os.getpid()}-{time.monotonic_ns()}")
    group.mkdir()
    return group


class Machine:
    def __init__(self, root, network):
        self.root, self._group = root, new_control_group()
        boot = root.command(["unshare", "--cgroup", "--uts", "--ipc", "sh", "-ec", PREPARE, "sh", DROPPED_CAPABILITIES],
                            env={"container": "wal-c-test"}, network=network)
        join = f"echo $$ >{shlex.quote(str(self._group))}/cgroup.procs && exec \"$@\""
        self._unshare = subprocess.Popen(["sh", "-c", join, "sh", *boot], stdin=subprocess.DEVNULL)

    def wait_for_boot(self):
        def booted():
            assert self._unshare.poll() is None, "systemd has exited"
            return processes.children_of(self._unshare.pid) and self.run(
                "systemctl is-system-running", expect=None).stdout.strip() in ("running", "degraded")

        wait_until(lambda: self._runs_systemd() and booted(), "systemd to boot", 300)
        return self

    def _runs_systemd(self):
        """Until then, entering its namespaces would not enter its root."""
        assert self._unshare.poll() is None, "systemd has exited"
        return bool(processes.named(processes.children_of(self._unshare.pid), "systemd"))

    def run(self, script, **options):
        """Runs a bash script as root, and returns its Result."""
        __tracebackhide__ = True
        init, = processes.children_of(self._unshare.pid)
        return processes.run("nsenter", "--target", init, "--mount", "--pid", "--net", "--uts", "--ipc", "--root",
                             "--wd", "bash", "-euo", "pipefail", "-c", f"cd; {script}",
                             env={"PATH": PATH, "HOME": "/root", "LANG": "C.UTF-8"}, **options)

    def cut_power(self):
        for init in processes.children_of(self._unshare.pid) if self._unshare.poll() is None else []:
            processes.send(init, 9)
        self._unshare.wait()
        for group, _, _ in os.walk(self._group, topdown=False):
            os.rmdir(group)
