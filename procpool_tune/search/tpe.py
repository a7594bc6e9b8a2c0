"""The tree-structured Parzen estimator (TPE; Bergstra et al., 2011), on rustuna's sampler.

TPE splits the results into the good ones and the rest, fits a density to each group, and suggests
the point at which the first is highest relative to the second. It takes any space and is quick,
which makes it the searcher for thousands of short trials. This module adds three things that
rustuna's sampler lacks:

- Trials in flight count as the worst result (the constant liar), which steers parallel suggestions
  apart. A study cannot take such a guess back, so the study is rebuilt once enough guesses are
  stale.
- Failures, early stops and broken constraints are ranked by `rankable_losses`.
- The cost is bounded. Past 1,000 results, the study holds the best 200 and a sample of the rest.
"""

import heapq
import random
from collections.abc import Mapping
from typing import Literal, cast

import rustuna
from rustuna.trial import PersistedTrial

from ..model.objective import Observation
from ..space.space import Params, Space
from .base import ReplayableSearcher, rankable_losses, worst_losses
from .optuna_api import Axes

_RANDOM_TRIALS = 5
_MOST_MODELLED = 1_000
_BEST_KEPT = 200
_EXACT_UNTIL = 200
"""Until there are this many results, the study is rebuilt for every suggestion."""
_RELATED_UNTIL = 25
"""Results from an earlier sweep with another space are dropped once this sweep has this many.

That space's losses may be lower, and would otherwise stay the best for ever.
"""


class TpeSearcher(ReplayableSearcher):
    """Searches with TPE, for `search="tpe"` and for the later trials of `search="auto"`."""

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        self._space = space
        self._objectives = objectives
        self._axes = Axes(space, rustuna)
        self._rng = random.Random(seed)
        self._finished: list[tuple[list[float], PersistedTrial]] = []
        self._related: list[PersistedTrial] = []
        self._in_flight: dict[int, Params] = {}
        self._leaders: list[int] = []
        """The indices that `_least_dominated` last chose, out of the first `_ranked` results."""
        self._ranked = 0
        self._rebuild_study()

    def ask(self, trial_id: int, fixed: Mapping[str, float]) -> Params:
        self._in_flight.pop(trial_id, None)
        if len(self._finished) < _EXACT_UNTIL or self._asked > self._modelled / 16:
            self._rebuild_study()
        for other in self._in_flight.keys() - self._guessed:
            guess = worst_losses(self._objectives)
            self._study.add_trial(self._finished_trial(self._in_flight[other], guess))
            self._guessed.add(other)
        self._asked += 1
        trial = self._study.ask()
        params = self._space.draw(lambda name, _: self._axes[name].suggest(trial, name), fixed)
        self._in_flight[trial_id] = params
        return params

    def tell(self, observation: Observation) -> None:
        self._in_flight.pop(observation.trial_id, None)
        losses = rankable_losses(observation, self._objectives)
        record = self._finished_trial(observation.params, losses)
        if observation.is_related:
            return self._related.append(record)
        self._finished.append((losses, record))
        self._study.add_trial(record)

    def _finished_trial(self, params: Params, losses: list[float]) -> PersistedTrial:
        return cast(PersistedTrial, self._axes.finished_trial(params, values=losses))

    def _rebuild_study(self) -> None:
        """Start a new study from the results, with no guesses for trials in flight."""
        sampler = rustuna.samplers.TPESampler(
            seed=self._rng.getrandbits(32), n_startup_trials=_RANDOM_TRIALS + len(self._in_flight)
        )
        directions: list[Literal["minimize"]] = ["minimize"] * self._objectives
        self._study = rustuna.create_study(sampler=sampler, directions=directions)
        for record in self._related if len(self._finished) < _RELATED_UNTIL else ():
            self._study.add_trial(record)
        chosen = self._worth_modelling()
        for index in chosen:
            self._study.add_trial(self._finished[index][1])
        self._modelled, self._asked = len(chosen), 0
        self._guessed: set[int] = set()

    def _worth_modelling(self) -> list[int]:
        """Return the indices of the results that the study should hold.

        TPE's good group is its best 25, so the best must all be kept. The rest only form a density,
        which a sample preserves.
        """
        everything = range(len(self._finished))
        if len(everything) <= _MOST_MODELLED:
            return list(everything)
        if self._objectives == 1:
            best = heapq.nsmallest(_BEST_KEPT, everything, key=lambda n: self._finished[n][0])
        else:
            best = self._least_dominated()
        return sorted({*best, *self._rng.sample(everything, _MOST_MODELLED - _BEST_KEPT)})

    def _least_dominated(self) -> list[int]:
        """Return the indices of the results that the fewest others dominate.

        To keep the cost flat, only the last call's choice and the results since then are compared.
        """
        import numpy as np

        best = self._leaders
        for first in range(self._ranked, len(self._finished), _BEST_KEPT):
            candidates = [*best, *range(first, min(first + _BEST_KEPT, len(self._finished)))]
            self._rng.shuffle(candidates)
            losses = np.array([self._finished[n][0] for n in candidates])
            is_no_worse = (losses[:, None] <= losses).all(2)
            beaten_by = (is_no_worse & ~is_no_worse.T).sum(0)
            best = [candidates[n] for n in beaten_by.argsort(kind="stable")[:_BEST_KEPT]]
        self._leaders, self._ranked = best, len(self._finished)
        return best
