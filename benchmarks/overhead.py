"""Trivial trials on two reused workers, beside other runners. Each is timed as a whole process."""

import argparse
import math
from statistics import median

from .common import plot_path, print_setting, print_table, pyplot
from .timing import seconds

BARE, OURS = "bare pipes, nothing stored", "procpool_tune"
REUSE = {"max_trials_per_worker": math.inf}
QUICK = {
    BARE: ("bare_pipes", 10_000, "trivial", {}),
    OURS: ("ours_plain", 10_000, "trivial", {}),
    f"{OURS}, reuse asked for": ("ours", 10_000, "trivial", REUSE),
    f"{OURS}, reuse, tensorboard=True": ("ours", 10_000, "trivial", {"tensorboard": True, **REUSE}),
    f"{OURS}, reuse, torch loaded": ("ours", 10_000, "with_torch", REUSE),
    "pebble, nothing stored": ("with_pebble", 10_000, "trivial", {}),
    f"{OURS}, one trial": ("ours_plain", 1, "trivial", {}),
}
SLOW = {
    "Optuna, journal file": ("with_optuna", 10_000, "trivial", {}),
    "Ray Tune, reuse_actors=True": ("with_ray", 1_000, "trivial", {"reuse_actors": True}),
    "Ray Tune": ("with_ray", 40, "trivial", {}),
    "Ray Tune, one trial": ("with_ray", 1, "trivial", {}),
}


def measure(rounds, slow_rounds, scale):
    """Runners take turns, so that a change in the machine's speed falls on all of them."""
    times = {name: [] for name in QUICK | SLOW}
    for number in range(rounds):
        chosen = QUICK | SLOW if number < slow_rounds else QUICK
        for name, (runner, trials, work, options) in chosen.items():
            times[name].append(seconds(runner, math.ceil(trials * scale), work, **options))
    return times


def draw(rates):
    figure, axes = pyplot().subplots(figsize=(8, 3.2), layout="constrained")
    names = sorted(rates, key=rates.get)
    colours = ["#2b6cb0" if name.startswith(OURS) else "#b8c0cc" for name in names]
    bars = axes.barh(names, [rates[name] for name in names], color=colours, log=True)
    axes.bar_label(bars, fmt=lambda rate: f"{rate:,.0f}" if rate > 10 else f"{rate:.2g}", padding=3)
    axes.set(xlabel="trials a second, start-up included", xlim=(None, 3 * max(rates.values())))
    figure.savefig(plot_path("overhead"), dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--slow-rounds", type=int, default=3, help="of Optuna and Ray Tune")
    parser.add_argument("--scale", type=float, default=1.0, help="below 1, it only tests this code")
    print_setting("pebble", "optuna", "ray", "torch")
    given = parser.parse_args()
    times, rows, rates = measure(**vars(given)), [], {}
    for name, (_, trials, _, _) in (QUICK | SLOW).items():
        if not times[name]:
            continue
        base, base_trials = (
            (times[OURS], 10_000) if trials > 1 else (times[f"{OURS}, one trial"], 1)
        )
        ratio = (
            median(t / b for t, b in zip(times[name], base, strict=False)) * base_trials / trials
        )
        rate = trials / median(times[name])
        rates |= {name: rate} if trials > 1 else {}
        cells = (f"{n:,.0f}" if n >= 100 else n for n in (median(times[name]), rate, ratio))
        rows.append([name, f"{trials:,}", *cells])
    print_table(["runner", "trials", "seconds", "trials a second", "time a trial, to ours"], rows)
    ratios = [ours / bare for ours, bare in zip(times[OURS], times[BARE], strict=True)]
    print(f"ours / bare pipes: {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    if given.scale == 1:
        draw(rates)
