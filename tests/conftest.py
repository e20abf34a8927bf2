"""The fixtures of the system tests.

    @on_both_stores                      # from support.marks; otherwise the directory store
    @on_all_versions                     # otherwise the newest PostgreSQL at hand
    def test_example(cluster, clusters, walc):
        cluster.fill()
        walc("backup-push", cluster.data, on=cluster)
        cluster.archive_wal()
        expected = cluster.fingerprint()
        cluster.destroy()
        assert clusters.restore(walc).fingerprint() == expected
"""

import functools
import itertools
import os

import pytest

from support.archive import DirectoryArchive
from support.clusters import Clusters, Templates
from support.fault_proxy import FaultProxy
from support.hosts import Host
from support.installations import installations, newest_installation
from support.instant import Restorer, Seed, Valve
from support.minio import MINIO_BINARY
from support.other_stores import start_chosen_server
from support.runner import WAL_C, Runner
from support.sandbox import Sandbox
from support.segments import RecordedWal
from support.sftp import SSHD_BINARY, SshServer

# CI has no time for every test under the sanitizers. These files feed the most input to the parsers.
SANITIZED = {
    "cli", "crafted_archives", "daemon", "discard", "foreign", "instant_faults", "instant_property", "limits",
    "new_host", "s3_addressing", "s3_credentials", "s3_faults", "s3_uploads", "saved_settings", "settings", "st",
    "tails", "wal_fetch", "wal_g_settings", "wal_push", "worker",
}
# CI runs these on every store and version, and other tests only in their first setup.
ALWAYS_REPEATED = {"wal_fetch", "wal_push"}
# Of these slow tests, CI runs only the first case.
FIRST_CASE_ONLY = {
    "test_chains_restore_merge_and_verify", "test_tables_end_as_if_the_transaction_had_not_happened",
    "test_every_link_restores", "test_a_kill_at_any_moment_loses_no_acknowledged_commit",
}


def pytest_addoption(parser):
    parser.addoption("--keep", action="store_true", help="keep each test's directory")


def pytest_sessionstart():
    if os.geteuid() == 0:
        raise pytest.UsageError("PostgreSQL refuses to run as root; use ./dev test, which changes user")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Adds the marks by which CI chooses."""
    first_setups, first_cases = {}, {}
    for item in sorted(items, key=setup_of):
        topic = item.path.stem.removeprefix("test_")
        if topic in SANITIZED:
            item.add_marker(pytest.mark.sanitized)
        if first_setups.setdefault(item.function, setup_of(item)) != setup_of(item) and topic not in ALWAYS_REPEATED:
            item.add_marker(pytest.mark.repeat)
        if item.originalname in FIRST_CASE_ONLY and first_cases.setdefault(item.function, item) is not item:
            item.add_marker(pytest.mark.repeat)


def setup_of(item):
    """Sorts the directory before S3, and newer versions before older ones."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("store", "directory"), -int(parameters.get("postgres", 0))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") == "true" and not item.get_closest_marker("may_skip"):
        report.outcome = "failed"
        report.longrepr = f"CI may not skip a test: {report.longrepr}"
    if report.failed and report.when != "teardown":
        fixtures = getattr(item, "funcargs", {})
        if "sandbox" in fixtures and item.config.getoption("keep"):
            report.sections.append(("kept directory", str(fixtures["sandbox"].path)))
        for cluster in fixtures["clusters"].all if "clusters" in fixtures else []:
            report.sections.append((f"log of {cluster.data.name}", "\n".join(cluster.log.splitlines()[-30:])))


@pytest.fixture(scope="session")
def session_sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def templates(session_sandbox):
    return Templates(session_sandbox)


@pytest.fixture(scope="session")
def minio(session_sandbox):
    """The server of the "s3" store: MinIO, unless S3_SERVER names a stand-in, which may be of another kind."""
    if not MINIO_BINARY:
        pytest.skip("MinIO is not installed")
    server = start_chosen_server(session_sandbox)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def ssh_server(session_sandbox):
    if not SSHD_BINARY:
        pytest.skip("OpenSSH's server is not installed")
    server = SshServer(session_sandbox)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def record_wal(session_sandbox):
    """record_wal(count, wal_segsize) gives a RecordedWal. Other arguments give another cluster's."""
    clusters = Clusters(session_sandbox, newest_installation())
    return functools.cache(lambda count, wal_segsize=16: RecordedWal(clusters, count, wal_segsize))


