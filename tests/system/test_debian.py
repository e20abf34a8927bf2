"""Restores into Debian's clusters, and --cluster. tests/package/test_systemd.py has the same as root."""

import shutil

import pytest

from support.backups import add_rows, back_up, lose
from support.debian import DebianHost
from support.releases import EARLIER_WAL_C
from support.runner import Runner


needs_0_1 = [pytest.mark.may_skip, pytest.mark.skipif(not EARLIER_WAL_C, reason="EARLIER_WAL_C names no binary")]

HBA_LINE = "local sales @sellers reject\n"
SHOWN = "SELECT current_setting('wal_level'), current_setting('work_mem'), current_setting('lock_timeout')"


@pytest.fixture
def debian(sandbox):
    """debian(name) gives another DebianHost."""
    made = []
    yield lambda name: made.append(DebianHost(sandbox, name)) or made[-1]
    for host in made:
        host.clusters.kill_all()


def on(host, walc, name):
    """Runs wal-c for a cluster of that host."""
    runner = walc.with_env(**host.variables)
    return lambda *words, **options: runner(*words, "--cluster", host.title(name), **options)


def files_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.mark.thorough
def test_a_lost_cluster_comes_back_with_its_files_under_any_name(debian, walc, bare_walc, archive):
    old = debian("old")
    old.create("shop")
    etc = old.etc("shop")
    (etc / "conf.d/10-logical.conf").write_text("wal_level = logical\narchive_mode = on\n")
    (etc / "conf.d/20-private.conf").write_text("work_mem = 7MB\n")
    (etc / "conf.d/20-private.conf").chmod(0o600)
    (etc / "extra.conf").write_text("lock_timeout = 9s\n")
    (etc / "sellers").write_text("ann\nbob\n")
    (etc / "environment").write_text("PGUSER = 'postgres'\nAWS_SECRET_ACCESS_KEY = 'private'\n")
    for name, line in ("postgresql.conf", f"include '{etc}/extra.conf'\n"), ("pg_hba.conf", HBA_LINE):
        (etc / name).write_text((etc / name).read_text() + line)
    server = old.control("shop", "start")
    assert f"wal-c check --cluster {old.title('shop')}" in on(old, walc, "shop")("init").stdout
    on(old, bare_walc, "shop")("backup-push")
    add_rows(server).archive_wal()
    expected, files, port = server.fingerprint(), files_of(etc), server.port
    old.lose()

    # apt has left a running cluster, which nobody has used.
    new = debian("new")
    new.create("store", stock=True)
    (new.etc("store") / "conf.d/99-stock.conf").write_text("work_mem = 1MB\n")
    stock, stock_files = new.control("store", "start"), files_of(new.etc("store"))
    restore = on(new, walc, "store")
    pid = stock.pid
    assert "moved aside" in restore("restore", "--start", "--dry-run").stderr
    assert "no archive at" in restore("restore", "--archive", new.root / "slip", expect=1).stderr
    assert stock.pid == pid
    assert "cannot recover" in restore("restore", "--to-name", "never", "--start", expect=1).stderr
    assert new.listed() == {"store": (stock.port, "online")} and files_of(new.etc("store")) == stock_files

    restore("restore", "--start")
    assert new.listed() == {"store": (port, "online")}
    server = new.control("store", "restart")
    assert server.fingerprint() == expected and server.sql(SHOWN) == [("logical", "7MB", "9s")]
    assert server.value("SHOW cluster_name") == new.title("store")
    now = files_of(new.etc("store"))
    for name in ("conf.d/10-logical.conf", "conf.d/20-private.conf", "extra.conf", "pg_ident.conf", "start.conf"):
        assert now[name] == files[name]
    assert now["pg_hba.conf"] == files["pg_hba.conf"].replace("@sellers", "ann,bob")
    assert now["environment"] == "PGUSER = 'postgres'\n" and str(old.root) not in now["postgresql.conf"]
    assert (new.etc("store") / "conf.d/20-private.conf").stat().st_mode & 0o007 == 0
    assert not (server.data / "postgresql.conf").exists()
    kept, = new.etc("store").glob("replaced-*")
    assert {"postgresql.conf", "pg_hba.conf", "conf.d/99-stock.conf"} <= files_of(kept).keys()
    assert files_of(kept).items() <= stock_files.items()
    aside, = server.data.parent.glob("store.stock-*")
    assert (aside / "global/pg_control").exists()

    # The only cluster needs no flag, and its next backup holds what is in force now.
    (new.etc("store") / "conf.d/30-later.conf").write_text("lock_timeout = 1s\nwork_mem = 8MB\n")
    bare_walc("backup-push", env={**new.variables, "PGHOST": None})
    assert "it holds data" in restore("restore", "--start", expect=1).stderr and server.pid
    on(new, walc, "staging")("branch", "create", "staging", "--start")
    branch = new.server("staging")
    assert new.listed() == {"store": (port, "online"), "staging": (branch.port, "online")} and branch.port != port
    assert branch.fingerprint() == expected and branch.sql(SHOWN) == [("logical", "8MB", "9s")]
    assert on(new, bare_walc, "staging")("status", "--json").json["branch"]["name"] == "staging"
    assert "--cluster" in bare_walc("status", env=new.variables, expect=1).stderr

    volume = new.root / "volume"
    (volume / "lost+found").mkdir(parents=True)
    on(new, walc, "replica")("clone", volume, "-h", server.socket_dir, "-p", port, "--start")
    assert new.listed()["replica"][1] == "online,recovery"
    assert (new.etc("replica") / "conf.d/30-later.conf").exists()
    assert new.clusters.attach(volume).fingerprint() == expected


