"""WAL-G's files, variables and flags mean the same to wal-c."""

import json
import os
import signal
import time
from datetime import datetime, timezone

import pytest

from support.archive import wal_key
from support.backups import back_up
from support.fault_proxy import FaultProxy
from support.hooks import Node
from support.marks import on_s3
from support.waiting import wait_until

MEANT = {"archive": "s3://bucket/prod", "delta-max-steps": "6", "s3-path-style": "true", "host": "/run/pg"}
NO_SERVER = dict.fromkeys(["PGHOST", "PGUSER", "PGDATABASE"])
FILES = {
    "plain.json": '{"WALG_S3_PREFIX":"s3:\\/\\/bucket/prod","WALG_DELTA_MAX_STEPS":6,'
                  '"AWS_S3_FORCE_PATH_STYLE":true,"PGHOST":"/run/pg","AWS_REGION":null}',
    "edited.json": '\ufeff// prod\r\n{\r\n\t"walg_s3_prefix": "s3://bucket/prod/",  \r\n'
                   '\t/* "PGPORT": 1, */ "walg_delta_max_steps": "6", # six\r\n"pgsslmode": "disable",'
                   '"HTTP_LISTEN": {"a": "b"}, "AWS_S3_FORCE_PATH_STYLE": "true", "PGHOST": "/run/pg",}',
    "no-extension": '{"WALE_S3_PREFIX": "s3://bucket/prod", "WALG_DELTA_MAX_STEPS": 6.0,'
                    '"WALG_AWS_S3_FORCE_PATH_STYLE": true, "PGHOST": "/run/pg"}',
    "edited.yaml": '\ufeff---\r\n# prod\r\nWALG_S3_PREFIX: "s3://bucket/prod"  \r\nwalg_delta_max_steps: 6 # six\r\n'
                   "AWS_S3_FORCE_PATH_STYLE: true\r\nPGHOST: '/run/pg'\r\nAWS_REGION: ~\r\nPGPORT:\r\n",
    "edited.env": "\ufeffexport WALG_S3_PREFIX=\"s3://${BUCKET}/prod\" \r\n# prod\r\nWALG_DELTA_MAX_STEPS=6  \r\n"
                  "AWS_S3_FORCE_PATH_STYLE='true'\r\nPGAPPNAME=pg\r\nPGHOST=/run/$PGAPPNAME\r\n",
    "flat.toml": 'WALG_S3_PREFIX = "s3://bucket/prod"\nWALG_DELTA_MAX_STEPS = 6\n'
                 'AWS_S3_FORCE_PATH_STYLE = true\nPGHOST = "/run/pg"\n',
}


def given(tool, *options, **env):
    rows = tool("check", "--settings", "--json", *options, env={**NO_SERVER, **env}).json
    ours = ("default", "WALC_RUNTIME_DIR", "AWS_EC2_METADATA_DISABLED")
    return {row["name"]: row["value"] for row in rows if row["source"] not in ours}


def test_files_are_read_as_people_save_them(bare_walc, workdir):
    for name, text in FILES.items():
        (workdir / name).write_text(text, encoding="utf-8", newline="")
        assert given(bare_walc, "--config", name, BUCKET="bucket") == MEANT, name
    assert given(bare_walc, WALG_CONFIG_PATH=workdir / "plain.json") == MEANT


def test_a_broken_file_is_refused_by_line_and_never_quoted(bare_as_wal_g, workdir):
    for name, text, complaint in [
        ("a.json", '{\n"PGPASSWORD": "hunter2"\n"PGHOST": "x"}', "line 3"),
        ("a.json", '{\n"PGPASSWORD": hunter2}', "line 2"),
        ("a.json", '["hunter2"]', "not an object"),
        ("a.json", '{"WALG_S3_PREFIX": ["hunter2"]}', "not one value"),
        ("a.json", '{"WALG_FAILOVER_STORAGES": {"a": ["hunter2"]}}', "not a mapping"),
        ("a.env", "PGPASSWORD=hunter2\nWALG_LIBSODIUM_KEY=\"$NOT_SET\"\n", "empty or not set"),
        ("a.yaml", "PGPASSWORD=hunter2\n", "not a mapping"),
        ("a.yaml", "PGHOST: x\nPGPASSWORD=hunter2: y\n", "line 2"),
        ("a.yaml", "PGHOST: x\nPGPASSWORD: 'hunter2\n", "not valid YAML"),
        ("a.yaml", "WALG_S3_PREFIX: \u201chunter2\u201d\n", "typographic"),
    ]:
        (workdir / name).write_text(text, encoding="utf-8")
        stderr = bare_as_wal_g("backup-list", "--config", name, expect=1).stderr
        assert complaint in stderr and name in stderr and "hunter2" not in stderr


