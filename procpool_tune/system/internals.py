"""JSON without spaces, for the few records that every trial makes.

Every use of another project's private names. tests/system/test_internals.py checks each.

`launch.py` has the one exception: multiprocessing's spawn protocol.
"""

import _signal  # type: ignore[import-not-found]
import abc
import atexit
import json.encoder
import os
import warnings
from collections.abc import Callable
from typing import Any

raw_signal: Any = _signal
"""`signal` without its conversions to enums, which would cost more than a trivial trial does."""


def raw_environment() -> dict[bytes, bytes]:
    """The live dict behind `os.environ`, which can be copied without decoding each entry."""
    return os.environ._data  # type: ignore[attr-defined, no-any-return]


def compact_json_encoder() -> Callable[[Any, int], list[str]]:
    """`json.dumps` builds one of these for each call, which adds half to a small record's time."""
    default, text = json.JSONEncoder().default, json.encoder.encode_basestring_ascii
    make: Any = json.encoder.c_make_encoder  # type: ignore[attr-defined]
    return make(None, default, text, None, ":", ",", False, False, True)  # type: ignore[no-any-return]


def warning_filters_changed() -> None:
    """Without this, a warning that was once ignored stays ignored."""
    warnings._filters_mutated()  # type: ignore[attr-defined]


def run_exit_handlers() -> None:
    atexit._run_exitfuncs()


def join_threads() -> None:
    """As the interpreter does at its exit. It also ends idle executors."""
    import threading

    threading._shutdown()  # type: ignore[attr-defined]


def run_module_as_main(name: str) -> None:
    """What `python -m` calls. Unlike `run_module`, it leaves the module in `__main__`."""
    import runpy

    runpy._run_module_as_main(name)  # type: ignore[attr-defined]


def finalizers_due_at_exit() -> list[Any]:
    """The `weakref.finalize` objects that Python would call at exit, oldest first."""
    import weakref

    registered = list(weakref.finalize._registry)  # type: ignore[attr-defined]
    return [finalizer for finalizer in registered if finalizer.atexit]


ENTROPY_SOURCE = "_urandom"
"""The name by which the `random` module calls `os.urandom`, as it does for numpy's seeds."""


def interpreter_flags() -> list[str]:
    """The options, such as -O and -W, that this interpreter was started with."""
    import subprocess

    return subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined, no-any-return]


def is_stand_in_for_native_thread(thread: object) -> bool:
    """One is made when native code calls Python, as autograd does for hooks, and never goes."""
    return type(thread).__name__ == "_DummyThread"


IDLE_IN_POOL = "_worker"
"""The function in which a ThreadPoolExecutor's thread waits for work."""

ABC_STATE = "_abc_impl"
"""The attribute in which an abstract class keeps its caches."""


CLASS_NAMESPACE = "__classdict__"
"""The free variable in which annotations in a class body find the class's own names."""

CLASS_NAMESPACE_CELL = "__classdictcell__"
"""That variable's cell, which a NamedTuple is left with as an attribute."""


def forward_reference_state(reference: Any, for_globals: Callable[[Any], Any]) -> dict[str, Any]:
    """The slots of Python 3.14's ForwardRef, with `for_globals` applied to its module's globals.

    tests/script_state/test_annotations.py checks this and the two names above.
    """
    slots = (name for name in type(reference).__slots__ if name != "__weakref__")
    state = {name: getattr(reference, name) for name in slots if hasattr(reference, name)}
    if state["__globals__"] is not None:
        state["__globals__"] = for_globals(state["__globals__"])
    if isinstance(cells := state["__cell__"], dict):
        # It finds a class's names through its owner.
        state["__cell__"] = {name: cell for name, cell in cells.items() if name != CLASS_NAMESPACE}
    return state


def virtual_subclasses(kind: abc.ABCMeta) -> list[type]:
    registered = abc._get_dump(kind)[0]  # type: ignore[attr-defined]
    return [subclass for reference in registered if (subclass := reference())]


def enum_member_type(kind: Any) -> Any:
    """`int` for an IntEnum, and so on. `object` for a plain one."""
    return kind._member_type_


def gradient_hooks(tensor: Any) -> list[Any]:
    return list((tensor._backward_hooks or {}).values())


def torch_mode_counter(torch: Any) -> Callable[[], int]:
    """Counts the function modes that are on, of which a default device is one."""
    return torch._C._len_torch_function_stack  # type: ignore[no-any-return]


def torch_precision_accessors(torch: Any) -> tuple[Any, Any]:
    """A getter and a setter, by backend and operation. Both None before torch 2.9."""
    names = ("_get_fp32_precision_getter", "_set_fp32_precision_setter")
    getter, setter = (getattr(torch._C, name, None) for name in names)
    return getter, setter


_chunks = compact_json_encoder()


def to_json(value: Any) -> bytes:
    return "".join(_chunks(value, 0)).encode()
