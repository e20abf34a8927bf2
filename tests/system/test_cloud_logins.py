"""Each way of logging in to Google and to Azure, against loopback stand-ins for their services."""

import json

import pytest

from support.azure import account_sas, new_key
from support.fault_proxy import FaultProxy, delay
from support.hooks import Node, fill_archive
from support.login_service import SECRET, SUBJECT, LoginService
from support.other_stores import SERVERS

WAYS = [
    "gcs service account", "gcs user", "gcs external file", "gcs external url acting", "gcs user acting",
    "gcs metadata", "azure client secret", "azure federated", "azure metadata", "azure app service",
]


@pytest.fixture
def logins(workdir):
    with LoginService(workdir) as logins:
        yield logins


@pytest.fixture
def archive(way, logins):
    with SERVERS[f"{way.split()[0]}-in-memory"]() as server:
        server.logins = logins
        archive = server.new_archive()
        archive.put("file", b"content")
        yield archive


@pytest.fixture
def proxy(archive):
    with FaultProxy(archive.minio) as proxy:
        yield proxy


@pytest.fixture
def walc(bare_walc, archive, proxy, logins, way):
    return bare_walc.using(archive.via(proxy.endpoint)).with_env(
        STORAGE_EMULATOR_HOST=None, WALC_GCS_ENDPOINT=proxy.endpoint, AZURE_STORAGE_ACCESS_KEY=None,
        WALC_WORKER="off", WALC_LOG_LEVEL="debug",
    ).with_env(**logins.ways.get(way, {}))


def assert_no_secret(log, logins):
    assert not [secret for secret in (SECRET, "hunter2", SUBJECT, "PRIVATE KEY", *logins.issued) if secret in log]


@pytest.mark.parametrize("way", WAYS)
def test_a_token_that_is_revoked_during_a_job_is_replaced_though_the_service_falters(walc, archive, proxy, logins):
    def revoke(_):
        logins.revoke()
        logins.failures = [503, 400]

    revocation = proxy.on(None, None, revoke, nth=2, times=1)
    archive.put("folder/a", b"a")
    archive.put("folder/b", b"b")
    log = walc("st", "rm", "folder").stderr
    assert archive.list() == ["file"] and revocation.hits == 1 and not logins.failures
    assert_no_secret(log, logins)


@pytest.mark.parametrize("way", ["gcs metadata", "azure metadata"])
def test_a_token_is_renewed_before_it_ends(walc, archive, proxy, logins):
    logins.lifetime = 2
    proxy.on(None, None, delay(1.1), times=1)
    walc("st", "rm", "file")
    assert len(logins.issued) > 1 and 401 not in [request.status for request in proxy.seen()]


@pytest.mark.parametrize("way", ["gcs external file", "gcs metadata", "azure federated", "azure metadata"])
def test_a_provider_that_is_not_ready_does_not_end_a_recovery(walc, logins, wal):
    name = wal.names[0]
    fill_archive(walc, wal, [name])
    node = Node(walc, wal, empty=True)
    logins.failures = [404, 403, 400]
    assert node.fetch(name) == wal.read(name)
    logins.failures = [500] * 1000
    assert "HTTP 500" in node.fail_to_fetch(name, expect=200, env={"WALC_RETRY_TIMEOUT": "100ms"})


@pytest.mark.parametrize("way", ["gcs external file", "azure federated"])
def test_a_rotated_token_file_is_read_again(walc, archive, proxy, logins):
    def rotate(_):
        logins.revoke()
        logins.subject_file.write_text("subject.token.2")

    proxy.on(None, None, rotate, nth=2, times=1)
    walc("st", "rm", "file")
    assert not archive.list() and b"subject.token.2" in logins.requests[-1].body


@pytest.mark.parametrize("way", ["gcs service account"])
def test_an_assertion_is_dated_by_the_service_if_our_clock_is_wrong(walc, logins):
    logins.skew = 7200
    assert walc("st", "cat", "file").stdout == "content"


@pytest.mark.parametrize("way", ["gcs"])
def test_gcloud_has_a_file_of_its_own(walc, logins, sandbox):
    (sandbox.home / ".config/gcloud").mkdir(parents=True)
    logins.ways["gcs user"]["GOOGLE_APPLICATION_CREDENTIALS"].rename(
        sandbox.home / ".config/gcloud/application_default_credentials.json")
    assert walc("st", "cat", "file").stdout == "content"


@pytest.mark.parametrize("way", ["gcs user"])
def test_a_wrong_file_is_named(walc, logins):
    path = walc.env["GOOGLE_APPLICATION_CREDENTIALS"]
    sound = json.loads(path.read_text())
    for change, complaint in [
        ({"refresh_token": "old"}, "invalid_grant: Not so."),
        ({"refresh_token": None}, 'lacks "refresh_token"'),
        ({"type": "gdch_service_account"}, "cannot log in with the type"),
        ({"type": "service_account", "client_email": "a@b", "private_key": "hunter2"}, "no RSA key"),
        ({"type": "external_account", "token_url": logins.endpoint, "audience": "a", "subject_token_type": "t",
          "credential_source": {"executable": {"command": "true"}}}, "neither a file nor a URL"),
        ({"universe_domain": "other"}, "universe"),
    ]:
        path.write_text(json.dumps({**sound, **change}))
        log = walc("st", "cat", "file", expect=1).stderr
        assert complaint in log and str(path) in log and "retrying" not in log
        assert_no_secret(log, logins)


@pytest.mark.parametrize("way", ["azure"])
@pytest.mark.parametrize("mark", ["", "?"])
def test_a_sas_serves_and_stays_out_of_the_log(walc, archive, mark):
    sas = account_sas(archive.minio.key)
    archive.put("folder/a", b"a")
    archive.put("folder/b", b"b")
    log = walc("st", "rm", "folder", env={"AZURE_STORAGE_SAS_TOKEN": mark + sas}).stderr
    assert archive.list() == ["file"] and "comp=batch" in log and sas.partition("sig=")[2] not in log


@pytest.mark.parametrize("way", ["azure client secret"])
def test_wrong_settings_of_azure_are_named(walc, logins):
    for change, complaint in [
        ({"AZURE_CLIENT_SECRET": "old"}, "check AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET"),
        ({"AZURE_TENANT_ID": None}, "needs AZURE_TENANT_ID"),
        ({"AZURE_TENANT_ID": "t/../x"}, "neither an ID nor a domain"),
        ({"AZURE_CLIENT_SECRET": None, "AZURE_CLIENT_CERTIFICATE_PATH": "a.pem"}, "cannot log in with"),
        ({"AZURE_STORAGE_ACCESS_KEY": "AccountKey=hunter2"}, "not in base64"),
        ({"AZURE_STORAGE_ACCESS_KEY": new_key()}, "check AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_ACCESS_KEY"),
        ({"AZURE_STORAGE_SAS_TOKEN": "hunter2"}, "not a shared access signature"),
        ({"AZURE_STORAGE_SAS_TOKEN": "sv=1&sig=hunter2"}, "has not expired"),
        ({"AZURE_STORAGE_ACCOUNT": None}, "set AZURE_STORAGE_ACCOUNT"),
        ({"AZURE_ENVIRONMENT_NAME": "Mars"}, "none of Azure's clouds"),
    ]:
        log = walc("st", "cat", "file", env=change, expect=(1, 2)).stderr
        assert complaint in log and "retrying" not in log
        assert_no_secret(log, logins)
