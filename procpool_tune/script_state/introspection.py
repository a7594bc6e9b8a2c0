"""Looks inside arbitrary objects: addresses their parts, changes them, and measures them.

An object's identity means nothing in another process, but its route from a module does. An
`ObjectPath` is such a route, as in `settings.OPTIONS["lr"]`, and an `Edit` sets the value at one.
The caller and its workers both use these, to compare modules and to undo a trial's changes. A size
or a checksum stands in for a value that is too large or too opaque to take apart.

The objects are the user's, and may be proxies, lazy modules or frozen configs. So this package
mostly writes `issubclass(type(x), ...)`, since `isinstance` can run an object's own `__class__`
property, and it goes around `__getattr__` and `__setattr__` wherever it can.
"""

import contextlib
import enum
import functools
import gc
import importlib
import io
import itertools
import pickle
import socket
import sys
import threading
import types
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeGuard

from ..system.internals import ABC_STATE
from ..system.modules import is_users, namespace_of

if TYPE_CHECKING:
    import torch

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
"""The types whose values have no parts and cannot change."""
MOST_PARTS = 1_000
"""A longer list or dict is data, and is taken as a whole."""
ATTRIBUTE, ITEM, CELL, CONTENTS = "attribute", "item", "cell", "contents"
_HEAP_TYPE = 1 << 9
_PLAIN_BASES = (object, dict, OrderedDict, list, types.SimpleNamespace)

Step = tuple[str, Any]
"""One move from an object to a part of it: one of the four kinds above, and a name or a key."""
Namespace = dict[str, Any]
"""The globals of a module, or the attributes of an object."""


class Absent:
    """Stands in for a value, to say that there is none: putting it at a path deletes the entry."""


class ObjectPath(NamedTuple):
    """The route from a module to an object, which means the same in every process."""

    module: str
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> "ObjectPath":
        return ObjectPath(self.module, (*self.steps, step))

    def attribute(self, name: str) -> "ObjectPath":
        return self.then((ATTRIBUTE, name))

    def find(self) -> object:
        """Returns the object at this path. Imports the module if need be."""
        return functools.reduce(get, self.steps, importlib.import_module(self.module))

    def __str__(self) -> str:
        forms = {ATTRIBUTE: ".{}", ITEM: "[{!r}]", CELL: "", CONTENTS: ""}
        return self.module + "".join(forms[kind].format(key) for kind, key in self.steps)


class Edit(NamedTuple):
    """An assignment of a value, or of `Absent`, to a path."""

    path: ObjectPath
    value: object
    through_hooks: bool = False
    """Whether to assign as the script did, and so to call any `__setattr__` or `__setitem__`."""

    def apply(self) -> None:
        *way, step = self.path.steps
        owner: Any = ObjectPath(self.path.module, tuple(way)).find()
        if not self.through_hooks:
            put(owner, step, self.value)
        elif not _holds(owner, step, self.value):
            assign = setattr if step[0] == ATTRIBUTE else type(owner).__setitem__
            assign(owner, step[1], self.value)


def path_by_name(value: Any) -> ObjectPath:
    """Returns the path at which a function or a class says that it is."""
    return ObjectPath(
        value.__module__, tuple((ATTRIBUTE, n) for n in value.__qualname__.split("."))
    )


def by_name(value: Any) -> object:
    """Returns what a function's or a class's name leads to, which may be another object."""
    with contextlib.suppress(Exception):
        found = sys.modules[value.__module__]
        for name in value.__qualname__.split("."):
            found = getattr(found, name)
        return found
    return None


def get(owner: Any, step: Step) -> Any:
    kind, key = step
    if kind == CELL:
        return owner.__closure__[key].cell_contents
    if kind == ITEM:
        return owner[key]
    attributes = _attributes(owner)
    return attributes[key] if key in attributes else getattr(owner, key)


def put(owner: Any, step: Step, value: Any) -> None:
    """Sets or deletes one part of an object, without calling the user's hooks."""
    kind, key = step
    if kind == CELL:
        owner.__closure__[key].cell_contents = value
    elif kind == CONTENTS:
        owner.clear()
        (owner.extend if isinstance(owner, list) else owner.update)(value)
    elif kind == ITEM and isinstance(owner, list):
        list.__setitem__(owner, slice(key, key + 1), [] if value is Absent else [value])
    elif kind == ITEM:
        base: Any = OrderedDict if isinstance(owner, OrderedDict) else dict
        if value is not Absent:
            base.__setitem__(owner, key, value)
        elif dict.__contains__(owner, key):
            base.__delitem__(owner, key)
    elif isinstance(owner, type):
        # A metaclass of the user's may refuse changes. One in C does not let `type` bypass it.
        meta: Any = next(m for m in type(owner).__mro__ if not is_users(m.__module__))
        meta = type if isinstance(meta.__setattr__, types.FunctionType) else meta
        if value is not Absent:
            meta.__setattr__(owner, key, value)
        elif key in vars(owner):
            meta.__delattr__(owner, key)
    elif isinstance(owner, types.FunctionType) and key.startswith("__"):
        setattr(owner, key, value)
    elif value is Absent:
        _attributes(owner).pop(key, None)
    else:
        _attributes(owner)[key] = value


