"""Takes functions and classes apart, for `slot.world.rebuilding` to put together.

Takes apart what Python evaluates lazily: annotations, `type` aliases and type parameters.

From Python 3.14, annotations are a function, `__annotate__`, which is sent like any other and so
stays lazy. From 3.12, an alias's value and a type parameter's bound and default are lazy too. No
constructor takes such a function, so those are evaluated here and sent after their owner, which
lets them refer to it.
"""

import abc
import contextlib
import enum
import gc
import keyword
import marshal
import os
import sys
import types
import typing
import weakref
from typing import Any

from ...system import internals
from ...system.modules import namespace_of
from ..load import rebuilding
from .bytecode import names_in
from .references import by_name

_VALUE = 1
"""`annotationlib.Format.VALUE`, which Python has from 3.14."""
_STARS = {"TypeVar": "", "TypeVarTuple": "*", "ParamSpec": "**"}

_FUNCTION_ATTRIBUTES = (
    "__name__ __qualname__ __module__ __doc__ __defaults__ __kwdefaults__ __type_params__ __dict__"
)
_NOT_SENT = (internals.ABC_STATE, internals.CLASS_NAMESPACE_CELL, "__slotnames__")
_IN_THE_BODY = ("__module__", "__doc__", "__slots__", "__orig_bases__")
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


def of_function(function: Any) -> dict[str, Any]:
    """The attribute that gives a copy of the function its annotations."""
    annotate = getattr(function, "__annotate__", None)
    if annotate is None:
        return {"__annotations__": function.__annotations__}
    # Reading `__annotations__` would evaluate them, so look for the dict that Python has cached.
    others = (function.__globals__, function.__builtins__, function.__kwdefaults__, vars(function))
    for held in gc.get_referents(function):
        if type(held) is dict and not any(held is other for other in others):
            with contextlib.suppress(Exception):
                if held == annotate(_VALUE):
                    continue
            # The script has edited the dict, or has rebound a name since it was evaluated.
            return {"__annotate__": rebuilding.annotator(held)}
    return {"__annotate__": annotate}


def reduce_to_values(annotate: Any) -> Any:
    """For an `__annotate__` that cannot stay lazy. None if it cannot be evaluated either."""
    try:
        return rebuilding.annotator, (annotate(_VALUE),)
    except Exception:
        return None


def closure_of(function: Any) -> Any:
    """Annotations in a class hold its whole namespace, of which only the names they use can go."""
    code = function.__code__
    if internals.CLASS_NAMESPACE not in code.co_freevars:
        return function.__closure__
    cells = dict(zip(code.co_freevars, function.__closure__, strict=True))
    namespace = cells[internals.CLASS_NAMESPACE].cell_contents
    used = {name: namespace[name] for name in sorted(names_in(code).every) if name in namespace}
    return tuple({**cells, internals.CLASS_NAMESPACE: types.CellType(used)}.values())


def reduce_typed_dict_root(kind: Any) -> Any:
    """The hidden base that `TypedDict` stands for in a class statement. None for other classes."""
    is_root = kind.__name__ == "TypedDict" and kind.__module__ in ("typing", "typing_extensions")
    return (rebuilding.base_for, (by_name(kind),)) if is_root else None


def is_forward_reference(value: Any) -> bool:
    """Only those of Python 3.14 and later hold a scope."""
    return sys.version_info >= (3, 14) and type(value) is typing.ForwardRef


def reduce_forward_reference(reference: Any, namespace_for: Any) -> Any:
    """`namespace_for` gives what to pickle for a module's globals, which must not be copied."""
    state = internals.forward_reference_state(reference, namespace_for)
    return type(reference), (reference.__forward_arg__,), (None, state)