def test_each_name_prefers_its_own_file(bare_walc, bare_as_wal_g, sandbox):
    (sandbox.home / ".walg.yaml").write_text("WALG_FILE_PREFIX: /theirs\n")
    assert given(bare_walc) == given(bare_as_wal_g) == {"archive": "/theirs"}
    (sandbox.home / ".config/wal-c").mkdir(parents=True)
    (sandbox.home / ".config/wal-c/wal-c.conf").write_text("archive = /ours\n")
    assert (given(bare_walc), given(bare_as_wal_g)) == ({"archive": "/ours"}, {"archive": "/theirs"})


def test_init_leaves_wal_gs_file_as_it_is(bare_walc, clusters, archive, sandbox):
    theirs, text = sandbox.home / ".walg.json", json.dumps(archive.wal_g_env)
    theirs.write_text(text)
    cluster = clusters.new().start()
    saved = bare_walc("init", "--json", on=cluster).json["settings_file"]
    assert theirs.read_text() == text and given(bare_walc, "--config", saved)["archive"] == archive.url
    assert "would replace" in bare_walc("init", "--config", theirs, on=cluster, expect=1).stderr


def test_every_variable_is_a_flag_anywhere(bare_walc, bare_as_wal_g):
    flags = ["--walg-s3-prefix", "s3://bucket/prod", "--walg-delta-max-steps=6", "--pghost=/run/pg",
             "--walg-upload-queue", "2", "--aws-s3-force-path-style", "true", "--pgsslmode", "disable"]
    assert given(bare_walc, *flags, WALG_DELTA_MAX_STEPS=1) == MEANT
    assert bare_as_wal_g("--walg-upload-queue", "check", *flags[:2], "check", "--settings").stdout.startswith("archive")
    for secret in ("--aws-secret-access-key=hunter2", "--pgpassword=hunter2"):
        assert "is not a flag" in bare_walc("check", "--settings", *flags, secret, expect=1).stderr
        result = bare_as_wal_g("check", "--settings", *flags, secret)
        assert "a variable is safer" in result.stderr and "hunter2" not in result.stderr + result.stdout
    assert "encryption" in bare_as_wal_g("backup-list", "--walg-envelope-pgp-key-path=/key", expect=1).stderr


def test_called_as_wal_g_it_bears_with_what_wal_g_does(bare_as_wal_g, workdir):
    (workdir / "a.env").write_text(
        "WALG_S3_PREFIX=s3://old\nWALE_S3_PREFIX=s3://wal-e\nWALG_S3_PREFIX=s3://new\nMINE=1\n")
    assert given(bare_as_wal_g, "--config=a.env", WALG_VERSION="v3") == {"archive": "s3://new"}
    assert "MINE" in bare_as_wal_g("check", "--settings", "--config=a.env").stderr
    assert given(bare_as_wal_g, WALG_FILE_PREFIX="/a", WALG_S3_PREFIX="s3://b") == {"archive": "s3://b"}
    assert given(bare_as_wal_g, WALG_FILE_PREFIX="/a", WALG_PGPOOL_PORT="9999") == {"archive": "/a"}
    for name in """WALG_S3_SEE WALG_LIBSODUIM_KEY WALG_PPG_KEY_PATH WALG_PGPKEY WALG_CSE_KSM_ID WALG_KMS_KEY_ID
                   WALG_S3_KMS_ID WALG_ENVELOPE_PGP_KEY WALG_OSS_PREFIX WALE_SWIFT_PREFIX""".split():
        stderr = bare_as_wal_g("backup-list", env={"WALG_FILE_PREFIX": workdir, name: "x"}, expect=1).stderr
        assert name in stderr