def children(value: Any) -> dict[Step, object]:
    """Returns the parts of a container, module, class, function or instance."""
    kind = type(value)
    found: dict[Step, object] = {}
    if issubclass(kind, dict):
        items = OrderedDict.items(value) if issubclass(kind, OrderedDict) else dict.items(value)
        found = {(ITEM, key): item for key, item in items}
    elif issubclass(kind, list | tuple):
        found = {(ITEM, index): item for index, item in enumerate(value)}
    elif kind is types.FunctionType:
        found = {(ATTRIBUTE, n): getattr(value, n) for n in ("__defaults__", "__kwdefaults__")}
        for index, cell in enumerate(value.__closure__ or ()):
            if cell != types.CellType():
                found[CELL, index] = cell.cell_contents
    elif kind is functools.partial:
        return {(ATTRIBUTE, name): getattr(value, name) for name in ("func", "args", "keywords")}
    elif kind is types.MethodType:
        return {(ATTRIBUTE, name): getattr(value, name) for name in ("__self__", "__func__")}
    is_code = issubclass(kind, type | types.ModuleType | types.FunctionType)
    for name, item in list(_attributes(value).items()):
        if not (is_code and _is_interpreter_attribute(name, item)):
            found[ATTRIBUTE, name] = item
    return found


def has_plain_state(value: Any) -> bool:
    """Returns whether `children` gives all of an instance's state, and in few enough parts."""
    kind = type(value)
    if issubclass(kind, dict | list) and len(value) > MOST_PARTS:
        return False
    if kind.__name__ == "defaultdict":
        return True
    return not issubclass(kind, enum.Enum | type) and all(
        base in _PLAIN_BASES or (base.__flags__ & _HEAP_TYPE and _adds_no_storage(base))
        for base in kind.__mro__
    )


def is_user_class(value: object) -> bool:
    """Returns whether this is a class of the script or the user's modules, other than an enum."""
    kind = type(value)
    return issubclass(kind, type) and kind is not enum.EnumType and is_users(value.__module__)


def _adds_no_storage(base: type) -> bool:
    """Returns whether a class keeps all its instances' state in their `__dict__`."""
    own = vars(base)
    if own.get("__slots__") or "__reduce__" in own or "__reduce_ex__" in own:
        return False
    # A class written in C has no Python functions, and its own `__new__` or `__init__`.
    return not any(
        isinstance(own.get(name), types.BuiltinFunctionType | types.WrapperDescriptorType)
        for name in ("__new__", "__init__")
    )


def _attributes(value: object) -> Any:
    if isinstance(value, type):
        return vars(value)
    try:
        return namespace_of(value) or object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}


def _is_interpreter_attribute(name: object, value: object) -> bool:
    """Returns whether an entry of a module, class or function is Python's, and not state."""
    if type(name) is not str or not name.isidentifier() or name == ABC_STATE:
        return True
    is_special = name.startswith("__") and name.endswith("__")
    return is_special and (type(value) is not types.FunctionType or "__annotate" in name)


def _holds(owner: object, step: Step, value: object) -> bool:
    """Returns whether this part of the owner already has the value."""
    try:
        now = get(owner, step)
    except (AttributeError, LookupError, RuntimeError):
        return False
    return now is value or (type(now) is type(value) in ATOMS and now == value)


_CODE = type | types.FunctionType | types.ModuleType | types.CodeType | enum.Enum
_BYTES_PER_OBJECT = 50
_MOST_OBJECTS_SEARCHED = 20_000
_RESOURCES = (
    io.IOBase,
    socket.socket,
    threading.Thread,
    type(threading.Lock()),
    type(threading.RLock()),
)


