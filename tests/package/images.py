"""What `docker build` would do, for a machine without Docker: a Dockerfile's steps, carried out in roots."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from roots import PATH, Root, output_of

STAND_IN = Path(__file__).with_name("docker-entrypoint.sh")
OFFICIAL_LAYOUT = """
    groupadd --system --gid 999 postgres
    useradd --system --uid 999 --gid postgres --home-dir /var/lib/postgresql --shell /bin/bash postgres
    install -d -o postgres -g postgres -m 1777 /var/lib/postgresql
    mkdir -p /docker-entrypoint-initdb.d /etc/postgresql-common/createcluster.d
    echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/none.conf
"""


@dataclass
class Image:
    root: Root
    env: dict
    entrypoint: list = field(default_factory=list)
    command: list = field(default_factory=list)
    workdir: str = "/"


def imitate_official_image(root):
    """Debian's PostgreSQL, with the official image's user, paths, variables and entrypoint conventions."""
    if not (root / "docker-entrypoint-initdb.d").exists():
        root.run(OFFICIAL_LAYOUT)
    if not (root / "usr/sbin/gosu").exists():
        root.install("postgresql", "gosu")
        root.run("""echo "listen_addresses = '*'" | tee -a /usr/share/postgresql/*/postgresql.conf.sample
                    rm -r /var/lib/apt/lists/* /var/cache/apt/archives/*.deb""")
    entrypoint = root / "usr/local/bin/docker-entrypoint.sh"
    shutil.copy(os.environ.get("OFFICIAL_ENTRYPOINT") or STAND_IN, entrypoint)
    entrypoint.chmod(0o755)
    major, = os.listdir(root / "usr/lib/postgresql")
    env = {"PATH": f"{PATH}:/usr/lib/postgresql/{major}/bin", "PG_MAJOR": major, "LANG": "C.UTF-8",
           "PGDATA": "/var/lib/postgresql/data"}
    return Image(root, env, ["docker-entrypoint.sh"], ["postgres"])


def instructions(dockerfile):
    text = re.sub(r"(?m)^\s*#.*\n", "", dockerfile.read_text()).replace("\\\n", "")
    return [line.split(None, 1) for line in text.splitlines() if line.strip()]


def copy(source, pattern, destination, ignored=()):
    destination.mkdir(parents=True, exist_ok=True)
    if pattern == ".":
        excludes = " ".join(f"--exclude='./{name}'" for name in ignored)
        subprocess.run(f"tar -c {excludes} . | tar -x --no-same-owner -C '{destination}'", shell=True, check=True,
                       cwd=source)
    else:
        output_of("cp", *(list(source.glob(pattern.lstrip("/"))) or [pattern]), destination)


def build(dockerfile, context, base, directory, reuse):
    """Every FROM is taken for `base`. With `reuse`, a named stage starts from what it left last time."""
    stages, image = {}, None
    for instruction, rest in instructions(dockerfile):
        words = rest.split()
        if instruction == "FROM":
            name = words[2] if len(words) == 3 else "final"
            root = base.root.copy(directory / f"stage-{name}", reuse=reuse and name != "final")
            image = stages[name] = Image(root, base.env, base.entrypoint, base.command)
        elif instruction == "WORKDIR":
            image.workdir = rest
            (image.root / rest).mkdir(exist_ok=True)
        elif instruction == "COPY":
            source = stages[words[0].removeprefix("--from=")].root.path if len(words) == 3 else context
            copy(source, words[-2], image.root / os.path.join(image.workdir, words[-1]),
                 (context / ".dockerignore").read_text().split())
        elif instruction == "RUN":
            subprocess.run(image.root.command(["/bin/sh", "-c", rest], image.env, cwd=image.workdir), check=True,
                           stdin=subprocess.DEVNULL)
        elif instruction == "ENTRYPOINT":
            image.entrypoint, image.command = json.loads(rest), []
        elif instruction == "CMD":
            image.command = json.loads(rest)
        else:
            assert instruction == "ARG" and not image, f"{instruction} is not imitated"
    return image
