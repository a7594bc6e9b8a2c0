"""A checksum of a function's code that ignores comments, line numbers and the file's name."""

import dis
import functools
import itertools
import types
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..space.values import SCALARS, label
from .bytecode import nested_code

_MOST_OBJECTS = 1_000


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
    if not issubclass(type(value), type | types.FunctionType):
        return
    if id(value) in seen or value.__module__ != module:
        return
    seen.add(id(value))
    if isinstance(value, type):
        for member in vars(value).values():
            # Asking an unfinished pydantic model's members for `__func__` would rebuild the model.
            is_method = issubclass(type(member), classmethod | staticmethod | types.MethodType)
            yield from _parts(member.__func__ if is_method else member, module, seen)
        return
    yield from _parts(getattr(value, "__wrapped__", None), module, seen)
    for code in nested_code(value.__code__):
        yield from _code_parts(code)
        for name in code.co_names:
            used = value.__globals__.get(name)
            # Lower-case globals are often paths and timestamps, which differ on every run.
            if name.isupper() and type(used) in SCALARS - {str}:
                yield repr(used)
            yield from _parts(used, module, seen)


def _code_parts(code: types.CodeType) -> Iterator[str]:
    if "__firstlineno__" not in code.co_names:
        yield code.co_code.hex() + " ".join(code.co_names)
        yield from (label(item) for item in code.co_consts if not isinstance(item, types.CodeType))
        return
    # From Python 3.13 a class body stores its line number, which also shifts its other constants.
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        if following.argval != "__firstlineno__":
            is_plain = step.opcode not in dis.hasjrel and type(step.argval) is not types.CodeType
            yield step.opname + (label(step.argval) if is_plain else "")


def object_fingerprints(objects: Sequence[Any]) -> dict[str, str]:
    """For a space's objects. Two lambdas, or two instances of a class, may share one label."""
    digests = {}
    for index, value in enumerate(objects[:_MOST_OBJECTS]):
        name = f"the space's object {index}, {label(value)},"
        if isinstance(value, types.FunctionType):
            digests[name] = fingerprint(value)
        elif type(attributes := getattr(value, "__dict__", None)) is dict:
            numbers = [(key, n) for key, n in attributes.items() if type(n) in (int, float, bool)]
            digests[name] = f"{zlib.crc32(ascii(numbers).encode()):08x}"
    return digests
