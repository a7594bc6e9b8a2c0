"""Writes checkpoints out to the disk, while their trials go on."""

import queue
import threading
from collections import deque
from pathlib import Path

from ..model.errors import SweepError
from ..model.events import Synced
from ..system import disk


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
                disk.sync_tree(path)
                for parent in path.parents[:4]:
                    disk.sync(parent)
            except FileNotFoundError:
                # It has been dropped meanwhile, or its user has deleted some of it.
                pass
            except OSError as error:
                self.news.append(SweepError(f"cannot write {path}: {error.strerror}"))
                continue
            self.news.append(Synced(checkpoint))
