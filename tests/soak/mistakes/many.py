"""Playing many sequences at once, each in a process and a sandbox of its own."""

import collections
import functools
import multiprocessing
import signal
import sys
import time
import traceback

from soak.mistakes.probe import Violation
from soak.mistakes.sequence import Sequence
from soak.mistakes.servers import make_template
from support.archive import DirectoryArchive
from support.clusters import Clusters
from support.runner import Runner
from support.sandbox import Sandbox


def play(postgres, template, is_alone, seed):
    """Return the seed, its counts, and if it failed, why and after which steps."""
    sandbox, counts, lines, failure = Sandbox(), collections.Counter(), [], None
    clusters = Clusters(sandbox, postgres)
    say = functools.partial(print, flush=True) if is_alone else lines.append
    try:
        archive = DirectoryArchive(sandbox.path / "archive")
        Sequence(seed, clusters, Runner(sandbox.env, sandbox.path), archive, template, counts, say).play()
    except Violation as violation:
        failure = f"BROKEN PROMISE: {violation}"
    except Exception:
        failure = traceback.format_exc()
    finally:
        clusters.kill_all()
        sandbox.end_processes()
        failure = sandbox.sanitizer_reports() or failure
        if failure and is_alone:
            say(f"the servers, their logs and the archive stay in {sandbox.path}")
        else:
            sandbox.remove()
    return seed, counts, failure, lines


def play_all(postgres, seeds, jobs, counts):
    """Print each failure with its steps, and return the seeds that failed."""
    failed, began = [], time.monotonic()
    leave_in_order = functools.partial(signal.signal, signal.SIGTERM, lambda *_: sys.exit(1))
    with Sandbox() as sandbox:
        player = functools.partial(play, postgres, make_template(sandbox, postgres), len(seeds) == 1)
        # A process holds each port that it has used until it exits.
        with multiprocessing.Pool(min(jobs, len(seeds)), leave_in_order, maxtasksperchild=1) as pool:
            for seed, own_counts, failure, lines in pool.imap_unordered(player, seeds):
                counts.update(own_counts)
                counts["sequences"] += 1
                if failure:
                    failed.append(seed)
                    print(*lines, failure, sep="\n")
                print(f"{time.monotonic() - began:7.1f} seed {seed} {'FAILED' if failure else 'passed'}", flush=True)
            # Leaving the block would signal the workers instead, and can wait for ever for one that is just starting.
            pool.close()
            pool.join()
    return sorted(failed)
