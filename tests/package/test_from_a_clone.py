"""The README's commands, as an ordinary user with sudo types them in a fresh clone."""

# The whole suite takes a quarter of an hour, and CI runs it.
SELECTION = "test_lost_node or test_reference or test_completion"


def test_demo(workstation):
    assert "Every transaction is back." in workstation.run("cd ~/wal-c; ./dev demo", user="ada")


def test_test(workstation):
    assert " passed" in workstation.run(f"cd ~/wal-c; ./dev test -k '{SELECTION}'", user="ada")


def test_install(workstation, main_job):
    workstation.install("postgresql")
    workstation.run("sudo rm -f /usr/local/bin/wal-c; cd ~/wal-c; umask 077; ./dev install", user="ada")
    workstation.run("test -r /usr/local/share/man/man1/wal-c.1", user="postgres")
    main_job(workstation, "wal-c")
