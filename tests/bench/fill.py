"""The fill after an instant restore: how long it takes, what the server can do meanwhile, and what it leaves."""

import contextlib
import math
import time
from pathlib import Path
from statistics import median

from bench import chart, pgbench
from bench.dataset import is_users
from bench.measure import measured
from bench.node import MEMORY_MIB, empty_node
from bench.report import Figure
from support.processes import run
from support.waiting import wait_until

# Every order is as likely as any other, which is the worst case for a fill. Those with odd ids all exist.
VISIT = r"""
\set id 2 * random(0, :orders / 2 - 1) + 1
WITH changed AS (UPDATE orders SET total = total + 1 WHERE id = :id RETURNING id, reference, total)
INSERT INTO visits SELECT * FROM changed;
"""
WRONG_VISITS = "SELECT count(*) FROM visits WHERE reference <> md5(id::text)::uuid"
# The first visits are those whose pages the filler could have overwritten.
LOST_UPDATES = """
    SELECT count(*) FROM (SELECT id, max(total) AS total FROM visits WHERE id IN (SELECT id FROM visits LIMIT 5000)
                          GROUP BY id) last
    WHERE total IS DISTINCT FROM (SELECT total FROM orders WHERE id = last.id)"""
FIRST_SECONDS, AFTER_SECONDS, TURNS, TURN_SECONDS = 5, 10, 8, 2


def _checksums(cluster):
    """Of the user's tables and indexes. A free space map is a hint, which replay need not leave the same."""
    cluster.stop()
    files = sorted(path.relative_to(cluster.data) for path in cluster.data.glob("base/*/*")
                   if is_users(path) and not path.name.endswith("_fsm"))
    return run("cksum", *files, cwd=cluster.data).stdout.splitlines()


def _filler_memory(usage):
    # Where there is little data, the filler may have come and gone between two samples.
    return Figure("the filler's peak MiB", usage.command_peak_mib.get("fill", 0), most=MEMORY_MIB)


def _until_whole(bench, tool, instantly):
    with empty_node(bench, tool, bench.data) as node, measured() as usage:
        cluster = node.restore(*["--instant"] * instantly)
        if instantly:
            node.runner("fill", cluster.data)
        usage.stop_clock()
        return usage, _checksums(cluster)


def idle(bench, tool):
    (plain, expected), (instant, found) = (_until_whole(bench, tool, instantly) for instantly in (False, True))
    assert found == expected, f"these files differ from a plain restore's: {set(found) ^ set(expected)}"
    return [Figure("plain restore, s", plain.wall), Figure("instant restore and fill, s", instant.wall),
            Figure("instant / plain", instant.wall / plain.wall, most=1.25), _filler_memory(instant)]


@contextlib.contextmanager
def _visitors(node, cluster):
    """pgbench, with a check that it saw the right rows and that its changes stayed."""
    script = node.sandbox.path / "visit.sql"
    script.write_text(VISIT)
    cluster.sql("DROP TABLE IF EXISTS visits", "CREATE TABLE visits (id int, reference uuid, total numeric)")
    with pgbench.running(cluster, node.sandbox, "-f", script, "-D", f"orders={node.facts.orders}") as transactions:
        wait_until(lambda: cluster.sql("SELECT 1 FROM visits LIMIT 1"), "pgbench to commit")
        yield transactions
    # pgbench does not log the transactions that end after its time is up.
    unlogged = cluster.value("SELECT count(*) FROM visits") - len(transactions)
    assert 0 <= unlogged <= pgbench.CLIENTS, "orders are missing"
    assert not cluster.value(WRONG_VISITS), "pgbench read wrong rows"
    assert not cluster.value(LOST_UPDATES), "updates were lost"


def _draw(path, transactions, began, ended, marks):
    seconds = [[] for _ in range(math.floor(ended - began))]
    for transaction in transactions:
        with contextlib.suppress(IndexError):
            seconds[int(transaction[0] - began)].append(transaction)
    figures = [pgbench.rate_and_p99(within, began + n, began + n + 1) for n, within in enumerate(seconds)]
    series = {"Transactions a second": [rate for rate, _ in figures],
              "99th percentile of the latency, ms": [1000 * p99 or None for _, p99 in figures]}
    Path(path).write_text(chart.draw_over_time(series, marks))


def busy(bench, tool):
    with empty_node(bench, tool, bench.data) as node, measured() as usage:
        began = time.time()
        cluster = node.restore("--instant")
        opened = time.time()
        with _visitors(node, cluster) as transactions:
            node.runner("fill", cluster.data)
            whole = time.time()
            time.sleep(bench.seconds(AFTER_SECONDS))
            ended = time.time()
        cluster.stop("immediate")
    if bench.options.fill_chart:
        marks = {"takes writes": opened - began, "the fill ends": whole - began}
        _draw(bench.options.fill_chart, transactions, began, ended, marks)
    figures = [Figure("takes writes after, s", opened - began), Figure("whole after, s", whole - began)]
    stretches = {f"first {FIRST_SECONDS} s": (opened, min(opened + FIRST_SECONDS, whole)),
                 "whole fill": (opened, whole), "afterwards": (whole, ended)}
    for name, stretch in stretches.items():
        rate, p99 = pgbench.rate_and_p99(transactions, *stretch)
        figures += [Figure(f"{name}, transactions a second", rate), Figure(f"{name}, p99, ms", 1000 * p99)]
    return [*figures, _filler_memory(usage)]


def _turn(node, cluster, seconds):
    cluster.sql("CHECKPOINT")
    with _visitors(node, cluster) as transactions:
        start = time.time()
        time.sleep(seconds)
    return pgbench.rate_and_p99(transactions, start, start + seconds)[0]


def afterwards(bench, tool):
    """The machine's speed drifts by more than the target allows, so the two servers take short turns.

    Neither waits for the disk, which would hide what the library adds to each read and write.
    """
    with empty_node(bench, tool, bench.data) as node, measured():
        options = ["--as-copy", "--set", "synchronous_commit=off"]
        plain, filled = node.restore(*options), node.restore("--instant", *options)
        node.runner("fill", filled.data)
        rates = {plain: [], filled: []}
        for cluster in rates:
            node.facts.assert_true_of(cluster)
            # So that both are in the page cache.
            run("cksum", *cluster.data.glob("base/*/*"))
        for turn in range(TURNS):
            for cluster in (plain, filled) if turn % 2 else (filled, plain):
                rates[cluster].append(_turn(node, cluster, bench.seconds(TURN_SECONDS)))
        for cluster in rates:
            cluster.stop("immediate")
    ratio = median(after / before for before, after in zip(rates[plain], rates[filled]))
    return [Figure("plain restore, transactions a second", median(rates[plain])),
            Figure("filled, transactions a second", median(rates[filled])),
            Figure("filled / plain", ratio, least=0.97)]
