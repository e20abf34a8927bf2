"""Every source of credentials, and their renewal in the middle of a job."""

import hashlib
import json

import pytest

from support import fault_proxy as faults
from support.credential_service import NO_KEYS, CredentialService
from support.fault_proxy import Response
from support.marks import on_s3
from support.streaming import await_stored, start_receiver, streaming_primary

pytestmark = on_s3
FAILURE = 1
ROLE = "arn:aws:iam::123456789012:role/backup"


@pytest.fixture
def service():
    with CredentialService() as service:
        yield service


@pytest.fixture
def keyless(walc, archive, proxy, service):
    """A Runner with no credentials, whose store takes only the service's once `proxy` has its gate."""
    settings = {"WALC_WORKER": "off", "WALC_LOG_LEVEL": "debug", "WALC_RETRY_TIMEOUT": "30"}
    return walc.using(archive.via(proxy.endpoint)).with_env(**NO_KEYS, **service.sts_env, **settings)


@pytest.fixture
def check(keyless, proxy, service):
    """Probes the store, and returns what was printed, which must hold no secret."""

    def check(expect=0, **env):
        proxy.on(None, None, service.gate)
        result = keyless("check", "--store-only", env=env, expect=expect)
        said = result.stdout + result.stderr
        assert not any(secret[:32] in said for secret in service.secrets)
        return said

    return check


@pytest.fixture
def aws(sandbox):
    directory = sandbox.home / ".aws"
    directory.mkdir()
    return directory


def replace(path, text):
    path.with_suffix(".new").write_text(text)
    return path.with_suffix(".new").replace(path)


def process_output(keys):
    return json.dumps({"Version": 1, **keys.fields("SessionToken")})


def test_the_sources_are_asked_in_aws_s_order(check, service, aws, workdir):
    def origin():
        service.passed.clear()
        check(**env)
        [only] = service.origins
        return only

    env = service.instance_env
    assert origin() == "instance"
    env |= service.container_env
    assert origin() == "container"
    config = "[default]\n" + service.issue("config").ini
    replace(aws / "config", config)
    assert origin() == "config"
    output = replace(workdir / "my keys.json", process_output(service.issue("process")))
    config += f'credential_process = cat "{output}"\n'
    replace(aws / "config", config)
    assert origin() == "process"
    replace(aws / "credentials", "\ufeff[default]\r\n" + service.issue("file").ini.replace("\n", "\r\n"))
    assert origin() == "file"
    token_file = replace(workdir / "token", service.token + "\n")
    env |= {"AWS_WEB_IDENTITY_TOKEN_FILE": token_file, "AWS_ROLE_ARN": ROLE}
    assert origin() == ROLE
    replace(aws / "config", config + "role_arn = of-profile\nsource_profile = default\n")
    assert origin() == "of-profile"
    env |= service.issue("environment").env
    assert origin() == "environment"


def test_a_role_is_assumed_with_static_keys(check, service):
    keys = service.issue()
    check(**keys.env, AWS_ROLE_ARN=ROLE, AWS_ROLE_SESSION_NAME="nightly")
    [(form, caller)] = service.assumed
    assert (service.origins, caller, form["RoleSessionName"]) == ({ROLE}, keys, "nightly")


@pytest.mark.parametrize(
    "base, first_caller",
    [
        ("source_profile = keys", "file"),
        ("credential_source = EcsContainer", "container"),
        ("credential_source = Ec2InstanceMetadata", "instance"),
        ("web_identity_token_file = {token_file}", None),
    ],
)
def test_roles_of_profiles_chain(check, service, workdir, base, first_caller):
    base = base.format(token_file=replace(workdir / "token", service.token))
    config = (
        "[profile prod]\nrole_arn = outer\nsource_profile = hop\nexternal_id = a&b\nduration_seconds = 900\n"
        f"[profile hop]\nrole_arn = inner\n{base}\n"
    )
    check(
        **service.container_env,
        **service.instance_env,
        AWS_PROFILE="prod",
        AWS_CONFIG_FILE=replace(workdir / "config", config),
        AWS_SHARED_CREDENTIALS_FILE=replace(workdir / "keys", "[keys]\n" + service.issue("file").ini),
    )
    assert [caller and caller.origin for _, caller in service.assumed] == [first_caller, "inner"]
    form = service.assumed[1][0]
    assert (service.origins, form["ExternalId"], form["DurationSeconds"]) == ({"outer"}, "a&b", "900")


