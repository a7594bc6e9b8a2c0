"""Deletes checkpoints without holding up the supervisor.

Writes checkpoints out to the disk, while their trials go on.
"""

import contextlib
import os
import queue
import shutil
import threading
from collections import deque
from collections.abc import Callable, Collection
from pathlib import Path

from ..model import layout
from ..model.errors import SweepError
from ..model.events import Synced
from ..system import file_io
from .paths import is_direct


class Syncer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._queue: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self.news: deque[Synced | SweepError] = deque()

    def add(self, checkpoint: str) -> None:
        self._queue.put(checkpoint)
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()

    def take(self) -> list[Synced]:
        taken = []
        while self.news:
            if isinstance(news := self.news.popleft(), SweepError):
                raise news
            taken.append(news)
        return taken

    def close(self) -> None:
        if self._thread is not None:
            self._queue.put(None)
            self._thread.join()

    def _run(self) -> None:
        while checkpoint := self._queue.get():
            path = self._folder / checkpoint
            try:
                file_io.sync_tree(path)
                for parent in path.parents[:4]:
                    file_io.sync(parent)
            except FileNotFoundError:
                # It has been dropped meanwhile, or its user has deleted some of it.
                pass
            except OSError as error:
                self.news.append(SweepError(f"cannot write {path}: {error.strerror}"))
                continue
            self.news.append(Synced(checkpoint))


class Trash:
    """A folder is renamed at once, so that nobody sees half of it, and deleted in a thread.

    That waits for the journal to reach the disk, or a power cut could leave one that needs it.
    """

    def __init__(self, folder: Path, sync_journal: Callable[[], None]) -> None:
        self._folder, self._sync_journal = folder, sync_journal
        self._queue: queue.SimpleQueue[Path | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def discard(self, checkpoint: str) -> None:
        if not is_direct(self._folder, checkpoint):
            return
        path = self._folder / checkpoint
        with contextlib.suppress(OSError):
            self._queue.put(path.rename(path.with_name(layout.discarded(path.name))))
        if self._thread is None:
            self._thread = threading.Thread(target=self._empty, daemon=True)
            self._thread.start()

    def tidy(self, trial_id: int, keep: Collection[str]) -> None:
        for path in strays(self._folder, trial_id, keep):
            if not path.endswith(layout.DISCARDED):
                self.discard(path)

    def close(self) -> None:
        if self._thread is not None:
            self._queue.put(None)
            self._thread.join()

    def _empty(self) -> None:
        while path := self._queue.get():
            self._sync_journal()
            shutil.rmtree(path, ignore_errors=True)


def restore_from_trash(folder: Path, checkpoint: str) -> None:
    """One that was discarded by a record which the journal has lost."""
    path = folder / checkpoint
    if is_direct(folder, checkpoint) and not os.path.lexists(path):
        with contextlib.suppress(OSError):
            path.with_name(layout.discarded(path.name)).rename(path)


def strays(folder: Path, trial_id: int, keep: Collection[str]) -> list[str]:
    """What a sweep made among a trial's checkpoints, and is not in `keep`."""
    parent = layout.checkpoints(trial_id)
    with contextlib.suppress(OSError):
        if is_direct(folder, parent):
            ours = filter(layout.is_made_by_a_sweep, os.listdir(folder / parent))
            return [path for name in ours if (path := f"{parent}/{name}") not in keep]
    return []