def test_the_storage_prefix_is_added_once(cluster, clusters, walc, bare_walc, archive):
    cluster.fill()
    back_up(walc, cluster)
    split = bare_walc.with_env(WALG_FILE_PREFIX=archive.path.parent, WALG_STORAGE_PREFIX=f"/{archive.path.name}/")
    assert given(split) == given(split, "--archive", archive.url) == {"archive": archive.url}
    assert clusters.restore(split, "--as-copy").fingerprint() == cluster.fingerprint()
    assert "leads out" in split("backup-list", env={"WALG_STORAGE_PREFIX": "a/../.."}, expect=1).stderr


def test_the_log_goes_to_its_destination_and_errors_to_both(as_wal_g, workdir):
    log = workdir / "wal-g.log"
    logging = as_wal_g.with_env(WALG_LOG_DESTINATION=log)
    assert logging("backup-list").stderr == ""
    failure = logging("backup-mark", "LATEST", expect=1).stderr
    assert log.read_text().startswith("INFO: ") and log.read_text().endswith(failure) and "ERROR: " in failure
    assert as_wal_g("backup-list", env={"WALG_LOG_LEVEL": "ERROR"}).stderr == ""
    stderr = as_wal_g("backup-list", env={"WALG_LOG_DESTINATION": "/no/such/folder"}).stderr
    assert "open the log file" in stderr and "no backups" in stderr


@pytest.mark.parametrize("limit", ["WALG_DISK_RATE_LIMIT", "WALG_NETWORK_RATE_LIMIT"])
def test_a_rate_limit_holds_a_job_back_and_turbo_lifts_it(cluster, as_wal_g, workdir, limit):
    """At a byte a second a job takes weeks, so one that ends has not been limited."""
    slow = as_wal_g.with_env(**{limit: 1})
    jobs = [slow.start("backup-push", cluster.data, on=cluster)]
    wait_until(lambda: "backing up" in jobs[0].stderr, "the slow backup to start")
    for _ in range(2):
        back_up(slow, cluster, "--turbo")
    if "NETWORK" in limit:
        jobs.append(slow.start("backup-fetch", workdir / "slow", "LATEST"))
        slow("backup-fetch", workdir / "fast", "LATEST", "--turbo")
        back_up(slow, cluster, "--turbo")
    for job in jobs:
        assert job.running, job.stderr
        job.signal(signal.SIGTERM)
        job.wait(143)


@on_s3
def test_object_lock_covers_whole_and_multipart_objects(cluster, walc, archive, minio):
    minio.request("PUT", f"/{archive.bucket}-locked", headers={"x-amz-bucket-object-lock-enabled": "true"})
    (cluster.data / "ballast").write_bytes(os.urandom(9 << 20))
    locking = walc.with_env(WALC_ARCHIVE=f"s3://{archive.bucket}-locked", S3_RETENTION_PERIOD="3600",
                            WALG_S3_RETENTION_MODE="COMPLIANCE")
    earliest = time.time() + 3600
    name = back_up(locking, cluster, "--with-wal")
    for key in (f"{name}_backup_stop_sentinel.json", f"{name}/tar_partitions/part_001.tar.zst"):
        lock = minio.request("GET", f"/{archive.bucket}-locked/basebackups_005/{key}", {"retention": ""})[1].decode()
        until = datetime.strptime(lock.split("<RetainUntilDate>")[1][:19], "%Y-%m-%dT%H:%M:%S")
        assert "COMPLIANCE" in lock
        assert earliest <= until.replace(tzinfo=timezone.utc).timestamp() <= time.time() + 3602
    assert "retention period" in walc("backup-list", env={"S3_RETENTION_PERIOD": "soon"}, expect=1).stderr


@on_s3
def test_minus_one_locks_nothing(walc, archive, wal):
    with FaultProxy(archive.minio) as proxy:
        walc.using(archive.via(proxy.endpoint))("wal-push", wal.path(wal.names[0]), env={"S3_RETENTION_PERIOD": "-1"})
        assert wal_key(wal.names[0]) in archive and "x-amz-object-lock-mode" not in proxy.seen("PUT")[-1].headers


