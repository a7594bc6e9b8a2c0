"""Watches the imports of a template or a worker.

Three things depend on it. Each module's code gets a checksum, since it may be edited during the
sweep. Other code can run before and after an import, to seed a library or to keep what it sets up.
And the libraries that were imported are listed, so that a template can import them in advance.
"""

import contextlib
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, NamedTuple

from ..system.internals import raw_environment
from ..system.modules import is_library_file, is_own_file


class RunningImport(NamedTuple):
    """A module whose import has begun and not yet ended."""

    module: str
    is_own: bool
    """Whether the module is the user's own, and not a library's."""


class ImportWatch:
    """Wraps Python's loader of source files, and so sees every module that is not compiled."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        """The checksums of the files that were imported since `take_digests` was last called."""
        self.around: Callable[[str], AbstractContextManager[object]] = contextlib.nullcontext
        """This is entered, with the file's path, for each outermost import on the main thread."""
        self._around_library: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
        self.after: list[Callable[[str], None]] = []
        """These hooks are called with each module's name, once its code has run."""
        self.running: list[RunningImport] = []
        """The imports that the main thread is in, outermost first."""
        self.seconds = 0.0
        """The time that the main thread has spent on imports."""
        self.libraries = LibraryImports()

    def start(self) -> None:
        execute = SourceFileLoader.exec_module

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            self._note_checksum(loader.name, loader.path)
            with contextlib.ExitStack() as stack:
                if threading.current_thread() is threading.main_thread():
                    self._begin(loader.name, loader.path, stack)
                execute(loader, module)
                for hook in list(self.after):
                    hook(loader.name)

        SourceFileLoader.exec_module = exec_module  # type: ignore[assignment, method-assign]

    @contextlib.contextmanager
    def entering_for_libraries(
        self, manager: Callable[[], AbstractContextManager[object]]
    ) -> Iterator[None]:
        """Inside this block, enters `manager` for each library that a user's module imports."""
        self._around_library = manager
        try:
            yield
        finally:
            self._around_library = contextlib.nullcontext

    def take_digests(self) -> dict[str, str]:
        digests, self.digests = self.digests, {}
        return digests

    def _begin(self, name: str, path: str, stack: contextlib.ExitStack) -> None:
        """Notes that the main thread has begun an import. Closing `stack` ends it."""
        importer = self.running[-1] if self.running else None
        self.running.append(RunningImport(name, is_own := is_own_file(path)))
        stack.callback(self.running.pop)
        if importer is None:
            stack.callback(self._add_time_since, time.monotonic())
            stack.enter_context(self.around(path))
        elif importer.is_own and not is_own:
            stack.enter_context(self._around_library())
        if not is_own and all(outer.is_own for outer in self.running[:-1]):
            stack.enter_context(self.libraries.importing(name))

    def _add_time_since(self, began: float) -> None:
        self.seconds += time.monotonic() - began

    def _note_checksum(self, name: str, path: str) -> None:
        if is_library_file(path):
            # An upgrade shows in a package's top file or its version, so the rest are not read.
            if "." in name and name.partition(".")[2] not in ("version", "_version"):
                return
        elif not is_own_file(path):
            return
        with contextlib.suppress(OSError), open(path, "rb") as file:
            self.digests[f"the module {name}"] = f"{zlib.crc32(file.read()):08x}"


class LibraryImports:
    """Lists the libraries' modules that could as well have been imported earlier, by a template.

    Code often sets a variable for the import after it, as in `os.environ["KERAS_BACKEND"] = ...`.
    So the list ends at the first import that may have read a variable which was set since `begin`.
    """

    def __init__(self) -> None:
        self.begin()

    def begin(self) -> None:
        """Starts a new list, from the environment as it is now."""
        self.names: list[str] = []
        self._environment = raw_environment().copy()
        self._has_ended = False

    @contextlib.contextmanager
    def importing(self, name: str) -> Iterator[None]:
        """Wraps one import of a library, and adds it to the list unless the list has ended."""
        before = raw_environment().copy()
        changed = {key for key, _ in before.items() ^ self._environment.items()}
        # A new package loads native code, which can read any variable without our seeing it.
        self._has_ended |= bool(changed) and "." not in name and name not in sys.stdlib_module_names
        with _noting_reads(changed) as read:
            yield
        self._has_ended |= bool(read)
        if not self._has_ended:
            self.names.append(name)
            # The template's import will set the same variables as this one has.
            self._environment.update(raw_environment().items() - before.items())


@contextlib.contextmanager
def _noting_reads(variables: set[bytes]) -> Iterator[set[bytes]]:
    """Gives the set of those among `variables` that Python code has read meanwhile."""
    kind: Any = type(os.environ)
    get, read = kind.__getitem__, set[bytes]()

    def noting_get(self: object, key: object) -> object:
        if isinstance(key, str | bytes):
            read.update(variables & {os.fsencode(key)})
        return get(self, key)

    kind.__getitem__ = noting_get if variables else get
    try:
        yield read
    finally:
        kind.__getitem__ = get
