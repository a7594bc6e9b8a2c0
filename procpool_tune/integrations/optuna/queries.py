"""The form in which a trial's arguments reach the study.

The supervisor never unpickles what a trial sends, so arguments travel as JSON. That holds plain
data as it is. A class, a function or an enum's member goes by its name, and is looked up among the
modules that the caller already has. Any other object can go only as a label.
"""

import enum
import functools
import sys
from collections.abc import Mapping
from typing import Any

from ...space import values

_NAME, _ARRAY = "procpool_tune.name", "procpool_tune.array"


def encode(value: object) -> Any:
    return values.encode(value, _encode_object)


def decode(data: object) -> Any:
    return _with_objects(values.decode(data))


def find(module: str, qualified_name: str) -> object:
    """Return the object with this name, or None. Nothing is imported for it."""
    parts = qualified_name.split(".")
    return functools.reduce(lambda o, part: getattr(o, part, None), parts, sys.modules.get(module))


def _encode_object(value: Any) -> object:
    name = getattr(value, "__qualname__", None)
    if isinstance(value, enum.Enum):
        name = f"{type(value).__qualname__}.{value.name}"
    if isinstance(name, str) and find(module := getattr(value, "__module__", ""), name) is value:
        return {_NAME: [module, name]}
    if hasattr(value, "shape") and hasattr(value, "tolist"):
        return {_ARRAY: encode(value.tolist())} if value.shape else encode(value.tolist())
    if isinstance(value, Mapping):
        return encode(dict(value))
    if isinstance(value, list | tuple | set | frozenset | range):
        return encode(list(value))
    if isinstance(value, int | float):
        return float(value)
    return values.encode(value)


def _with_objects(value: Any) -> object:
    if isinstance(value, list | tuple):
        return type(value)(map(_with_objects, value))
    if isinstance(value, values.Label):
        # A stored study must load without our package, so it gets an ordinary string.
        return "".join(value)
    if not isinstance(value, dict):
        return value
    if _NAME in value:
        return find(*value[_NAME]) or ".".join(value[_NAME])
    if _ARRAY in value:
        import numpy

        return numpy.array(value[_ARRAY])
    return {key: _with_objects(item) for key, item in value.items()}
