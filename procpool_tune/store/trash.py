"""Deletes checkpoints without holding up the supervisor."""

import contextlib
import os
import queue
import shutil
import threading
from collections.abc import Collection
from pathlib import Path

from ..model import layout


class Trash:
    """A folder is renamed at once, so that nobody sees half of it, and deleted in a thread."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bin = folder / layout.TRASH
        self._queue: queue.SimpleQueue[Path | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def discard(self, checkpoint: str) -> None:
        # The path comes from the journal, which someone else may have written.
        if ".." in checkpoint or not checkpoint.startswith(f"{layout.TRIALS}/"):
            return
        with contextlib.suppress(OSError):
            self._bin.mkdir(exist_ok=True)
            self._queue.put((self._folder / checkpoint).rename(self._bin / os.urandom(8).hex()))
        if self._thread is None:
            self._thread = threading.Thread(target=self._empty, daemon=True)
            self._thread.start()

    def tidy(self, trial_id: int, keep: Collection[str]) -> None:
        """Discard what is among a trial's checkpoints and not in `keep`."""
        parent = layout.checkpoints(trial_id)
        with contextlib.suppress(OSError):
            for name in os.listdir(self._folder / parent):
                if f"{parent}/{name}" not in keep and "-attempt-" in name:
                    self.discard(f"{parent}/{name}")

    def close(self) -> None:
        if self._thread is not None:
            self._queue.put(None)
            self._thread.join()
        shutil.rmtree(self._bin, ignore_errors=True)

    def _empty(self) -> None:
        while path := self._queue.get():
            shutil.rmtree(path, ignore_errors=True)
