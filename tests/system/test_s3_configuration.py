"""AWS's shared configuration, and WAL-G's settings for unusual ways to a store."""

import ssl
import time

import pytest

from support.credential_service import NO_KEYS, CredentialService
from support.fault_proxy import FaultProxy, LoopbackServer, Response, error_body
from support.marks import on_s3
from support.minio import certificate

pytestmark = on_s3


class Answering(LoopbackServer):
    def __init__(self, status, body=b""):
        self.response = Response(status, body)
        super().__init__()

    def answer(self, _):
        return self.response


@pytest.fixture
def walc(walc, archive, proxy):
    return walc.using(archive.via(proxy.endpoint)).with_env(WALC_WORKER="off", WALC_RETRY_TIMEOUT="30")


@pytest.fixture
def unrouted(walc):
    """A Runner with no endpoint. A dead end of a proxy keeps a request for Amazon on this machine."""
    with Answering(403) as dead_end:
        yield walc.with_env(
            AWS_ENDPOINT=None, WALC_RETRY_TIMEOUT="0", https_proxy=dead_end.endpoint, no_proxy="localhost,127.0.0.1"
        )


@pytest.fixture
def configure(sandbox):
    (sandbox.home / ".aws").mkdir()
    return (sandbox.home / ".aws/config").write_text


def complaint(walc, **env):
    result = walc("check", "--store-only", env=env, expect=1)
    return result.stdout + result.stderr


def test_endpoints_rank_as_in_aws_s_cli(unrouted, proxy, configure, workdir):
    def endpoint_used():
        proxy.clear()
        proxy.on(None, None, lambda _: Response(403, error_body("AccessDenied")))
        complaint(unrouted, **env)
        return proxy.requests[0].path.split("/")[1]

    env = {"AWS_PROFILE": "minio", "AWS_USE_FIPS_ENDPOINT": "true"}
    profile = f"[profile minio]\nendpoint_url = {proxy.endpoint}/profile\n"
    configure(profile)
    assert endpoint_used() == "profile"
    profile += f"services = own\n[services own]\nsts =\n  endpoint_url = {proxy.endpoint}/sts\n"
    configure(profile)
    assert endpoint_used() == "profile"
    configure(profile + f"s3 =\n  endpoint_url = {proxy.endpoint}/section\n")
    assert endpoint_used() == "section"
    env["WALC_CONFIG"] = workdir / "wal-c.conf"
    env["WALC_CONFIG"].write_text(f"s3-endpoint = {proxy.endpoint}/file\n")
    assert endpoint_used() == "file"
    for variable in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT"):
        env[variable] = f"{proxy.endpoint}/{variable}"
        assert endpoint_used() == variable
    env |= {"AWS_ENDPOINT": None, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "true"}
    assert endpoint_used() == "file"


def test_a_mistyped_profile_does_not_lead_to_amazon(unrouted, proxy, configure):
    configure(f"[profile minio]\nendpoint_url = {proxy.endpoint}\n")
    assert 'no AWS profile "minoi"' in complaint(unrouted, AWS_PROFILE="minoi")


def test_a_profile_gives_the_endpoint_its_authority_and_the_addressing(unrouted, minio, archive, configure, workdir):
    def serve_virtual_host(request):
        if not request.headers["host"].startswith(archive.bucket):
            return Response(403, error_body("AccessDenied"))
        request.path = f"/{archive.bucket}{request.path}"
        return request.forward(resign=True)

    authority, key = certificate(workdir, "ours")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority, key)
    with FaultProxy(minio, tls=context) as secure:
        profile = f"[default]\nendpoint_url = https://localhost:{secure.port}\n"
        configure(profile)
        assert "certificate was refused" in complaint(unrouted)
        configure(profile + f"ca_bundle = {authority}\n")
        unrouted("check", "--store-only")
    with FaultProxy(minio) as plain:
        plain.on(None, None, serve_virtual_host)
        configure(f"[default]\nendpoint_url = http://localhost:{plain.port}\ns3 =\n  addressing_style = virtual\n")
        unrouted("check", "--store-only")
        assert "AccessDenied" in complaint(unrouted, AWS_S3_FORCE_PATH_STYLE="true")


