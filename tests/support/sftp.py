"""OpenSSH's server on loopback, and an archive that is reached through it."""

import os
import tempfile
from pathlib import Path

from support.archive import DirectoryArchive
from support.ports import free_port, is_listening
from support.processes import Process, kill_tree, run
from support.waiting import wait_until

SSHD_BINARY = os.environ.get("SSHD_BINARY")


def new_key(path, kind="ed25519", passphrase=""):
    """Return the public half."""
    run("ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", "", "-f", path)
    return Path(f"{path}.pub").read_text()


class SshServer:
    quirks = {}

    def __init__(self, sandbox):
        own = self.archives = Path(tempfile.mkdtemp(dir=sandbox.path))
        self.home = own / "client 100%"
        self.home.mkdir()
        self.port, self.user = free_port(), "archivist"
        self.key, self.known_hosts = self.home / "key", self.home / "known_hosts"
        self.authorized = own / "authorized"
        self.authorized.write_text(new_key(self.key))
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {new_key(own / 'host')}")
        # Since 9.8 the server is several programs, which an unpacked package has in other places.
        helpers = {"SshdSessionPath": "sshd-session", "SshdAuthPath": "sshd-auth"}
        helpers = {name: Path(SSHD_BINARY).parents[1] / "lib/openssh" / file for name, file in helpers.items()}
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}", "HostKey": own / "host", "PidFile": "none",
            "AuthorizedKeysFile": self.authorized, "StrictModes": "no", "UsePAM": "no", "LogLevel": "ERROR",
            "Subsystem": "sftp internal-sftp", "MaxStartups": 100, "KexAlgorithms": "curve25519-sha256",
            **{name: path for name, path in helpers.items() if path.exists()},
        }
        (own / "config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        # The server knows one user of its own, which has our ids, so the machine's accounts play no part.
        (own / "passwd").write_text(f"{self.user}:x:{os.geteuid()}:{os.getegid()}::{own}:/bin/sh\n")
        (own / "group").write_text(f"{self.user}:x:{os.getegid()}:\n")
        users = {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_PASSWD": own / "passwd",
                 "NSS_WRAPPER_GROUP": own / "group"}
        self._process = Process([SSHD_BINARY, "-D", "-e", "-f", own / "config"], env=users)

        def is_up():
            assert self._process.running, f"sshd did not start:\n{self._process.stderr}"
            return is_listening(self.port)

        wait_until(is_up, "sshd to start")

    def new_archive(self):
        return SftpArchive(self, Path(tempfile.mkdtemp(dir=self.archives)) / "prod")

    def stop(self):
        kill_tree(self._process.pid)
        self._process.wait(expect=None)


class SftpArchive(DirectoryArchive):
    def __init__(self, server, path):
        super().__init__(path)
        self.server = server
        self.url = f"ssh://127.0.0.1{path}"
        login = {"SSH_PORT": str(server.port), "SSH_USERNAME": server.user, "SSH_PRIVATE_KEY_PATH": str(server.key)}
        self.wal_g_env = {"WALG_SSH_PREFIX": self.url, **login}
        self.env = {"WALC_ARCHIVE": self.url, "WALC_SSH_KNOWN_HOSTS": str(server.known_hosts),
                    "WALC_SSH_CONFIG_FILE": os.devnull, **login}

    def unfinished_uploads(self):
        return [key for key in super().sizes() if ".tmp." in key]

    def sizes(self, prefix=""):
        return {key: size for key, size in super().sizes(prefix).items() if ".tmp." not in key}
