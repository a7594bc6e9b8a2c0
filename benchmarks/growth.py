"""The supervisor's time and memory for a trial, at the usual size of sweep and at ten times that.

Each run is a process of its own, and what a sweep of a few trials costs is taken off.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
import warnings

import procpool_tune as pt

from .common import QUIET, ROOT, print_setting, print_table, scratch

PLAIN = {"x": pt.uniform(0, 1), "y": pt.uniform(0, 1)}
SAVES = {"saves": True}


def train(config, saves=False, fails=False):
    saved = pt.get_checkpoint()
    x, y = config["x"], config["y"]
    assert not (fails and y < 0.05 and pt.get_context().attempt == 1)
    for step in range(int(saved.name.split("-")[1]) + 1 if saved else 1, 5):
        metrics = {"loss": x + 1 / step, "a": 1 - x, "b": y, "c": -x - y}
        pt.report(metrics, checkpoint="state" if saves else None)


def grid(size, **others):
    space = {**PLAIN, "n": pt.grid_search(range(size)), **others}
    return {"space": space, "num_samples": 1}


CASES = {
    "no option": lambda n: {},
    "one long grid": grid,
    "a long grid with sample_from": lambda n: grid(n, z=pt.sample_from(lambda c: c["x"])),
    "points_to_evaluate": lambda n: {"points_to_evaluate": [{"x": k / n} for k in range(n)]},
    "stop thresholds": lambda n: {"stop": {"loss": 0.5}},
    "a stop function that reads history": lambda n: {"stop": lambda t, _: len(t.history) > 2},
    "Plateau and Target": lambda n: {"stop": [pt.Plateau(2), pt.Target(0)]},
    "ASHA": lambda n: {"scheduler": "asha"},
    "MedianStopping": lambda n: {"scheduler": "median"},
    "HyperBand": lambda n: {"scheduler": pt.HyperBand(max_t=4, reduction_factor=2), **SAVES},
    "PBT": lambda n: {"scheduler": pt.PBT(interval=2), **SAVES},
    "checkpoints_per_trial": lambda n: {"checkpoints_per_trial": 2, **SAVES},
    "checkpoint_budget": lambda n: {"checkpoint_budget": 20 * n, **SAVES},
    "the budget with PBT": lambda n: {"checkpoint_budget": n, "scheduler": pt.PBT(), **SAVES},
    "two objectives, all on the front": lambda n: {"metric": ["loss", "a"]},
    "three, all on the front, with the budget": lambda n: (
        {"metric": ["loss", "b", "c"], "checkpoint_budget": 5_000} | SAVES
    ),
    "max_retries": lambda n: {"max_retries": 1, "fails": True},
    "a callback, and progress": lambda n: {"callbacks": [pt.Callback()], "progress": True},
    "tensorboard": lambda n: {"tensorboard": True},
}


def measure(name, trials):
    warnings.simplefilter("ignore", pt.SweepWarning)
    options = {"space": PLAIN, "num_samples": trials, "metric": "loss", "max_workers": 2, **QUIET}
    options |= CASES[name](trials)
    fn = pt.with_parameters(train, **{k: options.pop(k, False) for k in ("saves", "fails")})
    with scratch() as folder:
        os.mkdir("state")
        (folder / "state/weights").write_bytes(bytes(100))
        began = time.process_time()
        pt.run(fn, **options)
        seconds = time.process_time() - began
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]))


def in_a_new_process(name, trials):
    source = f"from benchmarks.growth import measure; measure({name!r}, {trials})"
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", source], env=env, capture_output=True, check=True)
    return json.loads(done.stdout)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1_000)
    parser.add_argument("cases", nargs="*", default=CASES)
    arguments, rows = parser.parse_args(), []
    print_setting()
    few, usual, large = 4, arguments.trials, 10 * arguments.trials
    for name in arguments.cases:
        (base, _), (first, low), (second, high) = (
            in_a_new_process(name, trials) for trials in (few, usual, large)
        )
        costs = [(first - base) / (usual - few), (second - base) / (large - few)]
        microseconds = [f"{1e6 * cost:,.0f}" for cost in costs]
        rows.append([name, *microseconds, costs[1] / costs[0], (high - low) / (large - usual)])
    print_table(["option", f"µs at {usual:,}", f"at {large:,}", "ratio", "kB a trial"], rows)
