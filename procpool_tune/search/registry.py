"""Searchers by name. Each library is imported only when it is asked for."""

from importlib import import_module
from typing import Any

from .base import Searcher

_RANDOM = ("random", "independent")
_HOMES = {
    "tpe": (".tpe", "TpeSearcher"),
    "hyperopt": (".hyperopt_tpe", "HyperoptSearcher"),
    "cmaes": (".evolution", "CmaEsSearcher"),
    "nsga2": (".evolution", "Nsga2Searcher"),
}


def searcher_for(search: Any) -> Searcher | None:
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
    searcher: Searcher = getattr(import_module(module, __package__), name)()
    return searcher
