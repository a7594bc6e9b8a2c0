"""An Optuna study on two workers: in our pool, with `n_jobs=2`, and as two processes on a file."""

import argparse
import math
from statistics import median

from .common import print_setting, print_table
from .timing import seconds

RUNNERS = {
    "procpool_tune": "pool",
    "procpool_tune, reusing workers": "reuse",
    "n_jobs=2": "threads",
    "two processes on a journal file": "processes",
}
TRIALS = {"trivial": 1_000, "pure_python": 24}


def print_comparison(work, rounds, scale):
    """Each runner is timed as a whole process, and they take turns."""
    trials = 2 * math.ceil(TRIALS[work] * scale / 2)
    times = [
        [seconds("study", trials, work, how=how) for how in RUNNERS.values()] for _ in range(rounds)
    ]
    rows = [
        [name, trials, median(one[n] for one in times), median(one[n] / one[0] for one in times)]
        for n, name in enumerate(RUNNERS)
    ]
    print_table([work, "trials", "seconds", "to the first row"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="of the numbers of trials")
    given = parser.parse_args()
    print_setting("optuna")
    for work in TRIALS:
        print_comparison(work, given.rounds, given.scale)