@pytest.fixture(scope="session")
def wal(record_wal):
    """Twelve real segments of 1 MiB, as a RecordedWal."""
    return record_wal(12, 1)


@pytest.fixture
def sandbox(request):
    """The test's Sandbox. A sanitizer report from any process in it fails the test."""
    sandbox = Sandbox()
    yield sandbox
    sandbox.end_processes()
    reports = sandbox.sanitizer_reports()
    if not request.config.getoption("keep"):
        sandbox.remove()
    if reports:
        pytest.fail(reports, pytrace=False)


@pytest.fixture
def workdir(sandbox):
    """The test's own directory, on tmpfs if there is room."""
    return sandbox.path


@pytest.fixture
def store(request):
    """The kind of archive: "directory", "s3" or "sftp"."""
    return getattr(request, "param", "directory")


@pytest.fixture
def new_archive(request, store, workdir):
    """Each call gives another empty archive."""
    if store == "directory":
        numbers = itertools.count(1)
        return lambda: DirectoryArchive(workdir / f"archive{next(numbers)}")
    server = request.getfixturevalue("ssh_server" if store == "sftp" else "minio")

    def new_bucket():
        archive = server.new_archive()
        request.addfinalizer(archive.destroy)
        return archive

    return new_bucket


@pytest.fixture
def archive(new_archive):
    return new_archive()


@pytest.fixture
def bare_walc(sandbox):
    """A Runner that has been told of no archive."""
    return Runner(sandbox.env, sandbox.path)


@pytest.fixture
def bare_as_wal_g(sandbox):
    """wal-c through a link named wal-g. The empty file keeps it from the real user's own."""
    link = sandbox.path / "wal-g"
    link.symlink_to(WAL_C)
    (sandbox.home / ".walg.ini").touch()
    return Runner(sandbox.env, sandbox.path, link)


@pytest.fixture
def as_wal_g(bare_as_wal_g, archive):
    return bare_as_wal_g.with_env(**archive.wal_g_env)


@pytest.fixture
def walc(bare_walc, archive):
    """A Runner whose environment names `archive`."""
    return bare_walc.using(archive)


@pytest.fixture
def hosts(bare_walc, archive):
    """hosts(name, skew=0) gives another Host that uses `archive`."""
    made = []

    def new_host(name, skew=0):
        made.append(Host(bare_walc, archive, name, skew))
        return made[-1]

    yield new_host
    for host in made:
        host.route.close()


@pytest.fixture
def postgres(request):
    """The Installation that the test's clusters use."""
    if not hasattr(request, "param"):
        return newest_installation()
    return installations().get(request.param) or pytest.skip(f"PostgreSQL {request.param} is not installed")


@pytest.fixture
def clusters(sandbox, postgres, templates):
    clusters = Clusters(sandbox, postgres, templates)
    yield clusters
    clusters.kill_all()


@pytest.fixture
def cluster(walc, clusters):
    """A running, empty primary with page checksums that archives to `archive`."""
    return clusters.new("primary").archive_with(walc).start()


@pytest.fixture
def primary(walc, clusters):
    """Like `cluster`, with segments that are quick to archive and no background writes to its tables."""
    return clusters.new("primary", wal_segsize=1, autovacuum=False).archive_with(walc).start()


@pytest.fixture
def east(hosts):
    return hosts("east")


@pytest.fixture
def west(hosts):
    return hosts("west")


@pytest.fixture(scope="session")
def seeds(session_sandbox, templates, tmp_path_factory, worker_id):
    own = tmp_path_factory.getbasetemp()
    of_the_run = own if worker_id == "master" else own.parent
    return functools.cache(lambda postgres: Seed.shared(of_the_run, session_sandbox, postgres, templates))


@pytest.fixture
def instant(seeds, clusters, walc, archive):
    """A Restorer. It has put a backup with tables large enough to be left unfinished into `archive`."""
    return Restorer(seeds(clusters.postgres), clusters, walc, archive)


@pytest.fixture
def proxy(minio):
    """A FaultProxy in front of the S3 server. `archive.via(proxy.endpoint)` goes through it."""
    with FaultProxy(minio) as proxy:
        yield proxy


@pytest.fixture
def valve(walc, archive):
    """A Valve in front of `archive`, which must be on S3."""
    with Valve(walc, archive) as valve:
        yield valve
