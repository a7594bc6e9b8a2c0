"""Warns when a function that was written to run in one process writes to a variable outside it.

Under Optuna or W&B's agent, `global best` and `results.append(...)` carry over from one trial to
the next. Here each trial has its own copy of the script's state, so such a write is lost, and code
such as `if loss < best: save()` goes silently wrong. We look at what the function's outer variables
hold before and after it runs, which needs no guess from its source.
"""

import collections
import contextlib
import functools
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

from ..model import events
from ..space.values import SCALARS
from ..system.modules import is_users
from ..worker import trial_api
from ..worker.connection import SupervisorConnection

_TRIALS_WATCHED = 20
_MOST_ITEMS = 200
_DEEPEST = 2
_UNSET = object()

_Reader = Callable[[], object]


@contextlib.contextmanager
def warning_of_lost_writes(fn: Callable[..., object], advice: str) -> Iterator[None]:
    """Warn if the block changes one of `fn`'s outer variables, in a sweep's first trials."""
    connection = trial_api.current
    assert isinstance(connection, SupervisorConnection)
    is_watched = connection.assignment.trial_id < _TRIALS_WATCHED
    readers = dict(_variables(fn, set())) if is_watched else {}
    before = {name: list(_contents(read())) for name, read in readers.items()}
    try:
        yield
    finally:
        changed = [n for n, read in readers.items() if before[n] != list(_contents(read()))]
        if changed:
            text = (
                f"a trial changed {', '.join(changed[:5])}. Each trial has its own copy of such "
                f"variables, so neither later trials nor the script will see that. {advice}"
            )
            connection.send_from_trial(events.Notice(text, topic="outer variables"))


def _variables(fn: Any, seen: set[int]) -> Iterator[tuple[str, _Reader]]:
    """Yield the name and a reader of each outer variable of `fn`, or of the user's code in it."""
    if id(fn) in seen:
        return
    seen.add(id(fn))
    found: list[tuple[str, _Reader]] = []
    if isinstance(fn, functools.partial):
        yield from _variables(fn.func, seen)
        arguments = [*enumerate(fn.args, 1), *fn.keywords.items()]
        found = [(f"its argument {key}", functools.partial(_same, v)) for key, v in arguments]
    elif isinstance(fn, types.FunctionType) and is_users(fn.__module__):
        found = [(n, functools.partial(fn.__globals__.get, n, _UNSET)) for n in _names(fn.__code__)]
        cells = zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)
        found += [(name, functools.partial(_in_cell, cell)) for name, cell in cells]
    elif _is_users_object(owner := fn.__self__ if isinstance(fn, types.MethodType) else fn):
        yield f"its {type(owner).__name__} object", functools.partial(_same, owner)
        for method in vars(type(owner)).values():
            yield from _variables(method, seen) if isinstance(method, types.FunctionType) else ()
    for name, read in found:
        yield name, read
        if type(value := read()) in (types.FunctionType, functools.partial):
            yield from _variables(value, seen)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _same(value: object) -> object:
    return value


def _in_cell(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET


def _is_users_object(value: object) -> bool:
    return is_users(type(value).__module__) and hasattr(value, "__dict__")


def _contents(value: Any, depth: int = 0) -> Iterator[object]:
    """Yield a value, and the size and first items of each container in it."""
    # To keep a large object would hold its memory, after the trial has let go of it.
    yield value if type(value) in SCALARS else id(value)
    items = vars(value) if _is_users_object(value) else value
    if depth < _DEEPEST and issubclass(type(items), dict | list | set | collections.deque):
        yield len(items)
        values = items.values() if isinstance(items, dict) else items
        # The list is made in one step, since another thread may be changing the container.
        for item in list(itertools.islice(values, _MOST_ITEMS)):
            yield from _contents(item, depth + 1)