class TypeNames:
    """Reduces the `NewType`s, aliases and type parameters of one pickle."""

    def __init__(self) -> None:
        self._owners: dict[int, tuple[Any, int]] = {}
        """By id, the parameters of aliases. A `type` statement always makes its own."""

    def reduce(self, value: Any) -> Any:
        if id(value) in self._owners:
            return rebuilding.parameter_of, self._owners[id(value)]
        parts: dict[str, Any] = {}
        if _is_from_brackets(value):
            source = f"def made[{_declare(value, parts)}](): pass"
            return _lazy(rebuilding.lazy_parameter, (source,), parts)
        if not _could_be_a_statement(value):
            return rebuilding.type_name, (type(value), value.__module__, *_arguments(value))
        parameters = value.__type_params__
        self._owners |= {id(item): (value, index) for index, item in enumerate(parameters)}
        declared = f"[{', '.join(_declare(p, parts) for p in parameters)}]" if parameters else ""
        source = f"type {value.__name__}{declared} = {_defer(value, '__value__', parts)}"
        return _lazy(rebuilding.lazy_alias, (source, value.__name__, value.__module__), parts)


def is_type_name(value: Any) -> bool:
    names = ("NewType", "TypeAliasType", *_STARS)
    return type(value).__name__ in names and type(value).__module__.startswith("typing")


def _is_from_brackets(value: Any) -> bool:
    """As in `def first[T]`. One that a call made has the caller's module."""
    is_parameter = type(value).__name__ in _STARS
    return sys.version_info >= (3, 12) and is_parameter and value.__module__ == "typing"


def _could_be_a_statement(value: Any) -> bool:
    if type(value) is not getattr(typing, "TypeAliasType", None):
        return False
    is_name = value.__name__.isidentifier() and not keyword.iskeyword(value.__name__)
    return is_name and all(map(_is_from_brackets, value.__type_params__))


def _lazy(make: Any, arguments: tuple[Any, ...], parts: dict[str, Any]) -> Any:
    # Pickle keeps this dict's identity, so the state fills the one that `make` was given.
    later: dict[str, Any] = {}
    return make, (*arguments, later), (later, parts), None, None, rebuilding.fill_lazy


def _declare(parameter: Any, parts: dict[str, Any]) -> str:
    """A type parameter as it is written in brackets. `parts` gains the values that it needs."""
    text = _STARS[type(parameter).__name__] + str(parameter.__name__)
    if type(parameter) is typing.TypeVar:
        if _evaluate(parameter, "__bound__") != (None, None):
            text += f": {_defer(parameter, '__bound__', parts)}"
        elif _evaluate(parameter, "__constraints__") != ((), None):
            text += f": (*{_defer(parameter, '__constraints__', parts)},)"
    if sys.version_info >= (3, 13) and parameter.has_default():
        text += f" = {_defer(parameter, '__default__', parts)}"
    return text


def _defer(owner: Any, attribute: str, parts: dict[str, Any]) -> str:
    """An expression that gives the attribute's value in a worker."""
    key = str(len(parts))
    parts[key] = _evaluate(owner, attribute)
    return f"{rebuilding.LOOK_UP}({key!r})"


def _evaluate(owner: Any, attribute: str) -> tuple[Any, Exception | None]:
    """A name that is imported only for type checkers is an error only for whoever asks."""
    try:
        return getattr(owner, attribute), None
    except Exception as error:
        return None, error


def _arguments(value: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Those of the call that made it."""
    if type(value) is typing.NewType:
        return (value.__name__, value.__supertype__), {}
    if type(value).__name__ == "TypeAliasType":
        return (value.__name__, value.__value__), {"type_params": value.__type_params__}
    options = ["bound", "covariant", "contravariant"]
    options += ["infer_variance"] if sys.version_info >= (3, 12) else []
    keywords = {name: found for name in options if (found := getattr(value, f"__{name}__", None))}
    if sys.version_info >= (3, 13) and value.has_default():
        keywords["default"] = value.__default__
    return (value.__name__, *getattr(value, "__constraints__", ())), keywords


def reduce_function(function: Any, names: Any, used: dict[str, Any], is_global: bool) -> Any:
    """`names` becomes its globals, and gains `used`."""
    present = (name for name in _FUNCTION_ATTRIBUTES.split() if hasattr(function, name))
    attributes = {name: getattr(function, name) for name in present}
    attributes |= of_function(function)
    code = function.__code__
    state = attributes, used, _submodules(code, used), is_global
    arguments = marshal.dumps(code), names, closure_of(function)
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
