"""The functions that a job's pickles call, to make the script's functions and classes anew."""

import builtins
import contextlib
import copy
import enum
import functools
import marshal
import pickle
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ...system.internals import enum_member_type
from ...system.modules import is_users
from ..introspection import ATTRIBUTE, Absent, put

LOOK_UP = "_procpool_look_up"
"""The function from which a lazy alias or type parameter gets its values."""
_classes: dict[str, tuple[type, set[str]]] = {}
"""A class is made once in a worker, so that what `per_worker` holds stays an instance of it."""
_large_containers: dict[str, Any] = {}
_filled: set[type] = set()
_only_adding = False


def begin_copy() -> None:
    _filled.clear()


@contextlib.contextmanager
def without_overwriting() -> Iterator[None]:
    """For a second pickle in one trial, which must not replace what the first one made."""
    global _only_adding
    _only_adding = True
    try:
        yield
    finally:
        _only_adding = False


def namespace(module: str) -> dict[str, Any]:
    __import__(module)
    return vars(sys.modules[module])


def module(name: str) -> Any:
    __import__(name)
    return sys.modules[name]


def cell() -> types.CellType:
    return types.CellType()


def fill_cell(cell: types.CellType, contents: tuple[Any]) -> None:
    (cell.cell_contents,) = contents


def function(code: bytes, names: dict[str, Any], closure: Any) -> types.FunctionType:
    names.setdefault("__builtins__", builtins)
    return types.FunctionType(marshal.loads(code), names, None, None, closure)


def fill_function(made: types.FunctionType, state: tuple[Any, ...]) -> None:
    attributes, used, _submodules, is_global = state
    for name, value in attributes.items():
        setattr(made, name, value)
    _bind(made.__globals__, used)
    if is_global:
        _bind(namespace("__main__"), {made.__name__: made})


def _bind(names: dict[str, Any], values: dict[str, Any]) -> None:
    names.update({k: v for k, v in values.items() if k not in names} if _only_adding else values)


def same(value: Any) -> Any:
    return value


def storage(buffer: Any, dtype: Any) -> Any:
    import torch

    with warnings.catch_warnings(action="ignore"):
        memory = torch.frombuffer(buffer, dtype=torch.uint8).untyped_storage()
        return torch.TypedStorage(wrap_storage=memory, dtype=dtype)  # type: ignore[no-untyped-call]


def large_container(token: str, pickled: Any) -> Any:
    """A new container of values that cannot change, which a worker so needs to load only once."""
    if token not in _large_containers:
        _large_containers[token] = pickle.loads(pickled)
    return copy.copy(_large_containers[token])


def fill_tensor(tensor: Any, state: tuple[Any, list[Any]]) -> None:
    tensor.grad, hooks = state
    for hook in hooks:
        tensor.register_hook(hook)


def cached(wrapped: Callable[..., Any], parameters: dict[str, Any], held: tuple[Any, ...]) -> Any:
    """`held` is what a function of no arguments has returned, if it has."""
    if not held:
        return functools.lru_cache(**parameters)(wrapped)
    waiting = list(held)
    first_from_held = functools.wraps(wrapped)(lambda: waiting.pop() if waiting else wrapped())
    made = functools.lru_cache(**parameters)(first_from_held)
    made()
    return made


def dispatcher(default: Callable[..., Any], registry: dict[type, Any]) -> Any:
    made = functools.singledispatch(default)
    for kind, implementation in registry.items():
        made.register(kind, implementation)
    return made


def defined(code: bytes, name: str, used: dict[str, Any]) -> Any:
    """Run one of the script's statements again, for a result that cannot be pickled."""
    main = namespace("__main__")
    _bind(main, used)
    if not (_only_adding and name in main):
        exec(marshal.loads(code), main)
    return main[name]


