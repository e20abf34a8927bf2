"""The .deb, the .rpm and the tarball, on a system that has never had a compiler."""

import pytest

from conftest import ROOTS
from containers import SERVICES


@pytest.fixture(scope="module")
def server(minimal, packages):
    """The minimal system with the .deb alone. The tests add to it, in their order."""
    root = minimal.copy(ROOTS / "server")
    deb, = packages.glob("wal-c_*.deb")
    root.install(f"/mnt/packages/{deb.name}", mounts={"/mnt/packages": packages})
    return root


def test_the_deb_brings_the_libraries_that_are_loaded_at_run_time(server, host, minio):
    assert not (server / "usr/bin/psql").exists() and not (server / "usr/bin/curl").exists()
    env = {**SERVICES["primary"]["environment"], "WALC_S3_ENDPOINT": "http://127.0.0.1:9000", "PGDATA": ""}
    output = server.run("wal-c st check write; wal-c-client --version; ! wal-c backup-push -h /nowhere", env=env,
                        network=host.network)
    assert 'connection to server on socket "/nowhere/' in output
    assert (server / "etc/ssl/certs/ca-certificates.crt").exists()


def test_the_deb_does_the_main_job_and_so_do_the_commands_of_its_units(server, main_job):
    server.install("postgresql")
    main_job(server, "wal-c", "units")


def test_the_tarball_does_the_main_job_from_any_directory(server, packages, main_job):
    server.install("postgresql")
    server.run("mkdir -p '/opt/some where'; tar -xf /mnt/packages/wal-c-*.tar.gz -C '/opt/some where' "
               "--strip-components=1 --no-same-owner --no-overwrite-dir", mounts={"/mnt/packages": packages})
    assert (server / "opt/some where/bin/wal-c").stat().st_uid == 0
    main_job(server, "/opt/some where/bin/wal-c")


def test_the_rpm_installs_does_the_main_job_and_leaves_nothing(server, packages, main_job):
    """Debian's rpm knows nothing of Debian's packages, so the requirements are read and not enforced."""
    root = server.copy(ROOTS / "rpm")
    root.install("postgresql", "rpm")
    root.run("dpkg --remove wal-c")
    mounts = {"/mnt/packages": packages}
    required = root.run("rpm -qp --requires /mnt/packages/wal-c-*.rpm", mounts=mounts).split()
    assert {"libcurl.so.4()(64bit)", "libpq.so.5()(64bit)", "libzstd.so.1()(64bit)"} <= set(required)
    assert root.run("rpm -qp --scripts /mnt/packages/wal-c-*.rpm", mounts=mounts) == ""
    owned = root.run("rpm -qlp /mnt/packages/wal-c-*.rpm", mounts=mounts).split()
    assert "/usr/lib/wal-c/wal-c-fill.so" in owned
    assert [path for path in owned if "wal-c" not in path] == ["/usr/lib/systemd/system/postgresql@.service.d"]
    root.run("rpm --force-debian --nodeps -i /mnt/packages/wal-c-*.rpm; rpm -V --nodeps wal-c", mounts=mounts)
    main_job(root, "wal-c")
    root.run("rpm --force-debian -e wal-c")
    assert [path for path in owned if (root / path).exists()] == []


def test_the_units_are_sound_and_nothing_enables_them(server):
    server.install("systemd", "man-db")
    assert server.run("systemd-analyze verify /usr/lib/systemd/system/wal-c-*") == ""
    order = server.run("SYSTEMD_LOG_LEVEL=debug systemd-analyze verify postgresql@15-main.service 2>&1")
    assert "After: wal-c-receive.service" in order and "After: wal-c-daemon.service" in order
    assert {path.suffix for path in server.path.glob("var/lib/dpkg/info/wal-c.*")} == {".list", ".md5sums"}

    def enabled():
        return sorted(link.name for link in server.path.glob("etc/systemd/system/*/wal-c-*"))

    server.run("systemctl --root=/ preset-all")
    assert enabled() == []
    units = ["wal-c-backup.timer", "wal-c-daemon.service", "wal-c-drill.timer", "wal-c-expire.timer",
             "wal-c-receive.service", "wal-c-verify.timer"]
    server.run(f"systemctl --root=/ enable {' '.join(units)}")
    assert enabled() == units
    server.run(f"systemctl --root=/ disable {' '.join(units)}")


def test_man_and_the_shells_find_their_files(server):
    server.install("man-db", "bash-completion", "zsh", "fish")
    assert "--to-time" in server.run("man wal-c restore")
    assert "WALG_S3_PREFIX" in server.run("man wal-c.conf")
    assert "_wal_c" in server.run("""bash -c 'source /usr/share/bash-completion/bash_completion
                                              _completion_loader wal-c; complete -p wal-c'""")
    assert server.run("zsh -fc 'autoload compinit; compinit -D; echo $_comps[wal-c]'") == "_wal-c\n"
    assert server.run("fish -c 'complete -C \"wal-c rest\"'").startswith("restore\t")
