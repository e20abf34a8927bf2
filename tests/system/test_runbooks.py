"""The commands in docs/runbooks/ do what their pages say, as they are written there."""

import re

import pytest

from support.backups import add_rows, back_up, backup_names, lose
from support.clusters import Clusters
from support.debian import DebianHost
from support.installations import installations
from support.locks import make_lockable
from support.marks import on_s3
from support.mirroring import add_mirror, alone, new_mirror, unmounted
from support.numbered_rows import begin, put, rows
from support.ports import free_port
from support.processes import kill_tree, named, run
from support.recovery import await_data, await_streaming, conninfo
from support.runner import REPOSITORY

PAGES = REPOSITORY / "docs/runbooks"
COMMANDS = re.compile(r"^```sh\n(.*?)^```", re.M | re.S)


class Runbook:
    """A page whose sections are run, one or several to a shell. Only variables that it explains can be given."""

    def __init__(self, name, walc, postgres, variables):
        text = (PAGES / f"{name}.md").read_text()
        assert [variable for variable in variables if f"`{variable}`" not in text] == []
        sections = (section.split("\n", 1) for section in re.split(r"(?m)^#+ ", text)[1:])
        scripts = {title: "".join(COMMANDS.findall(body)) for title, body in sections}
        self.left = {title: script for title, script in scripts.items() if script}
        self.env = {**walc.env, "PATH": f"{walc.binary.parent}:{postgres.bin}:/usr/bin:/bin", **variables}
        self.cwd = walc.cwd

    def run(self, *titles, expect=0):
        __tracebackhide__ = True
        script = "".join(self.left.pop(title) for title in titles)
        result = run("bash", "-euxo", "pipefail", "-c", script, env=self.env, cwd=self.cwd, expect=expect)
        return result.stderr if expect else result.stdout


@pytest.fixture
def runbook(walc, postgres):
    """Opens a page. The test fails if it leaves any of the page's commands out."""
    opened = []

    def open_page(name, **variables):
        opened.append(Runbook(name, walc, postgres, variables))
        return opened[-1]

    yield open_page
    assert [title for page in opened for title in page.left] == []


def test_every_page_has_a_test():
    assert {"test_" + page.stem.replace("-", "_") for page in PAGES.iterdir()} <= globals().keys()


def test_lost_node(sandbox, walc, runbook, workdir):
    host = DebianHost(sandbox, "host")
    primary = host.clusters.new(wal_segsize=1).archive_with(walc).start()
    back_up(walc, add_rows(primary))
    expected = lose(add_rows(primary))
    page = runbook("lost-node", PGDATA=workdir / "new", CLUSTER=host.title("shop"))
    page.env.update(host.variables, PGHOST=None)
    for title, data in ("Elsewhere", workdir / "new"), ("On Debian or Ubuntu", host.data("shop")):
        assert "This is the cluster: it archives" in page.run(title)
        assert lose(host.clusters.attach(data, walc.env)) == expected
    assert len(backup_names(walc)) == 3


def test_lost_region(sandbox, primary, clusters, walc, archive, runbook, workdir):
    """The mirror is down for the last commit, and then the primary and the first archive are lost."""
    mirror = new_mirror(workdir)
    add_mirror(walc, primary, mirror.url)
    begin(walc, primary)
    put(primary, 1)
    walc("copy", "--catch-up")
    with unmounted(mirror):
        put(primary, 2)
        primary.lose_node()
        for keeper in named(sandbox.pids(), "wal-c keeper"):
            kill_tree(keeper)

    page = runbook("lost-region", PGDATA=workdir / "new", FIRST=archive.url, MIRRORS=mirror.url, MIRROR=mirror.url,
                   SALVAGE=workdir / "salvage", OLD_TIMELINE=1, NEW_TIMELINE=30)
    page.env.update(WALC_ARCHIVE=None)
    with unmounted(archive):
        for place in (["--mirrors", mirror.url], ["--archive", mirror.url]):
            assert "--without-archive default" in walc("restore", workdir / "new", *place, expect=1).stderr
        page.run("1. Take over")
        new = clusters.attach(workdir / "new", walc.env)
        put(new, 3)
        assert rows(new) == [1, 3]
    assert "split" in page.run("2. When the first archive is back")
    for one in (archive, mirror):
        assert alone(walc, one)("resolve", "--json", expect=None).json["split"]
    page.run("3. If there is a split")
    assert rows(clusters.attach(workdir / "salvage")) == [1, 2]
    page.run("4. Close the split")
    assert not walc("resolve", "--json").json["split"]

    archive.destroy()
    page.run("If the first archive is gone for good")
    put(new, 4)
    new.stop()
    assert rows(clusters.restore(walc.using(mirror))) == [1, 3, 4]


