"""A tenth of the trials misbehave, while workers and the supervisor are killed at random."""

import argparse
import contextlib
import os
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

import procpool_tune as pt

from .common import QUIET, ROOT, print_setting, print_table, scratch

EXPECTED = {"hang": "timed_out", "segfault": "crashed", "raise": "failed"}
FAULTS = [*EXPECTED, "leak", "fork"]
TAG = "PROCPOOL_TUNE_CHAOS"


def fault_of(config):
    place = int(config["x"] * 10 * len(FAULTS))
    return FAULTS[place] if place < len(FAULTS) else None


def sweep(trials, seed, timeout):
    def train(config):
        context, fault = pt.get_context(), fault_of(config)
        with open("calls", "a") as calls:
            calls.write(f"{context.trial_id} {context.attempt} {os.getpid()}\n")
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
    pt.run(train, {"x": pt.uniform(0, 1)}, num_samples=trials, seed=seed, **options, **QUIET)


def calls():
    """Each call of the function so far, as a trial, an attempt and a process."""
    text = Path("calls").read_text() if Path("calls").exists() else ""
    return [tuple(map(int, line.split())) for line in text.split("\n")[:-1]]


def tagged(tag):
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(TAG) == tag and process.status() != psutil.STATUS_ZOMBIE:
                yield process


def kill_a_worker(supervisor, dice):
    with contextlib.suppress(psutil.Error, IndexError):
        keepers = psutil.Process(supervisor.pid).children()
        worker = dice.choice([child for keeper in keepers for child in keeper.children()])
        worker.kill()
        return worker.pid
    return None


def finished_trials():
    done = {"completed", *EXPECTED.values()}
    return {t.id: (t.status, t.attempts, t.metrics) for t in pt.load("sweep") if t.status in done}


def has_wrong_label(trial, victims, pids):
    expected = EXPECTED.get(fault_of(trial.config), "completed")
    if trial.status == "crashed" and "SIGKILL" in trial.error:
        # With no pid, it was killed before it could write one down.
        return pids.get((trial.id, trial.attempts)) not in {None, *victims}
    return trial.status != expected or trial.metrics["loss"] != trial.config["x"]


def chaos(trials, restarts, seed, timeout):
    """Run in the current folder, and return counts of what went wrong and of what was done."""
    dice, tag = random.Random(seed), os.urandom(8).hex()
    source = f"from benchmarks.chaos import sweep; sweep({trials}, {seed}, {timeout})"
    env = {**os.environ, TAG: tag, "PYTHONPATH": str(ROOT)}
    announced, victims, left, kills = {}, set(), 0, 0
    for point in [*sorted(dice.sample(range(1, trials * 9 // 10), restarts)), None]:
        before = len(calls())
        supervisor = subprocess.Popen([sys.executable, "-c", source], env=env)
        while supervisor.poll() is None:
            time.sleep(dice.uniform(0, 0.1))
            if len(made := calls()) > before:
                if point is not None and made[-1][0] >= point:
                    announced = {**finished_trials(), **announced}
                    supervisor.kill()
                    kills += supervisor.wait() == -9
                elif dice.random() < 0.2:
                    victims.add(kill_a_worker(supervisor, dice))
        left += len(psutil.wait_procs(list(tagged(tag)), timeout=5)[1] and list(tagged(tag)))
    final, made = finished_trials(), calls()
    pids = {(trial, attempt): pid for trial, attempt, pid in made}
    results = pt.load("sweep")
    wrong = {
        "results lost": trials - len(final) + sum(final.get(n) != v for n, v in announced.items()),
        "finished trials rerun": len(made)
        - len(pids)
        + sum(n in announced and attempt > announced[n][1] for n, attempt in pids),
        "wrong labels": sum(has_wrong_label(trial, victims, pids) for trial in results),
        "processes left": left,
    }
    done = {"supervisors killed": kills, "workers killed": len(victims - {None})}
    return wrong, {**done, **Counter(str(trial.status) for trial in results)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--restarts", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=float, default=1.5)
    print_setting()
    with scratch():
        wrong, done = chaos(**vars(parser.parse_args()))
    print_table(["", "count"], {**wrong, **done}.items())
    sys.exit(any(wrong.values()))
