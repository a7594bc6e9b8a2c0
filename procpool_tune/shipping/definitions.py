"""Takes functions and classes apart, for `slot.world.rebuilding` to put together."""

import abc
import enum
import marshal
import os
import sys
import types
import typing
import weakref
from typing import Any

from ..slot.world import rebuilding
from ..system import internals
from ..system.modules import namespace_of
from . import annotations
from .bytecode import names_in

_FUNCTION_ATTRIBUTES = (
    "__name__ __qualname__ __module__ __doc__ __defaults__ __kwdefaults__ __type_params__ __dict__"
)
_NOT_SENT = (internals.ABC_STATE, internals.CLASS_NAMESPACE_CELL, "__slotnames__")
_IN_THE_BODY = ("__module__", "__doc__", "__slots__", "__orig_bases__")
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


def reduce_function(function: Any, names: Any, used: dict[str, Any], is_global: bool) -> Any:
    """`names` becomes its globals, and gains `used`."""
    present = (name for name in _FUNCTION_ATTRIBUTES.split() if hasattr(function, name))
    attributes = {name: getattr(function, name) for name in present}
    attributes |= annotations.of_function(function)
    code = function.__code__
    state = attributes, used, _submodules(code, used), is_global
    arguments = marshal.dumps(code), names, annotations.closure_of(function)
    return rebuilding.function, arguments, state, None, None, rebuilding.fill_function


def reduce_cell(cell: types.CellType) -> Any:
    state = None if cell == types.CellType() else (cell.cell_contents,)
    return rebuilding.cell, (), state, None, None, rebuilding.fill_cell


def reduce_class(kind: Any, is_global: bool) -> Any:
    token = _tokens.setdefault(kind, os.urandom(8).hex())
    attributes = {
        name: value
        for name, value in vars(kind).items()
        if name not in _NOT_SENT and not _is_storage(value, kind)
    }
    attributes["__qualname__"] = kind.__qualname__
    members = {}
    make: Any = rebuilding.empty_class
    body = {
        name: attributes[name] for name in (*_IN_THE_BODY, "__qualname__") if name in attributes
    }
    if issubclass(type(kind), enum.EnumType):
        make, body = rebuilding.empty_enum, _enum_members(kind)
        members = {name: _not_enums_own(vars(member)) for name, member in kind.__members__.items()}
        attributes = {k: v for k, v in _not_enums_own(attributes).items() if k not in body}
    bases = kind.__bases__
    if issubclass(kind, dict) and "__required_keys__" in vars(kind):
        # A TypedDict's metaclass adds dict itself, and refuses it as a base.
        bases = tuple(base for base in bases if base is typing.Generic)
    registered = internals.virtual_subclasses(kind) if isinstance(kind, abc.ABCMeta) else []
    state = token, attributes, members, registered, is_global
    arguments = token, type(kind), kind.__name__, bases, body
    return make, arguments, state, None, None, rebuilding.fill_class


def _submodules(code: types.CodeType, used: dict[str, Any]) -> list[Any]:
    """Those that it reaches as attributes, which importing their package may not import."""
    found, names = [], sorted(names_in(code).every)
    packages = [namespace_of(value).get("__name__") for value in used.values()]
    while packages:
        package = packages.pop()
        for name in (f"{package}.{name}" for name in names if package):
            if getattr(sys.modules.get(name), "__name__", None) == name:
                found.append(sys.modules[name])
                packages.append(name)
    return found


def _is_storage(value: Any, kind: type) -> bool:
    """Python makes these for `__slots__`, `__dict__` and `__weakref__`."""
    descriptors = (types.MemberDescriptorType, types.GetSetDescriptorType)
    return type(value) in descriptors and value.__objclass__ is kind


def _enum_members(kind: Any) -> dict[str, Any]:
    content = getattr(internals.enum_member_type(kind), "__getnewargs__", lambda _: ())
    return {name: (member._value_, *content(member)) for name, member in kind.__members__.items()}


def _not_enums_own(attributes: dict[str, Any]) -> dict[str, Any]:
    def is_enums(name: str) -> bool:
        is_reserved = name[0] == name[-1] == "_" and name[1:2] != "_" and name != "_missing_"
        return is_reserved or name in ("__new__", "__new_member__", "__objclass__")

    return {name: value for name, value in attributes.items() if not is_enums(name)}
