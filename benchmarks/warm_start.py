"""The cost of a new process for each trial, for a function that uses torchvision."""

from statistics import median

from .common import print_setting, print_table
from .timing import seconds

FRESH = {"max_trials_per_worker": 1}
RUNNERS = {
    "warm_start=True": ("ours", 400, {**FRESH, "warm_start": True}),
    "cold starts": ("ours", 8, {**FRESH, "warm_start": False}),
    "Ray Tune": ("with_ray", 8, {}),
}


def seconds_for_a_further_trial(runner, trials, options):
    """The difference between two sweeps, which leaves out what is paid once."""
    short, long = (seconds(runner, n, "with_torchvision", **options) for n in (2, 2 + trials))
    return (long - short) / trials


if __name__ == "__main__":
    print_setting("torch", "torchvision", "ray")
    rounds = [
        [seconds_for_a_further_trial(*runner) for runner in RUNNERS.values()] for _ in range(3)
    ]
    print_table(
        ["two workers", "seconds a trial", "to warm_start"],
        [
            [name, median(r[n] for r in rounds), median(r[n] / r[0] for r in rounds)]
            for n, name in enumerate(RUNNERS)
        ],
    )
