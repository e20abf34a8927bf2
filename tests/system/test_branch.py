"""Branches: writable servers with an archive of their own inside their parent's."""

import json
import re

from support.backups import BACKUPS, FIRST_PART, Gate, add_rows, back_up, backup_names, edit_json, lose
from support.marks import on_all_versions, on_both_stores, on_s3
from support.recovery import await_data, create_branch
from support.waiting import wait_until

BRANCHES = "wal-c/branches/"


def lasting(archive, prefix=""):
    """The sizes of all but the presences, which change as servers start and stop, and what readers note."""
    passing = "terms/(primary|question)|findings/sound-|leases/backup-reader-"
    return {key: size for key, size in archive.sizes(prefix).items() if not re.search(passing, key)}


def history_of_main(archive):
    """All but the branches, and the mark on a backup."""
    sizes = lasting(archive)
    return {key: sizes[key] for key in sizes if not key.startswith(BRANCHES) and "/metadata.json" not in key}


def is_permanent(archive, backup):
    return json.loads(archive.get(f"{BACKUPS}{backup}/metadata.json"))["is_permanent"]


def branches(walc):
    return {row["name"]: row for row in walc("branch", "list", "--json").json}


@on_both_stores
def test_a_branch_is_written_lost_backed_up_and_branched_again(primary, clusters, walc, archive):
    base = back_up(walc, add_rows(primary))
    at_fork = add_rows(primary).fingerprint()
    primary.sql("SELECT pg_create_restore_point('fork')")
    add_rows(primary, "parent_only").archive_wal()
    of_parent = primary.fingerprint()
    primary.stop()
    before = history_of_main(archive)

    branch = create_branch(walc, clusters, "dev", "--to-name", "fork")
    on_branch = walc.with_env(WALC_BRANCH="dev")
    assert branch.fingerprint() == at_fork and is_permanent(archive, base)
    stored = archive.sizes(BRANCHES)
    [first_segment] = [key for key in stored if re.search(r"/\w{8}_\w{16}\.zst", key)]
    print(f"stored besides the first segment: {sum(stored.values()) - stored[first_segment]} bytes")
    assert sum(stored.values()) - stored[first_segment] < 64 << 10

    expected = lose(add_rows(branch, "branch_only"))
    branch = clusters.restore(on_branch)
    assert branch.fingerprint() == expected
    own = back_up(walc, add_rows(branch), "--branch", "dev")
    assert backup_names(on_branch) == [own] and backup_names(walc) == [base]
    add_rows(branch).archive_wal()

    nested = create_branch(on_branch, clusters, "nested")
    assert nested.fingerprint() == branch.fingerprint()
    early = create_branch(on_branch, clusters, "early", "--to-name", "fork")
    assert early.fingerprint() == at_fork
    listed = branches(walc)
    assert {name: (row["parent"], row["backup_name"]) for name, row in listed.items()} == {
        "dev": (None, base),
        "nested": ("dev", own),
        "early": ("dev", base),
    }
    assert re.search(rf"nested +dev +3 +{listed['nested']['fork_lsn']} ", walc("branch", "list").stdout)
    for name, server in {"dev": branch, "nested": nested, "early": early}.items():
        expected = lose(add_rows(server, f"of_{name}"))
        assert clusters.restore(walc, "--branch", name, "--as-copy").fingerprint() == expected

    assert history_of_main(archive) == before
    assert clusters.restore(walc).fingerprint() == of_parent


@on_all_versions
def test_a_branch_forks_at_any_target(primary, clusters, walc):
    back_up(walc, add_rows(primary))
    states = [primary.fingerprint(), add_rows(primary).fingerprint()]
    [(time, position)] = primary.sql("SELECT now()::text, pg_current_wal_insert_lsn()")
    xid = primary.value("INSERT INTO t (body) VALUES ('last') RETURNING xmin::text")
    states.append(lose(primary))
    # The parent goes on with the very timeline number that each branch takes.
    add_rows(clusters.restore(walc), "parent_only").archive_wal()

    targets = [
        (["--to-consistent", "--timeline=1"], states[0]),
        (["--to-time", time], states[1]),
        (["--to-lsn", position, "--before"], states[1]),
        (["--to-xid", xid], states[2]),
    ]
    for number, (target, state) in enumerate(targets):
        branch = create_branch(walc, clusters, f"b{number}", *target)
        assert branch.fingerprint() == state, target
        expected = lose(add_rows(branch))
    assert clusters.restore(walc, "--branch", f"b{number}").fingerprint() == expected


def test_a_branch_is_followed_past_a_timeline_that_its_parent_abandoned(primary, clusters, walc):
    back_up(walc, add_rows(primary))
    early = add_rows(primary).fingerprint()
    primary.sql("SELECT pg_create_restore_point('early')")
    lose(add_rows(primary, "mistake"))
    for _ in (2, 3):
        lose(add_rows(clusters.restore(walc, "--to-name", "early", "--timeline=1", "--take-over")))
    expected = lose(add_rows(create_branch(walc, clusters, "dev"), "branch_only"))
    on_branch = walc.with_env(WALC_BRANCH="dev")

    await_data(clusters.restore(on_branch, "--standby"), expected)
    rewound = clusters.restore(on_branch, "--to-name", "early", "--take-over")
    assert rewound.fingerprint() == early
    expected = lose(add_rows(rewound, "after_rewind"))
    assert clusters.restore(on_branch, "--as-copy").fingerprint() == expected


