"""Puts a space in the order of a stored one, since grid cells and draws follow that order.

Checks the space that a user wrote, and turns it into the description that the journal holds.

Finds distributions in places where nothing would draw them.
"""

import functools
import gc
import math
import numbers
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .. import limits
from .dimensions import multiple
from .distributions import Distribution
from .values import SCALARS, encode, is_plain, label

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

Description = dict[str, Any]


def _loaded_logger_class() -> Any:
    # Workers import this module, and with `logging` loaded each fork of theirs is slower.
    return getattr(sys.modules.get("logging"), "Logger", ())


def is_foreign_distribution(value: Any) -> bool:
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
        if is_drawn_by_us(item) or (depth <= _DEEPEST_FOR_OTHERS and is_foreign_distribution(item)):
            return item
    return None


def refuse_undrawn(value: Any, where: str, error: type[Exception] = TypeError) -> None:
    if (found := find_undrawn(value)) is not None:
        inside = "here" if found is value else f"inside a {type(value).__name__}"
        raise error(
            f"{where}: a distribution {inside} would not be drawn; put one of procpool_tune's in "
            "a dict or a list of the space, and build the object in the function"
        )


def has_scipy_distribution(value: Any) -> bool:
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


class Describer:
    """Walks a space once. What JSON cannot hold is set aside, and referred to by index."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.functions: list[Callable[..., Any]] = []
        self._nodes = 0

    def describe(self, entry: Any, where: str = "space", depth: int = 0) -> Description:
        self._nodes += 1
        if self._nodes > limits.SPACE_NODES:
            raise ValueError(
                f"{where}: the space has more than {limits.SPACE_NODES:,} entries; use a numeric "
                "range in place of a long choice, and with_parameters for data"
            )
        if depth > limits.NESTING:
            raise ValueError(
                f"{where}: nested more than {limits.NESTING} levels deep, or contains itself"
            )
        if isinstance(entry, Distribution):
            node = self._distribution(entry, where, depth)
            return {**node, "name": entry.name} if entry.name else node
        if is_foreign_distribution(entry) and depth:
            name = "{'grid_search': ...}" if type(entry) is dict else type(entry).__name__
            raise TypeError(
                f"{where}: {name} is another library's distribution; write it "
                "with procpool_tune.uniform, choice and their kin"
            )
        if isinstance(entry, Mapping) and (depth == 0 or varies(entry) or _is_section(entry)):
            return self._dict(entry, where, depth)
        if isinstance(entry, list | tuple) and varies(entry):
            items = [self.describe(v, f"{where}[{i}]", depth + 1) for i, v in enumerate(entry)]
            return {"kind": "list" if isinstance(entry, list) else "tuple", "items": items}
        refuse_undrawn(entry, where)
        try:
            if is_plain(entry):
                return {"kind": "constant", "value": encode(entry, depth=depth)}
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
        self.objects.append(entry)
        return {"kind": "object", "index": len(self.objects) - 1, "label": str(label(entry))}

    def _dict(self, entry: Mapping[Any, Any], where: str, depth: int) -> Description:
        items = []
        for key, value in entry.items():
            if not is_plain(key):
                raise TypeError(f"{where}: the key {key!r} must be a string, number or tuple")
            items.append([encode(key), self.describe(value, f"{where}[{key!r}]", depth + 1)])
        return {"kind": "dict", "items": items}

    def _distribution(self, entry: Distribution, where: str, depth: int) -> Description:
        if entry.kind in ("choice", "grid_search"):
            given, *weights = entry.arguments
            options = [
                self.describe(option, f"{where}[{index}]", depth + 1)
                for index, option in enumerate(_options(given, f"{where}: {entry.kind}"))
            ]
            node: Description = {
                "kind": "choice" if entry.kind == "choice" else "grid",
                "options": options,
            }
            return {**node, "weights": weights[0]} if weights else node
        if entry.kind == "sample_from":
            function, *inputs = entry.arguments
            if not callable(function):
                raise TypeError(f"{where}: sample_from needs a function, not {function!r}")
            self.functions.append(function)
            node = {"kind": "computed", "index": len(self.functions) - 1}
            return {**node, "inputs": self._dict(inputs[0], where, depth)} if inputs else node
        try:
            if entry.kind.startswith("rounded_"):
                return _rounded(entry)
            return _normal(entry) if "randn" in entry.kind else _range(entry)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{where}: {entry!r}: {error}") from None


def _is_section(entry: Mapping[Any, Any]) -> bool:
    """Whether a dict reads as a group of settings, as opposed to data such as a vocabulary."""
    return type(entry) is dict and len(entry) <= 1_000 and all(map(is_plain, entry))


def varies(entry: Any) -> bool:
    seen = set()
    waiting = [entry]
    while waiting:
        item = waiting.pop()
        if isinstance(item, Distribution):
            return True
        if isinstance(item, dict | list | tuple) and id(item) not in seen:
            seen.add(id(item))
            waiting += item.values() if isinstance(item, dict) else item
    return False


def _options(given: Any, what: str) -> Iterable[Any]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise TypeError(f"{what} takes a list of options, not {given!r}")
    if isinstance(given, set | frozenset):
        # The order of a set changes between processes, and options are stored by index.
        given = sorted(given, key=label)
    empty = True
    for option in given:
        empty = False
        yield option
    if empty:
        raise ValueError(f"{what} is empty; give it at least one option")


def _numbers(entry: Distribution, whole: bool) -> list[Any]:
    for value in entry.arguments:
        if not isinstance(value, numbers.Real) or isinstance(value, bool):
            raise TypeError(f"{value!r} is not a number")
        if not math.isfinite(value):
            raise ValueError("every argument must be finite")
        if whole and value != math.floor(value):
            raise ValueError(f"{value!r} is not a whole number; use uniform for floats")
    values = [int(value) if whole else float(value) for value in entry.arguments]
    if len(values) == 3 and values[2] <= 0:
        raise ValueError("q must be above 0")
    return values if len(values) == 3 else [*values, None]


def _as_given(step: Any, entry: Distribution) -> Any:
    """In a sweep file, a whole `q` gives integers."""
    return int(step) if entry.kind.endswith("_whole") else step


def _normal(entry: Distribution) -> Description:
    mean, sd, step = _numbers(entry, whole=False)
    step = _as_given(step, entry)
    if sd <= 0:
        raise ValueError("sd must be above 0")
    return {"kind": "normal", "mean": mean, "sd": sd, "log": "log" in entry.kind, "step": step}


def _range(entry: Distribution) -> Description:
    whole, log = entry.kind.endswith("int"), "log" in entry.kind
    low, high, step = _numbers(entry, whole)
    if log and min(low, high) <= 0:
        raise ValueError("both bounds must be above 0; give the values, not their logarithms")
    if low > high:
        raise ValueError("the lower bound is above the upper one; swap them")
    if whole and (step is None or (step == 1 and not log)):
        if low == high:
            raise ValueError("the upper bound is excluded, so there is no value; raise it")
        high, step = high - 1, 1
    elif step is not None:
        first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
        first = max(first, 1) if log else first
        if first > last:
            raise ValueError("no multiple of q lies between the bounds; use a smaller q")
        low, high = multiple(first, step), multiple(last, step)
    return {"kind": "range", "low": low, "high": high, "log": log, "step": step}


def _rounded(entry: Distribution) -> Description:
    """As hyperopt's are: drawn between the bounds, and then rounded, perhaps out of them."""
    log = "log" in entry.kind
    low, high, step = _numbers(entry, whole=False)
    step = _as_given(step, entry)
    _range(Distribution("loguniform" if log else "uniform", low, high))
    first = math.floor(low / step + 0.5)
    last = max(math.ceil(high / step - 0.5), first)
    bounds = {"low": multiple(first, step), "high": multiple(last, step)}
    drawn = [low, high, log]
    return {"kind": "range", **bounds, "log": log and first > 0, "step": step, "drawn": drawn}


