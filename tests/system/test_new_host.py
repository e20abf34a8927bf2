"""A configuration is checked against the host before the download, and --set changes it."""

import os
import re
import socket

import pytest

from support.backups import add_rows, back_up, lose
from support.cluster import settings_text
from support.debian import DebianHost
from support.marks import on_all_versions, on_versions
from support.ports import free_port
from support.processes import run
from support.recovery import start_options
from support.remote import add_role, listen_with_tls, over_tls
from support.runner import REPOSITORY
from support.wal_g import KEY


# Reserved for documentation, so no host has it. It is only ever bound to.
FOREIGN_ADDRESS = "192.0.2.1"
HUGE = "7TB"


def as_on_old_host(cluster, file="postgresql.conf", **settings):
    """The running server never reads these, so they need not work here."""
    with open(cluster.data / file, "a") as text:
        text.write(settings_text(settings))
    return cluster


def outcomes(report):
    return {finding["setting"]: finding["outcome"] for finding in report["configuration"]}


def refused(stderr):
    """{setting: its line}"""
    lines = stderr.split("does not fit this host:\n")[1].splitlines()
    return {line.strip().split(": ")[0]: line for line in lines if line.startswith("\t")}


def shown(cluster, *names):
    return [cluster.value(f"SHOW {name}") for name in names]


@on_all_versions
def test_every_text_setting_is_classified(clusters, postgres):
    libraries = run(postgres.bin / "pg_config", "--pkglibdir").stdout.strip()
    modules = "pg_stat_statements auto_explain pg_prewarm auth_delay passwordcheck basebackup_to_shell postgres_fdw"
    loaded = [name for name in modules.split() if os.path.exists(f"{libraries}/{name}.so")]
    cluster = clusters.new(shared_preload_libraries=",".join(loaded)).start()
    table = (REPOSITORY / "recovery/host/setting_table.c").read_text()
    steering = (REPOSITORY / "postgres/conf.c").read_text().split("conf_recovery_settings[] =")[1].split(";")[0]
    classified = set(re.findall(r'\{"([\w.]+)"', table) + re.findall(r'"(\w+)"', steering))
    texts = cluster.sql("SELECT name FROM pg_settings WHERE vartype = 'string' AND context <> 'internal'")
    assert len(texts) > 50 and {name for name, in texts} - classified == set()
    targets = cluster.sql("SELECT name FROM pg_settings WHERE category LIKE '%Recovery Target'")
    assert targets and all(f'"{name}"' in steering for name, in targets)

    units = dict(re.findall(r'\{"([\w.]+)",[^}]*\.unit = (\w+)', table))
    spelled = {"PAGE": "8kB", "KIB": "kB", "MIB": "MB"}
    real = dict(cluster.sql("SELECT name, unit FROM pg_settings"))
    assert {name: real[name] for name in units if name in real} == {
        name: spelled[unit] for name, unit in units.items() if name in real}


