"""The functions that a job's pickles call, to make the script's functions and classes anew.

capture/reducers.py and capture/pickling.py write those calls. Most come in pairs: one makes an
empty object, and a `fill_` function completes it once pickle can refer to it, which allows cycles.

A reused worker unpickles the job for each trial. Functions are then made again, but a class is made
only once and is refilled, so that what `per_worker` holds stays an instance of it.
"""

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
from typing import TYPE_CHECKING, Any

from ...system.internals import enum_member_type
from ...system.modules import is_users
from ..introspection import ATTRIBUTE, Absent, Namespace, put

if TYPE_CHECKING:
    import torch

LazyParts = dict[str, tuple[object, Exception | None]]
"""The value, or else the error, of each lazy attribute in a declaration."""
LOOK_UP = "_procpool_look_up"
"""The function from which a lazy alias or type parameter gets its values."""
_classes: dict[str, tuple[type, set[str]]] = {}
"""Each class that has been made, with the names that it had when empty, by its token in the job."""
_large_containers: dict[str, object] = {}
_filled: set[type] = set()
"""The classes that have been refilled for the present trial."""
_only_adding = False


def begin_copy() -> None:
    """Lets each class be filled again. Call it before unpickling the job for a trial."""
    _filled.clear()


@contextlib.contextmanager
def without_overwriting() -> Iterator[None]:
    """Keeps a second pickle in one trial from replacing the globals that the first one made."""
    global _only_adding
    _only_adding = True
    try:
        yield
    finally:
        _only_adding = False


def namespace(module: str) -> Namespace:
    __import__(module)
    return vars(sys.modules[module])


def module(name: str) -> types.ModuleType:
    __import__(name)
    return sys.modules[name]


def cell() -> types.CellType:
    return types.CellType()


def fill_cell(cell: types.CellType, contents: tuple[object]) -> None:
    (cell.cell_contents,) = contents


def function(
    code: bytes, names: Namespace, closure: tuple[types.CellType, ...] | None
) -> types.FunctionType:
    names.setdefault("__builtins__", builtins)
    return types.FunctionType(marshal.loads(code), names, None, None, closure)


def fill_function(
    made: types.FunctionType, state: tuple[Namespace, Namespace, object, bool]
) -> None:
    attributes, used, _submodules, is_global = state
    for name, value in attributes.items():
        setattr(made, name, value)
    _bind(made.__globals__, used)
    if is_global:
        _bind(namespace("__main__"), {made.__name__: made})


def _bind(names: Namespace, values: Namespace) -> None:
    names.update({k: v for k, v in values.items() if k not in names} if _only_adding else values)


def same(value: object) -> object:
    """Returns its argument, which lets a pickle replace one object with another."""
    return value


def storage(buffer: memoryview, dtype: "torch.dtype") -> object:
    """Makes a tensor's storage over the job's memory, without a copy."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        memory = torch.frombuffer(buffer, dtype=torch.uint8).untyped_storage()
        return torch.TypedStorage(wrap_storage=memory, dtype=dtype)  # type: ignore[no-untyped-call]


def large_container(token: str, pickled: bytes | memoryview) -> object:
    """Returns a new container of immutable items. The items are loaded only once in a worker."""
    if token not in _large_containers:
        _large_containers[token] = pickle.loads(pickled)
    return copy.copy(_large_containers[token])


def fill_tensor(tensor: "torch.Tensor", state: "tuple[torch.Tensor | None, list[object]]") -> None:
    tensor.grad, hooks = state
    for hook in hooks:
        tensor.register_hook(hook)  # type: ignore[no-untyped-call]


def cached(
    wrapped: Callable[..., object], parameters: dict[str, Any], held: tuple[object, ...]
) -> object:
    """Makes an `lru_cache`. `held` has the cached result of a function of no arguments, if any."""
    if not held:
        return functools.lru_cache(**parameters)(wrapped)
    waiting = list(held)
    first_from_held = functools.wraps(wrapped)(lambda: waiting.pop() if waiting else wrapped())
    made = functools.lru_cache(**parameters)(first_from_held)
    made()
    return made


def dispatcher(
    default: Callable[..., object], registry: dict[type, Callable[..., object]]
) -> object:
    """Makes a `singledispatch` function with its implementations."""
    made = functools.singledispatch(default)
    for kind, implementation in registry.items():
        made.register(kind, implementation)
    return made


def defined(code: bytes, name: str, used: Namespace) -> object:
    """Runs one of the script's statements again, for a result that cannot be pickled."""
    main = namespace("__main__")
    _bind(main, used)
    if not (_only_adding and name in main):
        exec(marshal.loads(code), main)
    return main[name]


