"""Sweeps of public tasks for `claims`, and the truth about each task.

Every task is searched in the middle 70% of each of its ranges, so that the truth is known beyond
them too. Two parameters that do nothing are added. One trial in twenty fails at random, and in half
of the sweeps every trial fails that has a high value of one parameter. No processes are started:
the records that a sweep would write are applied to its state.
"""

import functools
import math
import random
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

import procpool_tune as pt
from procpool_tune.model.state import SweepState
from procpool_tune.model.trial import Trials
from procpool_tune.schedulers.base import SweepView
from procpool_tune.search.base import IntermediateResults, observe
from procpool_tune.space.space import Space

from . import real_tasks
from .real_runs import proposer

LOW, HIGH, CLIFF = 0.15, 0.85, 0.72
INERT = {"inert_number": pt.uniform(LOW, HIGH), "inert_choice": pt.choice(["a", "b", "c"])}
AT_RANDOM, TOO_HIGH = "OSError: at random", "ValueError: too high"
HEADER = {"metrics": ["loss"], "modes": ["min"], "step_by": None}


WITH_ASHA = " with ASHA"
SEARCHES = ("random", "random" + WITH_ASHA, "auto")


class Case(NamedTuple):
    """One sweep to run."""

    family: str
    task: str
    search: str
    seed: int


class Problem:
    """A task whose parameters are their positions in their full ranges, from 0 to 1."""

    def __init__(self, data, family, name, samples):
        self._data, self._family, self._name, self._samples = data, family, name, samples
        self.task = real_tasks.task(data, family, name)
        self._dimensions = Space.of(self.task.space).dimensions
        self.names = list(self._dimensions)
        self.space = Space.of({**dict.fromkeys(self.names, pt.uniform(LOW, HIGH)), **INERT})
        self._positions = np.random.default_rng(0).uniform(LOW, HIGH, (samples, len(self.names)))

    def config(self, positions):
        return {name: shape.at(positions[name]) for name, shape in self._dimensions.items()}

    def _final_losses(self, positions):
        configs = [self.config(dict(zip(self.names, row, strict=True))) for row in positions]
        if self._family == "lcbench":
            rows = [[real_tasks.EPOCHS[-1], *config.values()] for config in configs]
            return real_tasks.lcbench_outputs(self._data, self._name, rows)[1]
        return np.array([self.task.curve(config)[-1] for config in configs], float)

    @functools.cached_property
    def _losses(self):
        return self._final_losses(self._positions)

    @functools.cache  # noqa: B019
    def shares(self, scale):
        """Each parameter's share of the main effects on the final loss, or on its rank."""
        is_finite = np.isfinite(self._losses)
        losses, positions = self._losses[is_finite], self._positions[is_finite]
        # A few nearly diverged runs would otherwise be all of the variance.
        values = rankdata(losses) if scale == "rank" else losses.clip(max=np.quantile(losses, 0.95))
        bins = ((positions - LOW) / (HIGH - LOW) * 8).astype(int)
        effects = [
            np.var(np.bincount(column, values) / np.bincount(column).clip(1)) for column in bins.T
        ]
        shares = dict(zip(self.names, np.array(effects) / sum(effects), strict=True))
        return shares | dict.fromkeys(INERT, 0.0)

    @functools.cache  # noqa: B019
    def is_better_beyond(self, name, is_top):
        """Whether the best twentieth of configs is better just beyond that end of the range."""
        if name not in self.names:
            return False
        moved = self._positions.copy()
        moved[:, self.names.index(name)] = (1 + HIGH) / 2 if is_top else LOW / 2
        best = [
            np.sort(x)[: max(len(x) // 20, 1)] for x in (self._final_losses(moved), self._losses)
        ]
        return best[0].mean() < best[1].mean()

    def diverges_more(self, name, is_above, bound):
        """Whether configs on that side of a bound end with no finite loss clearly more often."""
        if name not in self.names:
            return False
        inside = (self._positions[:, self.names.index(name)] > bound) == is_above
        diverged = ~np.isfinite(self._losses)
        if inside.all() or not inside.any():
            return False
        return diverged[inside].mean() > 1.25 * diverged[~inside].mean()

    @functools.cached_property
    def first_step_correlation(self):
        """Spearman's correlation between the first loss of a curve and its last."""
        rows = (dict(zip(self.names, row, strict=True)) for row in self._positions[:300])
        ends = np.array([np.take(self.task.curve(self.config(row)), [0, -1]) for row in rows])
        return np.corrcoef(rankdata(ends[np.isfinite(ends).all(1)], axis=0).T)[0, 1]

    def cliff(self, seed):
        """The parameter whose high values fail in the sweep with this seed, if any."""
        return self.names[seed // 2 % len(self.names)] if seed % 2 else None


@functools.cache
def problem(data, family, name, samples):
    return Problem(data, family, name, samples)


def sweep(problem, case, trials, untrained=False):
    """Return the records of each trial. "auto" always runs under ASHA, if the task has curves.

    With `untrained`, each trial first reports a value that is only noise.
    """
    rng, cliff = random.Random(case.seed), problem.cliff(case.seed)
    state = SweepState(HEADER, problem.space)
    searcher = proposer(case.search.removesuffix(WITH_ASHA), problem.space, case.seed)
    views, asha, progress = Trials(state, None), pt.ASHA(), IntermediateResults(state.objective)
    asha.setup(SweepView(views, math.inf, problem.space, {"loss": "min"}, 0))
    has_asha = case.search != "random" or untrained
    by_trial = []

    def record(event, **fields):
        by_trial[-1].append({"event": event, "trial": len(by_trial) - 1, "time": 0, **fields})
        state.apply(by_trial[-1][-1])

    def train(trial):
        """Report a trial's curve, and return the fields of its `end` record."""
        if cliff and trial.params[cliff] > CLIFF:
            return {"status": "failed", "error": TOO_HIGH}
        if rng.random() < 0.05:
            return {"status": "failed", "error": AT_RANDOM}
        curve = list(map(float, problem.task.curve(problem.config(trial.params))))
        curve = [rng.gauss(1, 0.005), *curve] if untrained else curve
        for step, loss in enumerate(curve, 1):
            record("report", step=step, metrics={"loss": loss})
            if has_asha and step < len(curve):
                if asha.on_report(views[trial.id], state.objective.signed(loss)).value:
                    return {"status": "stopped", "cut_short": True}
                if told := progress.reported(trial):
                    searcher.tell(told, is_running=True)
        return {"status": "completed"}

    for number in range(trials):
        by_trial.append([])
        record("trial", seed=0, params=searcher.propose(number).params)
        record("end", duration=0, **train(state.trials[number]))
        searcher.tell(observe(state.trials[number], state.objective))
    return by_trial
