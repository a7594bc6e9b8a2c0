"""Where real trials lose time: restarts, data and checkpoints. Every argument is the default."""

import argparse
import itertools
import math
import os
import time
from statistics import median

import psutil
import torch

import procpool_tune as pt

from .common import QUIET, print_setting, print_table, scratch


def busy_share_with_failures(trials, **options):
    def train(config):
        pt.report(began=time.time(), zero=torch.zeros(1))
        time.sleep(1)
        pt.report(ended=time.time())
        assert pt.get_context().trial_id % 5 != 2

    results = pt.run(train, {}, num_samples=trials, max_workers=2, **QUIET, **options)
    spans = [(trial.history[0]["began"], trial.history[1]["ended"]) for trial in results]
    first, last = min(spans)[0], max(spans)[0]
    return sum(min(end, last) - start for start, end in spans) / (2 * (last - first))


def cost_of(data, trials=30):
    """The time from one trial's start to the next one's."""

    def train(config):
        return {"at": time.time(), "size": len(data)}

    results = pt.run(train, {}, num_samples=trials, max_workers=1, **QUIET)
    gaps = [b.metrics["at"] - a.metrics["at"] for a, b in itertools.pairwise(results)]
    return 1000 * median(gaps)


def private_megabytes(data):
    def train(config):
        data.sum()
        return sum(m.anonymous for m in psutil.Process().memory_maps()) / 1e6

    return pt.run(train, {}, num_samples=3, max_workers=1, **QUIET)[-1].metrics["value"]


def report_over_write(in_place, megabytes):
    def train(config):
        block = os.urandom(2**20)
        for _ in range(3):
            folder = pt.new_checkpoint() if in_place else pt.get_context().directory / "own"
            folder.mkdir(exist_ok=True)
            began = time.perf_counter()
            with open(folder / "model", "wb") as file:
                file.writelines([block] * megabytes)
            written = time.perf_counter()
            pt.report(checkpoint=folder)
            pt.report(ratio=(time.perf_counter() - written) / (written - began))

    with scratch():
        (trial,) = pt.run(train, {}, **QUIET)
        return median(report["ratio"] for report in trial.history[1::2])


if __name__ == "__main__":
    import pandas

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="below 1, it only tests this code")
    scale = parser.parse_args().scale
    trials, megabytes = max(int(40 * scale), 3), math.ceil(1_000 * scale)
    print_setting("torch", "pandas")
    tensor, words = torch.ones(int(5e7 * scale)), [f"word {n}" for n in range(int(1e6 * scale))]
    with scratch():
        rows = [
            [
                "two workers busy, when one 1 s trial in five raises",
                f"{busy_share_with_failures(trials):.1%}",
            ],
            [
                "the same with `warm_start=False`",
                f"{busy_share_with_failures(trials, warm_start=False):.1%}",
            ],
            ["ms a trial, with a 200 MB tensor", cost_of(tensor)],
            [
                "MB more that a worker holds alone",
                private_megabytes(tensor) - private_megabytes(torch.ones(1)),
            ],
            ["ms a trial, with a million strings", cost_of(words)],
            ["ms a trial, with a data frame of them", cost_of(pandas.DataFrame({"text": words}))],
            [
                "`report` of 1 GB over the time to write it, with `new_checkpoint`",
                report_over_write(True, megabytes),
            ],
            ["the same, from a folder of your own", report_over_write(False, megabytes)],
        ]
    print_table(["", "figure"], rows)
