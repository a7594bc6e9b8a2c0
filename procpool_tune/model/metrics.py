"""Finds values in a report, by the names that tables show for them."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..space.values import decode
from .records import Metrics

RETURNED = "value"
STEP = "training_iteration"
ABSENT: Any = object()
_SEPARATORS = (".", "/")


def value_at(metrics: Mapping[Any, Any], name: str, default: Any = None) -> Any:
    """The names "eval.loss" and "eval/loss" both stand for `metrics["eval"]["loss"]`."""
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


def names_in(metrics: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    for key, value in metrics.items():
        if type(value) is dict and (inner := _section(value)):
            yield from names_in(inner, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"


def with_step(metrics: Metrics, step: int) -> Metrics:
    """Stored metrics as users see them."""
    shown = {**{name: decode(value) for name, value in metrics.items()}, STEP: step}
    return _Nested(shown) if dict in map(type, shown.values()) else shown


class _Nested(dict[str, Any]):
    """So that `metrics[name]` works for any name that `metric=` takes."""

    def __missing__(self, name: str) -> Any:
        if type(name) is not str or (found := value_at(self, name, ABSENT)) is ABSENT:
            raise KeyError(name)
        return found


def _section(stored: dict[Any, Any]) -> Mapping[Any, Any]:
    """The entries of a stored dict. A tuple or a label, which is stored as a dict, has none."""
    if "$dict" in stored:
        return decode(stored)  # type: ignore[no-any-return]
    return {} if "$tuple" in stored or "$label" in stored else stored
