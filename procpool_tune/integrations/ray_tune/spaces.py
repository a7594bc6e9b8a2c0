"""Ray's distributions, and the translation of a Ray space into one for `procpool_tune.run`.

Ray's functions have the same names as ours, but three meanings differ. A grid is a plain dict,
`{"grid_search": [...]}`. A quantised distribution is drawn and then rounded, so its two end values
are half as likely as the others. And a grid is ordered by the names of its keys.
"""

import inspect
import math
import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import procpool_tune as pt

from ...search import hyperopt_spaces
from ...space.distributions import Distribution
from ...space.space import Config, Point, Space
from .trials import KeyOrder

_ROUNDED_KINDS = {
    "quniform": "rounded_uniform",
    "qloguniform": "rounded_loguniform",
    "qrandint": "rounded_uniform_whole",
    "qlograndint": "rounded_loguniform_whole",
}


class Domain(Distribution):
    """A distribution with the attributes and the `sample` method that Ray's have."""

    lower = property(lambda self: self.arguments[0])
    upper = property(lambda self: self.arguments[1])
    categories = property(lambda self: list(self.arguments[0]))

    def sample(self, config: object = None, size: int = 1) -> Any:
        """Draws a value with the global `random`, or a list of values if `size` is above 1."""
        space = Space.of({"value": translate_space(self)})
        points = (space.draw(lambda _, shape: shape.at(random.random()), {}) for _ in range(size))
        values = [space.config(Point(params, {}))["value"] for params in points]
        return values if size > 1 else values[0]


def _returning_domain(make: Callable[..., Distribution]) -> Callable[..., Domain]:
    def domain(*arguments: object, base: float | None = None, **named: object) -> Domain:
        # The base of the logarithm makes no difference to the distribution. It is dropped whether
        # it comes by name or as the last argument.
        made = make(*arguments[: len(inspect.signature(make).parameters)], **named)
        return Domain(made.kind, *made.arguments)

    return domain


uniform = _returning_domain(pt.uniform)
quniform = _returning_domain(pt.quniform)
loguniform = _returning_domain(pt.loguniform)
qloguniform = _returning_domain(pt.qloguniform)
randint = _returning_domain(pt.randint)
qrandint = _returning_domain(pt.qrandint)
lograndint = _returning_domain(pt.lograndint)
qlograndint = _returning_domain(pt.qlograndint)
randn = _returning_domain(pt.randn)
qrandn = _returning_domain(pt.qrandn)
choice = _returning_domain(pt.choice)
sample_from = pt.sample_from


def grid_search(values: Iterable[object]) -> dict[str, Iterable[object]]:
    return {"grid_search": values}


def translate_space(entry: object) -> object:
    """Replaces Ray's grids and quantised distributions, and hyperopt's expressions, with ours."""
    if type(entry) is dict and entry.keys() == {"grid_search"}:
        return pt.grid_search([translate_space(option) for option in entry["grid_search"]])
    if isinstance(entry, Domain) and entry.kind == "choice":
        return Domain("choice", translate_space(entry.arguments[0]))
    if isinstance(entry, Domain) and entry.kind in _ROUNDED_KINDS and entry.arguments[2] != 1:
        low, high, step = entry.arguments
        ends = math.ceil(low / step - 1e-9) * step, math.floor(high / step + 1e-9) * step
        return Distribution(_ROUNDED_KINDS[entry.kind], *ends, step) if ends[0] < ends[1] else entry
    if type(entry) is dict:
        return {key: translate_space(value) for key, value in entry.items()}
    if type(entry) is list or type(entry) is tuple:
        return type(entry)(map(translate_space, entry))
    return hyperopt_spaces.translate(entry)


def key_order(space: object) -> KeyOrder:
    return {key: key_order(entry) for key, entry in space.items()} if type(space) is dict else None


def in_ray_grid_order(space: object) -> object:
    """Reorders the keys of each dict that holds a grid, so that trials come in Ray's order.

    In Ray the alphabetically first key varies fastest, and here the last key does.
    `Naming.in_written_order` gives each config its original order again.
    """
    if type(space) is not dict or not _has_grid(space):
        return space
    return {key: in_ray_grid_order(space[key]) for key in sorted(space, key=str, reverse=True)}


def _has_grid(entry: object) -> bool:
    if type(entry) is dict:
        return any(map(_has_grid, entry.values()))
    return isinstance(entry, Distribution) and entry.kind == "grid_search"


def merge(base: object, added: object) -> object:
    """Returns one space with the entries of both. If both have an entry, `added` wins.

    If `added` is a choice among subspaces, each of them gets the entries of `base`.
    """
    if not isinstance(base, dict):
        return added
    if base and isinstance(added, Distribution) and added.kind == "choice":
        options, *weights = added.arguments
        return Distribution("choice", [merge(base, o) for o in options], *weights, name=added.name)
    if not isinstance(added, dict):
        return added
    return {**base, **{key: merge(base.get(key), value) for key, value in added.items()}}


def points_by_value(points: list[Config], space: object) -> list[Config]:
    """Rewrites the `points_to_evaluate` of an old script for hyperopt as ordinary configs.

    Such a script uses hyperopt's labels as keys, and gives each choice by its index. A small
    integer could be either an index or a value. If any is a valid index and not also an option, the
    whole list is read as indices.
    """
    has_clear_index = False

    def convert(point: object, entry: object, by_index: bool) -> Any:
        nonlocal has_clear_index
        if isinstance(point, Mapping) and isinstance(entry, dict):
            keys = {e.name: key for key, e in entry.items() if isinstance(e, Distribution)}
            named = {key if key in entry else keys.get(key, key): v for key, v in point.items()}
            return {key: convert(value, entry.get(key), by_index) for key, value in named.items()}
        if isinstance(entry, Distribution) and entry.kind == "choice" and type(point) is int:
            options = list(entry.arguments[0])
            if point in range(len(options)):
                has_clear_index |= point not in options
                return options[point] if by_index else point
        return point

    as_values = [convert(point, space, False) for point in points]
    return [convert(point, space, True) for point in points] if has_clear_index else as_values