def type_name(
    kind: type, module: str, arguments: tuple[object, ...], keywords: dict[str, object]
) -> object:
    """Makes a `NewType`, a `ParamSpec` or the like, which pickle would look up by its name."""
    # Each takes its `__module__` from the code that calls it, and an alias's cannot be changed.
    names = {"__name__": module, "make": functools.partial(kind, *arguments, **keywords)}
    return eval("make()", names)


def annotator(values: dict[str, object]) -> Callable[[int], dict[str, object]]:
    """Returns an `__annotate__` for annotations that have been evaluated already."""

    def annotate(format: int, /) -> dict[str, object]:
        # These are annotationlib's VALUE and FORWARDREF. It makes the other formats from them.
        if format not in (1, 3):
            raise NotImplementedError(format)
        return dict(values)

    return annotate


def base_for(stand_in: object) -> type:
    """Returns the class that `TypedDict`, which is not one, puts among a class's bases."""
    return types.resolve_bases([stand_in])[0]  # type: ignore[no-any-return]


def lazy_alias(source: str, name: str, module: str, parts: LazyParts) -> object:
    return _run_lazy(source, module, parts)[name]


def lazy_parameter(source: str, parts: LazyParts) -> object:
    return parameter_of(_run_lazy(source, "__main__", parts)["made"], 0)


def parameter_of(owner: Any, index: int) -> object:
    return owner.__type_params__[index]


def fill_lazy(_made: object, state: tuple[LazyParts, LazyParts]) -> None:
    parts, values = state
    parts.update(values)


def _run_lazy(source: str, module: str, parts: LazyParts) -> Namespace:
    """Runs a declaration, since only syntax can make an alias or a parameter before its values."""

    def look_up(key: str) -> object:
        value, error = parts[key]
        if error is not None:
            raise error
        return value

    names = {"__name__": module, LOOK_UP: look_up}
    exec(source, names)
    return names


def empty_class(
    token: str, meta: type, name: str, bases: tuple[type, ...], body: Namespace
) -> type:
    """Returns the class for a token. It is made, without its attributes, the first time."""
    if token not in _classes and not _adopt_class_from_script(token, body["__qualname__"]):
        made = _make_class(meta, name, bases, body)
        _classes[token] = made, set(vars(made))
    return _classes[token][0]


def empty_enum(
    token: str, meta: Any, name: str, bases: tuple[type, ...], members: Namespace
) -> type:
    """Does for an enum what `empty_class` does for other classes.

    `members` has each one's value, followed by the number or text that it is, if it is one.
    """

    def new(kind: type, value: object, *content: object) -> object:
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


def fill_class(
    made: type, state: tuple[str, Namespace, dict[str, Namespace], list[type], bool]
) -> None:
    """Gives a class the caller's attributes, and removes any that an earlier trial added."""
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
    """Takes a class from a script that was run again, and so has made it. False if not."""
    made = namespace("__main__").get(name)
    is_known = any(made is other for other, _ in _classes.values())
    if not _only_adding or not isinstance(made, type) or made.__module__ != "__main__" or is_known:
        return False
    _classes[token] = made, set(vars(made))
    _filled.add(made)
    return True


def _make_class(meta: Any, name: str, bases: tuple[type, ...], body: Namespace) -> type:
    """Makes a class without running the user's metaclass or `__init_subclass__`.

    Those ran in the caller, and what they did is sent. A library's hooks do run, since its state is
    not sent.
    """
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
