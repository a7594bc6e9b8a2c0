"""Chooses a sweep's searcher: by its name, or by the size of the problem for `search="auto"`.

Every sweep imports this module, and the searchers' libraries are slow to import. So a searcher's
module is imported only when that searcher is asked for.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module

from ..model.objective import Observation
from ..space.space import Params, Space
from .base import ReplayableSearcher, Searcher
from .plan import Plan

_RANDOM_NAMES = ("random", "independent")
_CLASSES = {
    "auto": (".registry", "AutoSearcher"),
    "gp": (".gp.searcher", "GpSearcher"),
    "tpe": (".tpe", "TpeSearcher"),
    "hyperopt": (".hyperopt", "HyperoptSearcher"),
    "cmaes": (".evolution", "CmaEsSearcher"),
    "nsga2": (".evolution", "Nsga2Searcher"),
}
"""The module and the class for each name that `search` accepts."""

_GP_MAX_DIMENSIONS, _GP_MAX_OBJECTIVES = 50, 4
_GP_TRIALS = 250
_LARGE_BUDGET, _GP_TRIALS_IN_A_LARGE_BUDGET = 2_000, 100
"""Trials that a user can afford by the thousand are too short to wait for a Gaussian process."""


def searcher_for(search: object, plan: Plan | None = None) -> Searcher | None:
    """Return the searcher that the `search` argument stands for, or None for random search."""
    if isinstance(search, Searcher):
        return search
    if not isinstance(search, str):
        raise TypeError(
            f"search must be a name or a Searcher instance, not {search!r}; "
            "wrap an Optuna sampler in OptunaSearcher"
        )
    if search in _RANDOM_NAMES:
        return None
    if search not in _CLASSES:
        names = ", ".join(map(repr, [*_RANDOM_NAMES, *_CLASSES]))
        raise ValueError(f"search={search!r} is unknown; choose from {names}")
    module, name = _CLASSES[search]
    guesses = [point.params for point in plan.points] if plan else []
    arguments = {"gp": (guesses,), "auto": (guesses, plan.total if plan else math.inf)}
    kind = getattr(import_module(module, __package__), name)
    searcher: Searcher = kind(*arguments.get(search, ()))
    return searcher


class AutoSearcher(ReplayableSearcher):
    """Uses a Gaussian process for a sweep's first trials, and TPE after that.

    The Gaussian process needs fewer trials to find a good config, but its cost grows with the cube
    of the number of results. TPE is told every result from the start, so it is ready to take over.
    With many dimensions or objectives, TPE makes every suggestion.
    """

    def __init__(self, guesses: Sequence[Params] = (), trials: float = math.inf) -> None:
        from .gp.searcher import GpSearcher
        from .tpe import TpeSearcher

        self._gp, self._tpe = GpSearcher(guesses), TpeSearcher()
        is_large = _LARGE_BUDGET <= trials < math.inf
        self._gp_trials = _GP_TRIALS_IN_A_LARGE_BUDGET if is_large else _GP_TRIALS

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        suits_gp = len(space.dimensions) <= _GP_MAX_DIMENSIONS and objectives <= _GP_MAX_OBJECTIVES
        self._gp_until = self._gp_trials if suits_gp else 0
        self._tpe.setup(space, objectives, seed)
        if suits_gp:
            self._gp.setup(space, objectives, seed)

    def restrict(self, allows: Callable[[Mapping[str, float]], bool]) -> None:
        self._gp.restrict(allows)

    def ask(self, trial_id: int, fixed: Mapping[str, float]) -> Params:
        return (self._gp if trial_id < self._gp_until else self._tpe).ask(trial_id, fixed)

    def tell_trials_left(self, count: float) -> None:
        self._gp.tell_trials_left(count)

    def tell_progress(self, observation: Observation) -> None:
        # A result from an earlier sweep has a negative id, and counts as the first trial.
        if max(observation.trial_id, 0) < self._gp_until:
            self._gp.tell_progress(observation)

    def tell_pause(self, observation: Observation) -> None:
        if observation.trial_id < self._gp_until:
            self._gp.tell_pause(observation)

    def tell(self, observation: Observation) -> None:
        if max(observation.trial_id, 0) < self._gp_until:
            self._gp.tell(observation)
        self._tpe.tell(observation)
