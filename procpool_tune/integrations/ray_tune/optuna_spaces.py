"""Translates the spaces that `OptunaSearch` takes: Optuna's distributions, or a function.

A define-by-run function builds its space by calling `trial.suggest_...` while it runs, but a sweep
needs the whole space before its first trial. `from_function` therefore traces the function. It
calls it with a fake trial, once for each combination of categorical values, and records the
numbers that it asks for. A categorical whose values lead to different entries becomes a choice
among subspaces. Numbers cannot be enumerated in this way, so a function that computes with a
suggested number is refused.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from ...space.distributions import Distribution
from .unsupported import refusal

_MAX_TRACES = 10_000


class _Entry(NamedTuple):
    """The makings of a `Distribution`, in a form that can be compared for equality."""

    kind: str
    arguments: tuple[object, ...]


class _Branches(NamedTuple):
    """A categorical whose values lead to different entries. It has one tree for each value."""

    name: str
    options: list["_Tree"]


_Tree = _Branches | dict[str, object]
"""What tracing has found. A dict maps each name to an `_Entry` or to a constant."""


def _numeric_entry(whole: bool, low: float, high: float, step: float | None, log: bool) -> _Entry:
    """Translates one of Optuna's ranges, which include their upper bound."""
    prefix = "log" if log else ""
    if whole and step in (None, 1):
        return _Entry(f"{prefix}randint", (low, high + 1))
    if step is None:
        return _Entry(f"{prefix}uniform", (low, high))
    # Optuna's steps count from `low`, and ours from 0. If these differ, the values are listed.
    if math.isclose(low / step, round(low / step), abs_tol=1e-9):
        return _Entry("qrandint" if whole else "quniform", (low, high, step))
    count = math.floor((high - low) / step + 1e-9) + 1
    return _Entry("choice", ([low + n * step for n in range(count)],))


def from_distributions(space: Mapping[str, object]) -> dict[str, object]:
    """Translates each of Optuna's distributions in a dict, and leaves other values as they are."""

    def convert(value: Any) -> object:
        if not type(value).__module__.startswith("optuna."):
            return value
        if hasattr(value, "choices"):
            return Distribution("choice", list(value.choices))
        whole = type(value.low) is int
        kind, arguments = _numeric_entry(whole, value.low, value.high, value.step, value.log)
        return Distribution(kind, *arguments)

    return {name: convert(value) for name, value in space.items()}


class _SuggestedNumber:
    """Takes the place of a suggested number during tracing, and raises if its value is used."""

    def _refuse(self, *_: object) -> NoReturn:
        what = "a define-by-run function that computes with a suggested number"
        raise NotImplementedError(refusal(what, "do that in the trial, or with tune.sample_from"))

    __bool__ = __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __neg__ = __repr__ = __reduce__ = _refuse


class _UndecidedError(Exception):
    """Ends a trace at a categorical that has no value yet. It carries the name and the choices."""


class _Tracer:
    """Takes the place of Optuna's trial for one trace, in which `decided` has the categoricals."""

    def __init__(self, decided: Mapping[str, object]) -> None:
        self._decided = decided
        self.entries: dict[str, _Entry] = {}

    def suggest_categorical(self, name: str, choices: Sequence[object]) -> object:
        if name not in self._decided:
            raise _UndecidedError(name, list(choices))
        return self._decided[name]

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> _SuggestedNumber:
        self.entries[name] = _numeric_entry(False, low, high, step, log)
        return _SuggestedNumber()

    def suggest_int(
        self, name: str, low: int, high: int, step: int = 1, log: bool = False
    ) -> _SuggestedNumber:
        self.entries[name] = _numeric_entry(True, low, high, step, log)
        return _SuggestedNumber()

    suggest_uniform = suggest_float

    def suggest_loguniform(self, name: str, low: float, high: float) -> _SuggestedNumber:
        return self.suggest_float(name, low, high, log=True)


def from_function(define: Callable[..., Mapping[str, object] | None]) -> object:
    """Returns the space of a define-by-run function, which may return a dict of constants."""
    traces = iter(range(_MAX_TRACES))

    def trace(decided: dict[str, object]) -> _Tree:
        if next(traces, None) is None:
            what = (
                f"a define-by-run function with over {_MAX_TRACES:,} combinations of categoricals"
            )
            raise NotImplementedError(refusal(what, "write it as param_space"))
        tracer = _Tracer(decided)
        try:
            constants = define(tracer) or {}
        except _UndecidedError as undecided:
            name, choices = undecided.args
        else:
            # This raises if a suggested number is among the constants.
            repr(constants)
            return {**tracer.entries, **constants}
        options = [trace({**decided, name: value}) for value in choices]
        if all(option == options[0] for option in options):
            # Nothing depends on this categorical, so it is a dimension like any other.
            return _with_entry(options[0], name, _Entry("choice", (choices,)))
        pairs = zip(options, choices, strict=True)
        return _Branches(name, [_with_entry(option, name, value) for option, value in pairs])

    return _to_space(trace({}), {})


def _with_entry(tree: _Tree, name: str, value: object) -> _Tree:
    """Returns a tree with one more entry in each of its leaves."""
    if isinstance(tree, _Branches):
        return _Branches(tree.name, [_with_entry(option, name, value) for option in tree.options])
    return {name: value, **tree}


def _to_space(tree: _Tree, shapes_by_name: dict[str, list[object]]) -> object:
    def dimension_name(name: str, shape: object) -> str:
        """Branches share a dimension if they give it the same name and the same range."""
        known = shapes_by_name.setdefault(name, [])
        if shape not in known:
            known.append(shape)
        return name + "'" * known.index(shape)

    if isinstance(tree, _Branches):
        options = [_to_space(option, shapes_by_name) for option in tree.options]
        return Distribution("choice", options, name=dimension_name(tree.name, len(options)))
    return {
        name: Distribution(entry.kind, *entry.arguments, name=dimension_name(name, entry))
        if isinstance(entry, _Entry)
        else entry
        for name, entry in tree.items()
    }
