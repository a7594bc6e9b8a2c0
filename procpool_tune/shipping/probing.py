"""Tries whether something can be sent, and finds the part of it that cannot."""

import contextlib
import functools
import io
import math
import types
from collections.abc import Iterator
from typing import Any

from ..slot.state.measures import own_size
from ..system.modules import is_standard, is_users, namespace_of
from .bytecode import globals_used
from .pickling import Origin, Pickler

_MOST_STEPS = 20

_OURS_THAT_ARE_INERT = tuple(
    f"procpool_tune.{name}." for name in ("schedulers", "search", "shipping", "slot", "space")
)


class _Discard(io.RawIOBase):
    def write(self, data: Any) -> int:
        return len(data)


class _Probe(Pickler):
    room = math.inf
    inert_only = False

    def persistent_id(self, obj: Any) -> int | None:
        number = super().persistent_id(obj)
        if number is None:
            # This comes before the object is copied, so a large one costs nothing.
            self.room -= own_size(obj)
            if self.room < 0:
                raise OverflowError("it is too large")
            if self.inert_only and not _is_inert(obj):
                raise TypeError("loading it might have effects")
            if not self._with_globals and _home(obj) in self._origin.failing:
                raise ImportError("a worker would have to import what it cannot")
        return number


def obstacle(value: Any, origin: Origin, most_bytes: float = math.inf) -> Exception | None:
    """Why it cannot be sent, if it cannot."""
    probe = _Probe(_Discard(), origin)
    probe.room = most_bytes
    return _error_of(probe, value)


def can_send_unasked(value: Any, origin: Origin, most_bytes: float, *, inert_only: bool) -> bool:
    """For a name of the script that `fn` is not seen to use."""
    probe = _Probe(_Discard(), origin)
    probe.room, probe.inert_only = most_bytes, inert_only
    probe.begin_extras()
    return _error_of(probe, value) is None


def culprit(value: Any, origin: Origin) -> str:
    """Follow a value that cannot be pickled to the part of it that is at fault."""
    trail: list[str] = []
    seen = {id(value)}
    while len(trail) < _MOST_STEPS:
        faulty = ((n, p) for n, p in _parts(value) if id(p) not in seen and obstacle(p, origin))
        if (found := next(faulty, None)) is None:
            break
        trail.append(found[0])
        seen.add(id(value := found[1]))
    return f"{' -> '.join(trail)} (a {type(value).__qualname__})"


def _error_of(probe: _Probe, value: Any) -> Exception | None:
    try:
        probe.dump(value)
    except Exception as error:
        return error
    return None


def _home(obj: Any) -> object:
    is_code = issubclass(type(obj), type | types.FunctionType)
    return obj.__module__ if is_code else namespace_of(obj).get("__name__")


def _is_inert(obj: Any) -> bool:
    """Loading a library's object may start CUDA or import much. Dropping one may delete files."""
    kind = type(obj)
    if issubclass(kind, types.ModuleType):
        return True
    if issubclass(kind, type | types.FunctionType):
        # A public class's module is the package itself, and loading it imports much of that.
        module = f"{obj.__module__}."
        return not module.startswith("procpool_tune.") or module.startswith("procpool_tune.slot.")
    if hasattr(kind, "__del__"):
        return False
    module = kind.__module__
    return is_users(module) or is_standard(module) or module.startswith(_OURS_THAT_ARE_INERT)


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, types.FunctionType):
        code = value.__code__
        for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                yield name, cell.cell_contents
        yield from globals_used(code, value.__globals__).items()
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        yield from (("a default argument", default) for default in defaults)
    elif isinstance(value, functools.partial):
        yield from [("the function", value.func), *value.keywords.items()]
    elif isinstance(value, types.MethodType):
        yield "self", value.__self__
    elif isinstance(value, dict):
        yield from ((repr(key), item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"item {index}", item) for index, item in enumerate(value))
    elif not namespace_of(value):
        yield from getattr(value, "__dict__", {}).items()
        if not isinstance(value, type):
            yield type(value).__name__, type(value)
