"""Python values as JSON and back, with no pickles.

Scalars, lists and string-keyed dicts stand for themselves. The rest is tagged:
`{"$tuple": [...]}`, `{"$dict": [[key, value], ...]}` and `{"$label": "..."}`.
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
    """Stands for an object that the journal does not hold."""

    __slots__ = ()


def label(value: object) -> Label:
    """Name an object in a way that is the same in every process."""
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


def unwrap_scalar(value: Any) -> Any:
    """Turn a numpy scalar into the Python one. Anything else is returned as it is."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.number | numpy.bool_ | numpy.str_):
        return float(value) if isinstance(value, numpy.floating) else value.item()
    return value


def _as_label(value: object) -> Any:
    return {"$label": str(label(value))}


def encode(value: Any, other: Callable[[Any], Any] = _as_label, depth: int = 0) -> Any:
    """The JSON form of a value. `other` gives it for whatever is not plain."""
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


def decode(data: Any) -> Any:
    """A new copy of the value that `encode` was given, with labels for objects."""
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


def has_label(data: Any) -> bool:
    """Whether a value's JSON form has a label anywhere in it."""
    if isinstance(data, dict):
        return "$label" in data or any(map(has_label, data.values()))
    return isinstance(data, list) and any(map(has_label, data))


def is_plain(value: Any, most: int = limits.CONSTANT_VALUES) -> bool:
    """Whether a value is small, and `decode(encode(value))` gives it back."""
    waiting = [value]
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


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """One level of dotted names. Two paths that spell alike both keep their value."""
    flat: dict[str, Any] = {}
    for name, value in _leaves(nested, prefix):
        while name in flat:
            name += "'"
        flat[name] = value
    return flat


def _leaves(nested: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if type(value) is dict and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