def walk_referents(value: object) -> Iterator[object]:
    """Yields an object and all that it holds, short of code. Each comes before its parts."""
    seen, waiting = {id(value)}, [value]
    while waiting:
        yield (item := waiting.pop())
        if not issubclass(type(item), _CODE):
            new = {id(part): part for part in gc.get_referents(item) if id(part) not in seen}
            seen.update(new)
            waiting += new.values()


def is_larger(value: object, limit: int) -> bool:
    """Returns whether a value takes over `limit` bytes, in a time that depends on the limit."""
    sizes = itertools.accumulate(map(own_size, walk_referents(value)))
    return any(size > limit for size in sizes)


def own_size(value: Any) -> int:
    """Estimates the bytes of an object, without those of the objects that it refers to."""
    kind = type(value)
    if issubclass(kind, str | bytes | bytearray):
        return _BYTES_PER_OBJECT + len(value)
    if kind in (list, tuple, dict, set, frozenset):
        return _BYTES_PER_OBJECT * (1 + len(value))
    if isinstance(getattr(kind, "nbytes", None), types.GetSetDescriptorType):
        try:
            # An array's data is hidden from the garbage collector, so the array is asked.
            return int(value.nbytes) + _BYTES_PER_OBJECT
        except RuntimeError:
            return sys.maxsize
    return _BYTES_PER_OBJECT


def holds_a_resource(value: object) -> bool:
    """Returns whether a value has a file, a socket, a lock or a thread in it."""
    inside = itertools.islice(walk_referents(value), _MOST_OBJECTS_SEARCHED)
    return any(issubclass(type(item), _RESOURCES) for item in inside)


def is_tensor(value: object) -> "TypeGuard[torch.Tensor]":
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor is not None and issubclass(type(value), tensor)


def checksum(value: object) -> int | None:
    """Returns a checksum of a value, or None if it cannot be pickled.

    Equal values have the same checksum in any process, with rare exceptions.
    """
    if type(value) in ATOMS - {str, bytes, int}:
        return zlib.crc32(repr(value).encode())
    if type(value) is set or type(value) is frozenset:
        # A set's order differs from process to process.
        return sum(checksum(item) or 0 for item in value)
    sink = _Crc()
    return sink.value if write_value(value, sink) else None


class Sink(Protocol):
    """Anything that takes bytes as a file does."""

    def write(self, data: bytes | memoryview, /) -> object: ...


def write_value(value: object, sink: Sink) -> bool:
    """Feeds a value to `sink`, with code by its name. Returns False if it cannot be pickled."""
    try:
        _ValuePickler(sink, 5, buffer_callback=lambda part: sink.write(part.raw())).dump(value)
    except Exception:
        return False
    return True


def code_checksum(code: types.CodeType) -> int:
    """Returns a checksum of a function's code, without its line numbers."""
    constants = [
        code_checksum(item) if isinstance(item, types.CodeType) else item
        for item in code.co_consts
        if not isinstance(item, frozenset)
    ]
    return zlib.crc32(code.co_code + ascii((code.co_names, constants)).encode())


class _Crc:
    """A sink that keeps only a checksum of what it is given."""

    value = 0

    def write(self, data: bytes | memoryview) -> None:
        self.value = zlib.crc32(data, self.value)


class _ValuePickler(pickle.Pickler):
    """Writes a value for a checksum. Nothing loads it, so `tuple` stands for any constructor."""

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if obj is tuple:
            return NotImplemented
        if kind is types.FunctionType:
            # A `singledispatch` function has a registry.
            inside = map(vars(obj).get, ("__wrapped__", "registry"))
            return tuple, (f"{obj.__module__} {obj.__code__.co_qualname}", *inside)
        if issubclass(kind, type):
            return tuple, (f"{obj.__module__} {obj.__qualname__}",)
        if issubclass(kind, types.ModuleType):
            return tuple, (obj.__name__,)
        if kind in (classmethod, staticmethod):
            return tuple, (obj.__func__,)
        if kind is property:
            return tuple, (obj.fget, obj.fset)
        if kind is types.MethodType:
            return tuple, (obj.__func__, obj.__self__)
        if kind is types.MappingProxyType:
            return tuple, (dict(obj),)
        if kind is io.TextIOWrapper and obj in (sys.stdout, sys.stderr):
            return tuple, ()
        if is_tensor(obj):
            # torch's own form has an address in it, and lacks the gradient.
            flat = obj.detach().cpu().reshape(-1).contiguous().view(sys.modules["torch"].uint8)
            facts = f"{obj.dtype} {obj.shape} {obj.device} {obj.requires_grad}"
            return tuple, (facts, flat.numpy(), obj.grad if obj.is_leaf else None)
        return NotImplemented