@on_all_versions
def test_what_has_one_safe_repair_is_repaired_and_listed(primary, clusters, walc, postgres, workdir):
    broken = {
        "log_directory": "/no/such/log", "shared_buffers": HUGE, "huge_pages": "on", "wal_buffers": "2000GB",
        "maintenance_work_mem": "2000GB", "max_stack_depth": "2000GB", "lc_messages": "xx_YY.UTF-8",
        "log_timezone": "Mars/Olympus", "unix_socket_directories": f"/no/such/run, {workdir}",
        "unix_socket_group": "no-such-group", "ssl": "on",
    }
    # The plan reads a chain, encrypted, in which the main file is the full backup's and its include is not.
    walc = walc.with_env(**KEY)
    primary.archive_with(walc)
    (primary.data / "conf.d").mkdir()
    back_up(walc, as_on_old_host(add_rows(primary), include_dir="conf.d"))
    back_up(walc, as_on_old_host(primary, "conf.d/old.conf", logging_collector=True, **broken), "--incremental")
    expected = lose(primary)

    plan = walc("restore", workdir / "new", "--dry-run", "--json", *start_options(postgres)).json
    assert outcomes(plan) == dict.fromkeys(broken, "repaired") and not (workdir / "new").exists()
    text = walc("restore", workdir / "new", "--dry-run", *start_options(postgres)).stdout
    assert "Repaired log_directory: \"/no/such/log\" does not exist, so it becomes 'log'." in text

    # It may be meant for another host, whose memory and sockets we do not know.
    plan = walc("restore", workdir / "new", "--dry-run", "--json", "--pg-bin", postgres.bin).json
    anywhere = {"log_directory", "huge_pages", "lc_messages", "ssl"}
    assert outcomes(plan) == {name: "repaired" if name in anywhere else "warning" for name in broken}

    # A quarter of this machine would be slow to map, and the user's value is no repair.
    result = walc("restore", workdir / "new", "--json", "--set", "shared_buffers=20MB", *start_options(postgres))
    assert set(outcomes(result.json)) == set(broken) - {"shared_buffers"}
    assert result.stderr.index("huge_pages: ") < result.stderr.index("restoring backup")
    restored = clusters.adopt(workdir / "new")
    assert restored.fingerprint() == expected
    assert shown(restored, "log_directory", "shared_buffers", "huge_pages", "ssl") == ["log", "20MB", "try", "off"]


@on_versions(13, 18)
def test_the_rest_is_refused_at_once_with_the_flags_that_mend_it(primary, clusters, walc, postgres, workdir):
    primary.stop()
    listen_with_tls(primary).start()
    broken = {
        "unix_socket_directories": "/no/such/run", "unix_socket_group": "no-such-group",
        "listen_addresses": FOREIGN_ADDRESS, "ssl_ca_file": "/no/such/ca.pem", "ssl_crl_file": "lost.crl",
        "ssl_passphrase_command": "/no/such/program --ask", "lc_monetary": "xx_YY", "TimeZone": "Mars/Olympus",
        "shared_preload_libraries": "plpgsql, lost", "session_preload_libraries": "$libdir/lost",
        "local_preload_libraries": "plpgsql", "vendors_setting": "on",
    }
    rules = (primary.data / "pg_hba.conf").read_text()
    (workdir / "rules.conf").write_text(rules)
    as_on_old_host(add_rows(primary), "postgresql.auto.conf", unix_socket_permissions="0770", **broken)
    (primary.data / "pg_hba.conf").write_text(rules + "local all @/no/such/names trust\n")
    back_up(walc, primary)
    source_options = ("--start", "--pg-bin", postgres.bin, "--listen-port", "auto")
    of_clone = refused(walc("clone", workdir / "new", *source_options, on=primary, expect=1).stderr)
    expected = lose(primary)

    lines = refused(walc("restore", workdir / "new", *start_options(postgres), expect=1).stderr)
    assert set(lines) == set(of_clone) == {*broken, "hba_file"} and not (workdir / "new").exists()
    assert all(re.search(f"--(un)?set '?{name}", line) for name, line in lines.items())
    assert "--set shared_preload_libraries=plpgsql" in lines["shared_preload_libraries"].replace("'", "")
    plan = walc("restore", workdir / "new", "--dry-run", "--json", "--pg-bin", postgres.bin).json
    assert outcomes(plan) == dict.fromkeys(lines, "warning")

    values = {"unix_socket_directories": workdir, "listen_addresses": "127.0.0.1", "hba_file": workdir / "rules.conf"}
    mending = [f"--set={name}={values[name]}" if name in values else f"--unset={name}" for name in lines]
    restored = clusters.restore(walc, *mending)
    assert restored.fingerprint() == expected and shown(restored, "ssl") == ["on"]


