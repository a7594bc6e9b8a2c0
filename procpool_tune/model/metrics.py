"""Finds a value in a report by its name, though the report may be nested.

A trial may report `{"eval": {"loss": 0.3}}`. Tables call that value "eval.loss", and `metric=`,
`stop` and `constraints` accept the same name. Reports are kept as they came, and are not flattened,
so that users get back the shape that they gave.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from ..space.values import decode
from .records import Metrics

RETURNED = "value"
"""The name of a bare number that the function returns."""
STEP = "training_iteration"
ABSENT = object()
"""A default for `value_at` that tells a missing value from a reported None."""
_SEPARATORS = (".", "/")

_Section = Mapping[Any, Any]
"""A report, or a dict inside one. The keys of an inner dict need not be strings."""


def value_at(metrics: _Section, name: str, default: object = None) -> Any:
    """Return a named value. "eval.loss" and "eval/loss" both find `metrics["eval"]["loss"]`."""
    if name in metrics:
        return metrics[name]
    for key, value in metrics.items():
        text = str(key)
        if text == name:
            return value
        if type(value) is dict and name.startswith(text) and name[len(text)] in _SEPARATORS:
            found = value_at(_section(value), name[len(text) + 1 :], ABSENT)
            if found is not ABSENT:
                return found
    return default


def names_in(metrics: _Section, prefix: str = "") -> Iterator[str]:
    """Yield the name of each value in a report, with dots between the levels."""
    for key, value in metrics.items():
        if type(value) is dict and (inner := _section(value)):
            yield from names_in(inner, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"


def with_step(metrics: Metrics, step: int) -> Metrics:
    """Return stored metrics as users see them: decoded, and with the step's number."""
    shown = {**{name: decode(value) for name, value in metrics.items()}, STEP: step}
    return _Nested(shown) if dict in map(type, shown.values()) else shown


class _Nested(Metrics):
    """A nested report in which `metrics[name]` works for any name that `metric=` takes."""

    def __missing__(self, name: str) -> object:
        if type(name) is not str or (found := value_at(self, name, ABSENT)) is ABSENT:
            raise KeyError(name)
        return found


def _section(stored: _Section) -> _Section:
    """Return the entries of a stored dict. A tuple or a label is stored as a dict, but has none."""
    if "$dict" in stored:
        entries: _Section = decode(stored)
        return entries
    return {} if "$tuple" in stored or "$label" in stored else stored
