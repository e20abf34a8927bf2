"""What ./dev matrix asks of each server besides its share of the system tests."""

import contextlib
import os

import pytest

from support.azure import AzureServer
from support.cloud_server import CloudServer
from support.hooks import Node, fill_archive
from support.marks import on_s3
from support.minio import certificate
from support.other_stores import azure_in_memory
from support.processes import run

pytestmark = on_s3


@pytest.mark.timeout(900)
def test_the_store_keeps_its_contract(minio, archive, sandbox):
    env = {**sandbox.env, **archive.env, "TMPDIR": sandbox.path, "CONTRACT_SERVER": 1}
    # The contract works in folders of the archive, whose own directory an SFTP store does not create for them.
    archive.put("present", b"")
    run(os.environ["STORE_CONTRACT"], env={**env, **minio.quirks})


@pytest.mark.may_skip
def test_a_versioned_bucket_keeps_the_contract_of_versions(sandbox, minio, store):
    if not isinstance(minio, CloudServer):
        pytest.skip("the tests of undelete cover S3's versions")
    # Azurite keeps no versions.
    with azure_in_memory() if isinstance(minio, AzureServer) else contextlib.nullcontext(minio) as server:
        archive = server.new_archive(versioned=True)
        env = {**sandbox.env, **archive.env, "TMPDIR": sandbox.path, "CONTRACT_SERVER": 1, "CONTRACT_VERSIONS": 1}
        run(os.environ["STORE_CONTRACT"], "versions_*", env=env)


@pytest.mark.parametrize("mistake", ["unknown issuer", "another certificate", "another name"])
def test_a_wrong_certificate_is_refused_and_is_no_absence(walc, archive, minio, wal, workdir, mistake):
    wrong = {
        "unknown issuer": {"WALG_S3_CA_CERT_FILE": None},
        "another certificate": {"WALG_S3_CA_CERT_FILE": certificate(workdir, "other")[0]},
        "another name": {"AWS_ENDPOINT": f"https://127.0.0.1:{minio.port}"},
    }[mistake]
    stored, fresh = wal.names[:2]
    fill_archive(walc, wal, [stored])
    before, node = archive.sizes(), Node(walc, wal)
    # This leaves a worker with a trusted connection, which must not serve the other settings.
    assert node.fetch(stored) == wal.read(stored)
    assert "certificate was refused" in node.push(fresh, env=wrong, expect=1).stderr
    assert "certificate was refused" in node.fail_to_fetch(stored, env=wrong, expect=200)
    assert archive.sizes() == before