@on_s3
def test_wiped_bucket(clusters, walc, archive, runbook, workdir):
    make_lockable(archive)
    primary = clusters.new(wal_segsize=1).archive_with(walc).start()
    back_up(walc, add_rows(primary))
    expected = lose(add_rows(primary))
    for key in archive.list():
        archive.delete(key)

    page = runbook("wiped-bucket", COPY=workdir / "copy", WHEN="")
    page.env["WHEN"] = re.search(r"undelete --as-of ([^`]+)`", page.run("2. Find the time", expect=1))[1]
    page.run("3. Check that moment", "4. If you need the data at once", "5. Put the archive back")
    assert clusters.attach(workdir / "copy", walc.env).fingerprint() == expected
    assert clusters.restore(walc).fingerprint() == expected


def test_undo_a_mistake(primary, walc, runbook):
    primary.sql("CREATE DATABASE shop")
    add_order = "INSERT INTO orders (item) VALUES ('pen') RETURNING id"
    primary.sql("CREATE TABLE orders (id serial PRIMARY KEY, item text)", *[add_order] * 9, db="shop")
    back_up(walc, primary)
    primary.sql("DELETE FROM orders WHERE id > 1", add_order, db="shop")
    primary.archive_wal()

    page = runbook("undo-a-mistake", **primary.connection_env, PGDATABASE="shop")
    assert "".join(page.left.values()).count("\n") == 3
    events = page.run("1. Find the transaction")
    (page.env["XID"],) = re.findall(r"(?m) delete .*\bpublic\.orders\b.* wal-c undo --xid (\d+)$", events)
    assert "public.orders: inserts 8 deleted rows" in page.run("2. Write the script", "3. Read it, and run it")
    assert primary.sql("SELECT id FROM orders ORDER BY id", db="shop") == [(n,) for n in range(1, 11)]


def test_add_a_replica(primary, clusters, walc, runbook, workdir):
    back_up(walc, add_rows(primary))
    port = free_port()
    page = runbook(
        "add-a-replica",
        STANDBY=workdir / "replica",
        STANDBY_PORT=port,
        PRIMARY=conninfo(primary),
        PGDATA=primary.data,
        PGPORT=primary.port,
        NEW_PRIMARY=f"host={workdir} port={port}",
    )
    page.run("Add a replica")
    replica = clusters.adopt(workdir / "replica", walc.env)
    await_streaming(replica)
    expected = add_rows(primary).fingerprint()
    primary.stop()
    page.run("Fail over")
    assert replica.fingerprint() == expected
    page.run("Bring the old primary back as a standby")
    await_data(primary, add_rows(replica).fingerprint())


def test_branch(primary, clusters, walc, archive, runbook, workdir):
    back_up(walc, add_rows(primary))
    page = runbook("branch", BRANCH_DIR=workdir / "staging")
    assert re.search(r"(?m)^staging +- ", page.run("Create it"))
    branch = clusters.adopt(workdir / "staging", walc.env)
    assert branch.fingerprint() == primary.fingerprint()
    page.run("Back it up")
    expected = lose(add_rows(branch))
    assert "This is branch staging" in page.run("Rebuild it after losing its node")
    branch = clusters.adopt(branch.data, walc.env)
    assert branch.fingerprint() == expected != primary.fingerprint()
    page.run("Delete it")
    assert archive.list("wal-c/branches/") == [] and not branch.data.exists()


@pytest.mark.thorough
def test_major_upgrade(sandbox, templates, clusters, walc, new_archive, runbook):
    """pg_upgradecluster needs two of Debian's versions, so its copy of the old hooks is made by hand here."""
    earlier = Clusters(sandbox, installations()[min(installations())], templates)
    old = earlier.new("old", wal_segsize=1).start()
    walc("init", on=old)
    back_up(walc, add_rows(old.restart()))
    expected = old.fingerprint()
    old.stop()
    new, archives = clusters.new("new", wal_segsize=1, own_identity=True), [new_archive(), new_archive()]
    new.tool("pg_upgrade", "-b", old.postgres.bin, "-d", old.data, "-D", new.data, "-p", old.port, "-P", new.port)
    host = DebianHost(sandbox, "host")
    host.create("shop")
    (host.data("shop") / "postgresql.auto.conf").write_text((old.data / "postgresql.auto.conf").read_text())

    page = runbook("major-upgrade", PGDATA=new.start().data, CLUSTER=host.title("shop"), NEW_ARCHIVE=archives[0].url)
    page.env.update(host.variables, PGHOST=None, WALC_ARCHIVE=None)
    page.run("Elsewhere")
    assert lose(new) == expected == clusters.restore(walc.using(archives[0])).fingerprint()
    host.control("shop", "start")
    page.env["NEW_ARCHIVE"] = archives[1].url
    page.run("On Debian or Ubuntu")
    assert len(backup_names(walc.using(archives[1]))) == 1
    assert lose(add_rows(old.start())) == earlier.restore(walc, name="way-back").fingerprint()
    earlier.kill_all()
