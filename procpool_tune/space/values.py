"""Converts Python values to JSON and back, without pickles.

Configs and metrics go in the journal, which must be readable without running the user's code.
Scalars, lists and dicts with string keys are stored as they are. Tuples and other dicts are tagged,
as `{"$tuple": [...]}` and `{"$dict": [[key, value], ...]}`, so that they come back with their
types. Values made only of these are called plain. Any other object is stored as a label,
`{"$label": "..."}`, which is a short text from which the object cannot be rebuilt.
"""

import functools
import re
import sys
import types
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .. import limits

SCALARS = frozenset({int, float, str, bool, type(None)})


class Label(str):
    """A short text that takes the place of an object that the journal cannot hold."""

    __slots__ = ()


def label(value: object) -> Label:
    """Returns a name for an object that is the same in every process.

    Memory addresses are removed and sets are sorted, since both differ between processes.
    """
    if isinstance(value, functools.partial):
        arguments: list[str] = [label(item) for item in (value.func, *value.args)]
        arguments += [f"{key}={label(item)}" for key, item in value.keywords.items()]
        text = f"partial({', '.join(arguments)})"
    elif isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        text = value.__qualname__.rpartition("<locals>.")[2]
    elif isinstance(value, set | frozenset):
        text = "{" + ", ".join(sorted(map(label, value))) + "}"
    elif isinstance(value, bytes | bytearray) and len(value) > limits.LABEL_CHARACTERS:
        text = f"{len(value):,} bytes, crc {zlib.crc32(value):08x}"
    else:
        try:
            text = repr(value)
        except Exception:
            text = f"<{type(value).__qualname__}>"
        text = " ".join(re.sub(r"( at)? 0x[0-9a-fA-F]{6,}", "", text).split())
    return Label(limits.shorten(text, limits.LABEL_CHARACTERS))


def unwrap_scalar(value: object) -> Any:
    """Returns the Python scalar for a numpy scalar, and any other value as it is."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.number | numpy.bool_ | numpy.str_):
        return float(value) if isinstance(value, numpy.floating) else value.item()
    return value


def _as_label(value: object) -> dict[str, str]:
    return {"$label": str(label(value))}


def encode(value: Any, other: Callable[[Any], object] = _as_label, depth: int = 0) -> Any:
    """Returns the JSON form of a value.

    `other` is called for each part that is not plain, and returns the JSON form of that part.
    `depth` is how deeply the value is already nested.
    """
    kind = type(value)
    if kind in SCALARS:
        return value
    if depth > limits.NESTING:
        raise ValueError(f"nested more than {limits.NESTING} levels deep, or contains itself")
    depth += 1
    if kind is list:
        return [encode(item, other, depth) for item in value]
    if kind is tuple:
        return {"$tuple": [encode(item, other, depth) for item in value]}
    if kind is dict:
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: encode(item, other, depth) for key, item in value.items()}
        pairs = value.items()
        return {"$dict": [[encode(k, other, depth), encode(v, other, depth)] for k, v in pairs]}
    if kind is Label:
        return {"$label": str(value)}
    scalar = unwrap_scalar(value)
    return scalar if type(scalar) in SCALARS else other(value)


def decode(data: object) -> Any:
    """Returns a new copy of the value that `encode` was given, with a `Label` for each object."""
    if type(data) is list:
        return [decode(item) for item in data]
    if type(data) is not dict:
        return data
    if "$tuple" in data:
        return tuple(decode(item) for item in data["$tuple"])
    if "$dict" in data:
        return {decode(key): decode(item) for key, item in data["$dict"]}
    if "$label" in data:
        return Label(data["$label"])
    return {key: decode(item) for key, item in data.items()}


def has_label(data: object) -> bool:
    """Returns whether the JSON form of a value has a label anywhere in it."""
    if isinstance(data, dict):
        return "$label" in data or any(map(has_label, data.values()))
    return isinstance(data, list) and any(map(has_label, data))


def is_plain(value: object, most: int = limits.CONSTANT_VALUES) -> bool:
    """Returns whether a value is small, and `decode(encode(value))` would give it back.

    Small means that its lists, tuples and dicts hold no more than `most` items in all.
    """
    waiting: list[Any] = [value]
    while waiting:
        item = waiting.pop()
        kind = type(item)
        if kind in (list, tuple, dict):
            most -= len(item)
            if most < 0:
                return False
            waiting += [*item, *item.values()] if kind is dict else item
        elif type(unwrap_scalar(item)) not in SCALARS:
            return False
    return True


def flatten(nested: Mapping[Any, object], prefix: str = "") -> dict[str, Any]:
    """Returns nested dicts as one dict with dotted names.

    Two paths can have the same spelling, as in `{"a.b": 1, "a": {"b": 2}}`. The later one then
    gains a prime (`a.b'`), so that both values are kept.
    """
    flat: dict[str, Any] = {}
    for name, value in _leaves(nested, prefix):
        while name in flat:
            name += "'"
        flat[name] = value
    return flat


def _leaves(nested: Mapping[Any, object], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in nested.items():
        if type(value) is dict and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
