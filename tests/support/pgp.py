"""OpenPGP keys that GnuPG makes for the tests, and GnuPG as a second reader and writer."""

import functools
from dataclasses import dataclass
from pathlib import Path

from support.processes import run

PASSPHRASE = "hunter2 with 'quotes' and spaces"
# The algorithms of a primary key and its subkey.
KINDS = {
    "rsa": ("rsa2048", "rsa2048"),
    "curve25519": ("ed25519", "cv25519"),
    "nistp384": ("nistp384", "nistp384"),
    "elgamal": ("dsa1024", "elg1024"),
}


@dataclass
class Key:
    fingerprint: str
    public: Path
    secret: Path
    passphrase: str

    @property
    def env(self):
        return {"WALG_PGP_KEY_PATH": str(self.secret), "WALG_PGP_KEY_PASSPHRASE": self.passphrase or None}

    @property
    def public_env(self):
        return {"WALG_PGP_KEY_PATH": str(self.public), "WALG_PGP_KEY_PASSPHRASE": None}


class GnuPG:
    """Its agent ends with the sandbox."""

    def __init__(self, sandbox):
        self.home = sandbox.path / "gnupg"
        self.home.mkdir(mode=0o700)
        self.env = {**sandbox.env, "GNUPGHOME": str(self.home)}
        # By default, each use of a passphrase takes a tenth of a second.
        (self.home / "gpg-agent.conf").write_text("s2k-count 65536\ndisable-scdaemon\n")
        self.key = functools.cache(self.new_key)

    def __call__(self, *arguments, passphrase=PASSPHRASE, expect=0):
        options = ["--batch", "--yes", "--disable-dirmngr", "--trust-model=always", "--pinentry-mode=loopback"]
        return run("gpg", *options, "--passphrase", passphrase, *arguments, env=self.env, expect=expect)

    def new_key(self, kind="curve25519", name="first", passphrase=PASSPHRASE, expires="never", options=()):
        """`key` is the same, and makes each only once."""
        primary, subkey = KINDS[kind]
        made = self(*options, "--status-fd=1", "--quick-generate-key", f"{name} {kind}", primary, "sign,cert", expires,
                    passphrase=passphrase)
        fingerprint = made.stdout.split("KEY_CREATED P ")[1].split()[0]
        self(*options, "--quick-add-key", fingerprint, subkey, "encr", expires, passphrase=passphrase)
        files = (self.home / f"{fingerprint}.{half}" for half in ("pub", "sec"))
        return self.export(Key(fingerprint, *files, passphrase))

    def export(self, key):
        for path, what in [(key.public, "--export"), (key.secret, "--export-secret-keys")]:
            self("--armor", "--output", path, what, key.fingerprint, passphrase=key.passphrase)
        return key


@functools.cache
def gnupg_in(sandbox):
    return GnuPG(sandbox)
