"""What is made from the tables of commands and settings: help, the reference pages and man pages."""

import re
import shlex

import pytest

from support.processes import run
from support.runner import REPOSITORY


@pytest.fixture
def commands(bare_walc):
    names = re.findall(r"(?m)^  ([a-z-]+(?: [a-z-]+)*)(?:  |$)", bare_walc("--help").stdout)
    assert len(names) == (REPOSITORY / "cmd/commands/list.c").read_text().count("    COMMAND(")
    return names


def test_every_command_has_help_with_an_example_that_it_accepts(bare_walc, commands, workdir):
    # A server runs `recovery-end` in its data directory.
    (workdir / "postgresql.auto.conf").touch()
    for command in commands:
        words = command.split()
        text = bare_walc(*words, "--help").stdout
        assert text == bare_walc("help", *words).stdout == bare_walc(*words, "-h").stdout
        example = shlex.split(re.search(r"\nExample:\n  wal-c (.+)\n", text)[1])
        assert example[:len(words)] == words
        # An example may name a path that really exists on this machine.
        example = [f"{workdir}{word}" if word.startswith("/") else word for word in example]
        # Settings are read once the whole command line is accepted, and before anything is done.
        result = bare_walc(*example, env={"WALC_STOP_HERE": "1"}, expect=None)
        if command in ("discard", "fill"):
            assert f'"{example[-1]}": No such file' in result.stderr, result
        elif "\nSettings" in text:
            assert "WALC_STOP_HERE" in result.stderr, result
        else:
            assert result.returncode == 0, result


def test_the_committed_references_are_current(bare_walc, workdir):
    bare_walc("manual", "markdown", "pages")
    pages = sorted((workdir / "pages").iterdir())
    assert [page.name for page in pages] == ["commands.md", "settings-table.md"]
    for page in pages:
        assert page.read_text() == (REPOSITORY / "docs" / page.name).read_text(), "run ./dev docs"


def test_man_shows_all_that_help_does(bare_walc, commands, workdir):
    bare_walc("manual", "man", "man", umask=0o022)
    assert {path.stat().st_mode & 0o777 for path in workdir.glob("man/**/*")} == {0o755, 0o644}
    assert {path.stem for path in workdir.glob("man/man1/*")} == {
        "wal-c", *(f"wal-c-{command.replace(' ', '-')}" for command in commands)}

    def words_of(*arguments):
        result = run("man", "--warnings", *arguments, env={**bare_walc.env, "LC_ALL": "C.UTF-8", "MANWIDTH": 300})
        assert result.stderr == ""
        return set(result.stdout.split())

    for page, topic in {"wal-c-drill": "drill", "wal-c-st-ls": "st ls", "wal-c.conf": "settings"}.items():
        text = bare_walc("help", *topic.split()).stdout.replace("`", "")
        text = re.sub(r"(?m)^(Usage:|Example:|Options:|Settings \(.*| +also )", "", text)
        assert set(text.split()) <= words_of("-M", workdir / "man", page)

    # Starting man for each page would take seconds.
    every_page = [*workdir.glob("man/*/*"), REPOSITORY / "packaging/wal-c-client.1"]
    (workdir / "all.1").write_text("".join(page.read_text() for page in every_page))
    assert {word for command in commands for word in command.split()} <= words_of("-l", workdir / "all.1")
