"""A checksum of a function's code that ignores comments, line numbers and the file's name."""

import functools
import types
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from ..model.values import SCALARS, label


def fingerprint(fn: Callable[..., Any]) -> str:
    """Covers the functions, classes and UPPER_CASE constants of its module that it uses."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    root = getattr(fn, "__func__", fn if isinstance(fn, types.FunctionType) else type(fn))
    checksum = 0
    for part in _parts(root, root.__module__, set()):
        checksum = zlib.crc32(part.encode(errors="replace"), checksum)
    return f"{checksum:08x}"


def _parts(value: Any, module: str, seen: set[int]) -> Iterator[str]:
    if not isinstance(value, type | types.FunctionType):
        return
    if id(value) in seen or value.__module__ != module:
        return
    seen.add(id(value))
    if isinstance(value, type):
        for member in vars(value).values():
            yield from _parts(getattr(member, "__func__", member), module, seen)
        return
    yield from _parts(getattr(value, "__wrapped__", None), module, seen)
    for code in _codes(value.__code__):
        yield code.co_code.hex() + " ".join(code.co_names)
        yield from (label(item) for item in code.co_consts if not isinstance(item, types.CodeType))
        for name in code.co_names:
            used = value.__globals__.get(name)
            # Lower-case globals are often paths and timestamps, which differ on every run.
            if name.isupper() and type(used) in SCALARS - {str}:
                yield repr(used)
            yield from _parts(used, module, seen)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)
