"""Watches a worker's imports.

A module is imported once in a worker, and once in each new process. So what its import changes
must outlive the trial that happened to import it, and its code may differ from worker to worker.
"""

import contextlib
import os
import threading
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import SourceFileLoader
from types import ModuleType

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


class ImportWatch:
    """Notes each module's code, and calls the hooks below around its import."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self.around: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext
        """Entered for each outermost import on the main thread."""
        self.after: Callable[[str], None] = lambda name: None
        self._inside = False
        execute = SourceFileLoader.exec_module

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            self._note(loader.name, loader.path)
            if self._inside or threading.current_thread() is not threading.main_thread():
                execute(loader, module)
            else:
                self._inside = True
                try:
                    with self.around():
                        execute(loader, module)
                finally:
                    self._inside = False
            self.after(loader.name)

        SourceFileLoader.exec_module = exec_module  # type: ignore[assignment, method-assign]

    def take_digests(self) -> dict[str, str]:
        digests, self.digests = self.digests, {}
        return digests

    def _note(self, name: str, path: str) -> None:
        if "site-packages" in path or "dist-packages" in path:
            # An upgrade shows in these, which spares reading a library's thousands of files.
            if "." in name and name.partition(".")[2] not in ("version", "_version"):
                return
        elif path.startswith((_STANDARD_LIBRARY, _OURS)):
            return
        with contextlib.suppress(OSError), open(path, "rb") as file:
            self.digests[f"the module {name}"] = f"{zlib.crc32(file.read()):08x}"
