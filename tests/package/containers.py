"""What `docker run` and `docker compose up` would do, with an image's entrypoint as PID 1 of a namespace."""

import itertools
import os
import signal
import subprocess
from pathlib import Path

import yaml

from images import Image
from roots import PATH, Network
from support import processes
from support.minio import MINIO_BINARY
from support.runner import REPOSITORY
from support.waiting import wait_until

SERVICES = yaml.safe_load((REPOSITORY / "docker/compose.yaml").read_text())["services"]
PATIENCE = 600


class Container:
    def __init__(self, command, env, log_path):
        self.env, self._log_path = env, log_path
        with open(log_path, "w") as log:
            # Tests run in the background inherit an ignored SIGINT, which the entrypoint could not trap.
            self._unshare = subprocess.Popen(["env", "--default-signal", *command], stdin=subprocess.DEVNULL,
                                             stdout=log, stderr=log)

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def pid(self):
        """That of its PID 1, as seen from outside."""
        return processes.children_of(self._unshare.pid)[0]

    def processes(self):
        """Maps the pid of each of PID 1's descendants, as seen from outside, to its command line."""
        family = [self.pid]
        for pid in family:
            family.extend(processes.children_of(pid))
        return {pid: processes.proc_file(pid, "cmdline").replace("\0", " ") for pid in family}

    def exec(self, *command, user="postgres", **options):
        return processes.run("nsenter", "--target", self.pid, "--mount", "--pid", "--net", "--root", "--wd",
                             "gosu", user, *command, env=self.env, **options)

    def sql(self, query):
        return self.exec("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-U", self.env.get("POSTGRES_USER", "postgres"),
                         "-d", "postgres", "-c", query).stdout.strip()

    def wait_for(self, condition):
        def holds():
            assert self._unshare.poll() is None, "the container has exited"
            return condition()

        wait_until(holds, condition.__qualname__, PATIENCE)
        return self

    def wait_for_log(self, text, times=1):
        return self.wait_for(lambda: self.log.count(text) >= times)

    def wait(self):
        return self._unshare.wait(PATIENCE)

    def stop(self):
        """The official image's STOPSIGNAL is SIGINT."""
        os.kill(self.pid, signal.SIGINT)
        return self.wait()

    def kill(self):
        if self._unshare.poll() is None:
            for pid in processes.children_of(self._unshare.pid) or [self._unshare.pid]:
                processes.send(pid, signal.SIGKILL)
        self.wait()


class Host:
    """Its containers share one loopback, which stands for every service's name, and so differ in their ports."""

    def __init__(self, directory):
        self.directory, self.network, self.containers = directory, Network(), []
        self._numbers = itertools.count(1)

    def volume(self, name, mode=0o755):
        path = self.directory / name
        if not path.exists():
            path.mkdir()
            path.chmod(mode)
        return path

    def run(self, image, command=(), env=(), mounts=(), entrypoint=None):
        number = next(self._numbers)
        env = {name: value for name, value in {**image.env, **dict(env)}.items() if value is not None}
        own = {"/tmp": self.volume(f"tmp{number}", 0o1777), "/run/postgresql": self.volume(f"run{number}", 0o3777)}
        if (image.root / "var/lib/postgresql").exists():
            owner = (image.root / "var/lib/postgresql").stat()
            os.chown(own["/run/postgresql"], owner.st_uid, owner.st_gid)
        (image.root / "etc/hosts").write_text(f"127.0.0.1 localhost {' '.join(SERVICES)}\n")
        arguments = [*(entrypoint or image.entrypoint), *(command or ([] if entrypoint else image.command))]
        self.containers.append(Container(
            image.root.command(arguments, env, {**own, **dict(mounts)}, network=self.network), env,
            self.directory / f"{number}.log"))
        return self.containers[-1]

    def up(self, name, image, mounts=(), entrypoint=None, **env):
        """Starts a service of the compose file. `env` is added to its environment; None removes a variable."""
        service = SERVICES[name]
        volumes = {inside: self.volume(volume) for volume, inside in (v.split(":") for v in service["volumes"])}
        port = {"PGPORT": service["ports"][0].split(":")[1]} if "ports" in service else {}
        return self.run(image, service.get("command"), {**service["environment"], **port, **env},
                        {**volumes, **dict(mounts)}, entrypoint or service.get("entrypoint"))

    def up_minio(self, root):
        assert MINIO_BINARY, "this needs MinIO"
        container = self.up("minio", Image(root, {"PATH": f"{PATH}:/opt/minio"}),
                            {"/opt/minio": Path(MINIO_BINARY).resolve().parent})
        probe = [*self.network.enter, "bash", "-c", ": </dev/tcp/127.0.0.1/9000"]
        return container.wait_for(lambda: processes.run(*probe, expect=None).returncode == 0)

    def close(self):
        for container in self.containers:
            container.kill()
            print(f"--- the log of a container\n{container.log}")
        self.network.close()
