"""What all the hooks share: the way to the trial's worker, and the way to wrap a function."""

from __future__ import annotations

import functools
import os
import sys

from . import ADDRESS_VARIABLE, TRACE_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

in_this_process: Any = None
"""In a function's trial, the object that answers the hooks. A program's hooks use a socket."""


def ask(method: str, **arguments: object) -> Any:
    """Call a method of whatever serves the hooks for this trial. Returns None if nothing does."""
    if in_this_process is not None:
        return getattr(in_this_process, method)(**arguments)
    if ADDRESS_VARIABLE not in os.environ:
        return None
    try:
        return exchange(os.environ[ADDRESS_VARIABLE], [method, arguments])
    except (OSError, ValueError):
        # The trial has ended, and that is no reason for the program's logger to raise.
        return None


def exchange(address: str, message: object) -> Any:
    """Send one line of JSON to a worker's socket, and return its answer.

    Each exchange is a connection of its own. So threads, forks and a launcher's children can all
    make them, and share no state.
    """
    import json
    import socket

    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(None)
        connection.connect(f"\0{address}")
        connection.sendall(json.dumps(message).encode() + b"\n")
        with connection.makefile("rb") as stream:
            return json.loads(stream.readline())


def is_traced() -> bool:
    return TRACE_VARIABLE in os.environ


def note(kind: str, name: str, text: str) -> None:
    """Record, for `procpool-tune check`, how a "metric" came or a "parameter" was read."""
    if is_traced():
        import json

        with open(os.environ[TRACE_VARIABLE], "a") as trace:
            trace.write(json.dumps([kind, name, text]) + "\n")


def rank() -> int:
    """Return this process's rank in distributed training, or 0 if it has none."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    ranks = (os.environ.get(name) for name in ("LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"))
    # Transformers and older launchers write -1 for a process that is not distributed.
    return max(int(next(filter(None, ranks), 0)), 0)


def wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function by one that calls `wrapper`, with the original and then the arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: object, **named: object) -> Any:
        return wrapper(original, *arguments, **named)

    setattr(owner, name, wrapped)
