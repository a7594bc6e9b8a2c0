"""Turns what a trial reports or returns into plain values, which JSON can carry.

The supervisor never unpickles a trial's objects, so tensors, arrays and the like are converted
here. A bad value raises in the trial, where the traceback shows the user's own line.
"""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from .. import limits
from ..model.metrics import RETURNED, STEP, value_at
from ..space.values import SCALARS, encode, is_plain, label

_TOO_MANY = (
    f"holds more than {limits.REPORT_VALUES:,} values; report a summary, and save the rest "
    "under get_context().directory"
)


def plain_metrics(metrics: Mapping[str, object], objectives: Sequence[str]) -> dict[str, object]:
    """Return the metrics as plain values. Raises TypeError if an objective is not a number."""
    plain = {}
    for name, value in metrics.items():
        if not isinstance(name, str):
            raise TypeError(f"a metric's name must be a string, not {name!r}")
        if type(value) not in SCALARS:
            try:
                value = encode(value, _convert)
            except ValueError as error:
                raise ValueError(f"the metric {name!r} {error}") from None
        plain[name] = value
    plain.pop(STEP, None)
    for name in objectives:
        if not isinstance(value := value_at(plain, name), int | float | None):
            given = label(value_at(metrics, name, value))
            raise TypeError(
                f"the objective {name!r} must be a single number, not {given}; "
                "convert text with float(), and reduce a vector with a mean"
            )
    return plain


def is_small(result: object) -> bool:
    """Return whether a result is just a few floats, so that its size needs no check."""
    return type(result) is dict and len(result) < 100 and set(map(type, result.values())) == {float}


def check_size(metrics: object, message: bytes) -> None:
    """Raise ValueError if a report is over a limit. `message` is the report as it is sent."""
    if len(message) > limits.REPORT_BYTES:
        raise ValueError(
            f"a report of {len(message):,} bytes is over the limit of {limits.REPORT_BYTES:,}; "
            "save large values under get_context().directory"
        )
    if len(message) > limits.REPORT_VALUES and not is_plain(metrics, limits.REPORT_VALUES):
        raise ValueError(f"the report {_TOO_MANY}")


def plain_result(result: object, objectives: Sequence[str]) -> float | dict[str, object] | None:
    """Convert what a function returned or yielded to None, a number or a dict of metrics."""
    if result is None or type(result) is float:
        return result
    if type(result) is dict or isinstance(result, Mapping):
        return plain_metrics(result, objectives)
    if isinstance(result, tuple | list) and len(result) == len(objectives) > 1:
        return plain_metrics(dict(zip(objectives, result, strict=True)), objectives)
    value = plain_metrics({RETURNED: result}, ())[RETURNED]
    if not isinstance(value, int | float):
        raise TypeError(
            f"a trial must return or yield a single number or a dict of them, not {label(result)}"
        )
    return value


def _convert(value: Any) -> object:
    """Convert a value that is not plain, such as a tensor. Duck typing spares importing its
    library.
    """
    if hasattr(value, "shape") and (hasattr(value, "tolist") or hasattr(value, "numpy")):
        count = math.prod(value.shape)
        if count > limits.REPORT_VALUES:
            raise ValueError(_TOO_MANY)
        plain = value.tolist() if hasattr(value, "tolist") else value.numpy().tolist()
        while count == 1 and isinstance(plain, list):
            plain = plain[0]
        return encode(plain)
    if isinstance(value, Mapping):
        return encode(dict(value), _convert, 1)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if hasattr(type(value), "__float__"):
        return float(value)
    return encode(value)
