"""The .deb on machines whose PostgreSQL is run by systemd."""

import pytest

from booted import Machine
from conftest import REUSE, ROOTS
from containers import SERVICES

SETTINGS = {**{name: value for name, value in SERVICES["primary"]["environment"].items()
               if name.startswith(("WALC_", "AWS_"))},
            "WALC_S3_ENDPOINT": "http://127.0.0.1:9000", "AWS_EC2_METADATA_DISABLED": "true"}
DATA = "SELECT count(*), sum(hashtext(t::text)) FROM t"
CONFIGURATION = """SELECT name, setting, pending_restart FROM pg_settings WHERE name IN
    ('wal_level', 'work_mem', 'port', 'ssl', 'cluster_name', 'archive_mode', 'hba_file', 'data_directory')"""


@pytest.fixture(scope="module")
def stock(minimal):
    """As apt leaves it, with a cluster `main` that starts at boot."""
    root = minimal.copy(ROOTS / "booted", reuse=REUSE)
    root.install("systemd", "systemd-sysv", "sudo", "postgresql")
    return root


@pytest.fixture
def boot(stock, packages, host, minio):
    """boot(name) gives a new Machine with wal-c, whose root has the archive's settings in a private file."""
    machines = []

    def boot_new(name):
        root = stock.copy(host.directory / name)
        deb, = packages.glob("wal-c_*.deb")
        root.install(f"/mnt/packages/{deb.name}", mounts={"/mnt/packages": packages})
        (root / "root/wal-c.conf").write_text("".join(f"{key}={value}\n" for key, value in SETTINGS.items()))
        machines.append(Machine(root, host.network))
        return machines[-1].wait_for_boot()

    yield boot_new
    for machine in machines:
        machine.cut_power()


@pytest.fixture
def version(stock):
    return next((stock / "usr/lib/postgresql").iterdir()).name


def sql(machine, query, port=5432):
    return machine.run(f'cd /; sudo -u postgres psql -XAtq -v ON_ERROR_STOP=1 -p {port} -c "{query}"').stdout


def is_managed(machine, unit, data):
    """Whether the server in that directory is the unit's main process."""
    main = machine.run(f"systemctl is-active --quiet {unit} && systemctl show --value -p MainPID {unit}", expect=None)
    return main.stdout.strip() == (machine.root / data / "postmaster.pid").read_text().split()[0]


def test_a_lost_node_is_rebuilt_with_one_command(boot, version):
    cluster, unit = f"{version}/main", f"postgresql@{version}-main"
    etc, data = f"etc/postgresql/{cluster}", f"var/lib/postgresql/{cluster}"
    old = boot("old")
    old.run(f"""printf 'wal_level = logical\\nwork_mem = 7MB\\n' >/{etc}/conf.d/tuning.conf
                echo 'host sales ann 127.0.0.1/32 reject' >>/{etc}/pg_hba.conf""")
    assert f"sudo systemctl restart {unit}" in old.run(f"wal-c init --cluster {cluster} --config wal-c.conf").stdout
    old.run(f"systemctl restart {unit}")
    sql(old, "CREATE TABLE t AS SELECT n, md5(n::text) FROM generate_series(1, 100000) n")
    old.run(f"systemctl start wal-c-backup@{version}-main")
    sql(old, "UPDATE t SET md5 = md5(md5) WHERE n % 7 = 0")
    old.run(f"wal-c check --cluster {cluster}")
    expected = sql(old, DATA), sql(old, CONFIGURATION)
    old.cut_power()

    new = boot("new")
    assert is_managed(new, unit, data)
    new.run(f"sudo wal-c restore --cluster {cluster} --config wal-c.conf --start")
    assert is_managed(new, unit, data) and (sql(new, DATA), sql(new, CONFIGURATION)) == expected
    new.run("systemctl restart postgresql")
    new.run(f"systemctl start {unit}")
    assert is_managed(new, unit, data) and (sql(new, DATA), sql(new, CONFIGURATION)) == expected
    assert expected[0].startswith("100000|") and "wal_level|logical" in expected[1]
    for name in ("postgresql.conf", "pg_hba.conf", "pg_ident.conf", "conf.d/tuning.conf"):
        assert (new.root / etc / name).read_text() == (old.root / etc / name).read_text()
    new.run(f"wal-c check --cluster {cluster}; systemctl start wal-c-backup wal-c-verify@{version}-main")
    assert new.run(f"wal-c backup-list --cluster {cluster}").stdout.count("base_") == 2

    # A second cluster is created for a copy.
    new.run(f"wal-c restore --cluster {version}/copy --config wal-c.conf --as-copy --start")
    assert is_managed(new, f"postgresql@{version}-copy", f"var/lib/postgresql/{version}/copy")
    assert sql(new, DATA, 5433) == expected[0]
    assert new.run("find /etc/postgresql/* /var/lib/postgresql /tmp/wal-c* -user root").stdout == ""

    # Without root it cannot be the service's, and the advice makes it so.
    warning = new.run(f"cd /; sudo -u postgres wal-c restore --cluster {version}/mine --as-copy --start "
                      f"--config /{etc}/wal-c.conf").stderr
    new.run(warning.split("hand it over with: ")[1].splitlines()[0])
    assert is_managed(new, f"postgresql@{version}-mine", f"var/lib/postgresql/{version}/mine")

    # A unit as RHEL's packages have it.
    (new.root / "etc/systemd/system/postgresql-rhel.service").write_text(
        "[Service]\nType=notify\nUser=postgres\nEnvironment=PGDATA=/var/lib/postgresql/rhel\nKillMode=mixed\n"
        f"KillSignal=SIGINT\nExecStart=/usr/lib/postgresql/{version}/bin/postgres -D ${{PGDATA}}\nTimeoutSec=0\n")
    new.run("wal-c restore /var/lib/postgresql/rhel --config wal-c.conf --as-copy --listen-port 5440 --start")
    assert is_managed(new, "postgresql-rhel", "var/lib/postgresql/rhel") and sql(new, DATA, 5440) == expected[0]