def test_no_spelling_of_a_stores_setting_is_passed_over(bare_as_wal_g, workdir):
    """Each either shows among the settings in force or is refused, however it is given."""
    def outcome(*options, **env):
        where = ["--archive=s3://bucket", "--s3-endpoint=http://127.0.0.1:1"]
        result = bare_as_wal_g("check", "--settings", *where, *options, env=env, expect=(0, 1))
        return result.stdout + result.stderr.partition("ERROR")[2]

    for bare, value in {
        "S3_REQUEST_ADDITIONAL_HEADERS": "a:b", "S3_ENDPOINT_SOURCE": "http://127.0.0.1:1", "AWS_DUAL_STACK": "true",
        "S3_USE_YC_SESSION_TOKEN": "true", "S3_USE_LIST_OBJECTS_V1": "true", "S3_STORAGE_CLASS": "COLD",
    }.items():
        for name in (bare, f"WALG_{bare}", f"WALE_{bare}"):
            flag = "--" + name.lower().replace("_", "-")
            (workdir / "walg.json").write_text(json.dumps({name: value}))
            assert name in outcome(**{name: value}) and name in outcome("--config=walg.json")
            assert flag[2:] in outcome(flag, value)


def test_no_setting_of_what_is_stored_where_or_who_is_told_is_ignored(bare_as_wal_g):
    def check(name):
        return bare_as_wal_g("check", "--settings", "--archive=/a", env={name: "7"}, expect=(0, 1))

    for name in """
        WALG_UPLOAD_WAL_METADATA WALG_STOP_BACKUP_TIMEOUT WALG_STATSD_ADDRESS WALG_STATSD_EXTRA_TAGS WALG_ZSTD_LEVEL
        WALG_WITHOUT_FILES_METADATA WALG_TARGET_STORAGE WALG_FAILOVER_STORAGES WALG_SWIFT_PREFIX WALE_OSS_PREFIX
        WALG_PGP_KEY WALG_ENVELOPE_PGP_KEY WALG_CSE_KMS_ID YC_CSE_KMS_KEY_ID GPG_KEY_ID WALE_GPG_KEY_ID S3_SSE_C
        S3_RETENTION_MODE GCS_ENCRYPTION_KEY WALE_GCS_NORMALIZE_PREFIX AZURE_ENDPOINT_SUFFIX AZURE_ENVIRONMENT_NAME
    """.split():
        result = check(name)
        assert result.returncode == 1 or name in result.stdout, name
    assert "free-deleted-after" in next(
        line for line in check("S3_ENABLE_VERSIONING").stdout.splitlines() if "S3_ENABLE_VERSIONING" in line)
    assert "are ignored: WALG_USE_WAL_DELTA" in check("WALG_USE_WAL_DELTA").stderr


def test_names_for_levels_and_sockets_are_translated(bare_as_wal_g):
    assert given(bare_as_wal_g, WALG_ZSTD_LEVEL="better", WALG_FILE_PREFIX="/a") == {
        "archive": "/a", "compression-level": "7"}
    socket = {"WALG_FILE_PREFIX": "/a", "PGHOST": "/run/pg/.s.PGSQL.5433", "PGPORT": "5432"}
    assert given(bare_as_wal_g, **socket) == {"archive": "/a", "host": "/run/pg", "port": "5433"}
    assert given(bare_as_wal_g, "--port=1", **socket)["port"] == "1"


@pytest.mark.parametrize("mode", ["INDIVIDUAL", "BULK"])
def test_the_times_of_wal_files_are_stored_beside_them(as_wal_g, walc, archive, record_wal, mode):
    wal = record_wal(16, 1)
    tool = as_wal_g.with_env(WALG_UPLOAD_WAL_METADATA=mode)
    node = Node(tool, wal)
    series = wal.names[:next(i for i, name in enumerate(wal.names) if name.endswith("F")) + 1]
    for name in series:
        os.utime(node.pg_wal / name, (0, 1_700_000_000.5))
    for name in series:
        tool("wal-push", f"pg_wal/{name}", cwd=node.data)
        if name == series[0]:
            (node.pg_wal / name).unlink()
    note = {"created_time": "2023-11-14T22:13:20.5Z", "date_fmt": "%Y-%m-%dT%H:%M:%S.%fZ"}
    if mode == "INDIVIDUAL":
        assert [json.loads(archive.get(f"wal_005/{name}.json")) for name in series] == [{name: note} for name in series]
    else:
        notes = json.loads(archive.get(f"wal_005/{series[0][:-1]}.json"))
        assert list(notes) == series and [notes[name] == note for name in series] == [False] + [True] * len(series[1:])
    [timeline] = tool("wal-show", "--detailed-json").json
    assert timeline["status"] == "OK" and timeline["start_segment"] == series[0]
