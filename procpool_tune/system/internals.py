"""Every use of another project's private names, each behind a name of our own.

A private name can change in any release. With all of them here, and a test for each in
tests/system/test_internals.py, such a change fails one small test and is mended in one place.
Another test there fails if a private attribute is used anywhere else.

There are two exceptions: multiprocessing's spawn protocol, which is in launch.py, and the hooks in
worker/program_site/, which cannot import this file.
"""

import _signal  # type: ignore[import-not-found]
import abc
import atexit
import json.encoder
import os
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import weakref

    import torch

raw_signal: ModuleType = _signal
"""The C module behind `signal`, whose conversions to enums cost more than a trivial trial does."""


def raw_environment() -> dict[bytes, bytes]:
    """Return the live dict behind `os.environ`, which can be copied without decoding it."""
    return os.environ._data  # type: ignore[attr-defined, no-any-return]


def _compact_json_encoder() -> Callable[[object, int], list[str]]:
    default, text = json.JSONEncoder().default, json.encoder.encode_basestring_ascii
    make = json.encoder.c_make_encoder  # type: ignore[attr-defined]
    return make(None, default, text, None, ":", ",", False, False, True)  # type: ignore[no-any-return]


_json_chunks = _compact_json_encoder()


def to_json(value: object) -> bytes:
    """Encode a value as JSON without spaces, for the few records that every trial makes.

    This reuses one encoder. `json.dumps` builds a new one for each call, which adds half to the
    time that a small record takes.
    """
    return "".join(_json_chunks(value, 0)).encode()


def warning_filters_changed() -> None:
    """Tell `warnings` that its filters have changed, or a warning once ignored stays ignored."""
    warnings._filters_mutated()  # type: ignore[attr-defined]


def run_exit_handlers() -> None:
    """Run the `atexit` handlers, which `os._exit` would skip."""
    atexit._run_exitfuncs()


def join_threads() -> None:
    """Wait for threads as the interpreter does at its exit. This also ends idle executors."""
    import threading

    threading._shutdown()  # type: ignore[attr-defined]


def run_module_as_main(name: str) -> None:
    """Run a module as `python -m` does. Unlike `run_module`, this leaves it in `__main__`."""
    import runpy

    runpy._run_module_as_main(name)  # type: ignore[attr-defined]


def finalizers_due_at_exit() -> list["weakref.finalize[..., object]"]:
    """Return the `weakref.finalize` objects that Python would call at exit, oldest first."""
    import weakref

    registered = list(weakref.finalize._registry)  # type: ignore[attr-defined]
    return [finalizer for finalizer in registered if finalizer.atexit]


ENTROPY_SOURCE = "_urandom"
"""The name by which the `random` module calls `os.urandom`, as it does for numpy's seeds."""


def interpreter_flags() -> list[str]:
    """Return the options, such as -O and -W, that this interpreter was started with."""
    import subprocess

    return subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined, no-any-return]


def is_stand_in_for_native_thread(thread: object) -> bool:
    """Whether this is the object by which `threading` represents a thread that it did not start.

    One is made when native code calls Python, as autograd does for hooks, and it is never removed.
    """
    return type(thread).__name__ == "_DummyThread"


IDLE_IN_POOL = "_worker"
"""The function in which a ThreadPoolExecutor's thread waits for work."""

ABC_STATE = "_abc_impl"
"""The attribute in which an abstract class keeps its caches."""


CLASS_NAMESPACE = "__classdict__"
"""The free variable in which annotations in a class body find the class's own names."""

CLASS_NAMESPACE_CELL = "__classdictcell__"
"""That variable's cell, which a NamedTuple is left with as an attribute."""


def forward_reference_state(
    reference: Any, for_globals: Callable[[dict[str, Any]], object]
) -> dict[str, Any]:
    """Return the slots of Python 3.14's ForwardRef, with `for_globals` applied to its globals.

    tests/script_state/test_annotations.py checks this and the two names above.
    """
    slots = (name for name in type(reference).__slots__ if name != "__weakref__")
    state = {name: getattr(reference, name) for name in slots if hasattr(reference, name)}
    if state["__globals__"] is not None:
        state["__globals__"] = for_globals(state["__globals__"])
    if isinstance(cells := state["__cell__"], dict):
        # The reference can find a class's names through its owner, so the cell is not needed.
        state["__cell__"] = {name: cell for name, cell in cells.items() if name != CLASS_NAMESPACE}
    return state


def virtual_subclasses(kind: abc.ABCMeta) -> list[type]:
    """Return the classes that were passed to an abstract class's `register`."""
    registered = abc._get_dump(kind)[0]  # type: ignore[attr-defined]
    return [subclass for reference in registered if (subclass := reference())]


def enum_member_type(kind: Any) -> Any:
    """Return the type of an enum's values: `int` for an IntEnum, `object` for a plain Enum."""
    return kind._member_type_


def gradient_hooks(tensor: "torch.Tensor") -> list[Callable[..., object]]:
    """Return the functions that were passed to a tensor's `register_hook`."""
    return list((tensor._backward_hooks or {}).values())


def torch_mode_counter(torch: ModuleType) -> Callable[[], int]:
    """Return a function that counts torch's active function modes. A default device is one."""
    return torch._C._len_torch_function_stack  # type: ignore[no-any-return]


def torch_precision_accessors(torch: ModuleType) -> tuple[Any, Any]:
    """Return the getter and the setter of torch's float32 precision.

    Each takes a backend and an operation. Both are None before torch 2.9.
    """
    names = ("_get_fp32_precision_getter", "_set_fp32_precision_setter")
    getter, setter = (getattr(torch._C, name, None) for name in names)
    return getter, setter


def optuna_storage(study: Any) -> Any:
    return study._storage


def optuna_trial_id(trial: Any) -> int:
    """Return the id by which an Optuna storage knows a trial, which need not be its number."""
    return int(trial._trial_id)


def set_optuna_is_optimizing(study: Any, is_optimizing: bool) -> None:
    """Say whether this thread counts as inside `Study.optimize`, which `Study.stop` requires."""
    study._thread_local.in_optimize_loop = is_optimizing


def is_optuna_stopped(study: Any) -> bool:
    return bool(study._stop_flag)


def clear_optuna_stop(study: Any) -> None:
    study._stop_flag = False


def optuna_heartbeat(trial: Any) -> Any:
    """Return a context in which a trial's heartbeat is recorded, if its storage wants one."""
    from optuna.storages._heartbeat import get_heartbeat_thread

    return get_heartbeat_thread(trial._trial_id, trial.storage)
