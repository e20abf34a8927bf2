"""Reaching the bucket: regions, addressing styles, odd paths, TLS, and what a mistake is told."""

import base64
import os
import ssl

import pytest

from support.archive import wal_key
from support.archive import S3Archive
from support.fault_proxy import FaultProxy, Response, error_body
from support.marks import on_s3
from support.minio import Minio, certificate

pytestmark = on_s3


@pytest.fixture
def walc(walc, archive, proxy):
    return walc.using(archive.via(proxy.endpoint)).with_env(WALC_WORKER="off", WALC_RETRY_TIMEOUT="30")


def complaint(walc, **env):
    result = walc("check", "--store-only", env=env, expect=1)
    return result.stdout + result.stderr


@pytest.mark.parametrize("path", ["", "/", "/deep/er/", "/a b+c%20&<d>=?#'", "/größe/数据"])
def test_any_path_will_do(walc, archive, wal, workdir, minio, path):
    walc = walc.with_env(WALC_ARCHIVE=f"s3://{archive.bucket}{path}", AWS_ENDPOINT=f"{minio.endpoint}/")
    walc("check", "--store-only")
    name = wal.names[0]
    walc("wal-push", wal.path(name))
    walc("wal-fetch", name, workdir / name)
    assert (workdir / name).read_bytes() == wal.read(name)
    minio.request("HEAD", f"/{archive.bucket}{path.rstrip('/')}/{wal_key(name)}")


def test_the_bucket_can_be_in_the_host_name(walc, proxy, archive):
    host = f"{archive.bucket}.localhost:{proxy.port}"

    def serve_virtual_host(request):
        if request.headers["host"] != host or not request.is_signed_with(proxy.minio.secret_key):
            return Response(403, error_body("AccessDenied"))
        request.path = f"/{archive.bucket}{request.path}"
        return request.forward(resign=True)

    proxy.on(None, None, serve_virtual_host)
    env = {"AWS_ENDPOINT": f"http://localhost:{proxy.port}", "AWS_S3_FORCE_PATH_STYLE": "false"}
    walc("check", "--store-only", env=env)


def test_minio_corrects_a_wrong_region(walc, proxy):
    walc("check", "--store-only", env={"AWS_REGION": "eu-north-1", "WALC_RETRY_TIMEOUT": "0"})
    regions = [request.credential[2] for request in proxy.requests]
    assert regions[0] == "eu-north-1" and set(regions[2:]) == {"us-east-1"}


def test_the_region_is_the_profile_s_or_is_asked_for_once(walc, proxy, sandbox):
    def live_in_ireland(request):
        if request.credential[2] != "eu-west-1":
            return Response(301, error_body("PermanentRedirect"), {"x-amz-bucket-region": "eu-west-1"})
        return request.forward(resign=True)

    def redirects():
        proxy.clear()
        proxy.on(None, None, live_in_ireland)
        walc("check", "--store-only", env={"AWS_REGION": None})
        return sum(request.status == 301 and request.method != "HEAD" for request in proxy.requests)

    assert redirects() <= 1 and proxy.requests[0].status == 301
    (sandbox.home / ".aws").mkdir()
    (sandbox.home / ".aws/config").write_text("[default]\nregion = eu-west-1\n")
    assert redirects() == 0 and proxy.requests[0].status != 301


@pytest.mark.parametrize("status, code", [(301, "PermanentRedirect"), (400, "IllegalLocationConstraintException")])
def test_the_bucket_is_asked_for_a_region_that_a_refusal_does_not_name(walc, proxy, archive, status, code):
    def live_in_milan(request):
        if request.credential[2] == "eu-south-1":
            return request.forward(resign=True)
        asks_bucket = request.method == "HEAD" and request.path == f"/{archive.bucket}"
        return Response(status, error_body(code), {"x-amz-bucket-region": "eu-south-1" if asks_bucket else None})

    proxy.on("HEAD", f"^/{archive.bucket}$", lambda _: Response(503), times=1)
    proxy.on(None, None, live_in_milan)
    walc("check", "--store-only")
    assert proxy.count("HEAD", f"^/{archive.bucket}$") == 2


@pytest.mark.parametrize(
    "env, advice",
    [
        ({"AWS_ACCESS_KEY_ID": "unknown"}, "check the access key ID"),
        ({"AWS_SECRET_ACCESS_KEY": "mistyped-secret"}, "check the secret access key"),
        ({"AWS_SECRET_ACCESS_KEY": None}, "lack a secret access key"),
        ({"WALC_ARCHIVE": "s3://no-such-bucket/prod"}, "check the bucket's name"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_logged(walc, minio, env, advice):
    said = complaint(walc, WALC_LOG_LEVEL="debug", **env)
    assert advice in said
    assert not any(secret in said for secret in (minio.secret_key, "mistyped-secret", "Signature="))


def test_tls_is_verified(walc, minio, workdir):
    ours, key = certificate(workdir, "ours")
    other, _ = certificate(workdir, "other")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ours, key)
    with FaultProxy(minio, tls=context) as secure:
        walc = walc.with_env(AWS_ENDPOINT=f"localhost:{secure.port}")
        assert "certificate was refused" in complaint(walc)
        assert "certificate was refused" in complaint(walc, WALG_S3_CA_CERT_FILE=other)
        by_address = walc.with_env(AWS_ENDPOINT=secure.endpoint)
        assert "certificate was refused" in complaint(by_address, WALG_S3_CA_CERT_FILE=ours)
        assert "PEM" in complaint(walc, WALG_S3_CA_CERT_FILE=key)
        assert secure.requests == []
        walc("check", "--store-only", env={"WALG_S3_CA_CERT_FILE": ours})
        assert secure.requests


def test_a_customer_key_is_needed_to_read(walc, sandbox, workdir):
    bucket = S3Archive(Minio(sandbox, tls=True))
    key, content = "k" * 31 + "=", os.urandom(9 << 20)
    keyless = walc.using(bucket)
    keyed = keyless.with_env(WALG_S3_SSE="AES256", WALG_S3_SSE_C=key)
    (workdir / "file").write_bytes(content)
    keyed("check", "--store-only")
    keyed("st", "put", "file", "large")
    keyed("st", "get", "large.zst", "back", env={"WALG_S3_SSE_C": base64.b64encode(key.encode()).decode()})
    assert (workdir / "back").read_bytes() == content
    for other in (keyless, keyed.with_env(WALG_S3_SSE_C="x" * 32)):
        other("st", "cat", "large.zst", expect=1)

    # The store keeps metadata in the clear, so a record must not be repeated there.
    (workdir / "record").write_text("{}")
    for name, tool in [("open.json", keyless), ("closed.json", keyed)]:
        tool("st", "put", "--no-compress", "record", f"wal-c/{name}")
        [stored] = bucket.minio.data.rglob(f"{name}/xl.meta")
        assert (b"walc-copy" in stored.read_bytes().lower()) == (tool is keyless)
    assert "32 bytes" in complaint(keyed, WALG_S3_SSE_C="short")
    assert "AES256" in complaint(keyless, WALG_S3_SSE_C=key)
    assert "in the clear" in complaint(walc, WALG_S3_SSE="AES256", WALG_S3_SSE_C=key)
    bucket.minio.stop()


def test_tls_is_never_given_up(walc, minio):
    assert "http://" in complaint(walc, AWS_ENDPOINT=f"127.0.0.1:{minio.port}")
