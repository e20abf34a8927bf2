"""Asking for the health verdict in each of its forms, which must agree."""

import re

from support.metrics import parse

LIMIT = ("--max-backup-age", "26h")
NO_SERVER = {"PGHOST": None, "PGPORT": None}
LEVELS = {"ok": 0, "warning": 1, "failed": 2}


def states(document):
    for condition in document["conditions"]:
        assert condition["finding"] and bool(condition["advice"]) == (condition["status"] in ("warning", "failed"))
    return {condition["name"]: condition["status"] for condition in document["conditions"]}


def failures(found):
    return {name for name, state in found.items() if state == "failed"}


def status_of(walc, server=None, *options):
    """{condition: state} by `status --json` with a limit, whose exit code is checked."""
    __tracebackhide__ = True
    result = walc("status", "--json", *LIMIT, *options, on=server, env=None if server else NO_SERVER, expect=(0, 2))
    found = states(result.json)
    assert result.json["healthy"] == (result.returncode == 0) == (not failures(found))
    assert set(re.findall(r"^ERROR: \S+ \S+ (\w+): ", result.stderr, re.M)) == failures(found)
    return Verdict(found, result.json)


def check_of(walc, server, *options):
    """The same by `check --json`."""
    __tracebackhide__ = True
    result = walc("check", "--json", *options, on=server, expect=(0, 1))
    found = states(result.json)
    assert found and result.json["ok"] == (result.returncode == 0) == (not failures(found)), result.stderr
    return Verdict(found, result.json)


def verdict(walc, server=None, *options):
    """Like status_of, and the text and the metrics must say the same."""
    __tracebackhide__ = True
    found = status_of(walc, server, *options)
    how = {"on": server, "env": None if server else NO_SERVER, "expect": 2 if failures(found) else 0}
    text, figures = [walc.start("status", *form, *LIMIT, *options, on=how["on"], env=how["env"])
                     for form in ([], ["--prometheus"])]
    text, figures = text.wait(how["expect"]).stdout, parse(figures.wait(how["expect"]).stdout)
    shown = {name: state for state, name in re.findall(r"^(failed|warning) +(\w+) ", text, re.M)}
    measured = {name.partition(":")[2]: value for name, value in figures.items() if name.startswith("condition:")}
    # A watcher may have appeared in between.
    for name in found.keys() - {"protection"}:
        assert measured.get(name) == LEVELS.get(found[name]), name
        assert shown.get(name) == (found[name] if LEVELS.get(found[name]) else None), text
    assert figures["healthy"] == (not failures(found)) == ("health: ok" in text)
    return found


class Verdict(dict):
    """{condition: state}. `failed` is the set of names, and `says(name)` the finding with its advice."""

    def __init__(self, found, document):
        super().__init__(found)
        self.failed = failures(found)
        self.document = document

    def says(self, name):
        [condition] = [c for c in self.document["conditions"] if c["name"] == name]
        return f"{condition['finding']}; {condition['advice']}"
