"""The measure by which searchers are compared: a run's regret, as a ratio to random search's.

A run's regret is how far its best result is from the task's optimum. A ratio of two regrets is very
noisy, since either may be close to 0. So a tenth of random search's mean regret is added to both.
Ratios are then averaged as logarithms: over a run's trials, and then over seeds and tasks.
"""

import functools
import json
import math
import multiprocessing
from typing import NamedTuple

import numpy as np

from procpool_tune.space.space import Space

from . import real_tasks
from .real_runs import Run, proposer, search

_SOFTENING = 0.1
_FIRST_TRIAL = 11
"""Before this trial, most searchers are still drawing at random."""
_RANDOM_CONFIGS, _RANDOM_RUNS = 3_000, 2_000


class Estimate(NamedTuple):
    """A geometric mean, with its standard error."""

    value: float
    error: float

    @classmethod
    def of(cls, logarithms):
        """`logarithms` has a row for each task, and a column for each seed. The tasks are fixed."""
        tasks, seeds = logarithms.shape
        variance = logarithms.var(axis=1, ddof=seeds > 1).sum() / seeds / tasks**2
        return cls(value := math.exp(logarithms.mean()), value * math.sqrt(variance))

    @classmethod
    def ratio(cls, regrets, baseline):
        """The ratio of two methods' final regrets, which are laid out by task and seed."""
        floor = _SOFTENING * np.mean(baseline, axis=1, keepdims=True) + 1e-12
        return cls.of(np.log(regrets + floor) - np.log(baseline + floor))

    def __str__(self):
        return f"{self.value:.2f} ± {self.error:.2f}"


@functools.cache
def _random_regrets(data, family, name, trials):
    """Return the regrets of many random searches, with a column for each number of trials."""
    task, dice = real_tasks.task(data, family, name), np.random.default_rng(0)
    draws = proposer("random", space := Space.of(task.space), 0)
    configs = [space.config(draws.propose(number)) for number in range(_RANDOM_CONFIGS)]
    ends = np.array([task.end(config) for config in configs], dtype=float)
    seen = np.array([task.seen(c, dice)[-1] for c in configs]) if task.seen else ends.copy()
    ends[~np.isfinite(ends)], seen[~np.isfinite(seen)] = ends[np.isfinite(ends)].max(), math.inf
    picks = dice.integers(len(configs), size=(_RANDOM_RUNS, trials))
    best = [picks[range(_RANDOM_RUNS), seen[picks[:, :n]].argmin(1)] for n in range(1, trials + 1)]
    return np.maximum(ends[np.array(best).T] - task.optimum, 0)


def log_ratio(data, run, regrets):
    """Return the logarithm of one run's measure."""
    random = _random_regrets(data, run.family, run.task, run.trials)
    counted = 1 if run.scheduler else max(run.trials - _FIRST_TRIAL + 1, 1)
    # A run with no finished trial is as bad as the worst first draw.
    ours, theirs = np.minimum(regrets[-counted:], random.max()), random[:, -counted:]
    floor = _SOFTENING * theirs.mean(0) + 1e-12
    return float((np.log(ours + floor) - np.log(theirs + floor).mean(0)).mean())


def _measure(arguments):
    data, run = arguments
    regrets, seconds = search(data, run)
    return run, (log_ratio(data, run, regrets), seconds)


class Bench:
    """Runs searches in several processes, and remembers them, perhaps in a file."""

    def __init__(self, data, half, cache, processes, seeds):
        self._data, self._half, self._cache, self._seeds = data, half, cache, seeds
        self._pool = multiprocessing.get_context("spawn").Pool(processes)
        lines = cache.read_text().splitlines() if cache and cache.exists() else []
        self._done = {Run(*run): outcome for run, outcome in map(json.loads, lines)}

    def close(self):
        self._pool.terminate()

    def outcomes(self, families, method, seeds=math.inf, **options):
        """Return an array of the measure's logarithm and the last suggestion's seconds."""
        runs = [
            [Run(family, task, method, seed, **options) for seed in range(min(seeds, self._seeds))]
            for family in families
            for task in real_tasks.names(self._data, family, self._half)
        ]
        new = [(self._data, run) for own in runs for run in own if run not in self._done]
        for run, outcome in self._pool.imap_unordered(_measure, new):
            self._done[run] = outcome
            if self._cache:
                with self._cache.open("a") as file:
                    print(json.dumps([run, outcome]), file=file)
        return np.array([[self._done[run] for run in own] for own in runs])

    def regret(self, *arguments, **options):
        return Estimate.of(self.outcomes(*arguments, **options)[:, :, 0].astype(float))
