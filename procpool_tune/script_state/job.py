"""What every worker of a sweep needs, written once to memory that they all share.

A template unpickles the function once, and each of its forks has a private copy. A reused worker
unpickles it again for each trial. Either way, no trial sees what another did to its globals,
closure or arguments. Large arrays are mapped copy-on-write, so a copy of them costs nothing.
"""

import mmap
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..model.options import Limits, Reuse, WarmStart
from ..space.describe import Description
from ..system.file_io import anonymous_file
from .introspection import ObjectPath
from .scratch import ScratchPath

_ALIGNMENT = 64


class JobOptions(NamedTuple):
    """What `run` was asked for, as far as a slot needs to know."""

    space: Description
    limits: Limits
    objectives: tuple[str, ...]
    start_method: str | None
    warm_start: WarmStart
    reuse: Reuse
    is_program: bool = False
    """Whether `fn` is a command, which needs nothing of the caller's script."""


class Imports(NamedTuple):
    """What to import, and the surroundings that an import may look at."""

    modules: list[str]
    files: dict[str, str]
    """The source of each of the user's own modules, which may not be on `sys.path`."""
    argv: list[str]
    environment: Mapping[str, str | None]
    """The variables to set, or with None to remove."""


class UsedNames(NamedTuple):
    """The names in the code of `fn`, and of the script's functions that it reaches."""

    modules: frozenset[str]
    read: frozenset[str]
    assigned: frozenset[str] | None
    """None if it may assign any, as with `setattr`."""
    classes: list[ObjectPath]
    """Those of the user's modules that it names, or has an instance of."""


class Reference(NamedTuple):
    """An object that a worker takes from its own import of a module."""

    path: ObjectPath
    type_name: str | None = None
    """What it must be, for a library's object, which a new import may not have made."""
    fallback: int | None = None
    """The parcel with a copy, for a worker that cannot find it."""
    put_back: bool = False
    """Whether a trial's changes to it are undone."""


class ScriptRerun(NamedTuple):
    """How to run the script again, as far as its call of `run`."""

    source: str
    first_directory: str
    last_directory: str
    call_site: tuple[str, int]
    objects: int
    """How many objects the space holds."""


class ScriptState(NamedTuple):
    """The process that called `run`. Reading this runs none of the user's code."""

    main: dict[str, Any]
    """The script's `__file__` and its kin."""
    imports: Imports
    named: UsedNames
    sources: Mapping[str, list[str]] = {}
    """The text of notebook cells, which no file holds."""
    settings: Mapping[str, bytes] = {}
    references: Sequence[Reference] = ()
    edited: Sequence[ObjectPath] = ()
    """The modules' objects that hold something which the caller changed."""
    not_sent: Sequence[str] = ()
    unsent_names: Sequence[str] = ()
    """The script's globals that a worker has only if `fn` is seen to use them."""
    scratch: Sequence[ScratchPath] = ()
    rerun_hint: str = ""
    """The end of a piece of advice: it names `rerun_script` if that could be used."""
    rerun: ScriptRerun | None = None


PickleWithBuffers = Sequence[Any]
"""A stream of pickles, and then its large buffers."""


def write_job(
    options: JobOptions, caller: ScriptState, streams: Sequence[PickleWithBuffers]
) -> int:
    """Returns the job's descriptor. The first parcel has the function."""
    descriptor = anonymous_file("procpool_tune-job")
    with open(descriptor, "wb", closefd=False) as file:

        def write(part: Any) -> tuple[int, int]:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            return file.tell(), file.tell() + file.write(part)

        spans = [list(map(write, parcel)) for parcel in streams]
        index_at = file.tell()
        pickle.dump((options, caller, spans), file)
        file.write(index_at.to_bytes(8))
    return descriptor


class _Unpickler(pickle.Unpickler):
    resolve: Callable[[int], Any]

    def persistent_load(self, pid: Any) -> Any:
        # Anything but a reference's number stands for itself.
        return self.resolve(pid) if type(pid) is int else pid


class Job:
    """A packed job, opened in a slot."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._size = os.fstat(descriptor).st_size
        self._file = self._map(mmap.ACCESS_READ)
        self.options: JobOptions
        self.caller: ScriptState
        index = self._file[int.from_bytes(self._file[-8:]) : -8]
        self.options, self.caller, self._spans = pickle.loads(index)

    def open(self, parcel: int, resolve: Callable[[int], Any]) -> pickle.Unpickler:
        """A reader of a parcel's pickles. `resolve` gives the object for a reference's number."""
        (start, _), *arrays = self._spans[parcel]
        # A fallback is read in the middle of the first parcel, and so needs a position of its own.
        file: Any = self._map(mmap.ACCESS_READ) if parcel else self._file
        file.seek(start)
        buffers = None
        if arrays:
            data = memoryview(self._map(mmap.ACCESS_COPY))
            buffers = [data[start:end] for start, end in arrays]
        reader = _Unpickler(file, buffers=buffers)
        reader.resolve = resolve
        return reader

    def _map(self, access: int) -> mmap.mmap:
        return mmap.mmap(self.descriptor, self._size, access=access)
