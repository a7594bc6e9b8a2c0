"""Two objectives on LCBench: the validation error, and the logarithm of the training time."""

import argparse
import math
import statistics

import numpy as np

from procpool_tune import Observation
from procpool_tune.space.space import Space

from . import real_tasks
from .common import print_setting, print_table
from .real_runs import proposer
from .regret import Estimate

METHODS = ("auto", "tpe", "nsga2", "random")


def outcomes(data, name, method, seed, trials):
    space, found = Space.of(real_tasks.NETWORK), []
    searcher = proposer(method, space, seed, objectives=2)
    for number in range(trials):
        point = searcher.propose(number)
        row = [real_tasks.EPOCHS[-1], *space.config(point).values()]
        (seconds,), (error,) = real_tasks.lcbench_outputs(data, name, [row])
        found.append((float(error), math.log(max(seconds, 1e-3))))
        searcher.tell(Observation(number, point.params, found[-1]))
    return found


def area(points, corner):
    """That which the points dominate, up to the corner."""
    total, ceiling = 0.0, corner[1]
    for x, y in sorted(points):
        if x < corner[0] and y < ceiling:
            total, ceiling = total + (corner[0] - x) * (ceiling - y), y
    return total


def shortfalls(data, name, seeds, trials):
    """For each method and seed, the share that it misses of what all runs together dominate."""
    runs = {
        method: [outcomes(data, name, method, seed, trials) for seed in seeds] for method in METHODS
    }
    typical = [point for run in runs["random"] for point in run]
    corner = [statistics.median(values) for values in zip(*typical, strict=True)]
    whole = area([point for own in runs.values() for run in own for point in run], corner)
    return [[1 - area(run, corner) / whole for run in own] for own in runs.values()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder that docs/measurements/search.md describes")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=100)
    given = parser.parse_args()
    print_setting("rustuna", "scipy")
    names = real_tasks.names(given.data, "lcbench", 1)
    rows = [shortfalls(given.data, name, range(given.seeds), given.trials) for name in names]
    *others, random = np.transpose(rows, (1, 0, 2))
    print_table(METHODS[:-1], [[Estimate.ratio(own, random) for own in others]])