@on_all_versions
def test_a_method_of_login_that_the_build_lacks(primary, walc, postgres, workdir):
    back_up(walc, primary)
    build = run(postgres.bin / "pg_config", "--configure").stdout
    words = ("restore", workdir / "new", "--as-copy", "--dry-run", f"--set=hba_file={workdir}/rules")
    for method, option in (("pam", "--with-pam"), ("ldap ldapserver=localhost ldapprefix=cn", "--with-ldap")):
        (workdir / "rules").write_text(f"local pam ldap trust # or gss\nhost all all 127.0.0.1/32 {method}\n")
        result = walc(*words, *start_options(postgres), expect=0 if option in build else 1)
        assert (f"uses {method.split()[0]}," in result.stderr) == (option not in build)


def test_tls_stays_on_where_rules_need_it_and_follows_the_directory(primary, walc, postgres, workdir):
    primary.stop()
    listen_with_tls(primary).configure(ssl_key_file=primary.data / "server.key").start()
    words = ("restore", workdir / "new", "--as-copy", "--dry-run", "--json", *start_options(postgres))
    back_up(walc, primary)
    [finding] = [found for found in walc(*words).json["configuration"] if found["setting"].startswith("ssl")]
    assert (finding["setting"], finding["new_value"]) == ("ssl_key_file", "server.key")
    (workdir / "open.key").touch(0o644)
    assert "0600" in refused(walc(*words, f"--set=ssl_key_file={workdir}/open.key", expect=1).stderr)["ssl_key_file"]

    back_up(walc, as_on_old_host(primary, "postgresql.auto.conf", ssl_cert_file="/no/such/cert.pem"))
    assert "hostssl" in refused(walc(*words, expect=1).stderr)["ssl"]
    assert outcomes(walc(*words, "--set", "ssl=off").json)["hba_file"] == "warning"

    # Most clients fall back to plain text without a word, and a rule that rejects those is one that needs TLS.
    (rules := workdir / "rules").write_text("host all all all scram-sha-256\n")
    words += (f"--set=hba_file={rules}",)
    assert outcomes(walc(*words, "--set=listen_addresses=localhost,127.0.0.1").json)["ssl"] == "repaired"
    stderr = walc(*words, f"--set=listen_addresses=127.0.0.1,{FOREIGN_ADDRESS}", expect=1).stderr
    assert "--set ssl=off" in refused(stderr)["ssl"] and "without --start" in stderr
    elsewhere = walc(*words[:5], words[-1], f"--set=listen_addresses={FOREIGN_ADDRESS}").json
    assert outcomes(elsewhere)["ssl"] == "warning"
    rules.write_text("hostnossl all all all reject\n" + rules.read_text())
    assert "hostnossl" in refused(walc(*words, expect=1).stderr)["ssl"]


