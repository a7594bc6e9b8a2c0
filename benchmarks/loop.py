"""What constraints, `learn_from` and `confirm` gain, on public records of real training runs."""

import argparse
import random
import statistics
from pathlib import Path

import numpy as np

import procpool_tune as pt
from procpool_tune.search.plan import RandomDraws
from procpool_tune.space.mapping import MappedConfig
from procpool_tune.space.space import Space

from . import real_tasks
from .common import print_setting, print_table
from .real_runs import OptunaOwn, proposer
from .regret import Estimate

NETWORK = Space.of(real_tasks.NETWORK)


def seconds_and_error(data, name, config):
    row = [real_tasks.EPOCHS[-1], *(config[key] for key in real_tasks.NETWORK)]
    (seconds,), (error,) = real_tasks.lcbench_outputs(data, name, [row])
    return float(seconds), float(error)


def constrained(data, name, method, seed, bound, trials):
    """The best feasible error, and the share of the later half's trials that are feasible."""
    violations, errors = [], [1.0]
    if method == "Optuna's TPE":
        searcher = OptunaOwn(
            "TPESampler", NETWORK, seed, constraints_func=lambda t: violations[t.number]
        )
    else:
        searcher = proposer(method, NETWORK, seed)
    for number in range(trials):
        point = searcher.propose(number)
        seconds, error = seconds_and_error(data, name, NETWORK.config(point))
        told = pt.Observation(number, point.params, (error,))
        violations.append((seconds / bound - 1,))
        told.violations = violations[-1]
        searcher.tell(told)
        errors += [error] * (seconds <= bound)
    return min(errors), statistics.mean(v <= 0 for (v,) in violations[trials // 2 :])


def constraints(data, names, seeds, trials):
    methods, runs = ("auto", "tpe", "Optuna's TPE"), []
    for name in names:
        draws = RandomDraws(NETWORK, 0)
        times = sorted(seconds_and_error(data, name, draws.draw(n, {}))[0] for n in range(500))
        runs.append(
            [[constrained(data, name, m, s, times[100], trials) for s in seeds] for m in methods]
        )
    # Each of these is laid out by method, task and seed.
    errors, shares = np.transpose(runs, (3, 1, 0, 2))
    regrets = errors - errors.min(axis=(0, 2), keepdims=True)
    rows = [
        [method, Estimate.ratio(own, regrets[-1]), f"{share.mean():.0%}"]
        for method, own, share in zip(methods, regrets, shares, strict=True)
    ]
    print_table(["under a constraint", "regret, to Optuna's", "later trials feasible"], rows)


def explore(method, space, seed, trials, loss, lessons=()):
    searcher, found = proposer(method, space, seed), []
    for number, (config, value) in enumerate(lessons):
        params = RandomDraws(space, seed).draw(number, MappedConfig(space.root, config).params)
        told = pt.Observation(-1 - number, params, (value,))
        told.is_related = True
        searcher.tell(told)
    for number in range(trials):
        config = space.config(point := searcher.propose(number))
        found.append((config, loss(config)))
        searcher.tell(pt.Observation(number, point.params, (found[-1][1],)))
    return found


def regret_after_a_sweep(task, method, seed, earlier_trials, trials):
    """The earlier sweep had a narrower range for one parameter, and lacked two others."""
    lacked = {"momentum": 0.5, "num_layers": 3}
    kept = {key: value for key, value in real_tasks.NETWORK.items() if key not in lacked}
    narrow = Space.of({**kept, "learning_rate": pt.loguniform(1e-4, 1e-2)})

    def regret(config):
        return max(task.end(lacked | config) - task.optimum, 0)

    earlier = explore(method, narrow, seed, earlier_trials, regret)
    return min(value for _, value in explore(method, NETWORK, 99 + seed, trials, regret, earlier))


def learning(data, names, seeds, trials):
    tasks, rows = [real_tasks.task(data, "lcbench", name) for name in names], []
    for method in ("auto", "tpe"):
        with_one, without = (
            [[regret_after_a_sweep(t, method, s, earlier, trials) for s in seeds] for t in tasks]
            for earlier in (2 * trials, 0)
        )
        rows.append([method, Estimate.ratio(with_one, without)])
    print_table(["with an earlier sweep", "regret, to without"], rows)


def confirming(data, seeds, trials):
    """Each run draws one of a config's five seeds."""
    plans, regrets = [(0, 0), (2, 3), (3, 5), (5, 5)], []
    for name in real_tasks.names(data, "noisy", 0) + real_tasks.names(data, "noisy", 1):
        task = real_tasks.task(data, "noisy", name)
        regrets.append([])
        for seed in seeds:
            dice = random.Random(seed)

            def seen(config, task=task, dice=dice):
                return float(task.seen(config, dice)[0])

            found, winners = explore("auto", Space.of(task.space), seed, trials + 15, seen), []
            leaders = [config for config, _ in sorted(found[:trials], key=lambda pair: pair[1])]
            for top, count in plans:
                means = [statistics.mean(seen(c) for _ in range(count)) for c in leaders[:top]]
                winners.append(leaders[np.argmin(means) if top else 0])
            winners.append(min(found, key=lambda pair: pair[1])[0])
            regrets[-1].append([task.end(config) - task.optimum for config in winners])
    unconfirmed, *others = np.transpose(regrets, (2, 0, 1))
    labels = [(f"`Confirm({top}, {count})`", top * count) for top, count in plans[1:]]
    rows = [
        [*label, Estimate.ratio(own, unconfirmed)]
        for label, own in zip([*labels, ("more search", 15)], others, strict=True)
    ]
    print_table([f"after {trials} trials", "further runs", "true regret, to none"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the folder that docs/measurements/search.md describes"
    )
    parser.add_argument("--half", type=int, choices=(0, 1), default=1, help="0 is for tuning")
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies the numbers of seeds and trials"
    )
    given = parser.parse_args()

    def size(seeds, trials):
        return range(max(round(seeds * given.scale), 1)), max(round(trials * given.scale), 5)

    print_setting("optuna", "rustuna", "scipy")
    tasks = real_tasks.names(given.data, "lcbench", given.half)
    constraints(given.data, tasks, *size(10, 60))
    learning(given.data, tasks, *size(10, 15))
    confirming(given.data, *size(20, 50))
