"""Clean Debian systems in directories, and running programs in them as in a container."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# What lets a root reach the mirror in the way that this machine does.
NETWORK_FILES = ("etc/resolv.conf", "etc/hosts")
PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def debian_release():
    """This machine's release, and the mirror from which its apt takes that."""
    targets = output_of("apt-get", "indextargets", "--format", "$(CODENAME) $(REPO_URI)", "Origin: Debian",
                        "Label: Debian", "Identifier: Packages", "Component: main")
    releases = [line.split() for line in targets.splitlines() if "-" not in line.split()[0]]
    assert releases, "apt knows no Debian mirror; this job needs Debian, and `apt-get update`"
    return releases[0]


def apt_proxy_settings():
    return "".join(f"{line}\n" for line in output_of("apt-config", "dump").splitlines() if "::Proxy" in line)


class Network:
    """A network with nothing but loopback, where servers can have their usual ports."""

    def __init__(self):
        self._holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "ip link set lo up && echo && exec cat"],
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline(), "could not make a network namespace"
        self.enter = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]

    def close(self):
        self._holder.communicate()


class Root:
    def __init__(self, path):
        self.path = Path(path)

    def __truediv__(self, inside):
        return self.path / str(inside).lstrip("/")

    @classmethod
    def bootstrap(cls, path):
        """Debian's minimal system. One that an earlier run completed is used again; nothing ever runs in it."""
        root, unfinished = cls(path), Path(f"{path}.unfinished")
        if not root.path.exists():
            shutil.rmtree(unfinished, ignore_errors=True)
            release, mirror = debian_release()
            # In a namespace, so that an interrupted debootstrap leaves nothing mounted.
            subprocess.run(["unshare", "--mount", "debootstrap", "--variant=minbase", release, unfinished, mirror],
                           check=True)
            for package in unfinished.glob("var/cache/apt/archives/*.deb"):
                package.unlink()
            (unfinished / "etc/dpkg/dpkg.cfg.d/unsafe-io").write_text("force-unsafe-io\n")
            (unfinished / "etc/apt/apt.conf.d/proxy").write_text(apt_proxy_settings())
            for name in NETWORK_FILES:
                shutil.copy(f"/{name}", unfinished / name)
            unfinished.rename(path)
        return root

    def copy(self, path, reuse=False):
        if not (reuse and os.path.exists(path)):
            shutil.rmtree(path, ignore_errors=True)
            subprocess.run(["cp", "-a", "--reflink=auto", self.path, path], check=True)
        return Root(path)

    def command(self, arguments, env=(), mounts=(), cwd="/", network=None):
        """A command line that makes `arguments` PID 1 of a new namespace, so that nothing outlives it.

        `mounts` maps paths inside to directories outside. No mount is visible to the rest of the machine.
        """
        steps = [["mount", "--bind", self.path, self.path], ["mount", "-t", "proc", "proc", self / "proc"],
                 ["mount", "-t", "tmpfs", "shm", self / "dev/shm"],
                 ["mount", "-t", "devpts", "-o", "newinstance", "pts", self / "dev/pts"]]
        for inside, outside in dict(mounts).items():
            steps += [["mkdir", "-p", self / inside], ["mount", "--bind", outside, self / inside]]
        proxies = {name: os.environ[name] for name in PROXY_VARIABLES if name in os.environ and not network}
        variables = {"PATH": PATH, "HOME": "/root", **proxies, **dict(env)}
        steps.append(["exec", "chroot", self.path, "/usr/bin/env", "-i", "-C", cwd,
                      *(f"{name}={value}" for name, value in variables.items()), *arguments])
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return [*(network.enter if network else []),
                "unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", script]

    def run(self, script, user=None, **options):
        """Runs a bash script that must succeed. Returns its output, which is also printed as it comes."""
        arguments = ["bash", "-euo", "pipefail", "-c", script]
        if user:
            arguments = ["runuser", "-u", user, "--", "env", "PATH=/usr/local/bin:/usr/bin:/bin", *arguments]
        # The outer shell stays as PID 1, and reaps what servers leave behind.
        command = self.command(["bash", "-c", '"$@"; exit', "init", *arguments], **options)
        lines = []
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                              text=True, errors="replace") as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                lines.append(line)
        assert process.returncode == 0, f"exit code {process.returncode} from: {script}"
        return "".join(lines)

    def install(self, *packages, **options):
        self.run("apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qq install -y "
                 f"--no-install-recommends {shlex.join(packages)} >/dev/null", **options)
