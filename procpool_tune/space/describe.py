"""Checks the space that a user wrote, and turns it into the description that the journal holds.

A description is a tree of JSON dicts, each with a `kind`:

    constant      a plain `value`
    object        the `index` and `label` of an object that JSON cannot hold
    range         `low`, `high`, `log`, `step`, and `drawn` if it is drawn and then rounded
    normal        `mean`, `sd`, `log` and `step`
    choice, grid  `options`, and perhaps `weights`
    computed      the `index` of a function, and perhaps its `inputs`
    dict          `items`, as pairs of a key and a description
    list, tuple   `items`

Only distributions inside dicts, lists and tuples are drawn. One that is anywhere else, such as in
an attribute of an object, would reach the trial as a constant, and the sweep would silently tune
nothing. So would another library's distribution. Such a distribution is called undrawn, and
`find_undrawn` searches for one so that it can be refused.

The order of a description's keys decides the order of the grid and of the random draws. When a
sweep is resumed or loaded, `aligned` therefore puts the new description in the stored order.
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

_FOREIGN_MODULES = (
    "ray.tune.search",
    "optuna.distributions",
    "skopt.space",
    "ConfigSpace.hyperparameters",
    "flaml.tune.sample",
    "nevergrad.parametrization",
)
"""The modules in which other tuning libraries define their distributions."""
_NOT_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType, types.FrameType)
"""The search does not enter objects of these types, which lead to the whole program."""
# These limits keep the search for undrawn distributions quick on large data.
_MAX_DEPTH, _MAX_FOREIGN_DEPTH, _MAX_OBJECTS = 10, 3, 200_000

Description = dict[str, Any]
"""One node of a description. The module's docstring lists the fields of each kind."""


def _loaded_logger_class() -> type | tuple[()]:
    """Returns `logging.Logger` if `logging` is imported, and otherwise a tuple of no classes."""
    # Workers import this module, and importing `logging` would make each of their forks slower.
    return getattr(sys.modules.get("logging"), "Logger", ())


def _is_foreign_distribution(value: object) -> bool:
    # Ray Tune's `grid_search` returns a plain dict of this form.
    is_grid = type(value) is dict and len(value) == 1 and type(value.get("grid_search")) is list
    return is_grid or str(type(value).__module__).startswith(_FOREIGN_MODULES)


def is_drawn_by_us(value: object) -> bool:
    """Returns whether a value is a distribution that `run` accepts: ours, or hyperopt's."""
    kind = type(value)
    return kind is Distribution or str(kind.__module__).startswith("hyperopt.pyll")


def find_undrawn(value: object) -> object:
    """Returns a distribution that is this value or lies somewhere inside it, or else None."""
    for item, depth in _reachable_objects(value):
        # Another library's object, such as an Optuna study, rightly holds that library's
        # distributions deep inside it.
        is_foreign = depth <= _MAX_FOREIGN_DEPTH and _is_foreign_distribution(item)
        if is_foreign or is_drawn_by_us(item):
            return item
    return None


def refuse_undrawn(value: object, where: str, error: type[Exception] = TypeError) -> None:
    """Raises `error` if the value holds a distribution. `where` names the value in the message."""
    if (found := find_undrawn(value)) is not None:
        inside = "here" if found is value else f"inside a {type(value).__name__}"
        raise error(
            f"{where}: a distribution {inside} would not be drawn; put one of procpool_tune's in "
            "a dict or a list of the space, and build the object in the function"
        )


def has_scipy_distribution(value: object) -> bool:
    """Returns whether a value is a SciPy distribution, or a list or tuple that holds one.

    `find_undrawn` ignores these, because the user may mean one as a constant.
    """
    items = value[:1_000] if type(value) is list or type(value) is tuple else [value]
    kinds = [type(item) for item in items]
    return any(
        str(kind.__module__).startswith("scipy.stats")
        and (hasattr(kind, "rvs") or hasattr(kind, "sample"))
        for kind in kinds
    )


def bound_arguments(fn: object) -> list[tuple[str, Any]]:
    """Returns the arguments that `with_parameters` or `functools.partial` bound to a function.

    Each comes with its keyword or position, as text for a message.
    """
    if not isinstance(fn, functools.partial):
        return []
    return [(repr(name), value) for name, value in (*enumerate(fn.args), *fn.keywords.items())]


def _reachable_objects(value: object) -> Iterator[tuple[object, int]]:
    """Yields the value and the objects that it refers to, breadth first, each with its depth."""
    # The objects are kept alive, so that no id is used again during the search.
    seen: dict[int, object] = {}
    level: list[Any] = [value]
    for depth in range(_MAX_DEPTH):
        below: list[object] = []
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
            if len(seen) + len(below) < _MAX_OBJECTS:
                # The garbage collector cannot see the objects in a numpy array.
                is_array = kind.__name__ == "ndarray" and item.dtype == object
                below += list(item.flat[:_MAX_OBJECTS]) if is_array else gc.get_referents(item)
        level = below[:_MAX_OBJECTS]


