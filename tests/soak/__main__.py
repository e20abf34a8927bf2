"""The options, the servers, and the report."""

import argparse
import collections
import secrets
import signal
import sys
import time
from random import Random

from soak.scenario import DECK, Scenario
from soak.weather import Weather
from support.archive import S3Archive
from support.clusters import Clusters
from support.installations import installations
from support.minio import MINIO_BINARY, Minio
from support.runner import Runner
from support.sandbox import Sandbox


def parse_options():
    parser = argparse.ArgumentParser(
        prog="./dev soak", description="Keep a cluster failing, and compare restores with what it held."
    )
    parser.add_argument("--minutes", type=float, default=30, help="when the last event may begin (30)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="decides the events (random)")
    majors = sorted(installations())
    parser.add_argument("--postgres", type=int, choices=majors, default=majors[-1], help="the version (the newest)")
    if not MINIO_BINARY:
        parser.error("MinIO is not installed; see docs/development.md")
    return parser.parse_args()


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


def main():
    options, counts = parse_options(), collections.Counter()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    print(f"seed {options.seed}, PostgreSQL {options.postgres}", flush=True)
    sandbox, failed = Sandbox(), False
    try:
        soak(sandbox, options, counts)
    except Exception:
        failed = True
        raise
    finally:
        print("\n" + "\n".join(f"{count:8} {what}" for what, count in sorted(counts.items())))
        if failed:
            print(f"FAILED with --seed {options.seed}; the nodes, their logs and the store stay in {sandbox.path}")
        else:
            sandbox.remove()
    print("passed")


if __name__ == "__main__":
    main()
