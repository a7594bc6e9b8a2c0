"""Keeps the checkpoints on disk in step with the journal, across kills and power cuts.

The invariant is that a resumed trial never loads half a checkpoint. Flushing and deleting a large
checkpoint are slow, so both happen on threads while the sweep goes on, and a crash can interrupt
either. `Syncer` reports when a checkpoint has reached the disk, so that the journal can say which
ones are known to be whole. `Trash` deletes a checkpoint only after the journal that drops it has
reached the disk. On resume, `repair_folder` finishes or undoes whatever was interrupted.
"""

import contextlib
import os
import queue
import re
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from ..model import layout
from ..model.errors import SweepError
from ..model.events import Synced
from ..model.state import SweepState
from ..model.status import FINISHED
from ..system import file_io
from .paths import direct, has_link_out, has_no_symlink


class Syncer:
    """Flushes checkpoints to the disk on a thread, while their trials go on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._queue: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self.news: deque[Synced | SweepError] = deque()
        """The outcomes that `take` has not returned yet."""

    def add(self, checkpoint: str) -> None:
        self._queue.put(checkpoint)
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()

    def take(self) -> list[Synced]:
        """Return an event for each checkpoint flushed since the last call. Raise if one failed."""
        taken = []
        while self.news:
            if isinstance(news := self.news.popleft(), SweepError):
                raise news
            taken.append(news)
        return taken

    def close(self) -> None:
        """Wait until every checkpoint that was added has been flushed."""
        if self._thread is not None:
            self._queue.put(None)
            self._thread.join()

    def _run(self) -> None:
        while checkpoint := self._queue.get():
            path = self._folder / checkpoint
            try:
                file_io.sync_tree(path)
                # The folders above it, up to the sweep's own, hold the names that lead to it.
                for parent in path.parents[:4]:
                    file_io.sync(parent)
            except FileNotFoundError:
                # The checkpoint has been dropped meanwhile, or its user has deleted some of it.
                pass
            except OSError as error:
                self.news.append(SweepError(f"cannot write {path}: {error.strerror}"))
                continue
            self.news.append(Synced(checkpoint))


class Trash:
    """Deletes checkpoints without holding up the supervisor.

    A checkpoint is renamed at once, so that nobody sees half of it, and is deleted on a thread. The
    thread first flushes the journal. Otherwise a power cut could leave a journal that still needs
    the checkpoint.
    """

    def __init__(self, folder: Path, sync_journal: Callable[[], None]) -> None:
        self._folder, self._sync_journal = folder, sync_journal
        self._queue: queue.SimpleQueue[Path | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def discard(self, checkpoint: str) -> None:
        if not has_no_symlink(self._folder, checkpoint):
            return
        path = self._folder / checkpoint
        with contextlib.suppress(OSError):
            self._queue.put(path.rename(path.with_name(layout.discarded(path.name))))
        if self._thread is None:
            self._thread = threading.Thread(target=self._empty, daemon=True)
            self._thread.start()

    def tidy(self, trial_id: int, keep: Collection[str]) -> None:
        """Discard all of a trial's checkpoints and drafts, except for those in `keep`."""
        for path in _strays(self._folder, trial_id, keep):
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


def _restore_from_trash(folder: Path, checkpoint: str) -> None:
    """Bring back a checkpoint that was discarded by a record which the journal has lost."""
    path = folder / checkpoint
    if has_no_symlink(folder, checkpoint) and not os.path.lexists(path):
        with contextlib.suppress(OSError):
            path.with_name(layout.discarded(path.name)).rename(path)


def _strays(folder: Path, trial_id: int, keep: Collection[str]) -> list[str]:
    """List what a sweep has made in a trial's folder of checkpoints, and is not in `keep`."""
    parent = layout.checkpoints(trial_id)
    with contextlib.suppress(OSError):
        if has_no_symlink(folder, parent):
            ours = filter(layout.is_made_by_a_sweep, os.listdir(folder / parent))
            return [path for name in ours if (path := f"{parent}/{name}") not in keep]
    return []


