"""Keeps a second import of the user's modules from harming what the first one has made.

The script has already imported these modules, and has gone on to use their files. A module that
empties its output folder as it is imported would now delete the script's results. Python's audit
events announce each write, deletion and subprocess before it happens. So the import of a module
that `fn` does not need is stopped at the first of them, and workers then leave that module out.

A module that `fn` needs has to be imported in full. What it destroys is noted, for a warning.
Native code raises no audit events, so what it writes by itself goes unseen.
"""

import atexit
import os
import sys
import threading
from collections.abc import Collection
from typing import Any, NamedTuple

from ..slot.isolation.imports import ImportWatch

_WRITING = os.O_WRONLY | os.O_RDWR
_DELETIONS = ("os.remove", "os.rmdir", "shutil.rmtree")
_OTHER_EFFECTS = {
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.exec", "os.posix_spawn"),
        "start a process",
    ),
    **dict.fromkeys(("fcntl.flock", "fcntl.lockf"), "take a lock"),
    **dict.fromkeys(("socket.bind", "socket.connect"), "use a socket"),
    **dict.fromkeys(("os.kill", "os.killpg"), "signal a process"),
    "atexit.register": "register an exit handler",
}
_CHANGES_TO_FILES = ("open", "os.rename", "os.truncate", "sqlite3.connect", *_DELETIONS)
_EVENTS = {*_OTHER_EFFECTS, *_CHANGES_TO_FILES, "os.mkdir"}


class ImportStopped(BaseException):
    """Derives from BaseException, so that a module's `except Exception` does not hide it."""


class _Effect(NamedTuple):
    description: str
    destroys: bool = False


class ImportGuard:
    """An audit hook cannot be removed, so this is for a process that exits after its imports."""

    def __init__(self, watch: ImportWatch, needed: Collection[str]) -> None:
        self.stopped: dict[str, str] = {}
        """What each module whose import was stopped was about to do."""
        self.destructive: dict[str, str] = {}
        """The first thing that each of the needed modules has destroyed."""
        self._watch = watch
        self._needed = needed
        self._created: set[str] = set()

    def start(self) -> None:
        register = atexit.register

        def audited_register(function: Any, /, *arguments: Any, **named: Any) -> Any:
            # This one removes a module's own temporary folders, and none of the script's.
            if getattr(function, "__module__", None) != "weakref":
                self._audit("atexit.register", ())
            return register(function, *arguments, **named)

        atexit.register = audited_register
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or threading.current_thread() is not threading.main_thread():
            return
        running = self._watch.running
        # What a library does as it is imported is its own business.
        if not running or not running[-1].is_own or not (effect := self._effect(event, arguments)):
            return
        if not any(entry.module in self._needed for entry in running):
            for entry in running:
                self.stopped.setdefault(entry.module, effect.description)
            raise ImportStopped(effect.description)
        if effect.destroys:
            self.destructive.setdefault(running[-1].module, effect.description)

    def _effect(self, event: str, arguments: tuple[Any, ...]) -> _Effect | None:
        if event in _OTHER_EFFECTS:
            return _Effect(_OTHER_EFFECTS[event])
        # `tempfile` announces a new file by opening its folder.
        if event == "open" and (not arguments[2] & _WRITING or os.path.isdir(arguments[0])):
            return None
        if event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1):
            # This is one step of an `rmtree`, whose own event came first.
            return None
        if event == "os.rename":
            moved = self._existed(arguments[0])
            replaced = self._existed(arguments[1])
            return (
                _Effect(f"move or replace {replaced or moved}", True) if moved or replaced else None
            )
        if (path := self._existed(arguments[0])) is None or event == "os.mkdir":
            return None
        if event in _DELETIONS:
            return _Effect(f"delete {path}", True)
        if event == "os.truncate" or (event == "open" and arguments[2] & os.O_TRUNC):
            return _Effect(f"overwrite {path}", destroys=os.path.getsize(path) > 0)
        return _Effect(f"write to {path}")

    def _existed(self, given: Any) -> str | None:
        """The path, if it leads to a file or a folder that these imports did not create."""
        if not isinstance(given, str | bytes | os.PathLike):
            return None
        path = os.path.abspath(os.fsdecode(given))
        if not os.path.lexists(path):
            self._created.add(path)
        is_stored = os.path.isfile(path) or os.path.isdir(path)
        is_ours = path in self._created or "__pycache__" in path or path.startswith("/dev/std")
        return os.fsdecode(given) if is_stored and not is_ours else None
