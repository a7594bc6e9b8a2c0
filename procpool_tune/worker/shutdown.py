"""Does what Python does at the end of a script, for a process that ends with `os._exit`.

A real exit would free every module, which takes a second with torch loaded. In a fork it would also
finalise the template's objects, such as a temporary folder that the next trial needs. So this
finalises only the objects that the process made itself, and merely flushes the files it inherited.
"""

import contextlib
import gc
import io
import sys
from collections.abc import Iterable
from typing import Any, Protocol

from ..system import internals

_PLAIN_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_has_finalizer: dict[type, bool] = {}
"""A template fills this, so that a worker looks into few classes."""


class Finalizable(Protocol):
    """An object that has a finalizer, as every file has."""

    def __del__(self) -> None: ...


def with_finalizers(objects: list[Any]) -> list[Finalizable]:
    """Return the objects that have a `__del__` method."""
    for kind in set(map(type, objects)).difference(_has_finalizer):
        _has_finalizer[kind] = any("__del__" in vars(base) for base in kind.__mro__)
    return [item for item in objects if _has_finalizer[type(item)]]


def writable_files(objects: Iterable[Any]) -> list[io.IOBase]:
    found = []
    for item in objects:
        # `isinstance` would ask a proxy for its `__class__`, which can run any code.
        with contextlib.suppress(Exception):
            if issubclass(type(item), io.IOBase) and not item.closed and item.writable():
                found.append(item)
    return found


def is_compressed(file: io.IOBase) -> bool:
    """Return whether a file is a compressed stream, which two forks cannot both write to."""
    return type(file).__module__.removeprefix("compression.").startswith(("gzip", "bz2", "lzma"))


def flush(files: Iterable[io.IOBase]) -> None:
    """Flush the standard streams and these files, whatever state they are in."""
    for file in (sys.stdout, sys.stderr, *files):
        try:  # noqa: SIM105
            file.flush()
        except Exception:
            pass


def shut_down(own: Iterable[Finalizable], inherited_files: list[io.IOBase]) -> None:
    """Run exit handlers and finalizers, and flush files.

    The collector lists only the objects that were made since `gc.freeze`. `own` holds the older
    ones that this process should finalise too.
    """
    internals.run_exit_handlers()
    objects = [*own, *with_finalizers(gc.get_objects())]
    files = writable_files(objects)
    others = [item for item in objects if not issubclass(type(item), io.IOBase)]
    # Each of these may write to the ones after it: a logger to a text file, and that to gzip's.
    for item in others:
        with contextlib.suppress(Exception):
            item.__del__()
    flush(files)
    for file in files:
        if not isinstance(file, _PLAIN_FILES):
            with contextlib.suppress(Exception):
                file.close()
    flush([*files, *inherited_files])
