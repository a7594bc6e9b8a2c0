"""Whether trial 100,000 costs what trial 100 did, and how busy 16 workers are kept."""

import json
import time
from statistics import median

import procpool_tune as pt

from .common import QUIET, ROOT, print_setting, print_table, scratch
from .timing import seconds
from .watching import watch


def large_sweep():
    with scratch():
        options = json.dumps({"path": "sweep", "progress": False})
        _, samples = watch([ROOT / "benchmarks/runners/ours.py", 100_000, "trivial", options], 0.2)
        began = time.perf_counter()
        assert len(pt.load("sweep")) == 100_000
        load = time.perf_counter() - began
    usual = median(sample.processes for sample in samples)
    working = [sample.descriptors for sample in samples if sample.processes == usual][2:]
    pairs = [(seconds("ours", 100_000), seconds("ours", 10_000)) for _ in range(3)]
    return [
        ["100,000 trials, seconds", median(large for large, _ in pairs)],
        ["as a multiple of 10,000", median(large / small for large, small in pairs)],
        ["supervisor's peak memory, MB", round(max(sample.megabytes for sample in samples))],
        ["supervisor's descriptors", f"{min(working)} to {max(working)}"],
        ["`load` of it, seconds", load],
    ]


def report_seconds():
    def train(config):
        for step in range(1, 11):
            pt.report(loss=sum(config.values()) / step)

    with scratch():
        space = {name: pt.uniform(0, 1) for name in "abcde"}
        pt.run(train, space, num_samples=10_000, path="sweep", **QUIET)
        return watch(["-m", "procpool_tune", "report", "sweep"], 60)[0]


def busy_share(search):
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
        results = pt.run(train, space, num_samples=2_000, **options, **QUIET)
    spans = [trial.metrics["span"] for trial in results]
    first, last = min(spans)[0], max(spans)[0]
    return sum(min(end, last) - start for start, end in spans) / (16 * (last - first))


if __name__ == "__main__":
    print_setting()
    rows = [
        [f"16 workers busy, {search}", f"{median(busy_share(search) for _ in range(7)):.1%}"]
        for search in ("random", "tpe")
    ]
    rows.append(["HTML report of 10,000 trials, seconds", report_seconds()])
    print_table(["", "figure"], [*large_sweep(), *rows])
