"""A tenth of the trials misbehave, while workers and the supervisor are killed at random.

The supervisor is also suspended for longer than the timeout. Then sweeps under each scheduler get
the same treatment, and are compared with undisturbed ones.
"""

import argparse
import math
import os
import sys
import time
from bisect import bisect
from collections import Counter

import procpool_tune as pt

from . import chaos_schedulers
from .common import QUIET, print_setting, print_table, scratch
from .tormentor import Tormentor, calls, note_call

EXPECTED = {"hang": "timed_out", "segfault": "crashed", "raise": "failed"}
FAULTS = [*EXPECTED, "leak", "fork"]


def fault_of(config):
    place = int(config["x"] * 10 * len(FAULTS))
    return FAULTS[place] if place < len(FAULTS) else None


def sweep(trials, seed, timeout, reuse):
    def train(config):
        fault = fault_of(config)
        note_call()
        pt.report(loss=config["x"])
        if fault == "leak":
            vars(sys).setdefault("leaked", []).append((b"x" * 5_000_000, os.dup(0)))
        elif fault == "fork" and os.fork() == 0:
            os.setsid()
            time.sleep(1_000)
        elif fault == "segfault":
            os.kill(os.getpid(), 11)
        elif fault == "raise":
            raise RuntimeError("as planned")
        time.sleep(1_000 if fault == "hang" else 0.005)

    options = {"timeout": timeout, "max_workers": 8, "path": "sweep", "resume": True}
    if reuse:
        options["max_trials_per_worker"] = math.inf
    pt.run(train, {"x": pt.uniform(0, 1)}, num_samples=trials, seed=seed, **options, **QUIET)


def finished_trials():
    done = {"completed", *EXPECTED.values()}
    return {t.id: (t.status, t.attempts, t.metrics) for t in pt.load("sweep") if t.status in done}


def has_wrong_label(trial, victims, pids):
    expected = EXPECTED.get(fault_of(trial.config), "completed")
    # A planned crash may be put down to SIGKILL, if its template is killed before it can report.
    if trial.status == "crashed" != expected and "SIGKILL" in trial.error:
        # With no pid, it was killed before it could write one down.
        return pids.get((trial.id, trial.attempts)) not in {None, *victims}
    return trial.status != expected or trial.metrics["loss"] != trial.config["x"]


def chaos(trials, restarts, seed, timeout, reuse=False):
    """Run in the current folder, and return counts of what went wrong and of what was done."""
    source = f"from benchmarks.chaos import sweep; sweep({trials}, {seed}, {timeout}, {reuse})"
    announced, seen_after, tormentor = {}, {}, Tormentor(seed, timeout)

    def note_the_finished():
        announced.update(finished_trials() | announced)
        seen_after.update(dict.fromkeys(announced, len(calls())) | seen_after)

    tormentor.run(source, trials, restarts, note_the_finished)
    victims = tormentor.victims
    final, made = finished_trials(), calls()
    pids = {(trial, attempt): pid for trial, attempt, pid in made}
    results = pt.load("sweep")
    # A prefetched trial that a killed supervisor never heard of runs again, as the same attempt.
    distinct = {(bisect(tormentor.sessions, n), *call[:2]) for n, call in enumerate(made)}
    wrong = {
        "results lost": trials - len(final) + sum(final.get(n) != v for n, v in announced.items()),
        "finished trials rerun": len(made)
        - len(distinct)
        + sum(n >= seen_after.get(trial, math.inf) for n, (trial, *_) in enumerate(made)),
        "wrong labels": sum(has_wrong_label(trial, victims, pids) for trial in results),
        "processes left": tormentor.left,
    }
    return wrong, {**tormentor.done, **Counter(str(trial.status) for trial in results)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--restarts", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=float, default=1.5)
    parser.add_argument("--reuse", action="store_true", help="reuse workers in the first sweep")
    parser.add_argument("--scheduled", type=int, default=60, help="trials under each scheduler")
    print_setting()
    options, harm = parser.parse_args(), 0
    with scratch():
        wrong, done = chaos(
            options.trials, options.restarts, options.seed, options.timeout, options.reuse
        )
    print_table(["", "count"], {**wrong, **done}.items())
    harm += sum(wrong.values())
    for name in chaos_schedulers.CASES if options.scheduled else ():
        with scratch():
            wrong, done = chaos_schedulers.chaos(
                name, options.scheduled, options.restarts, options.seed
            )
        print_table([name, "count"], {**wrong, **done}.items())
        harm += sum(wrong.values())
    sys.exit(harm > 0)