def with_even_ends(rounded: Description) -> Description | None:
    """How a sweep that was stored without `drawn` describes the same hyperopt expression."""
    low, high, log = rounded["drawn"]
    try:
        return _range(
            Distribution("qloguniform" if log else "quniform", low, high, rounded["step"])
        )
    except ValueError:
        return None


def aligned(new: Description, stored: Description) -> Description:
    """`new`, changed only in ways that its author would not count as a change."""
    kind = new["kind"]
    if kind != stored["kind"]:
        return new
    if kind == "dict":
        theirs = {repr(key): (place, item) for place, (key, item) in enumerate(stored["items"])}
        if theirs.keys() != {repr(key) for key, _ in new["items"]}:
            return new
        items = sorted(new["items"], key=lambda pair: theirs[repr(pair[0])][0])
        return {**new, "items": [[key, aligned(item, theirs[repr(key)][1])] for key, item in items]}
    for field in ("items", "options"):
        if field in new and len(new[field]) == len(stored[field]):
            return {**new, field: list(map(aligned, new[field], stored[field]))}
    if "inputs" in new and "inputs" in stored:
        return {**new, "inputs": aligned(new["inputs"], stored["inputs"])}
    if "drawn" in new and "drawn" not in stored:
        named = {"name": new["name"]} if "name" in new else {}
        if {**(with_even_ends(new) or {}), **named} == stored:
            return stored
    return new
