"""Searchers by name. Each library is imported only when it is asked for."""

import math
from importlib import import_module
from typing import Any

from .base import Searcher
from .plan import Plan

_RANDOM = ("random", "independent")
_HOMES = {
    "auto": (".auto", "AutoSearcher"),
    "gp": (".gp.searcher", "GpSearcher"),
    "tpe": (".tpe", "TpeSearcher"),
    "hyperopt": (".hyperopt", "HyperoptSearcher"),
    "cmaes": (".evolution", "CmaEsSearcher"),
    "nsga2": (".evolution", "Nsga2Searcher"),
}


def searcher_for(search: Any, plan: Plan | None = None) -> Searcher | None:
    """None stands for random search."""
    if isinstance(search, Searcher):
        return search
    if not isinstance(search, str):
        raise TypeError(
            f"search must be a name or a Searcher instance, not {search!r}; "
            "wrap an Optuna sampler in OptunaSearcher"
        )
    if search in _RANDOM:
        return None
    if search not in _HOMES:
        names = ", ".join(map(repr, [*_RANDOM, *_HOMES]))
        raise ValueError(f"search={search!r} is unknown; choose from {names}")
    module, name = _HOMES[search]
    guesses = [point.params for point in plan.points] if plan else []
    arguments = {"gp": (guesses,), "auto": (guesses, plan.total if plan else math.inf)}
    kind = getattr(import_module(module, __package__), name)
    searcher: Searcher = kind(*arguments.get(search, ()))
    return searcher
