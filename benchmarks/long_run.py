"""examples/hyperopt_10k.py in full, with a plot of what it uses over the run."""

import argparse
from collections import Counter

import procpool_tune as pt

from .common import (
    ROOT,
    has_defaults,
    journal,
    plot_path,
    print_setting,
    print_table,
    pyplot,
    scratch,
)
from .watching import watch

BUCKET_SECONDS, WORKERS = 20, 4


def busy_share(ends):
    return sum(end["duration"] for end in ends[1:]) / WORKERS / (ends[-1]["time"] - ends[0]["time"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--step-seconds", type=float, default=0.1)
    parser.add_argument("--sample-seconds", type=float, default=2)
    given = parser.parse_args()
    sizes = ["--trials", given.trials, "--step-seconds", given.step_seconds]
    print_setting("hyperopt")
    with scratch():
        seconds, samples = watch(
            [ROOT / "examples/hyperopt_10k.py", "--path", "sweep", *sizes],
            every=given.sample_seconds,
        )
        ends, workers = journal("sweep", "end"), journal("sweep", "worker")
        best = pt.load("sweep").best.metrics["loss"]
    buckets = Counter((end["time"] - ends[0]["time"]) // BUCKET_SECONDS for end in ends)
    whole = sorted(buckets)[:-1]
    samples = samples[2:-1]
    minutes = [sample.seconds / 60 for sample in samples]
    figure, (memory, counts, rate) = pyplot().subplots(
        1, 3, figsize=(10, 2.8), layout="constrained"
    )
    memory.plot(minutes, [sample.tree_megabytes for sample in samples], label="all processes")
    memory.plot(minutes, [sample.megabytes for sample in samples], label="supervisor")
    for field in ("tree_descriptors", "tree_threads", "processes"):
        counts.plot(
            minutes, [getattr(s, field) for s in samples], label=field.removeprefix("tree_")
        )
    rate.plot(
        [n * BUCKET_SECONDS / 60 for n in whole], [buckets[n] / BUCKET_SECONDS for n in whole]
    )
    for axes, title in [
        (memory, "memory, MB"),
        (counts, "in all processes"),
        (rate, "trials a second"),
    ]:
        axes.set(title=title, xlabel="minutes", ylim=(0, None))
    memory.legend()
    counts.legend()
    is_full_size = has_defaults(parser, given, "trials", "step_seconds", "sample_seconds")
    figure.savefig(plot_path("long_run", is_full_size), dpi=100)
    print(round(seconds), "seconds:", dict(Counter(end["status"] for end in ends)))
    first, last = busy_share(ends[:1000]), busy_share(ends[-1000:])
    print(f"best {best:.4f}; busy {first:.1%} in the first 1,000 trials, {last:.1%} in the last")
    print(dict(Counter(record["change"] for record in workers)), "\n")
    print_table(
        ["", *samples[0]._fields],
        [["first", *map(round, samples[0])], ["last", *map(round, samples[-1])]],
    )
