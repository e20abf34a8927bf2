"""Old versions on Google and Azure, whose usual credentials cannot read whether there are any."""

import json
import re
from datetime import datetime, timezone

import pytest

from support.archive import wal_key
from support.fault_proxy import FaultProxy, respond
from support.instant import finish
from support.other_stores import SERVERS
from support.rivals import production, put, rows

on_both = pytest.mark.parametrize("cloud", ["gcs", "azure"])
on_azure = pytest.mark.parametrize("cloud", ["azure"])


@pytest.fixture
def server(cloud):
    with SERVERS[f"{cloud}-in-memory"]() as server:
        yield server


@pytest.fixture
def archive(server):
    return server.new_archive(versioned=True)


def now():
    return datetime.now(timezone.utc).isoformat()


@on_both
@pytest.mark.thorough
def test_a_wiped_archive_names_its_time_and_gives_all_the_data_back(clusters, walc, archive):
    primary = production(clusters, walc)
    primary.sql("INSERT INTO t VALUES (2)")
    last = primary.archive_wal()
    primary.lose_node()
    archive.delete(wal_key(last))
    assert "--as-of" in walc("restore", clusters.sandbox.path / "short", "--as-copy", expect=1).stderr
    for key in archive.list():
        archive.delete(key)
    archive.put("wal-c/archive.json", b"pay up")

    when = re.search(r"add --as-of (\S+) to read", walc("undelete", expect=1).stderr)[1]
    walc("verify", "--as-of", when)
    copy = clusters.restore(walc, "--as-of", when, "--instant")
    assert rows(copy) == [1, 2]
    finish(walc, copy)
    assert archive.list() == ["wal-c/archive.json"]

    walc("undelete", "--as-of", when, "--confirm")
    walc("verify")
    heir = clusters.restore(walc, "--replace-primary")
    put(heir, 3)
    assert rows(clusters.restore(walc, "--as-copy")) == [1, 2, 3]


@on_both
def test_a_bucket_without_versions_is_found_out_by_trying(bare_walc, server):
    archive = server.new_archive()
    archive.put(wal_key("000000010000000000000001.00000028.backup"), b"old")
    before = now()
    archive.put(wal_key("00000002.history"), b"new")
    held = archive.list()
    with FaultProxy(server) as proxy:
        proxy.on("GET", rf"/b/{archive.bucket}$", respond(403))
        walc = bare_walc.using(archive.via(proxy.endpoint))
        refusal = walc("undelete", "--as-of", before, "--discard-newer", "--confirm", expect=1)
        assert "keeps no versions now" in refusal.stderr and archive.list() == held
        assert "keeps no versions, so" in walc("check", "--store-only").stdout


@on_azure
def test_check_knows_that_versions_go_with_their_container(bare_walc, archive, server):
    with FaultProxy(server) as proxy:
        proxy.on("DELETE", "versionid=", respond(403))
        assert "they go with it" in bare_walc.using(archive.via(proxy.endpoint))("check", "--store-only").stdout


@on_both
def test_an_empty_object_is_read_as_it_was(walc, archive):
    archive.put("empty", b"")
    before = now()
    archive.delete("empty")
    assert walc("st", "cat", "empty", "--as-of", before).stdout == ""


@on_azure
def test_the_past_of_one_archive_does_not_pass_for_that_of_its_failover_storages(walc, archive, workdir):
    config = workdir / "walg.json"
    config.write_text(json.dumps({"WALG_FAILOVER_STORAGES": {"spare": {"WALG_FILE_PREFIX": str(workdir)}}}))
    assert "--target-storage default" in walc("restore", "new", "--config", config, "--as-of", now(), expect=1).stderr


@on_azure
def test_a_server_is_not_given_a_signature_that_is_about_to_end(walc):
    signed = walc.with_env(AZURE_STORAGE_ACCESS_KEY=None, AZURE_STORAGE_SAS_TOKEN=f"?se={now()[:10]}&sig=hunter2")
    refusal = signed("restore", "new", expect=1).stderr
    assert "the server would lose the archive" in refusal and "hunter2" not in refusal
