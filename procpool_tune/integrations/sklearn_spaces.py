"""Turns scikit-learn's grids, and SciPy's distributions, into a space."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.model_selection import ParameterSampler

from ..space.distributions import Distribution


def is_a_grid(space: Any) -> bool:
    entries = (entry for part in _parts(space) for entry in part.values())
    return all(_is_list(entry) or getattr(entry, "kind", "") == "grid_search" for entry in entries)


def space_for(space: Any, is_grid: bool) -> Any:
    """In the order of scikit-learn's own grid."""
    kind = "grid_search" if is_grid else "choice"
    parts = [{name: _entry(part[name], kind) for name in sorted(part)} for part in _parts(space)]
    return parts[0] if len(parts) == 1 else Distribution(kind, parts)


def distinct_draws(space: Any, count: int, seed: int | None) -> Any:
    """From lists alone, `RandomizedSearchCV` draws no config twice."""
    return Distribution("grid_search", list(ParameterSampler(space, count, random_state=seed)))


def are_lists(space: Any) -> bool:
    return all(_is_list(entry) for part in _parts(space) for entry in part.values())


def _parts(space: Any) -> list[Mapping[str, Any]]:
    parts = list(space) if isinstance(space, list | tuple) else [space]
    if not parts or not all(isinstance(part, Mapping) for part in parts):
        raise TypeError(f"space must be a dict or a list of dicts, not {space!r:.100}")
    return parts


def _is_list(entry: Any) -> bool:
    return isinstance(entry, list | tuple | range | np.ndarray)


def _entry(entry: Any, kind: str) -> Any:
    if _is_list(entry):
        return Distribution(kind, entry.tolist() if isinstance(entry, np.ndarray) else list(entry))
    if not hasattr(entry, "ppf"):
        return entry
    name, (low, high) = getattr(getattr(entry, "dist", None), "name", ""), entry.support()
    if name == "randint":
        return Distribution("randint", int(low), int(high) + 1)
    is_log = name in ("loguniform", "reciprocal") and np.isclose(
        entry.median() ** 2 / (low * high), 1
    )
    if name == "uniform" or is_log:
        return Distribution("loguniform" if is_log else "uniform", float(low), float(high))
    # A searcher then learns where in the distribution to draw.
    position = {"position": Distribution("uniform", 1e-12, 1)}
    return Distribution("sample_from", functools.partial(_at, entry), position)


def _at(distribution: Any, inputs: Mapping[str, float]) -> float:
    value = float(distribution.ppf(inputs["position"]))
    return int(value) if hasattr(distribution, "pmf") else value
