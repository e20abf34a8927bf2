"""What ./dev matrix asks of each S3 server besides its share of the system tests."""

import os

import pytest

from support.hooks import Node, fill_archive
from support.marks import on_s3
from support.minio import certificate
from support.processes import run

pytestmark = on_s3


def test_the_store_keeps_its_contract(minio, archive, sandbox):
    env = {**sandbox.env, **archive.aws_env, "TMPDIR": sandbox.path, "CONTRACT_BUCKET": archive.bucket}
    run(os.environ["STORE_CONTRACT"], env={**env, **minio.quirks})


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
