"""Searchers by name. Each library is imported only when it is asked for."""

from typing import Any

from .base import Searcher

NAMES = ("random", "tpe", "hyperopt", "cmaes", "nsga2")


def searcher_for(search: Any) -> Searcher | None:
    """None stands for random search."""
    if isinstance(search, Searcher):
        return search
    if not isinstance(search, str):
        raise TypeError(
            f"search must be a name or a Searcher instance, not {search!r}; "
            "wrap an Optuna sampler in OptunaSearcher"
        )
    if search not in NAMES:
        raise ValueError(f"search={search!r} is unknown; choose from {', '.join(map(repr, NAMES))}")
    if search == "random":
        return None
    from .hyperopt_tpe import HyperoptSearcher

    return HyperoptSearcher()
