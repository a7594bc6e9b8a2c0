"""Passes on the numbers that a trial gives to its loggers, for worker/logged_steps.py.

Each logger still does all that it did. We listen after it has returned, so a call that it rejects
is not counted, and an early stop does not interrupt its writing.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Mapping

from . import link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType, ModuleType
    from typing import Any

    Batches = list[tuple[Any, Any]]
    Reader = Callable[..., Batches]

_DEEPEST = 32
_thread = threading.local()


def listen(owner: object, name: str, logger: str, read: Reader, method: str = "log") -> None:
    """Hear the calls of one of a logger's functions.

    `read` takes the same arguments as that function, and returns each step's values and number.
    """

    def call_and_tell(original: Callable[..., object], /, *arguments: Any, **named: Any) -> object:
        # One such function may call another, and the values must count once.
        if is_in_a_logger():
            return original(*arguments, **named)
        with in_a_logger():
            result = original(*arguments, **named)
        for values, step in read(*arguments, **named):
            _tell(method, logger, name, dict(_numbers(values)), _number(step))
        return result

    link.wrap(owner, name, call_and_tell)


def is_in_a_logger() -> bool:
    return getattr(_thread, "depth", 0) > 0


@contextlib.contextmanager
def in_a_logger() -> Iterator[None]:
    """Mark what this thread does inside the block as a logger's own doing."""
    _thread.depth = getattr(_thread, "depth", 0) + 1
    try:
        yield
    finally:
        _thread.depth -= 1


def _tell(method: str, logger: str, function: str, values: dict[str, float], step: object) -> None:
    if link.rank() != 0:
        return
    if link.is_traced():
        source = f"{logger}'s {function if method == 'log' else 'summary'}, at {_users_line()}"
        for name in values:
            link.note("metric", name, source)
    # A cold program has this package under its short name, and our library only by its own import.
    has_imported_us = "procpool_tune" in sys.modules and not __name__.startswith("procpool_tune.")
    call = {"logger": logger, "values": values, "step": step, "has_imported_us": has_imported_us}
    # A signal handler may log in the middle of this. The worker answers one call at a time, so the
    # handler's call waits its turn here.
    waiting = vars(_thread).setdefault("waiting", [])
    waiting.append((method, call))
    if len(waiting) == 1:
        try:
            for method, call in waiting:
                link.ask(method, **call)
        finally:
            waiting.clear()


def _numbers(values: Mapping[Any, object], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield the single numbers, with dots in nested names as in W&B. Media are left out."""
    for key, value in values.items():
        if isinstance(value, Mapping) and prefix.count(".") < _DEEPEST:
            yield from _numbers(value, f"{prefix}{key}.")
        elif (number := _number(value)) is not None:
            yield f"{prefix}{key}", number


def _number(value: Any) -> float | None:
    if value is None or type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    try:
        number = value.item() if hasattr(type(value), "item") else value.__float__()
    except Exception:
        # Each kind of array and of medium has its own way to say that it is not one number.
        return None
    return number if isinstance(number, (int, float)) else None


def _users_line() -> str:
    """Return the innermost line on the stack that belongs to no library."""
    libraries = (os.path.dirname(__file__), os.path.dirname(os.__file__), "<")
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        path = frame.f_code.co_filename
        if not (path.startswith(libraries) or "-packages" in path):
            return f"{os.path.relpath(path)}:{frame.f_lineno}"
        frame = frame.f_back
    return "a line of a library"


def patch_tensorboard(module: ModuleType) -> None:
    def one(
        _: object, tag: str, scalar_value: object, global_step: object = None, *a: Any, **k: Any
    ) -> Batches:
        return [({tag: scalar_value}, global_step)]

    def several(
        _: object,
        main_tag: str,
        tag_scalar_dict: Mapping[str, object],
        global_step: object = None,
        *a: Any,
        **k: Any,
    ) -> Batches:
        return [({f"{main_tag}/{tag}": v for tag, v in tag_scalar_dict.items()}, global_step)]

    listen(module.SummaryWriter, "add_scalar", "TensorBoard", one)
    listen(module.SummaryWriter, "add_scalars", "TensorBoard", several)


def patch_mlflow(module: ModuleType) -> None:
    """Patch the client, through which `mlflow.log_metric` and the frameworks' loggers all go."""

    def one(
        _: object,
        run_id: str,
        key: str,
        value: object,
        timestamp: object = None,
        step: object = None,
        *a: Any,
        **k: Any,
    ) -> Batches:
        return [({key: value}, step)]

    def batch(_: object, run_id: str, metrics: Any = (), *a: Any, **k: Any) -> Batches:
        steps: dict[int, dict[str, object]] = {}
        for metric in metrics:
            steps.setdefault(metric.step, {})[metric.key] = metric.value
        return [(steps[step], step) for step in sorted(steps)]

    listen(module.MlflowClient, "log_metric", "MLflow", one)
    listen(module.MlflowClient, "log_batch", "MLflow", batch)
