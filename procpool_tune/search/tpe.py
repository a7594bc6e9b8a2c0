"""rustuna's TPE, with what it lacks added: trials in flight, failures, and a bounded cost."""

import heapq
import random
from collections.abc import Mapping
from typing import Any

import rustuna

from ..model.objective import Observation
from ..space.space import Params, Space
from .base import Repeatable, rankable_losses, worst_losses
from .studies import Axes

_RANDOM_TRIALS = 5
_MOST_MODELLED = 1_000
_BEST_KEPT = 200
_EXACT_UNTIL = 200
_RELATED_UNTIL = 25
"""Another space's losses may be lower, and would then stay the best for ever."""


class TpeSearcher(Repeatable):
    """A trial in flight counts as the worst, which steers the next suggestion elsewhere.

    A study cannot take such a guess back, so it is built anew once enough of them are stale.
    """

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        self._space = space
        self._objectives = objectives
        self._axes = Axes(space, rustuna)
        self._dice = random.Random(seed)
        self._finished: list[tuple[list[float], Any]] = []
        self._related: list[Any] = []
        self._in_flight: dict[int, Params] = {}
        self._leaders: list[int] = []
        self._ranked = 0
        self._build()

    def ask(self, trial_id: int, fixed: Mapping[str, Any]) -> Params:
        self._in_flight.pop(trial_id, None)
        if len(self._finished) < _EXACT_UNTIL or self._asked > self._modelled / 16:
            self._build()
        for other in self._in_flight.keys() - self._guessed:
            guess = worst_losses(self._objectives)
            self._study.add_trial(self._axes.finished_trial(self._in_flight[other], values=guess))
            self._guessed.add(other)
        self._asked += 1
        trial = self._study.ask()
        params = self._space.draw(lambda name, _: self._axes[name].suggest(trial, name), fixed)
        self._in_flight[trial_id] = params
        return params

    def tell(self, observation: Observation) -> None:
        self._in_flight.pop(observation.trial_id, None)
        losses = rankable_losses(observation, self._objectives)
        record = self._axes.finished_trial(observation.params, values=losses)
        if observation.is_related:
            return self._related.append(record)
        self._finished.append((losses, record))
        self._study.add_trial(record)

    def _build(self) -> None:
        sampler = rustuna.samplers.TPESampler(
            seed=self._dice.getrandbits(32), n_startup_trials=_RANDOM_TRIALS + len(self._in_flight)
        )
        directions: Any = ["minimize"] * self._objectives
        self._study = rustuna.create_study(sampler=sampler, directions=directions)
        for record in self._related if len(self._finished) < _RELATED_UNTIL else ():
            self._study.add_trial(record)
        chosen = self._worth_modelling()
        for index in chosen:
            self._study.add_trial(self._finished[index][1])
        self._modelled, self._asked = len(chosen), 0
        self._guessed: set[int] = set()

    def _worth_modelling(self) -> list[int]:
        """TPE's good set is its best 25. The rest only form a density, which a sample keeps."""
        everything = range(len(self._finished))
        if len(everything) <= _MOST_MODELLED:
            return list(everything)
        if self._objectives == 1:
            best = heapq.nsmallest(_BEST_KEPT, everything, key=lambda n: self._finished[n][0])
        else:
            best = self._least_dominated()
        return sorted({*best, *self._dice.sample(everything, _MOST_MODELLED - _BEST_KEPT)})

    def _least_dominated(self) -> list[int]:
        """Among those that were so last time and the results since, to keep the cost flat."""
        import numpy as np

        best = self._leaders
        for first in range(self._ranked, len(self._finished), _BEST_KEPT):
            rivals = [*best, *range(first, min(first + _BEST_KEPT, len(self._finished)))]
            self._dice.shuffle(rivals)
            losses = np.array([self._finished[n][0] for n in rivals])
            is_no_worse = (losses[:, None] <= losses).all(2)
            beaten_by = (is_no_worse & ~is_no_worse.T).sum(0)
            best = [rivals[n] for n in beaten_by.argsort(kind="stable")[:_BEST_KEPT]]
        self._leaders, self._ranked = best, len(self._finished)
        return best
