"""`search="auto"` beside other searchers, on public records of real training runs."""

import argparse
import json
import multiprocessing
import statistics
from pathlib import Path

from . import real_tasks
from .common import has_defaults, plot_path, print_setting, print_table, pyplot
from .real_runs import Run, search

PLAIN = ("lcbench", "hpobench")
SEEDS_FOR_GPSAMPLER = 5
METHODS = ("auto", "tpe", "TPESampler", "GPSampler", "random")


def _search(arguments):
    return arguments[1], search(*arguments)


class Bench:
    def __init__(self, data, half, cache, processes, seeds, trials):
        self._seeds, self.trials = seeds, trials
        self.at = (trials // 4, trials // 2, trials)
        """The numbers of trials after which regrets are compared."""
        self._data, self._half, self._cache, self._processes = data, half, cache, processes
        lines = cache.read_text().splitlines() if cache and cache.exists() else []
        self._done = {Run(*run): outcome for run, outcome in map(json.loads, lines)}

    def outcomes(self, families, method, seeds=None, **options):
        """For each task, each seed's regrets and seconds."""
        seeds, options = min(seeds or self._seeds, self._seeds), {"trials": self.trials, **options}
        seeds = min(seeds, SEEDS_FOR_GPSAMPLER) if method == "GPSampler" else seeds
        runs = [
            [Run(family, task, method, seed, **options) for seed in range(seeds)]
            for family in families
            for task in real_tasks.names(self._data, family, self._half)
        ]
        if new := [(self._data, run) for own in runs for run in own if run not in self._done]:
            with multiprocessing.get_context("spawn").Pool(self._processes) as pool:
                for run, outcome in pool.imap_unordered(_search, new):
                    self._done[run] = outcome
                    if self._cache:
                        with self._cache.open("a") as file:
                            print(json.dumps([run, outcome]), file=file)
        return [[self._done[run] for run in own] for own in runs]

    def medians(self, families, method, at, **options):
        tasks = self.outcomes(families, method, **options)
        return [statistics.median(regrets[at - 1] for regrets, _ in own) for own in tasks]

    def regret(self, *arguments, **options):
        return statistics.geometric_mean(self.medians(*arguments, **options))

    def ratios(self, families, method, at=None, **options):
        """To "tpe"."""
        return [
            self.regret(families, method, n, **options) / self.regret(families, "tpe", n, **options)
            for n in at or self.at
        ]


def main_table(bench):
    header = ["regret, to tpe's", *(f"{n} trials, {k} in flight" for k in (1, 8) for n in bench.at)]
    rows = []
    for method in METHODS:
        ratios = [r for k in (1, 8) for r in bench.ratios(PLAIN, method, in_flight=k)]
        last = [s[-1] for own in bench.outcomes(PLAIN, method) for _, s in own]
        rows.append([method, *ratios, 1000 * statistics.median(last)])
    print_table([*header, f"ms for the {bench.trials}th"], rows)
    pairs = list(
        zip(*(bench.medians(PLAIN, method, bench.trials) for method in METHODS[:2]), strict=True)
    )
    print(f"auto loses to tpe on {sum(a > t for a, t in pairs)} of {len(pairs)} tasks\n")


def other_tables(bench):
    rows = [[family, *bench.ratios([family], "auto")] for family in real_tasks.FAMILIES]
    for guess in ("good", "bad"):
        rows.append([f"a {guess} guess", *bench.ratios(PLAIN, "auto", seeds=5, guess=guess)])
    print_table(["auto, to tpe", *bench.at], rows)
    options = {"at": (6, 12), "in_flight": 4, "trials": 12, "asha": True}
    rows = [[m, *bench.ratios(["lcbench"], m, **options)] for m in ("auto", "random")]
    print_table(["with ASHA, to tpe", "6 trainings' epochs", "12"], rows)


def plot(bench, path):
    plt = pyplot()
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for axis, in_flight in zip(axes, (1, 8), strict=True):
        trials = range(5, bench.trials + 1)
        for method in METHODS:
            regrets = [bench.regret(PLAIN, method, n, in_flight=in_flight) for n in trials]
            label = f"Optuna's {method}" if method.endswith("Sampler") else f'"{method}"'
            axis.plot(trials, regrets, label=label, linewidth=2.5 if method == "auto" else 1.2)
        axis.set(yscale="log", xlabel="trials", title=f"{in_flight} in flight")
    axes[0].set_ylabel("regret")
    axes[1].legend(frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder that docs/search.md describes")
    parser.add_argument("--half", type=int, choices=(0, 1), default=1, help="0 is for tuning")
    parser.add_argument("--cache", type=Path, help="a file of runs, which are not done again")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--trials", type=int, default=100)
    bench = Bench(**vars(given := parser.parse_args()))
    print_setting("optuna", "rustuna", "scipy")
    main_table(bench)
    other_tables(bench)
    plot(bench, plot_path("regret", has_defaults(parser, given, "seeds", "trials")))
