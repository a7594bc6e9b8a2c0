"""Reads bytecode: the names that a function uses, and a fingerprint of what it does.

A function's source may not exist, but its bytecode always does. The names tell which globals must
be sent with it. The fingerprint lets a resumed sweep notice that the code has changed, so it
ignores comments, line numbers and the file's name, none of which changes a result.
"""

import dis
import functools
import itertools
import time
import types
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ...space.values import SCALARS, label
from ..introspection import Namespace

_MOST_OBJECTS = 1_000
_MINUTE, _DAY = 60, 86_400
_OPTUNA_METHODS = {
    f"suggest_{kind}" for kind in ("float", "int", "categorical", "uniform", "loguniform")
}


class Names(NamedTuple):
    """The names that a piece of code uses, with those of the functions and classes inside it."""

    every: frozenset[str]
    """The names of all its globals, attributes and imports."""
    globals: tuple[str, ...]
    assigned: frozenset[str]
    """The attributes and globals that it assigns or deletes."""


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> Names:
    every: set[str] = set()
    used: dict[str, None] = {}
    assigned = set()
    for part in nested_code(code):
        every.update(part.co_names)
        in_class_body = set()
        for instruction in dis.get_instructions(part):
            operation, name = instruction.opname, instruction.argval
            if operation == "STORE_NAME":
                in_class_body.add(name)
            elif operation.endswith(("_GLOBAL", "_OR_GLOBALS")) or (
                operation == "LOAD_NAME" and name not in in_class_body
            ):
                used[name] = None
            if operation in ("STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL"):
                assigned.add(name)
    return Names(frozenset(every), tuple(used), frozenset(assigned))


def globals_used(code: types.CodeType, namespace: Namespace) -> Namespace:
    return {name: namespace[name] for name in names_in(code).globals if name in namespace}


def leading_imports(fn: Callable[..., object]) -> list[str]:
    """Returns the modules that a function imports before it does anything else."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    names: list[str] = []
    for instruction in dis.get_instructions(fn) if isinstance(fn, types.FunctionType) else ():
        if instruction.opname.startswith(("CALL", "POP_JUMP", "STORE_SUBSCR", "STORE_ATTR")):
            break
        if instruction.opname == "IMPORT_NAME" and instruction.argval:
            names.append(instruction.argval)
    return names


def may_return(fn: Callable[..., object]) -> bool:
    """Returns False only for a plain function that cannot return or yield anything but None."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    if not isinstance(fn, types.FunctionType):
        return True
    for before, this in itertools.pairwise([None, *dis.get_instructions(fn)]):
        assert this is not None
        follows_none = before is not None and (before.opname, before.argval) == ("LOAD_CONST", None)
        if this.opname == "RETURN_VALUE" and (this.is_jump_target or not follows_none):
            return True
        if this.opname == "YIELD_VALUE" or (
            this.opname == "RETURN_CONST" and this.argval is not None
        ):
            return True
    return False


def is_optuna_objective(fn: Callable[..., object]) -> bool:
    """Returns whether a function calls one of Optuna's `suggest_` methods on its first argument."""
    if not (isinstance(fn, types.FunctionType) and fn.__code__.co_argcount):
        return False
    if _OPTUNA_METHODS.isdisjoint(fn.__code__.co_names):
        return False
    return any(
        this.argval in _OPTUNA_METHODS and before.argval == fn.__code__.co_varnames[0]
        for before, this in itertools.pairwise(dis.get_instructions(fn))
        if isinstance(this.argval, str)
    )


def fingerprint(fn: Callable[..., object]) -> str:
    """Returns a checksum of a function's code, and of what it uses in its own module.

    That covers functions, classes, and UPPER_CASE constants other than strings.
    """
    while isinstance(fn, functools.partial):
        fn = fn.func
    root = getattr(fn, "__func__", fn if isinstance(fn, types.FunctionType) else type(fn))
    checksum = 0
    for part in _parts(root, root.__module__, set()):
        checksum = zlib.crc32(part.encode(errors="replace"), checksum)
    return f"{checksum:08x}"


def _parts(value: Any, module: str, seen: set[int]) -> Iterator[str]:
    """Yields the pieces of text from which a function's or a class's fingerprint is made."""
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
            if name.isupper() and type(used) in SCALARS - {str} and not is_clock_reading(used):
                yield repr(used)
            yield from _parts(used, module, seen)


def is_clock_reading(value: Any) -> bool:
    """Returns whether a number was read from a clock lately, and so differs on every run."""
    if type(value) not in (int, float) or not _MINUTE < value < 1e12 or value % 1_000 == 0:
        return False
    # `perf_counter` and `monotonic` are the same clock, which counts from the machine's start.
    is_uptime = round(value, 3) != value and 0 <= time.monotonic() - value < _DAY
    return bool(is_uptime or 0 <= time.time() - value < 30 * _DAY)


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


def object_fingerprints(objects: Sequence[object]) -> dict[str, str]:
    """Returns fingerprints for a space's objects, as two lambdas or instances may share a label."""
    digests = {}
    for index, value in enumerate(objects[:_MOST_OBJECTS]):
        name = f"the space's object {index}, {label(value)},"
        if isinstance(value, types.FunctionType):
            digests[name] = fingerprint(value)
        elif type(attributes := getattr(value, "__dict__", None)) is dict:
            numbers = [(key, n) for key, n in attributes.items() if type(n) in (int, float, bool)]
            digests[name] = f"{zlib.crc32(ascii(numbers).encode()):08x}"
    return digests
