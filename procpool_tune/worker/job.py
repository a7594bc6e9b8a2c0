"""What every worker of a sweep needs, written once to memory that they all share.

Each trial unpickles the function afresh, so none sees what another did to its globals, closure or
arguments. Large arrays are mapped copy-on-write, which makes that free for them.
"""

import io
import mmap
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..model.describe import Description
from ..model.options import Limits
from ..system.shared import anonymous_file

_ALIGNMENT = 64
_CLASS_TRACKER = "_DYNAMIC_CLASS_TRACKER_BY_ID"


class Terms(NamedTuple):
    """The plain facts of a job. A keeper can read them without running any user code."""

    space: Description
    limits: Limits
    objectives: tuple[str, ...]
    start_method: str | None
    preload: tuple[str, ...] | None
    """Modules for the template to import, or None for no template."""


def pack(fn: Callable[..., Any], objects: Sequence[Any], terms: Terms) -> int:
    """Write a job, and return its descriptor."""
    from .pickling import Pickler, culprit

    body = io.BytesIO()
    pickler = Pickler(body)
    try:
        # The names come last: pickling the rest is what collects them.
        pickler.dump((fn, list(objects), pickler.main_names))
    except Exception as error:
        where = culprit({"fn": fn, "space": objects}, "", set()).removeprefix(" -> ")
        raise TypeError(
            f"cannot send {where} to the workers: {error}. Create that object inside the "
            "function, or move it to a module that the function imports."
        ) from error
    descriptor = anonymous_file("procpool_tune-job")
    with open(descriptor, "wb", closefd=False) as file:
        spans = []
        for part in [body.getbuffer(), *(buffer.raw() for buffer in pickler.buffers)]:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            spans.append((file.tell(), file.tell() + file.write(part)))
        index_at = file.tell()
        pickle.dump((terms, spans, pickler.sources), file)
        file.write(index_at.to_bytes(8))
    return descriptor


class Job:
    """A packed job, opened in a slot."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._size = os.fstat(descriptor).st_size
        data = memoryview(mmap.mmap(descriptor, self._size, access=mmap.ACCESS_READ))
        self.terms: Terms
        self.sources: dict[str, list[str]]
        self.terms, spans, self.sources = pickle.loads(data[int.from_bytes(data[-8:]) : -8])
        (start, end), *self._arrays = spans
        self._body = data[start:end]

    def load(self) -> tuple[Callable[..., Any], list[Any]]:
        """A new copy of the function and of the space's objects. This runs the user's imports."""
        buffers = None
        if self._arrays:
            data = memoryview(mmap.mmap(self.descriptor, self._size, access=mmap.ACCESS_COPY))
            buffers = [data[start:end] for start, end in self._arrays]
        # cloudpickle would hand back the classes of the last copy, with what a trial added to them.
        if tracker := getattr(sys.modules.get("cloudpickle.cloudpickle"), _CLASS_TRACKER, None):
            tracker.clear()
        fn, objects, main_names = pickle.loads(self._body, buffers=buffers)
        vars(sys.modules["__main__"]).update(main_names)
        return fn, objects
