"""Ray's distributions, which are ours with a `sample` method."""

import inspect
import math
import random
from collections.abc import Callable, Mapping
from typing import Any

import procpool_tune as pt

from ...search.hyperopt_spaces import translate
from ...space.distributions import Distribution
from ...space.space import Point, Space

_ROUNDED = {
    "quniform": "rounded_uniform",
    "qloguniform": "rounded_loguniform",
    "qrandint": "rounded_uniform_whole",
    "qlograndint": "rounded_loguniform_whole",
}
"""Ray draws and then rounds, so that the ends are half as likely."""


class Domain(Distribution):
    lower = property(lambda self: self.arguments[0])
    upper = property(lambda self: self.arguments[1])
    categories = property(lambda self: list(self.arguments[0]))

    def sample(self, config: Any = None, size: int = 1) -> Any:
        space = Space.of({"value": ours(self)})
        points = (space.draw(lambda _, shape: shape.at(random.random()), {}) for _ in range(size))
        values = [space.config(Point(params, {}))["value"] for params in points]
        return values if size > 1 else values[0]


def _domain(make: Callable[..., Distribution]) -> Callable[..., Domain]:
    def domain(*arguments: Any, base: float | None = None, **named: Any) -> Domain:
        # The base of the logarithm makes no difference to the distribution.
        ours = make(*arguments[: len(inspect.signature(make).parameters)], **named)
        return Domain(ours.kind, *ours.arguments)

    return domain


uniform, quniform = _domain(pt.uniform), _domain(pt.quniform)
loguniform, qloguniform = _domain(pt.loguniform), _domain(pt.qloguniform)
randint, qrandint = _domain(pt.randint), _domain(pt.qrandint)
lograndint, qlograndint = _domain(pt.lograndint), _domain(pt.qlograndint)
randn, qrandn, choice = _domain(pt.randn), _domain(pt.qrandn), _domain(pt.choice)
sample_from = pt.sample_from


def grid_search(values: Any) -> dict[str, Any]:
    return {"grid_search": values}


def ours(entry: Any) -> Any:
    """A space in which Ray's grids, and hyperopt's expressions, are our distributions."""
    if type(entry) is dict and entry.keys() == {"grid_search"}:
        return pt.grid_search([ours(option) for option in entry["grid_search"]])
    if isinstance(entry, Domain) and entry.kind == "choice":
        return Domain("choice", ours(entry.arguments[0]))
    if isinstance(entry, Domain) and entry.kind in _ROUNDED and entry.arguments[2] != 1:
        low, high, step = entry.arguments
        ends = math.ceil(low / step - 1e-9) * step, math.floor(high / step + 1e-9) * step
        return Distribution(_ROUNDED[entry.kind], *ends, step) if ends[0] < ends[1] else entry
    if type(entry) is dict:
        return {key: ours(value) for key, value in entry.items()}
    return type(entry)(map(ours, entry)) if type(entry) in (list, tuple) else translate(entry)


def keys_of(space: Any) -> Any:
    return {key: keys_of(entry) for key, entry in space.items()} if type(space) is dict else None


def in_ray_grid_order(space: Any) -> Any:
    """In Ray the alphabetically first key varies fastest, and here the last one does."""
    if type(space) is not dict or not _has_grid(space):
        return space
    return {key: in_ray_grid_order(space[key]) for key in sorted(space, key=str, reverse=True)}


def _has_grid(entry: Any) -> bool:
    if type(entry) is dict:
        return any(map(_has_grid, entry.values()))
    return isinstance(entry, Distribution) and entry.kind == "grid_search"


def merged(base: Any, added: Any) -> Any:
    if (
        isinstance(added, Distribution)
        and added.kind == "choice"
        and isinstance(base, dict)
        and base
    ):
        options, *weights = added.arguments
        return Distribution("choice", [merged(base, o) for o in options], *weights, name=added.name)
    if not (isinstance(base, dict) and isinstance(added, dict)):
        return added
    return {**base, **{key: merged(base.get(key), value) for key, value in added.items()}}


def by_value(points: list[Any], space: Any) -> list[Any]:
    """Old scripts name hyperopt's labels, and give each choice by its index.

    One index that is not also an option shows that the whole list is written that way.
    """
    only_an_index = False

    def convert(point: Any, entry: Any, by_index: bool) -> Any:
        nonlocal only_an_index
        if isinstance(point, Mapping) and isinstance(entry, dict):
            keys = {e.name: key for key, e in entry.items() if isinstance(e, Distribution)}
            named = {key if key in entry else keys.get(key, key): v for key, v in point.items()}
            return {key: convert(value, entry.get(key), by_index) for key, value in named.items()}
        if isinstance(entry, Distribution) and entry.kind == "choice" and type(point) is int:
            options = list(entry.arguments[0])
            if point in range(len(options)):
                only_an_index |= point not in options
                return options[point] if by_index else point
        return point

    as_given = [convert(point, space, False) for point in points]
    return [convert(point, space, True) for point in points] if only_an_index else as_given