@pytest.mark.parametrize(
    "profile, words",
    [
        ("[profile other]", 'no AWS profile "prod"'),
        ("[profile prod]", "no AWS credentials"),
        ("[prod]", "heading must be [profile prod]"),
        ("[profile prod]\nsso_session = work\nsso_role_name = r", "no section [sso-session work]"),
        ("[profile prod]\nsso_role_name = r", "needs all of"),
        ("[profile prod]\nrole_arn = r", "source_profile or credential_source"),
        ("[profile prod]\nrole_arn = r\nsource_profile = prod", "loop"),
        ("[profile prod]\ncredential_process = exit 3", "status 3"),
        ("[profile prod]\ncredential_process = echo {}", "Version"),
        ("[profile prod]\nrole_arn = r\nweb_identity_token_file = missing", "No such file"),
    ],
)
def test_a_profile_that_cannot_work_is_explained(keyless, proxy, aws, wal, workdir, profile, words):
    replace(aws / "config", profile)
    # A missing file of credentials must not look like a missing segment.
    env = {"AWS_PROFILE": "prod", "WALC_RETRY_TIMEOUT": "100ms"}
    result = keyless("wal-fetch", wal.names[0], workdir / "x", env=env, expect=200)
    assert words in result.stderr and proxy.requests == []


def test_a_credentials_file_that_was_passed_over_is_named(check, aws, service):
    keys = replace(aws / "credentials", "[profile prod]\n" + service.issue("file").ini)
    assert "heading must be [prod]" in check(expect=FAILURE, AWS_PROFILE="prod")
    keys.chmod(0)
    assert f'{keys}": Permission denied' in check(expect=FAILURE)


def test_a_refused_token_is_explained(check, service, workdir):
    token_file = replace(workdir / "token", service.issue().token)
    said = check(FAILURE, AWS_WEB_IDENTITY_TOKEN_FILE=token_file, AWS_ROLE_ARN=ROLE, WALC_RETRY_TIMEOUT="100ms")
    assert "InvalidIdentityToken" in said and "trust policy" in said


@pytest.mark.parametrize("source", ["container_env", "instance_env"])
def test_an_outage_of_the_service_is_outlasted(check, service, source):
    service.outages = 2
    check(**getattr(service, source))
    assert service.outages == 0