@pytest.mark.parametrize("by", ["section", "variable"])
def test_sts_follows_the_shared_configuration(unrouted, proxy, configure, by):
    with CredentialService() as service:
        proxy.on(None, None, service.gate)
        env = {"AWS_ENDPOINT_URL_S3": proxy.endpoint}
        if by == "section":
            configure(f"[default]\nservices = own\n[services own]\nsts =\n  endpoint_url = {service.endpoint}\n")
        else:
            env["AWS_ENDPOINT_URL"] = service.endpoint
        unrouted("check", "--store-only", env={**env, **service.issue().env, "AWS_ROLE_ARN": "role"})
        assert service.origins == {"role"}


@pytest.mark.parametrize("bucket", ["wal--use1-az4--x-s3", "wal--use1-az4--xa-s3"])
def test_a_directory_bucket_is_refused(walc, proxy, bucket):
    assert "directory bucket" in complaint(walc, WALC_ARCHIVE=f"s3://{bucket}/prod") and proxy.requests == []


def test_further_headers_go_with_every_request(walc, proxy, minio):
    wanted = {"x-gateway-key": "s3cret, too", "x-amz-expected-bucket-owner": "123 456"}

    def demand_headers(request):
        is_signed = "x-amz-expected-bucket-owner" in request.headers["authorization"]
        if not (wanted.items() <= request.headers.items() and is_signed and request.is_signed_with(minio.secret_key)):
            return Response(403, error_body("AccessDenied"))

    proxy.on(None, None, demand_headers)
    headers = 'X-Gateway-Key: "s3cret, too"\nX-Amz-Expected-Bucket-Owner: 123  456'
    result = walc("check", "--store-only", env={"S3_REQUEST_ADDITIONAL_HEADERS": headers, "WALC_LOG_LEVEL": "debug"})
    assert "s3cret" not in result.stdout + result.stderr
    assert "must be the one to set range" in complaint(walc, S3_REQUEST_ADDITIONAL_HEADERS="{Range: bytes=1-}")


def test_nodes_are_reached_past_the_endpoint(walc, proxy, minio):
    with FaultProxy(minio) as node, Answering(200, b"127.0.0.1\n") as source:
        walc = walc.with_env(S3_ENDPOINT_SOURCE=f"{source.endpoint}/node?zone=a", S3_ENDPOINT_PORT=node.port)
        walc("check", "--store-only")
        assert proxy.requests == []
        assert {request.headers["host"] for request in node.requests} == {f"127.0.0.1:{proxy.port}"}
        node.clear()
        source.response = Response(503)
        assert "using the endpoint itself" in walc("check", "--store-only").stderr
        assert proxy.requests and node.requests == []

        # Only the nodes were allowed plain HTTP.
        proxy.clear()
        env = {"AWS_ENDPOINT": f"https://127.0.0.1:{proxy.port}", "S3_ENDPOINT_PROTOCOL": "http"}
        assert "S3_ENDPOINT_SOURCE" in complaint(walc, **env, WALC_RETRY_TIMEOUT="0") and proxy.requests == []
        source.response = Response(200, b"127.0.0.1")
        walc("check", "--store-only", env=env)


def test_listings_can_do_without_the_second_version(walc, proxy, archive):
    def shorten_pages(request):
        request.query["max-keys"] = "2"
        return request.forward(resign=True)

    names = [f"a b+{number}" for number in range(5)]
    for name in names:
        archive.put(f"folder/{name}", b"x")
    proxy.on("GET", "list-type", lambda _: Response(501, error_body("NotImplemented")))
    proxy.on("GET", "max-keys", shorten_pages)
    listed = walc("st", "ls", "folder", env={"WALG_S3_USE_LIST_OBJECTS_V1": "true"}).stdout
    assert [listed.count(name) for name in names] == [1] * 5 and proxy.count("GET", "marker=") >= 2


@pytest.mark.parametrize("gives_keys", [True, False])
def test_yandex_s_token_authorises_requests(walc, proxy, gives_keys):
    def demand_token(request):
        if request.headers.get("x-yacloud-subjecttoken") not in [keys.token for keys in service.issued.values()]:
            return Response(403, error_body("AccessDenied"))
        request.headers.setdefault("x-amz-date", time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()))
        return request.forward(resign=True)

    with CredentialService() as service:
        service.gives_keys = gives_keys
        proxy.on(None, None, demand_token)
        walc("check", "--store-only", env={**NO_KEYS, **service.instance_env, "S3_USE_YC_SESSION_TOKEN": "true"})
    assert "gave no token" in complaint(walc, S3_USE_YC_SESSION_TOKEN="true")
