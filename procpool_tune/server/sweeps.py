"""Finds, follows and steers the sweeps under the folder that is served.

A page names a sweep by its path under that folder. Only a path that the search finds, with no link
on the way, is ever opened. Any thread may call these methods.
"""

import contextlib
import functools
import json
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..model import layout
from ..model.errors import SweepError
from ..store import control_files
from ..store.discarding import discard
from ..store.lock import is_live
from ..store.paths import direct, has_no_symlink
from ..views.report.contents import Contents

MOST_OPEN = 20
_TAIL_BYTES = 512


class Follower:
    """Keeps one sweep's contents up to date, and reads it afresh if its past has changed."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._contents: Contents | None = None
        self._tail = b""

    def data(self, detailed: Iterable[int]) -> dict[str, Any]:
        with self._lock:
            # Contents that an error leaves half updated are not kept.
            contents, self._contents = self._contents, None
            if contents is None or not self._could_catch_up(contents):
                contents = Contents(self._folder)
            self._tail = self._bytes_before(contents.reader.offset)
            data, self._contents = contents.data(detailed), contents
            return data

    def _could_catch_up(self, contents: Contents) -> bool:
        offset = contents.reader.offset
        was_dead = not contents.is_live and contents.state.closed is None
        # A resume may cut records off the journal's end, and a new sweep may take the folder.
        with contextlib.suppress(SweepError, OSError):
            if self._bytes_before(offset) == self._tail:
                contents.catch_up()
                # A dead sweep's trials were marked as interrupted, which no record says.
                return not (was_dead and (contents.is_live or contents.reader.offset > offset))
        return False

    def _bytes_before(self, offset: int) -> bytes:
        with open(direct(self._folder, layout.JOURNAL), "rb") as file:
            return file.read(offset - file.seek(max(offset - _TAIL_BYTES, 0)))


class Sweeps:
    """The sweeps that `find` gives under `root`. `describe` makes a sweep's line in their list."""

    def __init__(
        self,
        root: Path,
        find: Callable[[Path], Iterable[Path]],
        describe: Callable[[Path], dict[str, Any]],
    ) -> None:
        self.root, self._find = root, find
        self._found: dict[str, Path] = {}
        self._follower = functools.lru_cache(MOST_OPEN)(Follower)
        self._describe = functools.lru_cache(10_000)(lambda folder, *version: describe(folder))

    def listing(self) -> dict[str, dict[str, Any]]:
        """Describe each sweep. One is read again only if its journal or its lock has changed."""
        lines = {}
        for name, folder in self._search().items():
            with contextlib.suppress(OSError):
                status = (folder / layout.JOURNAL).stat()
                version = status.st_mtime_ns, status.st_size, is_live(folder)
                lines[name] = self._describe(folder, *version)
        return lines

    def data(self, name: str, detailed: Iterable[int]) -> dict[str, Any]:
        return self._follower(self._folder(name)).data(detailed)

    def steer(self, name: str, action: str, argument: object) -> str:
        """Carry out a page's request and return the answer, or raise SweepError with the reason."""
        folder = self._folder(name)
        request: dict[str, object] | None
        match action, argument:
            case _, bool():
                # Python takes true for the number 1.
                raise SweepError("true and false are neither a trial's id nor a config")
            case "discard", int(trial_id):
                return discard(folder, [trial_id])
            case "kill", int(trial_id):
                request = {"kill": trial_id}
            case "rerun", int(trial_id):
                request = {"rerun": [trial_id]}
            case "add", str(text):
                # The text is parsed here, since JavaScript would turn 1.0 into 1.
                try:
                    request = {"add": json.loads(text)}
                except (ValueError, RecursionError) as error:
                    raise SweepError(f"the config is not JSON: {error}") from None
            case "stop", None:
                request = None
            case _:
                raise SweepError("kill, rerun and discard take an id, add takes JSON, or else stop")
        if not is_live(folder):
            raise SweepError("the sweep is not running; resume it first")
        if request is None:
            control_files.request_stop(folder)
            return "The sweep was asked to stop. It can be resumed."
        return control_files.ask(folder, request)

    def _search(self) -> dict[str, Path]:
        found = {str(folder.relative_to(self.root)): folder for folder in self._find(self.root)}
        self._found = {name: folder for name, folder in found.items() if self._is_inside(name)}
        return self._found

    def _is_inside(self, name: str) -> bool:
        journal = f"{name}/{layout.JOURNAL}"
        return has_no_symlink(self.root, journal) and (self.root / journal).is_file()

    def _folder(self, name: str) -> Path:
        folder = self._found.get(name) or self._search().get(name)
        if folder is None or not self._is_inside(name):
            raise SweepError(f"there is no sweep at {name:.200} under {self.root}")
        return folder
