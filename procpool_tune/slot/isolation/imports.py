"""Watches a worker's imports.

A module is imported once in a worker, and once in each new process. So what its import changes
must outlive the trial that happened to import it, and its code may differ from worker to worker.
"""

import contextlib
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib.machinery import SourceFileLoader
from types import ModuleType

from ...system.modules import is_library_file, is_own_file


class ImportWatch:
    """Notes each module's code, and calls the hooks below around its import."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self.around: Callable[[str], AbstractContextManager[object]] = contextlib.nullcontext
        """Entered, with the file's path, for each outermost import on the main thread."""
        self._around_library: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
        self.after: list[Callable[[str], None]] = []
        """Called with each module's name."""
        self._is_own: list[bool] = []
        """For each import that the main thread is in."""

    def start(self) -> None:
        execute = SourceFileLoader.exec_module

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            self._note(loader.name, loader.path)
            with contextlib.ExitStack() as stack:
                if threading.current_thread() is threading.main_thread():
                    self._begin(loader.path, stack)
                execute(loader, module)
                for hook in list(self.after):
                    hook(loader.name)

        SourceFileLoader.exec_module = exec_module  # type: ignore[assignment, method-assign]

    @contextlib.contextmanager
    def entering_for_libraries(
        self, manager: Callable[[], AbstractContextManager[object]]
    ) -> Iterator[None]:
        """Meanwhile, it is entered for each library that one of the user's modules imports."""
        self._around_library = manager
        try:
            yield
        finally:
            self._around_library = contextlib.nullcontext

    def take_digests(self) -> dict[str, str]:
        digests, self.digests = self.digests, {}
        return digests

    def _begin(self, path: str, stack: contextlib.ExitStack) -> None:
        self._is_own.append(is_own_file(path))
        stack.callback(self._is_own.pop)
        if len(self._is_own) == 1:
            stack.enter_context(self.around(path))
        elif self._is_own[-2:] == [True, False]:
            stack.enter_context(self._around_library())

    def _note(self, name: str, path: str) -> None:
        if is_library_file(path):
            # An upgrade shows in these, which spares reading a library's thousands of files.
            if "." in name and name.partition(".")[2] not in ("version", "_version"):
                return
        elif not is_own_file(path):
            return
        with contextlib.suppress(OSError), open(path, "rb") as file:
            self.digests[f"the module {name}"] = f"{zlib.crc32(file.read()):08x}"