class Describer:
    """Turns one space into its description, and checks each entry on the way.

    JSON cannot hold objects or functions, so they are collected in `objects` and `functions`, and
    the description refers to them by index.
    """

    def __init__(self) -> None:
        self.objects: list[object] = []
        self.functions: list[Callable[..., object]] = []
        self._nodes = 0

    def describe(self, entry: object, where: str = "space", depth: int = 0) -> Description:
        """Returns the description of an entry. `where` is the entry's path, for error messages."""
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
        if _is_foreign_distribution(entry) and depth:
            name = "{'grid_search': ...}" if type(entry) is dict else type(entry).__name__
            raise TypeError(
                f"{where}: {name} is another library's distribution; write it with "
                "procpool_tune.uniform, choice and the like"
            )
        if isinstance(entry, Mapping) and (
            depth == 0 or _has_distribution(entry) or _is_section(entry)
        ):
            return self._dict(entry, where, depth)
        if isinstance(entry, list | tuple) and _has_distribution(entry):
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

    def _dict(self, entry: Mapping[object, object], where: str, depth: int) -> Description:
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


def _is_section(entry: Mapping[object, object]) -> bool:
    """Returns whether a dict looks like a group of settings, and not data such as a vocabulary."""
    return type(entry) is dict and len(entry) <= 1_000 and all(map(is_plain, entry))


def _has_distribution(entry: object) -> bool:
    """Returns whether an entry is a distribution, or has one in its dicts, lists and tuples."""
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


def _options(given: object, what: str) -> Iterable[object]:
    """Yields the options of a `choice` or a `grid_search`, in the same order in every process."""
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
    """Checks a numeric distribution's arguments, and returns them as three values.

    The first two are the bounds, or the mean and `sd`. The third is the step, or None.
    """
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


def _typed_step(step: float, entry: Distribution) -> float:
    """Returns the step as an `int` for a kind that ends with `_whole`, so that values are integers.

    Such kinds come from Ray Tune's integer distributions, and from sweep files with a whole `q`.
    """
    return int(step) if entry.kind.endswith("_whole") else step


def _normal(entry: Distribution) -> Description:
    mean, sd, step = _numbers(entry, whole=False)
    step = _typed_step(step, entry)
    if sd <= 0:
        raise ValueError("sd must be above 0")
    return {"kind": "normal", "mean": mean, "sd": sd, "log": "log" in entry.kind, "step": step}


def _range(entry: Distribution) -> Description:
    """Describes a uniform or log-uniform distribution. With a step, both bounds become values."""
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
    """Describes a distribution that is drawn between its bounds and then rounded, as in hyperopt.

    The rounding may take a value outside the bounds, so `low` and `high` are the extreme rounded
    values, and `drawn` keeps the bounds that were given.
    """
    log = "log" in entry.kind
    low, high, step = _numbers(entry, whole=False)
    step = _typed_step(step, entry)
    _range(Distribution("loguniform" if log else "uniform", low, high))
    first = math.floor(low / step + 0.5)
    last = max(math.ceil(high / step - 0.5), first)
    bounds = {"low": multiple(first, step), "high": multiple(last, step)}
    drawn = [low, high, log]
    return {"kind": "range", **bounds, "log": log and first > 0, "step": step, "drawn": drawn}


def _without_drawn(rounded: Description) -> Description | None:
    """Returns how a sweep that was stored without `drawn` describes the same hyperopt expression.

    Such a sweep has a plain range with a step. Returns None if the bounds give no such range.
    """
    low, high, log = rounded["drawn"]
    try:
        return _range(
            Distribution("qloguniform" if log else "quniform", low, high, rounded["step"])
        )
    except ValueError:
        return None


def aligned(new: Description, stored: Description) -> Description:
    """Returns `new`, made as much like `stored` as it can be without a change of meaning.

    The keys of each dict are put in the stored order. A rounded range takes its stored form if that
    differs only by the lack of `drawn`. Every real difference is kept.
    """
    kind = new["kind"]
    if kind != stored["kind"]:
        return new
    if kind == "dict":
        stored_items = {repr(key): (n, item) for n, (key, item) in enumerate(stored["items"])}
        if stored_items.keys() != {repr(key) for key, _ in new["items"]}:
            return new
        items = sorted(new["items"], key=lambda pair: stored_items[repr(pair[0])][0])
        pairs = [[key, aligned(item, stored_items[repr(key)][1])] for key, item in items]
        return {**new, "items": pairs}
    for field in ("items", "options"):
        if field in new and len(new[field]) == len(stored[field]):
            return {**new, field: list(map(aligned, new[field], stored[field]))}
    if "inputs" in new and "inputs" in stored:
        return {**new, "inputs": aligned(new["inputs"], stored["inputs"])}
    if "drawn" in new and "drawn" not in stored:
        named = {"name": new["name"]} if "name" in new else {}
        if {**(_without_drawn(new) or {}), **named} == stored:
            return stored
    return new
