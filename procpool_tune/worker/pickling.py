"""Pickles a user's function so that it behaves, and fails, as it does where it was written."""

import contextlib
import dis
import functools
import io
import linecache
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

_SMALLEST_SHARED_BUFFER = 64 * 1024
_CACHED: Any = type(functools.cache(print))


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle, with what it drops put back, and with large arrays set aside."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5, buffer_callback=self._keep_in_band)
        self.buffers: list[pickle.PickleBuffer] = []
        self.sources: dict[str, list[str]] = {}
        """The text of notebook cells, which no file holds."""
        self.main_names: dict[str, Any] = {}
        """What a trial must find in `__main__` to pickle it, as `torch.save` and pools do."""

    def _keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _SMALLEST_SHARED_BUFFER:
            return True
        self.buffers.append(buffer)
        return False

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is types.CodeType:
            return self._reduce_code(obj)
        if type(obj) is _CACHED and (
            obj.__module__ == "__main__" or "<locals>" in obj.__qualname__
        ):
            # It would go by name, and a worker has no such name.
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        if type(obj) is functools.cached_property:
            # Before Python 3.12 it holds a lock.
            return functools.cached_property, (obj.func,), {"attrname": obj.attrname}
        reduced = super().reducer_override(obj)
        if reduced is NotImplemented or not isinstance(obj, type | types.FunctionType):
            return reduced
        name = getattr(obj, "__name__", "")
        if vars(sys.modules["__main__"]).get(name) is obj:
            self.main_names[name] = obj
        if isinstance(obj, types.FunctionType):
            # cloudpickle misses globals that only the body of a nested class uses.
            shipped = reduced[2][1]["__globals__"]
            for name in _names_in_class_bodies(obj.__code__):
                if name in obj.__globals__:
                    shipped.setdefault(name, obj.__globals__[name])
        return reduced

    def _reduce_code(self, code: types.CodeType) -> Any:
        # cloudpickle 3.1.3 drops the file's name, which spoils tracebacks.
        name = code.co_filename
        if name not in self.sources and not os.path.exists(name):
            self.sources[name] = linecache.getlines(name)
        make, arguments = self.dispatch_table[types.CodeType](code)
        return make, tuple(name if _is_placeholder(item) else item for item in arguments)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _is_placeholder(item: object) -> bool:
    return type(item) is str and item == "<dynamic-code>"


def _names_in_class_bodies(code: types.CodeType) -> Iterator[str]:
    stored = set()
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_NAME":
            stored.add(instruction.argval)
        elif instruction.opname == "LOAD_NAME" and instruction.argval not in stored:
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in_class_bodies(constant)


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


def culprit(value: Any, trail: str, seen: set[int]) -> str:
    """Follow a value that cannot be pickled to the part of it that is at fault."""
    seen.add(id(value))
    for name, part in _parts(value):
        if id(part) not in seen and len(seen) < 20:
            try:
                Pickler(io.BytesIO()).dump(part)
            except Exception:
                return culprit(part, f"{trail} -> {name}", seen)
    return f"{trail} (a {type(value).__qualname__})"


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, types.FunctionType):
        code = value.__code__
        for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                yield name, cell.cell_contents
        yield from ((n, value.__globals__[n]) for n in code.co_names if n in value.__globals__)
        yield from (("a default argument", default) for default in value.__defaults__ or ())
    elif isinstance(value, functools.partial):
        yield from [("the function", value.func), *value.keywords.items()]
    elif isinstance(value, types.MethodType):
        yield "self", value.__self__
    elif isinstance(value, dict):
        yield from ((repr(key), item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"item {index}", item) for index, item in enumerate(value))
    else:
        yield from getattr(value, "__dict__", {}).items()