def sts_error(code):
    return Response(400, f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>".encode())


MISHAPS = {
    "instance is silent": ("instance", [Response(fault="stall")] * 2),
    "instance hangs up": ("instance", [Response(fault="reset")] * 2),
    "instance has no role": ("instance", [Response(200, b"session"), Response(404)]),
    "instance cannot assume": ("instance", [Response(200, b"session"), Response(200, b"role"), Response(200, b"{}")]),
    "agent has restarted": ("container", [Response(400), Response(401), Response(200, b"{}")]),
    "sts doubts the token": ("sts", [sts_error("InvalidIdentityToken"), sts_error("ExpiredTokenException")]),
    "sso is throttled": ("sso", [Response(429), Response(200, b"{}")]),
    "program fails": ("process", []),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_passing_failure_does_not_fail_a_fetch(keyless, walc, proxy, service, aws, wal, workdir, mishap):
    source, mishaps = MISHAPS[mishap]
    name = wal.names[0]
    walc("wal-push", wal.path(name), env={"WALC_WORKER": "off"})
    proxy.on(None, None, service.gate)
    output = replace(workdir / "output", process_output(service.issue()))
    once = f"cd {workdir}; test -e tried && exec cat {output}; touch tried; exit 1"
    replace(aws / "config", f"{SSO_PROFILES}[profile process]\ncredential_process = {once}\n")
    log_in(aws, service, "work")
    env = {
        "instance": service.instance_env,
        "container": service.container_env,
        "sts": {"AWS_WEB_IDENTITY_TOKEN_FILE": replace(workdir / "token", service.token), "AWS_ROLE_ARN": ROLE},
        "sso": {"AWS_PROFILE": "session", **service.sso_env},
        "process": {"AWS_PROFILE": "process"},
    }[source]
    service.mishaps = list(mishaps)
    assert "retrying" in keyless("wal-fetch", name, workdir / "fetched", env=env).stderr
    assert (workdir / "fetched").read_bytes() == wal.read(name) and service.mishaps == []


@pytest.mark.thorough
def test_a_service_that_hands_out_expired_keys_for_a_while_is_outlasted(check, service, proxy):
    def expire_ten_times(_):
        if len(service.refused) < 10:
            service.revoke_all()
            service.lifetime = -1 if len(service.refused) < 9 else 3600

    proxy.on(None, None, expire_ten_times)
    check(**service.instance_env, WALC_RETRY_TIMEOUT="90s")
    assert len(service.refused) == 10


@pytest.mark.parametrize("answer", [Response(fault="stall"), Response(403), Response(405)], ids=["hops", "403", "405"])
def test_the_instance_is_asked_without_a_session_if_it_gives_none(check, service, answer):
    service.instead_of_session = answer
    env = {**service.instance_env, "WALC_RETRY_TIMEOUT": "0"}
    said = check(FAILURE, **env, AWS_EC2_METADATA_V1_DISABLED="true")
    assert "no AWS credentials" in said and "set AWS_ACCESS_KEY_ID" in said and service.count("GET") == 0
    check(**service.instance_env)
    assert service.origins == {"instance"}


START_URL = "https://sso.test/start"
SSO_PROFILES = f"""
[profile legacy]
sso_start_url = {START_URL}
sso_region = eu-west-1
sso_account_id = 123
sso_role_name = Backup+Admin
[profile session]
sso_session = work
sso_account_id = 123
sso_role_name = Backup+Admin
[profile chained]
role_arn = outer
source_profile = session
[sso-session work]
sso_start_url = {START_URL}
sso_region = eu-west-1
"""
PAST, FUTURE = "2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z"


def log_in(aws, service, name, **changes):
    """Leave a login as `aws sso login` does, and return its path."""
    (aws / "sso/cache").mkdir(parents=True, exist_ok=True)
    login = {
        "startUrl": START_URL, "accessToken": service.access_token, "expiresAt": FUTURE,
        "refreshToken": service.refresh_token, "clientId": "client", "clientSecret": service.token,
        "registrationExpiresAt": FUTURE,
    }
    path = aws / "sso/cache" / f"{hashlib.sha1(name.encode()).hexdigest()}.json"
    return replace(path, json.dumps(login | changes))


@pytest.mark.parametrize(
    "profile, name, origin",
    [("legacy", START_URL, "123/Backup+Admin"), ("session", "work", "123/Backup+Admin"), ("chained", "work", "outer")],
)
def test_a_cached_sso_login_is_used(check, service, aws, profile, name, origin):
    replace(aws / "config", SSO_PROFILES)
    env = {"AWS_PROFILE": profile, **service.sso_env}
    assert "aws sso login --profile" in check(FAILURE, **env)
    log_in(aws, service, name, accessToken="signed-out")
    assert "aws sso login --profile" in check(FAILURE, **env)
    log_in(aws, service, name, expiresAt=PAST, refreshToken="retired")
    assert "aws sso login --profile" in check(FAILURE, **env)
    log_in(aws, service, name, expiresAt=FUTURE.replace("Z", "UTC"))
    check(**env)
    assert service.origins == {origin}


def test_a_server_is_not_left_to_depend_on_an_sso_login(keyless, proxy, service, aws, clusters):
    replace(aws / "config", SSO_PROFILES)
    log_in(aws, service, "work")
    proxy.on(None, None, service.gate)
    server = clusters.new(wal_segsize=1, archive_mode="on").start()
    for profile in ("session", "chained"):
        said = keyless("init", on=server, env={"AWS_PROFILE": profile, **service.sso_env}, expect=FAILURE).stderr
        assert "SSO login, which ends" in said


def test_an_sso_session_is_renewed_once_and_saved(keyless, proxy, service, aws):
    replace(aws / "config", SSO_PROFILES)
    path = log_in(aws, service, "work", expiresAt=PAST)
    proxy.on(None, None, service.gate)
    env = {"AWS_PROFILE": "session", **service.sso_env}
    for job in [keyless.start("check", "--store-only", env=env) for _ in range(3)]:
        result = job.wait(0)
        assert not any(secret in result.stdout + result.stderr for secret in service.secrets)
    saved = json.loads(path.read_text())
    assert (saved["accessToken"], saved["refreshToken"]) == (service.access_token, service.refresh_token)
    assert (saved["startUrl"], path.stat().st_mode & 0o777, service.count("POST", "/token")) == (START_URL, 0o600, 1)


@pytest.mark.parametrize("source", ["file", "process", "web identity", "container"])
def test_files_are_reread_when_the_store_refuses(check, service, proxy, aws, workdir, source):
    def rotate(_=None):
        service.revoke_all()
        service.token += "0"
        replace(workdir / "token", service.token)
        replace(workdir / "output", process_output(service.issue()))
        replace(aws / "credentials", "[file]\n" + service.issue().ini)

    rotate()
    replace(aws / "config", f"[profile process]\ncredential_process = cat {workdir}/output\n")
    env = {
        "web identity": {"AWS_WEB_IDENTITY_TOKEN_FILE": workdir / "token", "AWS_ROLE_ARN": ROLE},
        "container": {**service.container_env, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": workdir / "token"},
    }.get(source, {"AWS_PROFILE": source})
    proxy.on(None, None, rotate, nth=2, times=1)
    check(**env, WALC_RETRY_TIMEOUT="0")
    assert service.refused and len({keys.key_id for keys in service.passed}) == 2


def test_a_file_that_is_empty_for_a_moment_does_not_change_who_we_are(check, service, proxy, aws):
    def empty_the_file(_):
        service.revoke_all()
        replace(aws / "credentials", "")

    replace(aws / "credentials", "[default]\n" + service.issue().ini)
    proxy.on(None, None, empty_the_file, times=1)
    said = check(FAILURE, **service.container_env, WALC_RETRY_TIMEOUT="300ms")
    assert "no longer has any" in said and service.requests == []


@pytest.mark.parametrize("renewable", [False, True])
def test_credentials_that_stay_expired_end_the_job(check, service, aws, renewable):
    keys = service.issue()
    service.revoke_all()
    replace(aws / "credentials", "[default]\n" + keys.ini)
    said = check(FAILURE, **({} if renewable else keys.env), WALC_RETRY_TIMEOUT="1s" if renewable else "1h")
    assert "have expired" in said and len(service.refused) < 20


def test_backup_and_restore_outlive_their_keys(keyless, proxy, service, cluster, clusters, walc, workdir):
    cluster.fill()
    service.lifetime = 1
    proxy.on(None, None, faults.delay(0.3))
    proxy.on(None, None, service.gate)
    keyless = keyless.with_env(**service.container_env)

    def keys_used_by(*arguments, **options):
        service.passed.clear()
        keyless(*arguments, **options)
        return len({keys.key_id for keys in service.passed})

    assert keys_used_by("backup-push", cluster.data, on=cluster) > 1
    cluster.archive_wal()
    expected = cluster.fingerprint()
    cluster.destroy()
    assert keys_used_by("backup-fetch", workdir / "fetched", "LATEST") > 1
    assert clusters.adopt(workdir / "fetched").recover_with(walc).fingerprint() == expected


def test_a_receiver_outlives_its_keys(keyless, proxy, service, clusters, aws):
    proxy.on(None, None, service.gate)
    replace(aws / "credentials", "[default]\n" + service.issue().ini)
    primary = streaming_primary(clusters)
    receiver = start_receiver(keyless, primary, "--interval", "20ms")
    for _ in range(2):
        service.revoke_all()
        replace(aws / "credentials", "[default]\n" + (newest := service.issue()).ini)
        primary.sql("INSERT INTO ledger DEFAULT VALUES")
        await_stored(primary, receiver)
        assert service.passed[-1] == newest
    assert service.refused


def test_credentials_are_renewed_before_the_store_refuses_them(check, service, proxy):
    def pass_and_dawdle(request):
        response = service.gate(request)
        if len(service.passed) == 1:
            proxy.closing.wait(service.lifetime + 0.1)
        return response

    service.lifetime = 2
    proxy.on(None, None, pass_and_dawdle)
    check(**service.container_env)
    assert service.refused == [] and len(service.issued) > 1
