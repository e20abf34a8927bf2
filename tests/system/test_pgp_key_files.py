"""OpenPGP key files as editors and pasting leave them."""

import textwrap

from support.hooks import Node
from support.pgp import gnupg_in


def test_a_key_may_be_indented_or_saved_on_windows(session_sandbox, walc, wal, workdir):
    key, name = gnupg_in(session_sandbox).key(), wal.names[0]
    node = Node(walc.with_env(WALC_WORKER="off"), wal)
    node.push(name, env=key.public_env)
    text, saved = key.secret.read_text(), workdir / "saved.sec"
    env = {**key.env, "WALG_PGP_KEY_PATH": str(saved)}
    for changed in [
        textwrap.indent(text, "    "),
        textwrap.indent(text, "\t", lambda line: True),
        "\ufeff" + textwrap.indent(text, "  ").replace("\n", "\r\n"),
    ]:
        saved.write_bytes(changed.encode())
        assert node.fetch(name, env=env) == wal.read(name)
    for ruined in [text.replace("\n", " ").encode(), text.encode("utf-16")]:
        saved.write_bytes(ruined)
        assert "with its line breaks and not as UTF-16" in node.fail_to_fetch(name, env=env, expect=200)
