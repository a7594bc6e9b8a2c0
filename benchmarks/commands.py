"""What `command` adds to a program's own time, and what `warm_start` saves."""

import argparse
import os
import subprocess
import sys
import time
from statistics import median

import procpool_tune as pt
from procpool_tune.worker.program_site import procpool_tune_hooks as hooks
from procpool_tune.worker.program_site.procpool_tune_gpu_mask import with_this_folder

from .common import QUIET, print_setting, print_table, scratch

TORCH_SCRIPT = """
import torch

model = torch.nn.Linear(20, 1)
for _ in range(20):
    (loss := model(torch.randn(32, 20)).square().mean()).backward()
    print("loss", loss.item())
"""


def seconds_each(argv, trials, **options):
    """The difference between two sweeps, which leaves out what is paid once."""

    def seconds(count):
        began, fn = time.perf_counter(), pt.command(argv, metrics={"loss": r"loss (\S+)"})
        results = pt.run(fn, {}, num_samples=count, max_workers=1, timeout=99, **QUIET, **options)
        assert {trial.status for trial in results} == {"completed"}
        return time.perf_counter() - began

    return (seconds(trials + 1) - seconds(1)) / trials


def seconds_bare(argv, runs, env=None):
    began = time.perf_counter()
    for _ in range(runs):
        subprocess.run(argv, capture_output=True, check=True, env=env)
    return (time.perf_counter() - began) / runs


def seconds_for_hooks(runs):
    """What our sitecustomize.py and hooks add to a program that only parses its arguments."""
    argv = [sys.executable, "-c", "import argparse; argparse.ArgumentParser().parse_args()"]
    env = {**os.environ, "PYTHONPATH": with_this_folder(""), hooks.ADDRESS_VARIABLE: "unused"}
    return median(seconds_bare(argv, 1, env) - seconds_bare(argv, 1) for _ in range(runs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--trials", type=int, default=500, help="of `echo`; the torch script gets fewer"
    )
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    trials, rounds = given.trials, range(given.rounds)
    cold_trials, warm_trials = max(trials // 125, 1), max(trials // 5, 1)
    print_setting("torch")
    echo, script = ["echo", "loss 1"], [sys.executable, "train.py"]
    with scratch() as folder:
        (folder / "train.py").write_text(TORCH_SCRIPT)
        added = [seconds_each(echo, trials) - seconds_bare(echo, trials) for _ in rounds]
        pairs = [
            (seconds_each(script, cold_trials), seconds_each(script, warm_trials, warm_start=True))
            for _ in rounds
        ]
    print_table(
        ["", "figure"],
        [
            ["ms more than `subprocess.run`, for `echo`", 1000 * median(added)],
            ["ms that the hooks add to Python's start", 1000 * seconds_for_hooks(warm_trials)],
            ["seconds a trial of a small torch script, cold", median(cold for cold, _ in pairs)],
            ["with `warm_start`", median(warm for _, warm in pairs)],
            ["times as many trials a second", median(cold / warm for cold, warm in pairs)],
        ],
    )
