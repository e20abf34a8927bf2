"""Where settings come from, and that a wrong one is an error and never a silent default."""

import pytest

from support.archive import wal_key
from support.marks import on_s3
from support.ports import free_port


@pytest.fixture
def config(workdir):
    def write(text):
        (workdir / "test.conf").write_text(text)
        return ("--config", workdir / "test.conf")

    return write


def in_force(walc, *options, **env):
    return {row["name"]: (row["value"], row["source"])
            for row in walc("check", "--settings", "--json", *options, env=env).json}


def test_a_flag_beats_a_variable_beats_the_file(walc, config, workdir):
    file = config("jobs = 3\nmemory = 64MB\nupload-connections = 5\n")
    shown = in_force(walc, *file, "--jobs=1", WALC_JOBS=2, WALC_MEMORY="128MB")
    assert shown["jobs"] == ("1", "--jobs")
    assert shown["memory"] == ("128MB", "WALC_MEMORY")
    assert shown["upload-connections"] == ("5", f"upload-connections on line 3 of {workdir}/test.conf")
    assert shown["compression-level"] == ("1", "default")


def test_wal_gs_environment_file_is_understood(bare_walc, config):
    shown = in_force(bare_walc, *config(
        'export WALG_S3_PREFIX="s3://bucket/prod/"  # main\r\nAWS_ENDPOINT=http://127.0.0.1:9\r\n'
        "WALG_DELTA_MAX_STEPS=6\r\nWALG_UPLOAD_CONCURRENCY=7\r\nPGSSLMODE=disable\r\n"))
    assert (shown["archive"][0], shown["upload-connections"][0]) == ("s3://bucket/prod", "7")


def test_the_variables_of_other_programs_give_way_to_ours(walc):
    shown = in_force(walc, PGDATA="/a", WALC_PGDATA="/b", AWS_PROFILE="a", WALC_AWS_PROFILE="b",
                     AWS_DEFAULT_REGION="a", AWS_REGION="b")
    assert [shown[name][0] for name in ("pgdata", "aws-profile", "s3-region")] == ["/b", "b", "b"]


def test_keys_from_two_sources_are_never_mixed(walc, config):
    aws = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    file = config("aws-access-key-id = x\naws-secret-access-key = y\naws-session-token = z\n")
    shown = in_force(walc, *file, **aws)
    assert shown["aws-access-key-id"][1] == "AWS_ACCESS_KEY_ID" and "aws-session-token" not in shown
    ours = {f"WALC_{name}": "ours" for name in aws}
    shown = in_force(walc, **ours, **aws, AWS_SESSION_TOKEN="theirs")
    assert shown["aws-access-key-id"][1] == "WALC_AWS_ACCESS_KEY_ID" and "aws-session-token" not in shown


def test_a_connection_string_beats_the_saved_address(cluster, walc, config):
    string = f"host={cluster.socket_dir} port={cluster.port} dbname=postgres"
    assert "owns this archive" in walc("check", *config(f"port = {free_port()}\n"), "-d", string).stdout


@pytest.mark.parametrize("name, value, complaint", [
    ("WALC_S3_SEE", "AES256", "did you mean WALC_S3_SSE?"),
    ("WALG_PGP_KEY", "hunter2", "no OpenPGP key"),
    ("WALG_LIBSODUIM_KEY", "hunter2", "not a setting"),
    ("WALG_PGP_KEYPATH", "/key", "did you mean WALG_PGP_KEY_PATH?"),
    ("WALE_GPG_KEY_ID", "hunter2", "encryption"),
    ("WALG_ENVELOPE_PGP_KEY", "hunter2", "encryption"),
    ("YC_CSE_KMS_KEY_ID", "hunter2", "encryption"),
    ("WALG_SWIFT_PREFIX", "swift://bucket", "kind of store"),
    ("WALG_COMPRESSION_METHOD", "lz5", "not one of"),
    ("WALC_MEMORY", "48", "less than the minimum"),
    ("WALC_JOBS", "many", "WALC_JOBS"),
    ("WALC_WORKER", "maybe", "WALC_WORKER"),
    ("WALG_FILE_PREFIX", "bucket/path", "relative path"),
])
@pytest.mark.parametrize("place", ["environment", "file"])
def test_a_wrong_setting_stores_nothing(walc, archive, wal, config, name, value, complaint, place):
    file = config(f"{name}={value}\n" if place == "file" else "")
    env = {name: value} if place == "environment" else {}
    stderr = walc("wal-push", wal.path(wal.names[0]), *file, env=env, expect=1).stderr
    assert name in stderr and complaint in stderr and "hunter2" not in stderr
    assert archive.list() == []


@pytest.mark.parametrize("text, complaint", [
    ("jobs = 1\nWALC_JOBS = 2\n", "jobs on line 1 and WALC_JOBS on line 2"),
    ("PGDTA = /data\n", "did you mean pgdata?"),
    ("\n\naws-secret-access-key hunter2\n", "line 3"),
    ("aws-secret-access-key = 'hunter2\n", "quote is not closed"),
])
def test_a_wrong_file_is_refused_by_line(walc, config, text, complaint):
    stderr = walc("backup-list", *config(text), expect=1).stderr
    assert complaint in stderr and "test.conf" in stderr and "hunter2" not in stderr


def test_two_values_of_equal_standing_are_an_error(walc, config, workdir):
    assert "different values" in walc("backup-list", env={"WALG_FILE_PREFIX": "/other"}, expect=1).stderr
    for twice in (["-j1", "--jobs=2"], [*config(""), "--config=/other"], ["--detail", "--no-detail"]):
        assert "different values" in walc("backup-list", *twice, expect=1).stderr
    walc("backup-list", "-j1", "--jobs=1")


def test_a_named_file_must_exist(walc, workdir):
    assert "absent.conf" in walc("backup-list", "--config", workdir / "absent.conf", expect=1).stderr
    assert "absent.conf" in walc("backup-list", env={"WALC_CONFIG": "absent.conf"}, expect=1).stderr
    assert "empty" in walc("backup-list", "--config", "", expect=1).stderr


@pytest.mark.parametrize("source", ["flags", "file"])
def test_the_worker_needs_no_path_or_variables(clusters, bare_walc, archive, sandbox, config, source):
    options = ("--archive", archive.url) if source == "flags" else config(f"archive = {archive.url}\n")
    command = f"{bare_walc.binary} wal-push {' '.join(map(str, options))} %p"
    cluster = clusters.new(archive_mode=True, archive_command=f"PATH= {command}").start()
    assert all(wal_key(cluster.archive_wal()) in archive for _ in range(2))
    assert sandbox.workers()


@on_s3
def test_wrong_secrets_are_not_logged(walc, archive):
    debug = ("--log-level", "debug")
    env = {"AWS_SECRET_ACCESS_KEY": "hunter2", "AWS_SESSION_TOKEN": "hunter2", "PGPASSWORD": "hunter2"}
    results = [
        walc("check", *debug, env=env, expect=1),
        walc("check", *debug, "--aws-secret-access-key=hunter2", expect=1),
        walc("check", *debug, "--aws-secret-acess-key", "hunter2", expect=1),
        walc("check", *debug, "--archive", "s3://key:hunter2@bucket/prod", expect=1),
        walc("check", *debug, "-d", "password=two hunter2", expect=1),
        walc("check", *debug, "-d", "postgresql://u:hunter2%zz@/db", expect=1),
        walc("check", "--settings", "-d", "password=hunter2", env=env),
    ]
    assert [result for result in results if "hunter2" in result.stdout + result.stderr] == []
