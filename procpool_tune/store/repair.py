"""Makes a resumed sweep's folders agree with its journal, after a kill, a repair or a copy."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from ..model import layout
from ..model.state import SweepState
from ..model.status import FINISHED
from ..system import file_io
from .checkpoint_files import restore_from_trash, strays
from .paths import direct, has_link_out, is_direct


class FolderRepair:
    """It deletes only checkpoints that the journal lacks. Anything else in the way is moved."""

    def __init__(self, folder: Path, state: SweepState) -> None:
        self._folder = folder
        self._aside = f"{layout.SET_ASIDE}/{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        self._moved: list[str] = []
        self._torn = state.perhaps_torn(file_io.boot())
        for trial_id in self._trials_on_disk():
            is_known = trial_id < len(state.trials)
            keep = {c.path for c in state.trials[trial_id].on_disk} if is_known else set()
            for path in keep:
                restore_from_trash(folder, path)
            for path in strays(folder, trial_id, keep):
                shutil.rmtree(folder / path, ignore_errors=True)
            if not is_known:
                self._clear_the_way_for(trial_id)
            elif state.trials[trial_id].status not in FINISHED:
                self._move_links(trial_id)
        self.missing = {path for path in _checkpoints(state) if not self._is_usable(path)}
        """The checkpoints that the journal has, and the folders do not."""

    @property
    def notices(self) -> list[str]:
        text = (
            f"{', '.join(self._moved[:3])}{' and more' * (len(self._moved) > 3)}: not this "
            f"journal's own, not known to be whole, or links out of the sweep, so moved to "
            f"{self._folder / self._aside}"
        )
        return [text] if self._moved else []

    def _trials_on_disk(self) -> list[int]:
        with contextlib.suppress(FileNotFoundError):
            names = os.listdir(direct(self._folder, layout.TRIALS))
            return [int(name) for name in names if re.fullmatch("0|[1-9][0-9]*", name)]
        return []

    def _clear_the_way_for(self, trial_id: int) -> None:
        """A new trial of that id must not find the files of one that the journal has lost."""
        for path in (layout.checkpoints(trial_id), layout.trial(trial_id)):
            with contextlib.suppress(OSError):
                if is_direct(self._folder, path):
                    os.rmdir(self._folder / path)
        if os.path.lexists(self._folder / layout.trial(trial_id)):
            self._move(layout.trial(trial_id))

    def _move_links(self, trial_id: int) -> None:
        """Those through which its next attempt would be made to write."""
        for path in (layout.trial(trial_id), layout.log(trial_id), layout.checkpoints(trial_id)):
            if os.path.islink(self._folder / path):
                self._move(path)
        for path in strays(self._folder, trial_id, ()):
            if os.path.islink(self._folder / path):
                self._move(path)

    def _is_usable(self, path: str) -> bool:
        if not (is_direct(self._folder, path) and (self._folder / path).is_dir()):
            return False
        # A sweep copies what links lead to, so it made no such checkpoint.
        if path in self._torn or has_link_out(self._folder, path):
            self._move(path)
            return False
        return True

    def _move(self, path: str) -> None:
        target = direct(self._folder, self._aside) / path
        target.parent.mkdir(parents=True, exist_ok=True)
        os.rename(self._folder / path, target)
        self._moved.append(path)


def _checkpoints(state: SweepState) -> Iterator[str]:
    for trial in state.trials:
        yield from (checkpoint.path for checkpoint in trial.on_disk)