@pytest.mark.thorough
def test_a_cluster_takes_what_other_backups_hold(debian, walc, workdir):
    host = debian("host")
    source = host.clusters.new("plain", wal_segsize=1, include_dir="tuning")
    (source.data / "tuning").mkdir()
    (source.data / "tuning/memory.conf").write_text("work_mem = 5MB\n")
    source.archive_with(walc).start()
    back_up(walc, add_rows(source))
    expected = lose(source)

    # The directory alone is enough, and without --start the advice is Debian's.
    host.create("shop")
    shutil.rmtree(host.data("shop"))
    report = walc("restore", host.data("shop"), env=host.variables).stdout
    assert f"pg_ctlcluster {host.title('shop')} start" in report
    server = host.control("shop", "start")
    server.wait_for_promotion()
    assert server.fingerprint() == expected and server.value("SHOW work_mem") == "5MB"
    assert (host.etc("shop") / "tuning/memory.conf").exists()
    assert server.value("SHOW hba_file") == str(host.etc("shop") / "pg_hba.conf")

    # Elsewhere, a backup of the cluster needs nothing but its directory.
    back_up(walc, server)
    copy = host.clusters.restore(walc, "--to-consistent")
    assert copy.fingerprint() == expected and copy.value("SHOW work_mem") == "5MB"


def test_a_cluster_that_holds_anything_is_left_alone(debian, walc, primary):
    host = debian("host")
    back_up(walc, primary)
    host.create("used", stock=True)
    server = host.control("used", "start")
    pid = server.pid
    server.tool("psql", "-U", server.data.owner(), "-c", "CREATE ROLE ann")
    refusal = on(host, walc, "used")("restore", "--start", expect=1).stderr
    assert "it holds data" in refusal and "pg_dropcluster" in refusal and server.pid == pid

    occupied = host.data("other")
    occupied.mkdir()
    (occupied / "PG_VERSION").write_text(f"{host.version}\n")
    assert "is not empty" in on(host, walc, "other")("restore", expect=1).stderr
    assert "leave out the directory" in on(host, walc, "used")("restore", host.root / "elsewhere", expect=1).stderr

    # A cluster that was made for a restore goes again when the plan is refused.
    assert "would be created" in on(host, walc, "new")("restore", "--as-copy", "--dry-run").stderr
    if primary.postgres.major != host.version:
        refusal = on(host, walc, "new")("restore", "--as-copy", expect=1).stderr
        assert f"--cluster {primary.postgres.major}/new" in refusal
    assert list(host.listed()) == ["used"] and not host.data("new").exists()

    assert host.title("used") in on(host, walc, "usde")("status", expect=1).stderr
    for name in ("main", "15/", "15/../x", "15/a b", "9.6/main", ""):
        refusal = walc("status", "--cluster", name, env=host.variables, expect=1).stderr
        assert "not the name of a cluster" in refusal
    assert walc("backup-list", env={**host.variables, "WALC_CLUSTER": f"{host.version}-used"}).stdout


def test_each_cluster_has_settings_of_its_own(debian, bare_walc, new_archive, sandbox):
    host, archives = debian("host"), {"first": new_archive(), "second": new_archive()}
    shared = sandbox.home / ".config/wal-c/wal-c.conf"
    for name in archives:
        host.create(name)
        (host.etc(name) / "conf.d/archiving.conf").write_text("archive_mode = on\n")
    first, second = (host.control(name, "start") for name in archives)
    bare_walc("init", "--archive", archives["first"].url, on=first, env=host.variables)
    before = shared.read_text()
    assert "has no archive yet" in on(host, bare_walc, "second")("expire", expect=1).stderr

    on(host, bare_walc, "second")("init", "--archive", archives["second"].url, on=first)
    assert shared.read_text() == before and "port" not in (host.etc("second") / "wal-c.conf").read_text()
    for name, archive in archives.items():
        backup = on(host, bare_walc, name)("backup-push", "--json", on=second).json["backup_name"]
        assert archive.list(f"basebackups_005/{backup}")
        assert on(host, bare_walc, name)("status", "--json").json["archive"] == archive.url


@pytest.mark.parametrize("kind", ["bare", pytest.param("folded", marks=needs_0_1)])
@pytest.mark.thorough
def test_a_backup_with_no_configuration_or_a_folded_one(debian, walc, kind):
    """WAL-G's backups of a cluster hold nothing from outside its data directory, and 0.1's have no marks."""
    old = debian("old")
    old.create("shop")
    (old.etc("shop") / "conf.d/tuning.conf").write_text("work_mem = 7MB\narchive_mode = on\n")
    server = old.control("shop", "start")
    walc("init", on=server)
    if kind == "bare":
        shutil.rmtree(old.etc("shop"))
    back_up(walc if kind == "bare" else Runner(walc.env, walc.cwd, EARLIER_WAL_C), add_rows(server))
    expected = server.fingerprint()
    old.lose()

    new = debian("new")
    new.create("store")
    shutil.rmtree(new.data("store"))
    (new.etc("store") / "conf.d/own.conf").write_text("work_mem = 6MB\n")
    report = on(new, walc, "store")("restore", "--start").stdout
    assert ("pg_hba.conf, which the backup lacks" in report) == (kind == "bare")
    (new.etc("store") / "conf.d/later.conf").write_text("lock_timeout = 3s\n")
    server = new.control("store", "restart")
    assert server.fingerprint() == expected
    assert server.sql(SHOWN) == [("replica", "6MB" if kind == "bare" else "7MB", "3s")]
