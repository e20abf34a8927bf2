"""The three Dockerfiles under a real engine, on base images that are made here from Debian's packages."""

import json
import shlex
import subprocess

import pytest

from conftest import REUSE, ROOTS
from containers import PATIENCE, SERVICES
from roots import PATH
from support.processes import run
from support.runner import REPOSITORY
from support.waiting import wait_until

PODMAN = ["podman", "--root", ROOTS / "podman", "--runroot", "/run/wal-c-podman", "--cgroup-manager", "cgroupfs",
          "--events-backend", "file", "--runtime", "runc"]
# Podman's defaults are higher than a restricted machine allows.
LIMITS = ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]
ENVIRONMENT = {**SERVICES["primary"]["environment"], "WALC_S3_ENDPOINT": "http://127.0.0.1:9000"}
CONTENTS = "SELECT count(*), sum(hashtext(t::text)) FROM t"
STOCK_WAL_G = "printf '#!/bin/sh\\necho stock\\n' >/usr/local/bin/wal-g; chmod +x /usr/local/bin/wal-g"


def build(dockerfile, root, *settings):
    """Imports `root` as a base image with these settings, and builds on it. Returns the image's name."""
    name = f"localhost/wal-c-{dockerfile.lower()}"
    if REUSE and run(*PODMAN, "image", "exists", name, expect=None).returncode == 0:
        return name
    changes = [f"--change={setting}" for setting in settings]
    subprocess.run(f"tar -c -C {shlex.quote(str(root.path))} . | "
                   + shlex.join(map(str, [*PODMAN, "import", "--quiet", *changes, "-", f"{name}-base"])),
                   shell=True, check=True)
    subprocess.run([*PODMAN, "build", "--pull=never", "--network=host", "--isolation=chroot", "--layers=false",
                    "--build-arg", f"BASE={name}-base", "-f", f"docker/{dockerfile}", "-t", name, "."],
                   cwd=REPOSITORY, check=True)
    return name


@pytest.fixture
def podman_run(host, minio):
    """Runs a container in the network that holds only MinIO."""
    def start(*arguments, env=ENVIRONMENT):
        network = host.network.enter[1].removeprefix("--net=")
        return run(*PODMAN, "run", "--pull=never", *LIMITS, f"--network=ns:{network}",
                   *(f"--env={name}={value}" for name, value in env.items()), *arguments).stdout.strip()

    yield start
    run(*PODMAN, "rm", "--all", "--force", "--time", "0")


def test_the_image_survives_the_loss_of_its_volume(official, podman_run):
    image = build("Dockerfile", official.root, *(f"ENV {name}={value}" for name, value in official.env.items()),
                  "STOPSIGNAL SIGINT")

    def inside(container, *command):
        return run(*PODMAN, "exec", "-u", "postgres", container, *command, expect=None).stdout.strip()

    def sql(container, query):
        return inside(container, "psql", "-XAtq", "-c", query)

    old = podman_run("--detach", image)
    wait_until(lambda: "base_" in inside(old, "wal-c", "backup-list"), "the first backup", PATIENCE)
    sql(old, "CREATE TABLE t AS SELECT random() FROM generate_series(1, 9999)")
    expected = sql(old, CONTENTS)
    assert expected.startswith("9999|")
    run(*PODMAN, "stop", "--time", "120", old)
    run(*PODMAN, "rm", old)
    new = podman_run("--detach", image)
    wait_until(lambda: sql(new, "SELECT pg_is_in_recovery()") == "f", "the restore", PATIENCE)
    assert sql(new, CONTENTS) == expected


def test_the_plugins_image_keeps_its_user_and_entrypoint(minimal, podman_run):
    root = minimal.copy(ROOTS / "plugin")
    root.run(f"groupadd --non-unique -g 26 postgres; useradd -u 26 -g 26 postgres; {STOCK_WAL_G}")
    image = build("cnpg.Dockerfile", root, f"ENV PATH={PATH}", "USER 26:26", 'ENTRYPOINT ["/bin/sh", "-ec"]')
    output = podman_run(image, "id -u; wal-g.stock; wal-g st check write; wal-g backup-list --json; wal-g --version")
    assert output.splitlines()[:2] == ["26", "stock"] and "[]" in output and "wal-c" in output.splitlines()[-1]


def test_spilos_image_archives_and_backs_up_through_the_link(official, podman_run):
    root = official.root.copy(ROOTS / "spilo")
    root.run(STOCK_WAL_G)
    image = build("spilo.Dockerfile", root, f"ENV PATH={official.env['PATH']}")
    job = """initdb -D /tmp/data >&2
             pg_ctl -D /tmp/data -l /tmp/log -o "-c archive_mode=on -c 'archive_command=wal-g wal-push %p'" start >&2
             wal-g backup-push /tmp/data >&2; wal-g backup-list --json"""
    env = {**ENVIRONMENT, "PGDATA": "/tmp/data"}
    assert len(json.loads(podman_run("-u", "postgres", image, "sh", "-ec", job, env=env))) == 1
