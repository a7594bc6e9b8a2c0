"""`"auto"` beside other searchers and schedulers, on public records of real training runs."""

import argparse
import contextlib
import statistics
from pathlib import Path

import procpool_tune as pt
from procpool_tune.space.space import Space

from .common import print_setting, print_table
from .real_runs import proposer
from .regret import Bench

FAMILIES = ("lcbench", "hpobench", "choices", "taskset")
CURVES = {"lcbench": 60, "taskset": 60, "untrained": 20}
"""The families that have learning curves, and the most seeds for each."""
METHODS = {"auto": 20, "tpe": 20, "TPESampler": 5, "GPSampler": 3, "random": 20}
"""The most seeds for each. Optuna's samplers are slow."""
WITH_SCHEDULERS = [
    ("auto", "auto", True),
    ("auto", "auto", False),
    ("auto", "asha", False),
    ("random", "auto", False),
    ("random", "asha", False),
    ("tpe", "asha", False),
]
"""A searcher, a scheduler, and whether trials save checkpoints."""


def print_searchers(bench, trials):
    rows = []
    for method, seeds in METHODS.items():
        options = {"seeds": seeds, "trials": trials}
        by_family = [bench.regret([family], method, in_flight=4, **options) for family in FAMILIES]
        overall = [bench.regret(FAMILIES, method, in_flight=count, **options) for count in (4, 1)]
        rows.append([method, *by_family, *overall])
    print_table(["four in flight", *FAMILIES, "all", "all, one in flight"], rows)


def print_guesses(bench, trials):
    options = {"seeds": 10, "trials": trials, "in_flight": 4}
    rows = [[g, bench.regret(FAMILIES, "auto", guess=g, **options)] for g in (None, "good", "bad")]
    print_table(["auto, given a guess", "all"], rows)


def print_schedulers(bench, trainings):
    rows = []
    for method, scheduler, checkpoints in WITH_SCHEDULERS:
        options = {"trials": trainings, "in_flight": 4, "checkpoints": checkpoints}
        regrets = [
            bench.regret([family], method, scheduler=scheduler, seeds=seeds, **options)
            for family, seeds in CURVES.items()
        ]
        rows.append([method, scheduler, "yes" if checkpoints else "no", *regrets])
    print_table(["search", "scheduler", "checkpoints", *CURVES], rows)


def wasted_on_a_bowl(method, seed, trials):
    """The share of trials that are worse than the median of random configs."""
    space = Space.of({name: pt.uniform(0, 1) for name in "abcd"})

    def loss(point):
        return sum((value - 0.3) ** 2 for value in point.params.values())

    typical = statistics.median(map(loss, map(proposer("random", space, 0).propose, range(1_000))))
    searcher, wasted = proposer(method, space, seed), 0
    for number in range(trials):
        point = searcher.propose(number)
        searcher.tell(pt.Observation(number, point.params, (loss(point),)))
        wasted += loss(point) > typical
    return wasted / trials


def print_costs(bench, trials, seeds):
    rows = []
    for method in ("auto", "tpe"):
        wasted = statistics.mean(wasted_on_a_bowl(method, seed, trials) for seed in range(seeds))
        seconds = bench.outcomes(["lcbench"], method, seeds=2, trials=2 * trials)[:, :, 1].ravel()
        rows.append([method, f"{wasted:.0%}", 1000 * statistics.median(seconds)])
    print_table(["", "wasted on a bowl", f"ms for suggestion {2 * trials}"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder that docs/measurements/search.md describes")
    parser.add_argument("--half", type=int, choices=(0, 1), default=1, help="0 is for tuning")
    parser.add_argument("--cache", type=Path, help="a file of runs, which are not done again")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--trials", type=int, default=50)
    given = parser.parse_args()
    print_setting("optuna", "rustuna", "scipy")
    bench = Bench(given.data, given.half, given.cache, given.processes, given.seeds)
    with contextlib.closing(bench):
        print_schedulers(bench, trainings=16)
        print_costs(bench, given.trials, given.seeds)
        print_guesses(bench, given.trials)
        print_searchers(bench, given.trials)
