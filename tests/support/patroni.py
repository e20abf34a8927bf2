"""Real Patroni nodes on a private etcd, configured by the examples in docs/patroni.md."""

import base64
import contextlib
import http.client
import json
import re
import shutil
import signal
import subprocess

import psycopg2
import yaml

from support import processes
from support.cluster import Cluster
from support.clusters import SMALL_SERVER
from support.installations import installations
from support.ports import free_port
from support.runner import REPOSITORY
from support.waiting import wait_until

PAGE = REPOSITORY / "docs/patroni.md"
PASSWORD = "it's a: secret"


def examples(language):
    """{heading: [the code blocks under it]}"""
    sections = (section.split("\n", 1) for section in re.split(r"(?m)^#+ ", PAGE.read_text())[1:])
    return {title: re.findall(rf"(?ms)^```{language}\n(.*?)^```", body) for title, body in sections}


def example(heading, number=0):
    return yaml.safe_load(examples("yaml")[heading][number])


def packaged_postgres():
    """The distribution's, which its Patroni and repmgr support; None if those are not installed."""
    fitting = [found for found in installations().values() if (found.bin / "repmgr").exists()]
    return fitting[-1] if fitting and shutil.which("patroni") and shutil.which("etcd") else None


def merged(first, *others):
    result = dict(first)
    for other in others:
        for key, value in other.items():
            result[key] = merged(result.get(key, {}), value) if isinstance(value, dict) else value
    return result


def request(port, method, path, body=None):
    """Return the status and the text, or (None, "") if nothing listens."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        try:
            connection.request(method, path, body and json.dumps(body))
            response = connection.getresponse()
            return response.status, response.read().decode()
        except ConnectionError:
            return None, ""


class Etcd:
    def __init__(self, sandbox):
        self.port = free_port()
        client, peer = (f"http://127.0.0.1:{port}" for port in (self.port, free_port()))
        options = {
            "data-dir": sandbox.path / "etcd",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        flags = (f"--{name}={value}" for name, value in options.items())
        self.process = processes.Process([shutil.which("etcd"), *flags], env=sandbox.env)
        wait_until(lambda: not self.process.running or request(self.port, "GET", "/health")[0] == 200, "etcd")
        assert self.process.running, self.process.stderr

    def _call(self, path, **body):
        status, text = request(self.port, "POST", f"/v3/{path}", body)
        assert status == 200, text
        return json.loads(text)

    def expire(self, key):
        """End the lease that holds a key, as the passing of its time to live would."""
        [entry] = self._call("kv/range", key=base64.b64encode(key.encode()).decode())["kvs"]
        self._call("lease/revoke", ID=entry["lease"])


class Node(Cluster):
    """A Patroni process and its server. `log` has the output of both, and of wal-c."""

    def __init__(self, clusters, etcd, walc, scope, name, *configuration):
        root = clusters.sandbox.path / f"{scope}-{name}"
        shutil.rmtree(root, ignore_errors=True)
        settings = root / ".config/wal-c/wal-c.conf"
        settings.parent.mkdir(parents=True)
        own = {key: value for key, value in walc.env.items() if key not in clusters.sandbox.env}
        settings.write_text("".join(f"{key}={value}\n" for key, value in own.items()))
        env = {**clusters.sandbox.env, "HOME": root, "PATH": f"{walc.binary.parent}:/usr/bin:/bin"}
        super().__init__(clusters.postgres, root / name, clusters.sandbox.path, free_port(), env)
        clusters.all.append(self)
        self.etcd, self.scope, self.name, self.api_port = etcd, scope, name, free_port()

        self._root = root
        (root / "patroni.yml").write_text(yaml.safe_dump(merged(self._site(root), *configuration)))
        self.boot()

    def boot(self):
        with open(self.log_path, "a") as log:
            command, output = [shutil.which("patroni"), "patroni.yml"], {"stdout": log, "stderr": subprocess.STDOUT}
            self.process = processes.Process(command, env=self.env, cwd=self._root, **output)
        return self

    def _site(self, root):
        """What the page leaves to the reader."""
        api, server = f"127.0.0.1:{self.api_port}", f"127.0.0.1:{self.port}"
        parameters = {**SMALL_SERVER, "log_replication_commands": True, "autovacuum": False}
        del parameters["listen_addresses"]
        return {
            "scope": self.scope,
            "name": self.name,
            "restapi": {"listen": api, "connect_address": api},
            "etcd3": {"hosts": f"127.0.0.1:{self.etcd.port}"},
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": {"loop_wait": 1, "ttl": 120, "postgresql": {"parameters": parameters}},
                "initdb": ["data-checksums", "no-sync", {"wal-segsize": "1"}, {"encoding": "UTF8"}],
            },
            "postgresql": {
                "listen": server,
                "connect_address": server,
                "data_dir": str(self.data),
                "bin_dir": str(self.postgres.bin),
                "pgpass": str(root / "pgpass"),
                "use_unix_socket": True,
                "parameters": {"unix_socket_directories": str(self.socket_dir)},
                "authentication": {
                    "superuser": {"username": "postgres", "password": PASSWORD},
                    "replication": {"username": "replicator", "password": PASSWORD},
                },
                "pg_hba": [
                    "local all all trust",
                    "local replication all trust",
                    "host all all 127.0.0.1/32 scram-sha-256",
                    "host replication replicator 127.0.0.1/32 scram-sha-256",
                ],
            },
        }

    @property
    def leads(self):
        assert self.process.running, self.log[-4000:]
        # Patroni says so once it holds the lock, which is before the promotion.
        return request(self.api_port, "GET", "/primary")[0] == 200 and not self.value("SELECT pg_is_in_recovery()")

    def await_leading(self):
        wait_until(lambda: self.leads, f"{self.name} to lead")
        return self

    def await_following(self, leader):
        streaming = "SELECT sender_port FROM pg_stat_wal_receiver WHERE status = 'streaming'"

        def follows():
            assert self.process.running, self.log[-4000:]
            with contextlib.suppress(psycopg2.OperationalError):
                answers = request(self.api_port, "GET", "/replica")[0] == 200
                return answers and self.sql(streaming) == [(leader.port,)]

        wait_until(follows, f"{self.name} to follow {leader.name}")
        return self

    @property
    def built_by(self):
        """The methods that have succeeded on this node, in order."""
        return re.findall(r"replica has been created using (\w+)", self.log)

    @property
    def overrides(self):
        """The settings that outrank Patroni's."""
        lines = (self.data / "postgresql.auto.conf").read_text()
        # The second is for a replica on its leader's host, as all of ours are.
        return set(re.findall(r"(?m)^([\w.]+) *=", lines)) - {"include_if_exists", "allow_in_place_tablespaces"}

    def post(self, path, **body):
        status, text = request(self.api_port, "POST", path, body)
        assert status == 200, text

    def residents(self, *names):
        return processes.named(processes.started_with(f"HOME={self._root}\0"), *(names or processes.RESIDENTS))

    def crash(self, loses_power=False):
        """Patroni and the server die. Unless the machine does, wal-c's watcher lives to see that."""
        processes.send(self.process.pid, signal.SIGSTOP)
        self.lose_node() if loses_power else self.kill(wait_for_reaping=False)
        processes.kill_tree(self.process.pid)
        self.process.wait(expect=None)
        self.etcd.expire(f"/service/{self.scope}/members/{self.name}")

    def lose(self):
        """The machine and its disk are gone."""
        self.crash(loses_power=True)
        self.destroy()