@on_all_versions
def test_a_locale_that_only_a_database_uses(clusters, walc, postgres, workdir):
    (workdir / "locales").mkdir()
    (workdir / "rare").write_text("LC_CTYPE\nEND LC_CTYPE\n")
    run("localedef", "-c", "-i", workdir / "rare", workdir / "locales/xx_YY", expect=None)
    # glibc's newlocale leaks its copy of LOCPATH.
    old_host = walc.with_env(LOCPATH=workdir / "locales", ASAN_OPTIONS=walc.env["ASAN_OPTIONS"] + ":detect_leaks=0")
    primary = clusters.new(wal_segsize=1).archive_with(old_host).start()
    for name in ("shop", "dropped"):
        primary.sql(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'SQL_ASCII' LC_COLLATE 'xx_YY' LC_CTYPE 'C'")
    primary.sql("CREATE DATABASE plain", "VACUUM FULL pg_database", "DROP DATABASE dropped", "TABLE pg_database")
    back_up(walc, primary)
    words = ("restore", workdir / "new", "--as-copy", "--dry-run", "--json", *start_options(postgres))
    lines = refused(walc(*words, expect=1).stderr)
    assert list(lines) == ['database "shop"'] and "xx_YY" in lines['database "shop"']
    for report in (walc(*words, "--only-database", "plain").json, old_host(*words).json):
        assert not any(name.startswith("database") for name in outcomes(report))
    # Under Patroni there is no --start to leave out, so a refusal would leave no way to the other databases.
    node = walc("patroni", "restore", f"--datadir={workdir}/node", env={"PATH": f"{postgres.bin}:/usr/bin:/bin"})
    assert "xx_YY" in node.stderr
    if postgres.major >= 15:
        primary.sql("UPDATE pg_database SET datcollversion = '2.17' WHERE datname = 'shop'", "TABLE pg_database")
        back_up(walc, primary)
        assert "glibc 2.17 sorted" in str(old_host(*words).json["configuration"])


def test_nothing_of_a_running_server_is_taken(clusters, walc, postgres, workdir):
    logs = {"logging_collector": True, "log_directory": workdir / "logs"}
    primary = clusters.new(wal_segsize=1, **logs).archive_with(walc).start()
    back_up(walc, add_rows(primary))
    words = ("restore", workdir / "new", "--standby", "--dry-run", "--json", "--start", "--pg-bin", postgres.bin)
    assert "--listen-port" in refused(walc(*words, expect=1).stderr)["port"]
    with socket.create_server(("127.0.0.1", port := free_port())):
        stderr = walc(*words, "--listen-port", port, "--set", "listen_addresses=127.0.0.1", expect=1).stderr
    assert list(refused(stderr)) == ["port"]
    words += ("--listen-port", "auto")
    assert outcomes(walc(*words).json) == {"log_directory": "repaired"}
    taken = [f"--set=log_directory={workdir}/logs", f"--set=external_pid_file={primary.data}/postmaster.pid"]
    assert set(refused(walc(*words, *taken, expect=1).stderr)) == {"log_directory", "external_pid_file"}
    assert outcomes(walc(*words, taken[0], "--set=log_filename=standby-%a.log").json) == {}

    auto = ("--start", "--pg-bin", postgres.bin, "--listen-port=auto", "--json", "--set=listen_addresses=127.0.0.1")
    jobs = [
        walc.start("restore", workdir / "a", "--to-consistent", *auto),
        walc.start("branch", "create", "b", workdir / "b", *auto),
        walc.start("clone", workdir / "c", *auto, on=primary),
    ]
    ports = [job.wait().json["port"] for job in jobs]
    assert [clusters.adopt(workdir / name).port for name in "abc"] == ports and len(set(ports)) == 3
    primary.stop()
    assert outcomes(walc(*words).json) == {}


def test_set_takes_text_and_refuses_slips(primary, clusters, walc, postgres, workdir):
    back_up(walc, add_rows(primary))
    words = ("restore", workdir / "new", "--as-copy", "--pg-bin", postgres.bin)
    for flags, complaint in {
        ("--set=shared_bufers=1GB",): "did you mean --set shared_buffers?",
        ("--set=work_mem=much",): 'invalid value for parameter "work_mem"',
        ("--set=block_size=4096",): "cannot be changed",
        (f"--set=shared_buffers={HUGE}", "--start", "--listen-port=auto"): "too much",
        ("--set=work_mem",): "NAME=VALUE",
        ("--set=a b=1",): "not the name of a setting",
        ("--set=Archive_Mode=on",): "--as-copy",
        ("--set=recovery_target_name=x",): "--to-time",
        ("--set=recovery_min_apply_delay=1h",): "--standby",
        ("--set=data_directory=/tmp",): "cannot be changed here",
        ("--set=include=/etc/passwd",): "cannot be changed here",
        ("--unset=wal_c.role",): "cannot be changed here",
        ("--set=port=1", "--listen-port=2"): "port as well",
        ("--set=fsync=on", "--unset=fsync"): "both",
    }.items():
        assert complaint in walc(*words, *flags, expect=1).stderr and not (workdir / "new").exists()

    without_programs = walc(*words[:3], "--pg-bin", workdir, "--set=shared_bufers=1GB", expect=1).stderr
    assert "did you mean --set shared_buffers?" in without_programs

    text = "it's \\ \"a\" = # $(b)\ndata_directory = '/'"
    changes = (f"--set=my.note={text}", "--set=max_logical_replication_workers=2", "--unset=autovacuum")
    copy = clusters.restore(walc, "--as-copy", *changes)
    assert shown(copy, "my.note", "max_logical_replication_workers", "autovacuum") == [text, "2", "on"]
    delayed = clusters.restore(walc, "--standby", "--set=recovery_min_apply_delay=1ms", "--set=max_connections=20")
    assert shown(delayed, "recovery_min_apply_delay", "max_connections") == ["1ms", "30"]


@on_versions(13, 18)
def test_nothing_that_steered_an_old_recovery_is_inherited(primary, clusters, walc, workdir):
    (primary.data / "old.conf").write_text("recovery_target_time = '2001-01-01'\nrecovery_target_action = shutdown\n")
    (workdir / "shared.conf").write_text(outside := "recovery_target_xid = 7\nrecovery_target_timeline = 9\n")
    as_on_old_host(primary, include="old.conf", recovery_target_name="long ago", recovery_target_inclusive=False,
                   recovery_min_apply_delay="1h", ignore_invalid_pages=True, primary_slot_name="old")
    as_on_old_host(primary, "postgresql.auto.conf", recovery_target="immediate", primary_conninfo="password=old")
    back_up(walc, add_rows(primary))
    back_up(walc, as_on_old_host(primary, include=workdir / "shared.conf"))
    expected, position = add_rows(primary).fingerprint(), primary.value("SELECT pg_current_wal_insert_lsn()")
    add_rows(primary).archive_wal()
    for row in walc("backup-list", "--json").json:
        copy = clusters.restore(walc, "--backup", row["backup_name"], "--to-lsn", position, "--before")
        assert copy.fingerprint() == expected
        assert shown(copy.restart(), "recovery_target_name", "recovery_target_xid", "ignore_invalid_pages",
                     "recovery_min_apply_delay") == ["", "", "off", "0"]
        assert "password=old" not in (copy.data / "postgresql.auto.conf").read_text()
    standby = clusters.restore(walc, "--standby")
    assert shown(standby, "recovery_target_timeline", "primary_slot_name") == ["latest", ""]
    assert (workdir / "shared.conf").read_text() == outside


@pytest.mark.parametrize("command", ["restore", "clone"])
def test_the_next_attempt_keeps_the_corrections(primary, clusters, walc, postgres, workdir, command):
    # Only a starting server finds that two settings contradict each other, or that a rule is nonsense.
    rules = (primary.data / "pg_hba.conf").read_text()
    as_on_old_host(add_rows(primary), superuser_reserved_connections=99, work_mem="5MB")
    (primary.data / "pg_hba.conf").write_text(rules + "nonsense\n")
    back_up(walc, primary)
    target = workdir / "new"
    words = (command, target, "--as-copy" if command == "restore" else "--promote", *start_options(postgres))

    assert "--delta" in walc(*words, "--set=cluster_name=mine", "--set=temp_buffers=2MB", on=primary, expect=1).stderr
    config = (target / "postgresql.conf").read_text()
    (target / "postgresql.conf").write_text(config.replace("= '99'", "= 2").replace("work_mem = '5MB'", ""))
    assert "pg_hba.conf" in walc(*words, "--delta", on=primary, expect=1).stderr
    listen_with_tls(clusters.attach(target))
    report = walc(*words, "--delta", "--set=temp_buffers=3MB", "--json", on=primary).json

    assert {name for name, outcome in outcomes(report).items() if outcome == "kept"} >= {
        "cluster_name", "superuser_reserved_connections", "work_mem", "pg_hba.conf", "server.key", "ssl"}
    corrected = clusters.adopt(target)
    assert corrected.fingerprint() == primary.fingerprint()
    assert shown(corrected, "cluster_name", "temp_buffers", "work_mem", "ssl") == ["mine", "3MB", "4MB", "on"]
    assert not (target / "wal-c.corrections").exists()


@pytest.mark.thorough
def test_a_debian_cluster_keeps_the_corrections_under_etc(sandbox, walc):
    host = DebianHost(sandbox, "host")
    source = host.clusters.new("plain", wal_segsize=1).archive_with(walc).start()
    back_up(walc, as_on_old_host(add_rows(source), superuser_reserved_connections=99))
    expected = lose(source)
    words, etc = ("restore", "--cluster", host.title("shop"), "--start"), host.etc("shop")
    try:
        assert "--delta" in walc(*words, env=host.variables, expect=1).stderr
        (etc / "conf.d/mine.conf").write_text("superuser_reserved_connections = 1\n")
        rules = (etc / "pg_hba.conf").read_text() + "local mine all reject\n"
        (etc / "pg_hba.conf").write_text(rules)
        walc(*words, "--delta", env=host.variables)
        server = host.server("shop")
        assert server.fingerprint() == expected and shown(server, "superuser_reserved_connections") == ["1"]
        assert (etc / "pg_hba.conf").read_text() == rules
    finally:
        host.clusters.kill_all()


@pytest.mark.thorough
def test_what_cannot_be_read_in_pieces_is_checked_before_the_start(clusters, walc, postgres, workdir):
    """As WAL-G's backups cannot, and a server that lets its clone have only one stream."""
    walc = walc.with_env(WALG_COMPRESSION_METHOD="lzma")
    primary = listen_with_tls(clusters.new(wal_segsize=1)).archive_with(walc).start()
    add_role(primary, "copier")
    back_up(walc, as_on_old_host(add_rows(primary), shared_preload_libraries="lost", huge_pages=True))
    for command, *options in (("restore", "--as-copy"), ("clone", "--promote")):
        target, env = workdir / command, over_tls(primary, "copier") if command == "clone" else {}
        words = (command, target, *options, *start_options(postgres))
        assert "did you mean" in walc(*words, "--set=huge_pagse=off", env=env, expect=1).stderr
        assert not target.exists()
        stderr = walc(*words, env=env, expect=1).stderr
        assert list(refused(stderr))[0] == "shared_preload_libraries" and not (target / "log").exists()
        corrected = clusters.adopt(target).configure(shared_preload_libraries="").start()
        corrected.wait_for_promotion()
        assert corrected.fingerprint() == primary.fingerprint()


def test_patroni_keeps_the_last_word(primary, walc, postgres, workdir):
    as_on_old_host(primary, huge_pages=True, shared_preload_libraries="lost", listen_addresses=FOREIGN_ADDRESS)
    back_up(walc, add_rows(primary))
    walc = walc.with_env(PATH=f"{postgres.bin}:/usr/bin:/bin")
    stderr = walc("patroni", "restore", f"--datadir={workdir}/node", "--set=work_mem=9MB").stderr
    assert "lacks lost" in stderr and FOREIGN_ADDRESS not in stderr
    automatic, base = ((workdir / "node" / name).read_text() for name in ("postgresql.auto.conf", "postgresql.conf"))
    for line in ("huge_pages = 'try'", "work_mem = '9MB'"):
        assert line in base and line not in automatic

    # Nothing of Patroni's outranks this file.
    back_up(walc, as_on_old_host(primary, "postgresql.auto.conf", session_preload_libraries="lost"))
    stderr = walc("patroni", "restore", f"--datadir={workdir}/other", expect=1).stderr
    assert list(refused(stderr)) == ["session_preload_libraries"] and not (workdir / "other").exists()
