"""`gpus_per_trial="auto"` beside every fixed fraction, on modelled GPUs. No GPU is used."""

import argparse
import random
from statistics import mean

from .common import print_table
from .modelled_gpu import GB, Job, Machine

LEVELS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16)
# The range of each kind's memory in GB, and of its share of the compute.
KINDS = {
    "small": ((0.3, 1.5), (0.05, 0.2)),
    "medium": ((3, 6), (0.15, 0.35)),
    "large": ((12, 18), (0.3, 0.6)),
    "compute-bound": ((1, 3), (0.95, 1.0)),
}
MIXES = {
    **{kind: {kind: 1} for kind in KINDS},
    "small, and 5% large": {"small": 19, "large": 1},
    "small, and 30% large": {"small": 7, "large": 3},
    "half small, half compute-bound": {"small": 1, "compute-bound": 1},
    "all four alike": dict.fromkeys(KINDS, 1),
}


def jobs(mix, count, seed, reports=True):
    dice = random.Random(seed)
    return [
        Job(
            memory=int(GB * dice.uniform(*KINDS[kind][0])),
            compute=dice.uniform(*KINDS[kind][1]),
            step_seconds=6 * dice.lognormvariate(0, 0.5),
            steps=20,
            reports=reports,
        )
        for kind in dice.choices(list(mix), mix.values(), k=count)
    ]


def compare(mix, count, gpus, seed, reports=True, levels=LEVELS):
    """The machine after its run with "auto", the best fixed level, and the ratio of their rates."""
    work = jobs(mix, count, seed, reports)
    fixed = {n: Machine(work, gpus=gpus, level=n, seed=seed).run().now for n in levels}
    auto = Machine(work, gpus=gpus, level=max(levels), packed=True, seed=seed).run()
    return auto, min(fixed, key=fixed.get), min(fixed.values()) / auto.now


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--gpus", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--silent", action="store_true", help="trials only return")
    given, rows = parser.parse_args(), []
    for name, mix in MIXES.items():
        seeds = range(given.seeds)
        runs = [compare(mix, given.trials, given.gpus, seed, not given.silent) for seed in seeds]
        autos, levels, ratios = zip(*runs, strict=True)
        trials = [trial for auto in autos for trial in auto.state.trials]
        rerun, lost = mean(t.alone for t in trials), sum(t.status != "completed" for t in trials)
        shares = [f"{share:.0%}" for share in (mean(ratios), min(ratios), rerun)]
        rows.append([name, f"{min(levels)} to {max(levels)}", *shares, lost])
    print_table(["trials", "best fixed", "auto, to it", "worst seed", "rerun alone", "lost"], rows)
