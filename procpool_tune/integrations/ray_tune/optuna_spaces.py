"""Optuna's distributions and define-by-run functions, as spaces."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from ...space.distributions import Distribution
from .unsupported import refusal

_MOST_RUNS = 10_000


class _Entry(NamedTuple):
    kind: str
    arguments: tuple[Any, ...]


class _Branches(NamedTuple):
    name: str
    options: list[Any]


def _numbers(whole: bool, low: float, high: float, step: float | None, log: bool) -> _Entry:
    prefix = "log" if log else ""
    if whole and step in (None, 1):
        return _Entry(f"{prefix}randint", (low, high + 1))
    if step is None:
        return _Entry(f"{prefix}uniform", (low, high))
    # Optuna's steps count from `low`, and ours from 0.
    if math.isclose(low / step, round(low / step), abs_tol=1e-9):
        return _Entry("qrandint" if whole else "quniform", (low, high, step))
    count = math.floor((high - low) / step + 1e-9) + 1
    return _Entry("choice", ([low + n * step for n in range(count)],))


def from_distributions(space: dict[str, Any]) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        if not type(value).__module__.startswith("optuna."):
            return value
        if hasattr(value, "choices"):
            return Distribution("choice", list(value.choices))
        kind, arguments = _numbers(
            type(value.low) is int, value.low, value.high, value.step, value.log
        )
        return Distribution(kind, *arguments)

    return {name: convert(value) for name, value in space.items()}


class _Unknown:
    """A suggested number. The function is traced once, so nothing in it may depend on one."""

    def _refuse(self, *_: Any) -> NoReturn:
        what = "a define-by-run function that computes with a suggested number"
        raise NotImplementedError(refusal(what, "do that in the trial, or with tune.sample_from"))

    __bool__ = __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __neg__ = __repr__ = __reduce__ = _refuse


class _UndecidedError(Exception):
    pass


class _Tracer:
    """Stands in for Optuna's trial, with the categoricals in `decided` set."""

    def __init__(self, decided: dict[str, Any]) -> None:
        self._decided = decided
        self.entries: dict[str, Any] = {}

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        if name not in self._decided:
            raise _UndecidedError(name, list(choices))
        return self._decided[name]

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> _Unknown:
        self.entries[name] = _numbers(False, low, high, step, log)
        return _Unknown()

    def suggest_int(
        self, name: str, low: int, high: int, step: int = 1, log: bool = False
    ) -> _Unknown:
        self.entries[name] = _numbers(True, low, high, step, log)
        return _Unknown()

    suggest_uniform = suggest_float

    def suggest_loguniform(self, name: str, low: float, high: float) -> _Unknown:
        return self.suggest_float(name, low, high, log=True)


def from_function(define: Callable[[Any], Any]) -> Any:
    """Runs the function for each combination of its categoricals, to find its conditions."""
    runs = iter(range(_MOST_RUNS))

    def trace(decided: dict[str, Any]) -> Any:
        if next(runs, None) is None:
            what = f"a define-by-run function with over {_MOST_RUNS:,} combinations of categoricals"
            raise NotImplementedError(refusal(what, "write it as param_space"))
        tracer = _Tracer(decided)
        try:
            constants = define(tracer) or {}
        except _UndecidedError as undecided:
            name, choices = undecided.args
        else:
            # This raises if a suggested number is among them.
            repr(constants)
            return {**tracer.entries, **constants}
        options = [trace({**decided, name: value}) for value in choices]
        if all(option == options[0] for option in options):
            return _with(options[0], name, _Entry("choice", (choices,)))
        return _Branches(name, [_with(o, name, v) for o, v in zip(options, choices, strict=True)])

    return _space(trace({}), {})


def _with(tree: Any, name: str, value: Any) -> Any:
    if isinstance(tree, _Branches):
        return tree._replace(options=[_with(option, name, value) for option in tree.options])
    return {name: value, **tree}


def _space(tree: Any, variants: dict[str, list[Any]]) -> Any:
    def shared_name(name: str, shape: Any) -> str:
        """Branches share a dimension where they give it the same name and range."""
        known = variants.setdefault(name, [])
        known += [] if shape in known else [shape]
        return name + "'" * known.index(shape)

    if isinstance(tree, _Branches):
        options = [_space(option, variants) for option in tree.options]
        return Distribution("choice", options, name=shared_name(tree.name, len(options)))
    return {
        name: Distribution(e.kind, *e.arguments, name=shared_name(name, e))
        if isinstance(e, _Entry)
        else e
        for name, e in tree.items()
    }
