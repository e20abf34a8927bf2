"""`wal-c fill` in the hands of an operator who mistypes, renews credentials, and moves things."""

import os
import shutil
import signal

import pytest

from support.archive import DirectoryArchive
from support.backups import add_rows, back_up
from support.locks import keys_denied
from support.marks import on_s3
from support.runner import Runner
from support.unfinished import backed_up_source, holds, thin_copy, traces
from support.waiting import wait_until

LIBRARY = "wal-c-fill.so"


@pytest.fixture
def source(walc, clusters):
    return backed_up_source(walc, clusters)


def fill_advice(walc, server):
    conditions = walc("status", "-D", server.data, "--json").json["conditions"]
    [found] = [condition for condition in conditions if condition["name"] == "fill"]
    return found["status"], f"{found['finding']}; {found['advice']}"


def start_slow_fill(walc, server, *options):
    job = walc.start("fill", server.data, "--network-rate-limit=1KB", *options)
    status = ("status", "-D", server.data, "--json", "--network-rate-limit=0")
    wait_until(lambda: not walc(*status).json["fill"]["thin"] or not job.running)
    return job


def stop_with_filler(walc, server):
    server.stop()
    wait_until(lambda: not walc("status", "-D", server.data, "--json").json["fill"]["filler_running"])


def interrupt(job):
    job.signal(signal.SIGINT)
    return job.wait(128 + signal.SIGINT).stderr


def test_only_settings_that_work_are_taken_and_the_hold_follows(clusters, walc, bare_walc, archive, workdir):
    keys = {name: workdir / name for name in ("right", "wrong")}
    for name, path in keys.items():
        path.write_text(name.ljust(32, "x"))
    walc = walc.with_env(WALC_LIBSODIUM_KEY=keys["right"].read_text())
    source = backed_up_source(walc, clusters)
    second = DirectoryArchive(workdir / "second")
    walc("copy", "--to", second.url)
    copy = thin_copy(walc, clusters, source)
    settings = copy.data / "wal-c.fill/settings"
    before, held = settings.read_text(), holds(archive)

    (workdir / "keyless.conf").write_text(f"archive = {second.url}\n")
    for mistake in (["--archive", workdir / "typo"], ["--libsodium-key-path", keys["wrong"]],
                    ["--config", workdir / "keyless.conf"]):
        assert "nothing is changed" in bare_walc("fill", copy.data, *mistake, expect=1).stderr, mistake
        assert settings.read_text() == before and holds(archive) == held
    assert not (workdir / "typo").exists()
    assert bare_walc("status", "-D", copy.data, "--json").json["fill"]["thin"]

    settings.write_text(before + "memroy = 1GB\n")
    assert f'"{settings}": line' in bare_walc("fill", copy.data, expect=1).stderr
    settings.write_text(before)

    (workdir / "second.conf").write_text(f"archive = {second.url}\nlibsodium-key-path = {keys['right']}\n")
    job = start_slow_fill(bare_walc, copy, "--config", workdir / "second.conf")
    assert "goes on whenever the server runs" in interrupt(job)
    assert holds(archive) == [] and len(holds(second)) == 1

    # The archive is moved with its hold.
    moved = DirectoryArchive(second.path.rename(workdir / "moved"))
    bare_walc("fill", copy.data, "--archive", moved.url, "--network-rate-limit=0")
    assert copy.fingerprint() == source.fingerprint()
    assert holds(moved) == [] and not traces(copy.data) and not (workdir / "second").exists()


def test_a_filler_that_lacks_an_earlier_key_gets_it_from_the_environment(clusters, walc, bare_walc, workdir):
    key, earlier = workdir / "key", "earlier".ljust(32, "x")
    key.write_text(earlier)
    walc = walc.with_env(WALC_LIBSODIUM_KEY_PATH=key)
    source = backed_up_source(walc, clusters)
    copy = thin_copy(walc, clusters, source)
    stop_with_filler(walc, copy)
    key.write_text("later".ljust(32, "x"))
    stuck = bare_walc.start("fill", copy.data)
    wait_until(lambda: "wrong key" in stuck.stderr)
    bare_walc("fill", copy.data, env={"WALC_LIBSODIUM_READ_KEYS": earlier})
    stuck.wait()
    assert copy.start().fingerprint() == source.fingerprint()


@on_s3
def test_credentials_that_are_refused_give_way_to_those_of_the_environment(source, clusters, walc, archive):
    copy = thin_copy(walc.with_env(**keys_denied(archive, "s3:PutObject", "nothing")), clusters, source)
    settings = copy.data / "wal-c.fill/settings"
    settings.write_text(settings.read_text().replace("aws-session-token = ", "aws-session-token = stale"))
    assert "those of the environment" in walc("fill", copy.data).stderr
    assert copy.fingerprint() == source.fingerprint() and holds(archive) == []


@pytest.mark.parametrize("loss", ["moved", "reset"])
def test_a_lost_library_is_reported_and_put_back(source, clusters, walc, bare_walc, workdir, loss):
    (workdir / "old").mkdir()
    for name in (walc.binary.name, LIBRARY):
        shutil.copy(walc.binary.with_name(name), workdir / "old")
    copy = thin_copy(Runner(walc.env, walc.cwd, workdir / "old" / walc.binary.name), clusters, source)
    if loss == "reset":
        copy.sql("ALTER SYSTEM RESET shared_preload_libraries")
    copy.stop()
    shutil.rmtree(workdir / "old")
    state, advice = fill_advice(bare_walc, copy)
    assert state == "failed" and "puts the library back" in advice

    assert "can be started now" in interrupt(start_slow_fill(bare_walc, copy))
    job = bare_walc.start("fill", copy.data, "--network-rate-limit=0")
    assert copy.start().fingerprint() == source.fingerprint()
    job.wait()
    assert not traces(copy.data)
    assert "shared_preload_libraries" not in (copy.data / "postgresql.auto.conf").read_text()


def test_status_knows_an_incremental_without_a_hold_and_a_copied_directory(source, clusters, walc, archive):
    name = back_up(walc, add_rows(source), "--incremental")
    source.archive_wal()
    copy = thin_copy(walc, clusters, source)
    stop_with_filler(walc, copy)
    assert walc("status", "-D", copy.data, "--json").json["fill"]["backup_name"] == name
    archive.delete(*holds(archive))
    assert f"backup-mark {name}" in fill_advice(walc, copy)[1]

    shutil.copy(copy.data / "wal-c.fill/map", copy.data / "map")
    os.replace(copy.data / "map", copy.data / "wal-c.fill/map")
    state, advice = fill_advice(walc, copy)
    assert state == "failed" and "--moved" in advice and "lost objects" not in advice
