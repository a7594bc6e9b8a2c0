"""How large an object is, and a checksum of its value, without a copy of it."""

import enum
import gc
import io
import itertools
import pickle
import socket
import sys
import threading
import types
import zlib
from collections.abc import Iterator
from typing import Any

from .object_paths import ATOMS

_CODE = type | types.FunctionType | types.ModuleType | types.CodeType | enum.Enum
_BYTES_AN_OBJECT = 50
_MOST_OBJECTS_SEARCHED = 20_000
_RESOURCES = (
    io.IOBase,
    socket.socket,
    threading.Thread,
    type(threading.Lock()),
    type(threading.RLock()),
)


def insides(value: Any) -> Iterator[Any]:
    """An object and all that it holds, short of code. Each comes before it is opened."""
    seen, waiting = {id(value)}, [value]
    while waiting:
        yield (item := waiting.pop())
        if not issubclass(type(item), _CODE):
            new = {id(part): part for part in gc.get_referents(item) if id(part) not in seen}
            seen.update(new)
            waiting += new.values()


def is_larger(value: Any, limit: int) -> bool:
    """Takes a time that depends on the limit, and not on the value."""
    sizes = itertools.accumulate(map(own_size, insides(value)))
    return any(size > limit for size in sizes)


def own_size(value: Any) -> int:
    kind = type(value)
    if issubclass(kind, str | bytes | bytearray):
        return _BYTES_AN_OBJECT + len(value)
    if kind in (list, tuple, dict, set, frozenset):
        return _BYTES_AN_OBJECT * (1 + len(value))
    if isinstance(getattr(kind, "nbytes", None), types.GetSetDescriptorType):
        try:
            # An array's objects are hidden from the collector.
            return int(value.nbytes) + _BYTES_AN_OBJECT
        except RuntimeError:
            return sys.maxsize
    return _BYTES_AN_OBJECT


def holds_a_resource(value: Any) -> bool:
    """Whether it has a file, a socket, a lock or a thread in it."""
    inside = itertools.islice(insides(value), _MOST_OBJECTS_SEARCHED)
    return any(issubclass(type(item), _RESOURCES) for item in inside)


def is_tensor(value: Any) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor is not None and issubclass(type(value), tensor)


def checksum(value: Any) -> int | None:
    """The same for equal values in any process, with rare exceptions. None if there is no way."""
    if type(value) in ATOMS - {str, bytes, int}:
        return zlib.crc32(repr(value).encode())
    if type(value) in (set, frozenset):
        # Its order differs from process to process.
        return sum(checksum(item) or 0 for item in value)
    sink = _Crc()
    return sink.value if write_value(value, sink) else None


def write_value(value: Any, sink: Any) -> bool:
    """Feed a value to `sink.write`, with code by its name. False if it holds a file or the like."""
    try:
        _ValuePickler(sink, 5, buffer_callback=lambda part: sink.write(part.raw())).dump(value)
    except Exception:
        return False
    return True


def code_checksum(code: types.CodeType) -> int:
    constants = [
        code_checksum(item) if isinstance(item, types.CodeType) else item
        for item in code.co_consts
        if not isinstance(item, frozenset)
    ]
    return zlib.crc32(code.co_code + ascii((code.co_names, constants)).encode())


class _Crc:
    value = 0

    def write(self, data: Any) -> None:
        self.value = zlib.crc32(data, self.value)


class _ValuePickler(pickle.Pickler):
    """What it writes is never loaded."""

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
