"""What a new process for each trial costs, on two workers, beside other ways of getting one."""

import argparse
import math
from statistics import median

from .common import print_setting, print_table
from .timing import seconds

OURS, REUSED = "procpool_tune", "procpool_tune, reusing workers"
FORK = {"start_method": "fork"}
SPAWN = {"start_method": "spawn"}
TRIVIAL = {
    "bare fork, reply and reap": ("bare_forks", 1_500, {}),
    OURS: ("ours", 1_500, {}),
    "Pool(maxtasksperchild=1), fork": ("with_pool", 1_500, FORK),
    "Pool(maxtasksperchild=1), spawn": ("with_pool", 100, SPAWN),
    "pebble, max_tasks=1, fork": ("with_pebble", 100, {"max_tasks": 1, **FORK}),
    "pebble, max_tasks=1, spawn": ("with_pebble", 100, {"max_tasks": 1, **SPAWN}),
    "Ray Tune": ("with_ray", 12, {}),
}
ADAM = {
    "bare fork after the same imports": (
        "bare_forks",
        300,
        {"imports": ["torch", "torch._dynamo"]},
    ),
    OURS: ("ours", 300, {}),
    REUSED: ("ours", 3_000, {"max_trials_per_worker": math.inf}),
    "Pool(maxtasksperchild=1), spawn": ("with_pool", 4, SPAWN),
    "Ray Tune": ("with_ray", 4, {}),
}
SKLEARN = {
    REUSED: ("ours", 40, {"max_trials_per_worker": math.inf}),
    OURS: ("ours", 40, {}),
}
TABLES = {"trivial": TRIVIAL, "with_adam": ADAM, "with_sklearn": SKLEARN}
FIRST_TRIALS = 4


def seconds_a_trial(work, runner, trials, options):
    """Trivial trials are timed as a whole process. For the others, start-up is subtracted."""
    if work == "trivial":
        return seconds(runner, trials, work, **options) / trials
    long = seconds(runner, FIRST_TRIALS + trials, work, **options)
    return (long - seconds(runner, FIRST_TRIALS, work, **options)) / trials


def print_comparison(work, rounds, scale, peers):
    """Runners take turns, so that a change in the machine's speed falls on all of them."""
    rows = {
        name: (runner, math.ceil(trials * scale), options)
        for name, (runner, trials, options) in TABLES[work].items()
        if peers or not runner.startswith("with_")
    }
    times = [[seconds_a_trial(work, *row) for row in rows.values()] for _ in range(rounds)]
    table = []
    for index, name in enumerate(rows):
        ratios = sorted(one[index] / one[0] for one in times)
        milliseconds = round(1000 * median(one[index] for one in times), 2)
        spread = f"{ratios[0]:.3g} to {ratios[-1]:.3g}"
        table.append([name, rows[name][1], f"{milliseconds:,}", f"{median(ratios):,.2f}", spread])
    print_table([work, "trials", "ms a trial", "to the first row", "in single rounds"], table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="of the numbers of trials")
    parser.add_argument("--work", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--no-peers", action="store_true", help="leave out the other libraries")
    given = parser.parse_args()
    print_setting("torch", "scikit-learn", "pebble", "ray")
    for work in given.work:
        print_comparison(work, given.rounds, given.scale, peers=not given.no_peers)
