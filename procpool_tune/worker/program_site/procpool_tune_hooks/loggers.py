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

    Reader = Callable[..., tuple[Any, Any]]

_DEEPEST = 32
_thread = threading.local()


def listen(owner: object, name: str, logger: str, read: Reader, method: str = "log") -> None:
    """Hear the calls of one of a logger's functions.

    `read` takes the same arguments as that function, and returns the values and the step.
    """

    def call_and_tell(original: Callable[..., object], /, *arguments: Any, **named: Any) -> object:
        # One such function may call another, and the values must count once.
        if is_in_a_logger():
            return original(*arguments, **named)
        with in_a_logger():
            result = original(*arguments, **named)
        values, step = read(*arguments, **named)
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


def _tell(method: str, logger: str, call: str, values: dict[str, float], step: object) -> None:
    if link.rank() != 0:
        return
    if link.is_traced():
        source = f"{logger}'s {call if method == 'log' else 'summary'}, at {_users_line()}"
        for name in values:
            link.note("metric", name, source)
    # A cold program has this package under its short name, and our library only by its own import.
    may_report = "procpool_tune" in sys.modules and not __name__.startswith("procpool_tune.")
    link.ask(method, logger=logger, values=values, step=step, may_report=may_report)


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
    ) -> tuple[Any, Any]:
        return {tag: scalar_value}, global_step

    def several(
        _: object,
        main_tag: str,
        tag_scalar_dict: Mapping[str, object],
        global_step: object = None,
        *a: Any,
        **k: Any,
    ) -> tuple[Any, Any]:
        return {f"{main_tag}/{tag}": value for tag, value in tag_scalar_dict.items()}, global_step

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
    ) -> tuple[Any, Any]:
        # MLflow writes 0 where no step was given.
        return {key: value}, step or None

    def batch(_: object, run_id: str, metrics: Any = (), *a: Any, **k: Any) -> tuple[Any, Any]:
        step = max((metric.step for metric in metrics), default=0)
        return {metric.key: metric.value for metric in metrics}, step or None

    listen(module.MlflowClient, "log_metric", "MLflow", one)
    listen(module.MlflowClient, "log_batch", "MLflow", batch)
