"""What a function's code names."""

import dis
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Names(NamedTuple):
    every: frozenset[str]
    """Globals, attributes and imports."""
    globals: tuple[str, ...]
    assigned: frozenset[str]
    """Attributes and globals."""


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


def globals_used(code: types.CodeType, namespace: dict[str, Any]) -> dict[str, Any]:
    return {name: namespace[name] for name in names_in(code).globals if name in namespace}


def leading_imports(fn: Callable[..., Any]) -> list[str]:
    """The modules that a function imports before it does anything else."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    names: list[str] = []
    for instruction in dis.get_instructions(fn) if isinstance(fn, types.FunctionType) else ():
        if instruction.opname.startswith(("CALL", "POP_JUMP", "STORE_SUBSCR", "STORE_ATTR")):
            break
        if instruction.opname == "IMPORT_NAME" and instruction.argval:
            names.append(instruction.argval)
    return names