class RepairResult(NamedTuple):
    """What `repair_folder` found."""

    missing: set[str]
    """The checkpoints that the journal names, and that are not usable on disk."""
    notices: list[str]
    """Messages for the user, about what was moved."""


def repair_folder(folder: Path, state: SweepState) -> RepairResult:
    """Make a resumed sweep's folders agree with its journal, after a kill, an edit or a copy.

    Only checkpoints that the journal lacks are deleted. Anything else that is in the way may be the
    user's, so it is moved to a folder for things set aside.
    """
    return _FolderRepair(folder, state).run()


class _FolderRepair:
    """One run of `repair_folder`, which remembers what it has moved."""

    def __init__(self, folder: Path, state: SweepState) -> None:
        self._folder = folder
        self._state = state
        self._aside = f"{layout.SET_ASIDE}/{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        self._moved: list[str] = []
        self._torn = state.perhaps_torn(file_io.boot())

    def run(self) -> RepairResult:
        for trial_id in self._trials_on_disk():
            self._repair_trial(trial_id)
        paths = (checkpoint.path for trial in self._state.trials for checkpoint in trial.on_disk)
        missing = {path for path in paths if not self._is_usable(path)}
        return RepairResult(missing, [self._notice()] if self._moved else [])

    def _repair_trial(self, trial_id: int) -> None:
        trials = self._state.trials
        is_known = trial_id < len(trials)
        keep = {c.path for c in trials[trial_id].on_disk} if is_known else set()
        for path in keep:
            _restore_from_trash(self._folder, path)
        for path in _strays(self._folder, trial_id, keep):
            shutil.rmtree(self._folder / path, ignore_errors=True)
        if not is_known:
            self._clear_the_way_for(trial_id)
        elif trials[trial_id].status not in FINISHED:
            self._move_links(trial_id)

    def _notice(self) -> str:
        return (
            f"{', '.join(self._moved[:3])}{' and more' * (len(self._moved) > 3)}: these files are "
            "from another sweep, may be incomplete, or link to outside the sweep's folder, so "
            f"they were moved to {self._folder / self._aside}"
        )

    def _trials_on_disk(self) -> list[int]:
        with contextlib.suppress(FileNotFoundError):
            names = os.listdir(direct(self._folder, layout.TRIALS))
            return [int(name) for name in names if re.fullmatch("0|[1-9][0-9]*", name)]
        return []

    def _clear_the_way_for(self, trial_id: int) -> None:
        """Move away the files of a trial that the journal has lost, since its id will be reused."""
        for path in (layout.checkpoints(trial_id), layout.trial(trial_id)):
            with contextlib.suppress(OSError):
                if has_no_symlink(self._folder, path):
                    os.rmdir(self._folder / path)
        if os.path.lexists(self._folder / layout.trial(trial_id)):
            self._set_aside(layout.trial(trial_id))

    def _move_links(self, trial_id: int) -> None:
        """Move away the links through which the trial's next attempt would be made to write."""
        for path in (layout.trial(trial_id), layout.log(trial_id), layout.checkpoints(trial_id)):
            if os.path.islink(self._folder / path):
                self._set_aside(path)
        for path in _strays(self._folder, trial_id, ()):
            if os.path.islink(self._folder / path):
                self._set_aside(path)

    def _is_usable(self, path: str) -> bool:
        """Return whether a checkpoint can be trusted. One that exists and cannot is moved away."""
        if not (has_no_symlink(self._folder, path) and (self._folder / path).is_dir()):
            return False
        # A sweep copies what links lead to, so it made no such checkpoint.
        if path in self._torn or has_link_out(self._folder, path):
            self._set_aside(path)
            return False
        return True

    def _set_aside(self, path: str) -> None:
        target = direct(self._folder, self._aside) / path
        target.parent.mkdir(parents=True, exist_ok=True)
        os.rename(self._folder / path, target)
        self._moved.append(path)
