"""`search="auto"`: the Gaussian process while it is cheap beside the trials, and then TPE."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..model.objective import Observation
from ..space.space import Params, Space
from .base import Repeatable
from .gp.searcher import GpSearcher
from .tpe import TpeSearcher

_MOST_DIMENSIONS, _MOST_OBJECTIVES = 50, 4
_GP_TRIALS = 250
_LARGE_BUDGET, _GP_TRIALS_IN_A_LARGE_BUDGET = 2_000, 100
"""Trials that can be had by the thousand are too short to wait for."""


class AutoSearcher(Repeatable):
    def __init__(self, guesses: Sequence[Params] = (), trials: float = math.inf) -> None:
        self._gp, self._tpe = GpSearcher(guesses), TpeSearcher()
        is_large = _LARGE_BUDGET <= trials < math.inf
        self._most_for_gp = _GP_TRIALS_IN_A_LARGE_BUDGET if is_large else _GP_TRIALS

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        suits_gp = len(space.dimensions) <= _MOST_DIMENSIONS and objectives <= _MOST_OBJECTIVES
        self._gp_until = self._most_for_gp if suits_gp else 0
        self._tpe.setup(space, objectives, seed)
        if suits_gp:
            self._gp.setup(space, objectives, seed)

    def restrict(self, allows: Callable[[Mapping[str, Any]], bool]) -> None:
        self._gp.restrict(allows)

    def ask(self, trial_id: int, fixed: Mapping[str, Any]) -> Params:
        return (self._gp if trial_id < self._gp_until else self._tpe).ask(trial_id, fixed)

    def tell_progress(self, observation: Observation) -> None:
        if max(observation.trial_id, 0) < self._gp_until:
            self._gp.tell_progress(observation)

    def tell(self, observation: Observation) -> None:
        if max(observation.trial_id, 0) < self._gp_until:
            self._gp.tell(observation)
        self._tpe.tell(observation)
