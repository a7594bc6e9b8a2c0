"""Finds distributions in places where nothing would draw them."""

import functools
import gc
import sys
import types
from collections.abc import Iterator
from typing import Any

from .distributions import Distribution
from .values import SCALARS

_OTHER_LIBRARIES = (
    "ray.tune.search",
    "optuna.distributions",
    "skopt.space",
    "ConfigSpace.hyperparameters",
    "flaml.tune.sample",
    "nevergrad.parametrization",
)
_NOT_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType, types.FrameType)
_DEEPEST, _DEEPEST_FOR_OTHERS, _MOST_LOOKED_AT = 10, 3, 200_000


def _loaded_logger_class() -> Any:
    # Workers import this module, and with `logging` loaded each fork of theirs is slower.
    return getattr(sys.modules.get("logging"), "Logger", ())


def is_another_library_s(value: Any) -> bool:
    # Ray's `grid_search` gives such a dict.
    is_grid = type(value) is dict and len(value) == 1 and type(value.get("grid_search")) is list
    return is_grid or str(type(value).__module__).startswith(_OTHER_LIBRARIES)


def is_drawn_by_us(value: Any) -> bool:
    kind = type(value)
    return kind is Distribution or str(kind.__module__).startswith("hyperopt.pyll")


def find_undrawn(value: Any) -> Any:
    """A distribution that is, or is somewhere inside, this value. None if there is none."""
    for item, depth in _contents(value):
        # Deep inside another library's object, such as a study, its own are at home.
        if is_drawn_by_us(item) or (depth <= _DEEPEST_FOR_OTHERS and is_another_library_s(item)):
            return item
    return None


def refuse_undrawn(value: Any, where: str, error: type[Exception] = TypeError) -> None:
    if (found := find_undrawn(value)) is not None:
        inside = "here" if found is value else f"inside a {type(value).__name__}"
        raise error(
            f"{where}: a distribution {inside} would not be drawn; put one of procpool_tune's in "
            "a dict or a list of the space, and build the object in the function"
        )


def holds_scipy_s(value: Any) -> bool:
    """Whether it is, or lists, one of SciPy's distributions. That may be meant as a constant."""
    items = value[:1_000] if type(value) in (list, tuple) else [value]
    kinds = [type(item) for item in items]
    return any(
        str(kind.__module__).startswith("scipy.stats")
        and (hasattr(kind, "rvs") or hasattr(kind, "sample"))
        for kind in kinds
    )


def bound_arguments(fn: Any) -> list[tuple[str, Any]]:
    """Those that `with_parameters` or `functools.partial` gave it."""
    if not isinstance(fn, functools.partial):
        return []
    return [(repr(name), value) for name, value in (*enumerate(fn.args), *fn.keywords.items())]


def _contents(value: Any) -> Iterator[tuple[Any, int]]:
    seen: dict[int, Any] = {}
    level = [value]
    for depth in range(_DEEPEST):
        below: list[Any] = []
        for item in level:
            kind = type(item)
            if (
                kind in SCALARS
                or id(item) in seen
                or issubclass(kind, (*_NOT_DATA, _loaded_logger_class()))
            ):
                continue
            seen[id(item)] = item
            yield item, depth
            if len(seen) + len(below) < _MOST_LOOKED_AT:
                # The collector does not see into numpy's arrays.
                is_array = kind.__name__ == "ndarray" and item.dtype == object
                below += list(item.flat[:_MOST_LOOKED_AT]) if is_array else gc.get_referents(item)
        level = below[:_MOST_LOOKED_AT]
