"""Checks the space that a user wrote, and turns it into the description that the journal holds."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import limits
from .dimensions import multiple
from .distributions import Distribution
from .undrawn import is_another_library_s, refuse_undrawn
from .values import encode, is_plain, label

Description = dict[str, Any]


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
        if is_another_library_s(entry) and depth:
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
