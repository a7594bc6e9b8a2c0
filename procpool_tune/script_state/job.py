"""Defines a job: all that the workers of a sweep need, written once to memory that they share.

A template unpickles the function once, and each of its forks has a private copy. A reused worker
unpickles it again for each trial. Either way, no trial sees what another did to its globals,
closure or arguments. Large arrays are mapped copy-on-write, so a copy of them costs nothing.

The file holds streams of pickles, each followed by its large buffers, then an index, and last the
index's position. The first stream has the function. Each of the others is the fallback copy for one
`Reference`. The index has the `JobOptions` and the `ScriptState`, which a keeper can read without
running any of the user's code.
"""

import mmap
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..model.options import Limits, Reuse, WarmStart
from ..space.describe import Description
from ..system.file_io import anonymous_file
from .introspection import Namespace, ObjectPath
from .scratch import ScratchPath

_ALIGNMENT = 64


class JobOptions(NamedTuple):
    """The part of `run`'s options that a slot needs to know."""

    space: Description
    limits: Limits
    objectives: tuple[str, ...]
    start_method: str | None
    warm_start: WarmStart
    reuse: Reuse
    is_program: bool = False
    """Whether `fn` is a command, which needs nothing of the caller's script."""
    step_by: str | None = None
    may_return: bool = True
    """Whether `fn` could return or yield anything but None."""


class Imports(NamedTuple):
    """The modules to import, in order, and the arguments and variables that an import may read."""

    modules: list[str]
    files: dict[str, str]
    """The source of each of the user's own modules, which may not be on `sys.path`."""
    argv: list[str]
    environment: Mapping[str, str | None]
    """The variables to set, or with None to remove."""


class UsedNames(NamedTuple):
    """The names in the code of `fn`, and of the script's functions that it reaches."""

    modules: frozenset[str]
    """The modules that this code refers to, or that something it uses is from."""
    read: frozenset[str]
    """Every name in that code, and every word in its strings."""
    assigned: frozenset[str] | None
    """The names that it assigns, or None if it may assign any, as with `setattr`."""
    classes: list[ObjectPath]
    """The classes in the user's modules that it names, or has an instance of."""


class Reference(NamedTuple):
    """An object that a worker takes from its own import of a module."""

    path: ObjectPath
    type_name: str | None = None
    """For a library's object, the type that it must have, since a new import may not make it."""
    fallback: int | None = None
    """The number of the stream that holds a copy, for a worker that cannot find the object."""
    put_back: bool = False
    """Whether a trial's changes to it are undone."""


class ScriptRerun(NamedTuple):
    """All that a worker needs in order to run the script again, as far as its call of `run`."""

    source: str
    first_directory: str
    """The working directory when the script started."""
    last_directory: str
    """The working directory when it called `run`."""
    call_site: tuple[str, int]
    objects: int
    """How many objects the space holds."""


class ScriptState(NamedTuple):
    """Describes the process that called `run`. Unpickling this runs none of the user's code."""

    main: Namespace
    """The script's `__file__`, `__package__` and `__doc__`."""
    imports: Imports
    named: UsedNames
    sources: Mapping[str, list[str]] = {}
    """The text of notebook cells, which no file holds."""
    settings: Mapping[str, bytes] = {}
    """The caller's process-wide settings, as `read_settings` gives them."""
    references: Sequence[Reference] = ()
    """The pickles refer to each of these by its index."""
    edited: Sequence[ObjectPath] = ()
    """The modules' objects that hold something which the caller changed."""
    not_sent: Sequence[str] = ()
    """Phrases for what workers lack, which are added to the error of a trial that fails."""
    unsent_names: Sequence[str] = ()
    """The script's globals that a worker has only if `fn` is seen to use them."""
    scratch: Sequence[ScratchPath] = ()
    rerun_hint: str = ""
    """The end of a piece of advice: it names `rerun_script` if that could be used."""
    rerun: ScriptRerun | None = None


PickleWithBuffers = Sequence[bytes | memoryview]
"""A stream of pickles, and then its large buffers."""


def write_job(
    options: JobOptions, caller: ScriptState, streams: Sequence[PickleWithBuffers]
) -> int:
    """Writes a job to memory, and returns its descriptor. The first stream has the function."""
    descriptor = anonymous_file("procpool_tune-job")
    with open(descriptor, "wb", closefd=False) as file:

        def write(part: bytes | memoryview) -> tuple[int, int]:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            return file.tell(), file.tell() + file.write(part)

        spans = [list(map(write, stream)) for stream in streams]
        index_at = file.tell()
        pickle.dump((options, caller, spans), file)
        file.write(index_at.to_bytes(8))
    return descriptor


class _Unpickler(pickle.Unpickler):
    """An unpickler that turns the numbers of references into this process's objects."""

    resolve: Callable[[int], object]

    def persistent_load(self, pid: object) -> object:
        # `JobPickler` also sends large containers and scratch names here, and they arrive loaded.
        return self.resolve(pid) if type(pid) is int else pid


class Job:
    """A job that a slot has opened for reading."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._size = os.fstat(descriptor).st_size
        self._file = self._map(mmap.ACCESS_READ)
        self.options: JobOptions
        self.caller: ScriptState
        index = self._file[int.from_bytes(self._file[-8:]) : -8]
        self.options, self.caller, self._spans = pickle.loads(index)

    def open(self, stream: int, resolve: Callable[[int], object]) -> pickle.Unpickler:
        """Returns a reader of one stream. `resolve` gives the object for a reference's number."""
        (start, _), *arrays = self._spans[stream]
        # A fallback is read in the middle of the first stream, so it needs its own position.
        file = self._map(mmap.ACCESS_READ) if stream else self._file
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
