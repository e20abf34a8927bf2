"""The options, the servers, and the report."""

import argparse
import collections
import os
import secrets
import signal
import sys
import time
from random import Random

from soak.mistakes.many import play_all
from soak.scenario import DECK, Scenario
from soak.weather import Weather
from support.archive import S3Archive
from support.clusters import Clusters
from support.installations import installations
from support.minio import MINIO_BINARY, Minio
from support.releases import EARLIER_WAL_C
from support.runner import Runner
from support.sandbox import Sandbox


def parse_options():
    parser = argparse.ArgumentParser(
        prog="./dev soak", description="Play sequences of an operator's mistakes, and then keep a cluster under "
        "load failing. Both compare restores with what was committed."
    )
    parser.add_argument("--only", choices=["mistakes", "load"], help="run one of the two parts")
    parser.add_argument("--sequences", type=int, default=200, help="of mistakes, with consecutive seeds (200)")
    parser.add_argument("--jobs", type=int, default=3 * os.cpu_count(), help="sequences at once (3 a core)")
    parser.add_argument("--minutes", type=float, default=30, help="when the load's last event may begin (30)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="decides the events (random)")
    majors = sorted(installations())
    parser.add_argument("--postgres", type=int, choices=majors, default=majors[-1], help="the version (the newest)")
    options = parser.parse_args()
    if not MINIO_BINARY and options.only != "mistakes":
        parser.error("MinIO is not installed; see docs/development.md")
    return options


def events(random, seconds):
    deadline = time.monotonic() + seconds
    while True:
        for event in random.sample(DECK, len(DECK)):
            if time.monotonic() > deadline:
                return
            yield event


def soak(sandbox, options, counts):
    minio = Minio(sandbox)
    archive, clusters = S3Archive(minio), Clusters(sandbox, installations()[options.postgres])
    scenario = None
    try:
        with Weather(minio, Random(f"weather {options.seed}"), counts) as weather:
            walc = Runner(sandbox.env, sandbox.path).using(archive.via(weather.endpoint))
            scenario = Scenario(Random(options.seed), clusters, walc, counts)
            for event in events(Random(f"events {options.seed}"), options.minutes * 60):
                scenario.play(event)
            scenario.finish()
    finally:
        if scenario and scenario.receiver:
            (sandbox.path / "receiver.log").write_text(scenario.receiver.stderr)
        clusters.kill_all()
        sandbox.end_processes()
        minio.stop()
    assert not sandbox.sanitizer_reports(), sandbox.sanitizer_reports()


def print_counts(counts):
    print("\n" + "\n".join(f"{count:8} {what}" for what, count in sorted(counts.items())))


def run_load(options):
    print(f"load: seed {options.seed}, PostgreSQL {options.postgres}", flush=True)
    sandbox, counts, failed = Sandbox(), collections.Counter(), False
    try:
        soak(sandbox, options, counts)
    except Exception:
        failed = True
        raise
    finally:
        print_counts(counts)
        if failed:
            print(f"FAILED with --seed {options.seed}; the nodes, their logs and the store stay in {sandbox.path}")
        else:
            sandbox.remove()


def run_mistakes(options):
    seeds, counts = range(options.seed, options.seed + options.sequences), collections.Counter()
    hooks = "with" if EARLIER_WAL_C else "WITHOUT"
    print(f"mistakes: seeds {seeds[0]} to {seeds[-1]}, PostgreSQL {options.postgres}, {hooks} 0.1's hooks", flush=True)
    failed = play_all(installations()[options.postgres], seeds, options.jobs, counts)
    print_counts(counts)
    if failed:
        sys.exit(f"FAILED: seeds {', '.join(map(str, failed))}\n"
                 f"To replay one: ./dev soak --only mistakes --sequences 1 --seed {failed[0]}")


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    if options.only != "load":
        run_mistakes(options)
    if options.only != "mistakes":
        run_load(options)
    print("passed")


if __name__ == "__main__":
    main()