def type_name(kind: Any, module: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """A `NewType`, `ParamSpec` or the like, which pickle would look up by its name."""
    # Each takes its `__module__` from the code that calls it, and an alias's cannot be changed.
    names = {"__name__": module, "make": functools.partial(kind, *arguments, **keywords)}
    return eval("make()", names)


def annotator(values: dict[str, Any]) -> Callable[[int], dict[str, Any]]:
    """An `__annotate__` for annotations that have been evaluated already."""

    def annotate(format: int, /) -> dict[str, Any]:
        # These are annotationlib's VALUE and FORWARDREF. It makes the other formats from them.
        if format not in (1, 3):
            raise NotImplementedError(format)
        return dict(values)

    return annotate


def base_for(stand_in: Any) -> type:
    """The class that `TypedDict`, which is not one, puts among a class's bases."""
    return types.resolve_bases([stand_in])[0]  # type: ignore[no-any-return]


def lazy_alias(source: str, name: str, module: str, parts: dict[str, Any]) -> Any:
    return _run_lazy(source, module, parts)[name]


def lazy_parameter(source: str, parts: dict[str, Any]) -> Any:
    return parameter_of(_run_lazy(source, "__main__", parts)["made"], 0)


def parameter_of(owner: Any, index: int) -> Any:
    return owner.__type_params__[index]


def fill_lazy(_made: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    parts, values = state
    parts.update(values)


def _run_lazy(source: str, module: str, parts: dict[str, Any]) -> dict[str, Any]:
    """Only syntax can make an alias or a type parameter before its values exist."""

    def look_up(key: str) -> Any:
        value, error = parts[key]
        if error is not None:
            raise error
        return value

    names = {"__name__": module, LOOK_UP: look_up}
    exec(source, names)
    return names


def empty_class(token: str, meta: type, name: str, bases: Any, body: dict[str, Any]) -> type:
    if token not in _classes and not _adopt_class_from_script(token, body["__qualname__"]):
        made = _make_class(meta, name, bases, body)
        _classes[token] = made, set(vars(made))
    return _classes[token][0]


def empty_enum(token: str, meta: Any, name: str, bases: Any, members: dict[str, Any]) -> type:
    """`members` has each one's value, and the number or text that it is, if it is one."""

    def new(kind: Any, value: Any, *content: Any) -> Any:
        member = enum_member_type(kind).__new__(kind, *content)
        member._value_ = value
        return member

    if token not in _classes and not _adopt_class_from_script(token, name):
        body = meta.__prepare__(name, bases)
        body["__new__"], body["__init__"] = new, lambda *_: None
        body.update(members)
        made = meta.__new__(meta, name, bases, body)
        _classes[token] = made, set(vars(made)) - {"__init__"}
    return _classes[token][0]


def fill_class(made: type, state: tuple[Any, ...]) -> None:
    token, attributes, members, virtual_subclasses, is_global = state
    if made in _filled:
        return
    _filled.add(made)
    for name in vars(made).keys() - _classes[token][1] - attributes.keys():
        put(made, (ATTRIBUTE, name), Absent)
    for name, value in attributes.items():
        put(made, (ATTRIBUTE, name), value)
    for name, own in members.items():
        assert issubclass(made, enum.Enum)
        vars(made[name]).update(own)
    for subclass in virtual_subclasses:
        type(made).register(made, subclass)  # type: ignore[attr-defined]
    if is_global:
        _bind(namespace("__main__"), {made.__name__: made})


def _adopt_class_from_script(token: str, name: str) -> bool:
    """Under `rerun_script`, the script has made its classes itself."""
    made = namespace("__main__").get(name)
    is_known = any(made is other for other, _ in _classes.values())
    if not _only_adding or not isinstance(made, type) or made.__module__ != "__main__" or is_known:
        return False
    _classes[token] = made, set(vars(made))
    _filled.add(made)
    return True


def _make_class(meta: Any, name: str, bases: Any, body: dict[str, Any]) -> type:
    """The user's own hooks ran in the caller, and what they did is carried. A library's run."""
    step = (ATTRIBUTE, "__init_subclass__")
    ancestors = {ancestor for base in bases for ancestor in base.__mro__}
    hooks = {a: vars(a)[step[1]] for a in ancestors if step[1] in vars(a) and _is_user_defined(a)}
    library_meta = next(m for m in meta.__mro__ if not _is_user_defined(m))
    for ancestor in hooks:
        put(ancestor, step, Absent)
    try:
        prepared = library_meta.__prepare__(name, bases)
        prepared.update(body)
        made: type = library_meta.__new__(meta, name, bases, prepared)
        library_meta.__init__(made, name, bases, prepared)
        return made
    finally:
        for ancestor, hook in hooks.items():
            put(ancestor, step, hook)


def _is_user_defined(kind: type) -> bool:
    return is_users(kind.__module__) or any(kind is made for made, _ in _classes.values())
