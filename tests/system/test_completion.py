"""Completion, in real shells."""

import os
import select
import subprocess

import pytest

from support.processes import run
from support.runner import WAL_C
from support.waiting import wait_until

# What is typed, and what one Tab makes of its last word.
CASES = {
    "rest": "restore",
    "-d restore stat": "status",
    "help sett": "settings",
    "st check w": "write",
    "delete --confirm ever": "everything",
    "delete retain FI": "FIND_FULL",
    "restore new --to-x": "--to-xid",
    "restore --s3-stor": "--s3-storage-class",
    "wal-push --no-w": "--no-worker",
    "backup-push --checkpoint s": "spread",
    "backup-push --incremental=w": "--incremental=wal",
    "backup-push --incremental fol": "folder/",
    "restore --start -j 4 fol": "folder/",
    "restore --wal-dir=fol": "--wal-dir=folder/",
    "status --config fil": "file.conf",
    "restore --backup fol": "fol",
    "status --aws-secret": "--aws-secret",
}
ZSH_SETUP = "bindkey -e; setopt no_auto_remove_slash; autoload compinit"


@pytest.fixture
def env(sandbox, bare_walc, workdir):
    (workdir / "folder").mkdir()
    (workdir / "file.conf").touch()
    for shell, name in {"bash": "wal-c.bash", "zsh": "_wal-c", "fish": "wal-c.fish"}.items():
        (sandbox.home / name).write_text(bare_walc("completion", shell).stdout)
    # A slip in the settings must not break the shell.
    return {**sandbox.env, "PATH": f"{WAL_C.parent}:{sandbox.env['PATH']}", "TERM": "vt100", "WALC_SLIP": "1"}


@pytest.mark.parametrize("shell, setup", [
    ("bash --norc", "source ~/wal-c.bash"),
    ("zsh -f", f"{ZSH_SETUP}; fpath=(~ $fpath); compinit -u"),
    ("zsh -f", f"{ZSH_SETUP}; compinit -u; source ~/_wal-c"),
], ids=["bash", "zsh-installed", "zsh-sourced"])
def test_tab_at_a_prompt(shell, setup, env, workdir):
    keyboard, device = os.openpty()
    process = subprocess.Popen(["setsid", "--ctty", *shell.split(), "-i"], stdin=device, stdout=device,
                               stderr=device, env=env, cwd=workdir)
    line = workdir / "line"

    def has_answered():
        while select.select([keyboard], [], [], 0)[0]:
            os.read(keyboard, 65536)
        return line.exists() and line.read_text().endswith("\n")

    def enter(keys):
        line.unlink(missing_ok=True)
        os.write(keyboard, f"{keys} >line\n".encode())
        wait_until(has_answered, repr(keys))
        return line.read_text().split()

    try:
        enter(f"{setup}; echo")
        # Ctrl-A goes to the start of the line, and Ctrl-E back.
        assert {typed: enter(f"wal-c {typed}\t\x01echo \x05")[-1] for typed in CASES} == CASES
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(device)


def test_fish(env, workdir):
    script = "source ~/wal-c.fish; for typed in $argv; echo (complete -C \"wal-c $typed\" | cut -f1); end"
    answers = run("fish", "--no-config", "-c", script, "--", *CASES, env=env, cwd=workdir).stdout.splitlines()
    assert {typed: answer or typed.split()[-1] for typed, answer in zip(CASES, answers)} == CASES


def test_an_empty_word_lists_each_choice_once(bare_walc):
    def answers(*words):
        return [line.split("\t")[0] for line in bare_walc("completion", "bash", "--", *words).stdout.splitlines()]

    assert answers("st", "") == ["ls", "stat", "cat", "get", "put", "rm", "copy", "transfer", "check"]
    assert answers("nonsense", "") == []
    flags = answers("clone", "--")
    assert flags.count("--slot") == 1 and "--archive" in flags and "--keep-full" not in flags
