"""Places for a reader's trials that do not fill its memory."""

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

from ..model.state import InMemory
from ..model.status import Status
from ..model.trial_state import Checkpoint, TrialState

_BUFFER_BYTES = 2**20


class ForgottenError(Exception):
    """A record needs a trial that has been forgotten."""


class Forgetful:
    """Keeps only unfinished trials, which is all that a summary needs beside the tallies."""

    def __init__(self, count: int = 0, unfinished: Iterable[TrialState] = ()) -> None:
        self._count = count
        self.unfinished = {trial.id: trial for trial in unfinished}

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[TrialState]:
        return map(self.__getitem__, range(self._count))

    def __getitem__(self, trial_id: int) -> TrialState:
        if trial_id in self.unfinished:
            return self.unfinished[trial_id]
        trial_id = range(self._count)[trial_id]
        return self.unfinished.get(trial_id) or self._finished(trial_id)

    def append(self, trial: TrialState) -> None:
        self.unfinished[trial.id] = trial
        self._count += 1

    def put_away(self, trial: TrialState) -> None:
        self.unfinished.pop(trial.id, None)

    def take_back(self, trial_id: int) -> TrialState:
        raise ForgottenError

    def _finished(self, trial_id: int) -> TrialState:
        """A blank, for a later record that drops its checkpoint or restarts another from it."""
        trial = TrialState(trial_id, {}, 0)
        trial.status, trial.resume_from = Status.COMPLETED, Checkpoint("", 0, {}, 0)
        return trial


class OnDisk(Forgetful):
    """Keeps finished trials in a temporary file that has no name."""

    def __init__(self) -> None:
        super().__init__()
        self._file = tempfile.TemporaryFile(buffering=_BUFFER_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets, self._sizes = array("q"), array("q")
        self._written = self._flushed = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return InMemory, (list(self),)

    def append(self, trial: TrialState) -> None:
        super().append(trial)
        self._offsets.append(0)
        self._sizes.append(0)

    def put_away(self, trial: TrialState) -> None:
        super().put_away(trial)
        self._offsets[trial.id] = self._written
        self._sizes[trial.id] = self._file.write(pickle.dumps(vars(trial)))
        self._written += self._sizes[trial.id]

    def take_back(self, trial_id: int) -> TrialState:
        trial = self[trial_id]
        return self.unfinished.setdefault(trial.id, trial)

    def _finished(self, trial_id: int) -> TrialState:
        offset, size = self._offsets[trial_id], self._sizes[trial_id]
        if offset + size > self._flushed:
            self._file.flush()
            self._flushed = self._written
        trial = TrialState.__new__(TrialState)
        trial.__dict__ = pickle.loads(os.pread(self._file.fileno(), size, offset))
        return trial
