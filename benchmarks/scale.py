"""Whether trial 100,000 costs what trial 100 did, and how busy 16 workers are kept."""

import argparse
import json
import time
from statistics import median

import procpool_tune as pt

from .common import QUIET, ROOT, journal, print_setting, print_table, scratch
from .watching import watch


def large_sweep(trials):
    """Each trial has a new process. The first and the last tenth of the sweep are compared."""
    with scratch():
        options = json.dumps({"path": "sweep", "progress": False})
        script = ROOT / "benchmarks/runners/ours.py"
        seconds, samples = watch([script, trials, "trivial", options], min(trials / 1e5, 0.2))
        ends = [record["time"] for record in journal("sweep", "end")]
        began = time.perf_counter()
        assert len(pt.load("sweep")) == trials
        load = time.perf_counter() - began
    tenth, working = trials // 10, [sample for sample in samples if sample.processes > 3]
    early, late = working[: len(working) // 10 + 1], working[-len(working) // 10 :]

    def first_and_last(measure):
        return " and ".join(f"{median(map(measure, part)):.0f}" for part in (early, late))

    costs = [1000 * (part[-1] - part[0]) / tenth for part in (ends[:tenth], ends[-tenth:])]
    return [
        [f"{trials:,} trials, seconds", seconds],
        ["ms a trial, in the first and the last tenth", f"{costs[0]:.2f} and {costs[1]:.2f}"],
        ["supervisor's MB, likewise", first_and_last(lambda sample: sample.megabytes)],
        ["supervisor's descriptors", first_and_last(lambda sample: sample.descriptors)],
        ["MB of its other processes", first_and_last(lambda s: s.tree_megabytes - s.megabytes)],
        ["`load` of it, seconds", load],
    ]


def report_seconds(trials):
    def train(config):
        for step in range(1, 11):
            pt.report(loss=sum(config.values()) / step)

    with scratch():
        space = {name: pt.uniform(0, 1) for name in "abcde"}
        pt.run(train, space, num_samples=trials, path="sweep", **QUIET)
        return watch(["-m", "procpool_tune", "report", "sweep"], 60)[0]


def busy_share(search, trials):
    """Time inside the function, over the workers' time from the first start to the last."""

    def train(config):
        began = time.time()
        time.sleep(0.05)
        return {
            "loss": sum((value - 0.3) ** 2 for value in config.values()),
            "span": (began, time.time()),
        }

    with scratch():
        space = {name: pt.uniform(0, 1) for name in "xyz"}
        options = {"search": search, "metric": "loss", "max_workers": 16, "timeout": 60}
        results = pt.run(train, space, num_samples=trials, **options, **QUIET)
    spans = [trial.metrics["span"] for trial in results]
    first, last = min(spans)[0], max(spans)[0]
    return sum(min(end, last) - start for start, end in spans) / (16 * (last - first))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3, help="of the sweeps on 16 workers")
    given = parser.parse_args()
    print_setting()
    rows = large_sweep(given.trials)
    for search in ("random", "tpe"):
        shares = [busy_share(search, given.trials // 50) for _ in range(given.rounds)]
        rows.append([f"16 workers busy, {search}", f"{median(shares):.1%}"])
    reported = given.trials // 10
    rows.append([f"HTML report of {reported:,} trials, seconds", report_seconds(reported)])
    print_table(["", "figure"], rows)