def test_a_chain_is_permanent_for_as_long_as_something_builds_on_it(primary, walc, archive, workdir):
    chain = [back_up(walc, add_rows(primary), "--incremental") for _ in range(3)]

    def marks():
        return [is_permanent(archive, name) for name in chain]

    def create(name, link):
        walc("branch", "create", name, workdir / name, "--to-consistent", "--backup", chain[link])

    create("long", 2)
    create("short", 1)
    assert marks() == [True, True, True]
    walc("branch", "delete", "long", "--confirm")
    assert marks() == [True, True, False]
    walc("backup-mark", chain[0])
    walc("branch", "delete", "short", "--confirm")
    assert marks() == [True, False, False]

    create("last", 2)
    back_up(walc, add_rows(primary), "--incremental", "--permanent")
    walc("branch", "delete", "last", "--confirm")
    assert marks() == [True, True, True]


def test_a_misconfigured_server_cannot_write_to_the_wrong_history(primary, clusters, walc, archive):
    back_up(walc, add_rows(primary))
    branch = create_branch(walc, clusters, "dev")
    assert "belongs to the parent" in walc(
        "wal-push", primary.data / "pg_wal" / primary.archive_wal(), "--branch", "dev", expect=1
    ).stderr
    for directory in ([primary.data], []):
        refused = walc("backup-push", *directory, "--branch", "dev", on=primary, expect=1)
        assert "does not belong to branch dev" in refused.stderr
    assert archive.list(f"{BRANCHES}dev/{BACKUPS}") == []
    assert "WAL-G's `delete`" in walc("check", on=primary).stdout
    walc("check", "--branch", "dev", on=branch)
    primary.stop()
    before = history_of_main(archive)

    assert "restored as a branch" in walc("init", on=branch, expect=1).stderr
    command = branch.value("SHOW archive_command")
    branch.configure(archive_command=f"{walc.binary} wal-push --config /dev/null --archive {archive.url} %p")
    add_rows(branch).switch_wal()
    wait_until(lambda: "this server belongs to branch dev" in branch.log)
    assert history_of_main(archive) == before

    # A server that outlived its branch has no part in a new one of that name.
    branch.configure(archive_command=command).stop()
    walc("branch", "delete", "dev", "--confirm")
    create_branch(walc, clusters, "dev", directory="anew").stop()
    before = lasting(archive)
    add_rows(branch.start()).switch_wal()
    wait_until(lambda: "has since been deleted" in branch.log or lasting(archive) != before)
    assert lasting(archive) == before


@on_both_stores
def test_delete_removes_only_what_nothing_needs(primary, clusters, walc, archive, workdir):
    base = back_up(walc, add_rows(primary))
    primary.stop()
    before = lasting(archive)
    dev = create_branch(walc, clusters, "dev")
    walc("branch", "create", "dev-2", workdir / "child", "--branch", "dev")
    walc("branch", "create", "dev2", workdir / "sibling")

    def refusal(*words):
        return walc("branch", *words, expect=1).stderr

    assert "already" in refusal("create", "dev", workdir / "other")
    assert "already" in refusal("create", "dev2", workdir / "other")
    for name in ("../dev", "", "a b", "0" * 24):
        assert "cannot name a branch" in refusal("create", name, workdir / "other")
        assert "cannot name a branch" in refusal("delete", name, "--confirm")
    assert "no such branch" in refusal("delete", "de", "--confirm")
    assert "no branch named de" in walc("restore", workdir / "other", "--branch", "de", expect=1).stderr
    assert not (workdir / "other").exists()

    assert "other branches read from it: dev-2" in refusal("delete", "dev", "--confirm", "--force")
    walc("branch", "delete", "dev-2", "--confirm")
    assert "still being written" in refusal("delete", "dev", "--confirm")
    dev.stop()
    assert "Add --confirm" in walc("branch", "delete", "dev").stdout and "dev" in branches(walc)
    walc("branch", "delete", "dev", "--confirm")
    assert list(branches(walc)) == ["dev2"] and is_permanent(archive, base)

    edit_json(archive, f"{BRANCHES}dev2/wal-c/writer.json", lambda writer: writer.update(host="elsewhere"))
    assert "its server on elsewhere" in refusal("delete", "dev2", "--confirm")
    walc("branch", "delete", "dev2", "--confirm", "--force")
    assert lasting(archive) == before and not is_permanent(archive, base)

    # A mark that was there before the branch is not the branch's to take off.
    edit_json(archive, f"{BACKUPS}{base}/metadata.json", lambda metadata: metadata.update(is_permanent=True))
    walc("branch", "create", "dev", workdir / "other")
    walc("branch", "delete", "dev", "--confirm")
    assert is_permanent(archive, base)


@on_s3
def test_an_interrupted_creation_resumes_at_its_own_fork(primary, clusters, walc, archive, workdir):
    back_up(walc, add_rows(primary))
    add_rows(primary).archive_wal()
    expected = primary.fingerprint()
    with Gate(walc, archive, "GET", FIRST_PART) as gate:
        for name in ("first", "second"):
            job = gate.walc.start("branch", "create", name, workdir / name)
            wait_until(lambda: name in branches(walc))
            job.kill()
    assert create_branch(walc, clusters, "first").fingerprint() == expected

    add_rows(primary).archive_wal()
    assert "--branch second" in walc("branch", "create", "second", workdir / "second", expect=1).stderr
    assert clusters.restore(walc, "--branch", "second", name="second").fingerprint() == expected
