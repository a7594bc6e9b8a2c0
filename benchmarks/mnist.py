"""The MNIST example: what schedulers save, or what sharing a GPU gains."""

import argparse
import sys
import time
from statistics import mean

import procpool_tune as pt

from .common import ROOT, print_setting, print_table, scratch

sys.path.insert(0, str(ROOT / "examples"))
import mnist
import mnist_torch


def sweep(data, **options):
    fn, began = pt.with_parameters(mnist_torch.train, data=data), time.perf_counter()
    with scratch():
        results = pt.run(fn, mnist.SPACE, mode="max", progress=False, **options)
    return results, time.perf_counter() - began


def schedulers(data, seeds=range(3), trials=24):
    rows = []
    hyperband = pt.HyperBand(max_t=mnist_torch.EPOCHS, reduction_factor=4)
    for name, scheduler in [
        ("none", None),
        ("asha", "asha"),
        ("median", "median"),
        ("HyperBand", hyperband),
    ]:
        runs = [sweep(data, num_samples=trials, scheduler=scheduler, seed=s)[0] for s in seeds]
        accuracies = [results.best.metrics["accuracy"] for results in runs]
        epochs = mean(sum(trial.step for trial in results) for results in runs)
        each = ", ".join(f"{100 * accuracy:.1f}" for accuracy in accuracies)
        share = epochs / (trials * mnist_torch.EPOCHS)
        rows.append([name, f"{mean(accuracies):.2%}", each, f"{share:.0%}"])
    print_table(["scheduler", "best accuracy", "for each seed", "share of the epochs"], rows)


def gpu_sharing(data, gpu, trials=96):
    options = {"num_samples": trials, "gpus": [gpu], "seed": 0}
    times = {n: sweep(data, gpus_per_trial=n, **options)[1] for n in (1, 0.5, 0.25, "auto")}
    rows = [[str(n), round(trials * 3600 / t), times[1] / t] for n, t in times.items()]
    print_table(["gpus_per_trial", "trials an hour", "to a whole GPU"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu-sharing", metavar="GPU", help="the index of an idle GPU")
    parser.add_argument("--seeds", type=int, help="by default 3")
    parser.add_argument("--trials", type=int, help="by default 24, or 96 on a GPU")
    parser.add_argument("--images", type=int, help="the most in each part of the data")
    arguments = parser.parse_args()
    trials = {"trials": arguments.trials} if arguments.trials else {}
    seeds = {"seeds": range(arguments.seeds)} if arguments.seeds else {}
    print_setting("torch")
    data = {name: tuple(a[: arguments.images] for a in part) for name, part in mnist.load().items()}
    if arguments.gpu_sharing is not None:
        gpu_sharing(data, arguments.gpu_sharing, **trials)
    else:
        schedulers(data, **seeds, **trials)
