"""The roots that `./dev package-test` works in. Each is a copy of Debian's minimal system."""

import contextlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from containers import SERVICES, Host
from images import build, imitate_official_image
from roots import Root
from support.runner import REPOSITORY

ROOTS = Path(os.environ["ROOTS"])
REUSE = bool(os.environ.get("REUSE_ROOTS"))


@pytest.fixture(scope="session")
def minimal():
    ROOTS.mkdir(parents=True, exist_ok=True)
    return Root.bootstrap(ROOTS / "minimal")


@pytest.fixture(scope="session")
def workstation(minimal):
    """A root with git, sudo and nothing else, where the user `ada` has cloned HEAD into ~/wal-c."""
    root = minimal.copy(ROOTS / "workstation", reuse=REUSE)
    if not (root / "home/ada").exists():
        root.install("git", "sudo")
        root.run("useradd --create-home ada; echo 'ada ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ada")
    root.run("rm -rf /srv/wal-c.git; git init --quiet --bare --initial-branch=main /srv/wal-c.git")
    subprocess.run(["git", "-C", REPOSITORY, "push", "--quiet", root / "srv/wal-c.git", "HEAD:refs/heads/main"],
                   check=True)
    root.run("chown -R ada /srv/wal-c.git")
    root.run("""cd; [[ -d wal-c ]] || git clone --quiet file:///srv/wal-c.git
                cd wal-c; git fetch --quiet; git reset --hard origin/main""", user="ada")
    return root


@pytest.fixture(scope="session")
def official(minimal):
    return imitate_official_image(minimal.copy(ROOTS / "official", reuse=REUSE))


@pytest.fixture(scope="session")
def image(official):
    return build(REPOSITORY / "docker/Dockerfile", REPOSITORY, official, ROOTS, REUSE)


@pytest.fixture(scope="session")
def bystander(minimal):
    """A root for MinIO."""
    return minimal.copy(ROOTS / "bystander", reuse=REUSE)


@pytest.fixture
def host():
    with tempfile.TemporaryDirectory(dir=ROOTS) as directory, contextlib.closing(Host(Path(directory))) as host:
        yield host


@pytest.fixture
def minio(host, bystander):
    return host.up_minio(bystander)


@pytest.fixture(scope="session")
def packages(request):
    """The directory in which `./dev package` has left them. PACKAGES names one, and saves the build."""
    if given := os.environ.get("PACKAGES"):
        return Path(given).resolve()
    workstation = request.getfixturevalue("workstation")
    workstation.install("rpm")
    workstation.run("cd ~/wal-c; ./dev package", user="ada")
    return workstation / "home/ada/wal-c/build"


@pytest.fixture
def main_job(host, minio):
    """main_job(root, program): loses a cluster and rebuilds it from S3, with no source tree in sight."""
    def run(root, program, *extra_steps):
        mounts = {"/mnt/job": Path(__file__).parent, "/home": host.volume("nobody-at-home")}
        env = {**SERVICES["primary"]["environment"], "WALC_S3_ENDPOINT": "http://127.0.0.1:9000"}
        output = root.run(shlex.join(["bash", "/mnt/job/main_job.sh", program, *extra_steps]), env=env,
                          mounts=mounts, network=host.network)
        assert output.endswith("Every row is back.\n")

    return run
