"""Reads a journal into a sweep's state, even while the journal is being written.

A reader takes no lock and keeps no file open between calls, so it can never hold up a sweep. It
remembers the offset of the last whole record and goes on from there. A broken last line is normal,
since the writer may be in the middle of it or may have been killed. Damage anywhere else is an
error that names the line.

The trials of a very large sweep do not fit in memory. `UnfinishedOnly` and `OnDisk` are tables of
trials that a reader can give its state in place of a list.
"""

import itertools
import json
import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from ..model import layout
from ..model.errors import SweepError
from ..model.records import FORMAT, Header, Record
from ..model.state import InMemory, SweepState, TrialTable
from ..model.status import Status
from ..model.trial_state import Checkpoint, TrialState
from ..space.space import Space
from .lock import is_live
from .paths import direct

_BUFFER_BYTES = 2**20

T = TypeVar("T")
_FROM_A_BAD_RECORD = (AssertionError, AttributeError, LookupError, TypeError, ValueError)
_BATCH_BYTES = 256 * 1024
LARGE_JOURNAL_BYTES = 64 * 2**20
"""Above this size, finished trials are kept on disk. In memory they would take over 150 MB."""


class ForgottenError(Exception):
    """A record changes a finished trial, and `UnfinishedOnly` has not kept that trial."""


class UnfinishedOnly:
    """A table that keeps only unfinished trials, which is all a summary needs beside the stats."""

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

    def evict(self, trial: TrialState) -> None:
        self.unfinished.pop(trial.id, None)

    def load_for_update(self, trial_id: int) -> TrialState:
        raise ForgottenError

    def _finished(self, trial_id: int) -> TrialState:
        """Return a blank, for a record that drops the trial's checkpoint or restarts from it."""
        trial = TrialState(trial_id, {}, 0)
        trial.status, trial.resume_from = Status.COMPLETED, Checkpoint("", 0, {}, 0)
        return trial


class OnDisk(UnfinishedOnly):
    """A table that keeps finished trials in an unnamed temporary file. It is pickled as a list."""

    def __init__(self) -> None:
        super().__init__()
        self._file = tempfile.TemporaryFile(buffering=_BUFFER_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets, self._sizes = array("q"), array("q")
        self._written = self._flushed = 0

    def __reduce__(self) -> tuple[type[InMemory], tuple[list[TrialState]]]:
        return InMemory, (list(self),)

    def append(self, trial: TrialState) -> None:
        super().append(trial)
        self._offsets.append(0)
        self._sizes.append(0)

    def evict(self, trial: TrialState) -> None:
        super().evict(trial)
        self._offsets[trial.id] = self._written
        self._sizes[trial.id] = self._file.write(pickle.dumps(vars(trial)))
        self._written += self._sizes[trial.id]

    def load_for_update(self, trial_id: int) -> TrialState:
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


class JournalReader:
    """Builds a sweep's state, and brings it up to date on request."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = direct(folder, layout.JOURNAL)
        self.line = 1
        self.time = 0.0
        """The time of the last record that was read."""
        try:
            with open(self.path, "rb") as file:
                first = file.readline()
        except OSError as error:
            reason = f"it has no {layout.JOURNAL}" if folder.is_dir() else "there is no such folder"
            if isinstance(error, PermissionError):
                raise SweepError(f"cannot read {self.path}: {error.strerror}") from None
            raise SweepError(f"{folder} is not a sweep: {reason}") from None
        self.offset = len(first)
        """The byte at which the last whole record that was read ends."""
        try:
            self.header: Header = json.loads(first)
            version = int(self.header["format"])
        except (ValueError, KeyError, TypeError, RecursionError):
            raise SweepError(f"{folder} is not a sweep: {layout.JOURNAL} has no header") from None
        if version > FORMAT:
            raise SweepError(
                f"{folder} has format {version}, newer than this procpool_tune's {FORMAT}; "
                "upgrade procpool_tune to open it"
            )

    def new_state(self, space: Space | None = None, table: TrialTable | None = None) -> SweepState:
        """Return a state that has the journal's header, and none of its records yet."""
        try:
            return SweepState(self.header, space, table)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise self._damaged(repr(error)) from None

    def state_for_reading(self, space: Space | None = None) -> SweepState:
        """Return a new state, which keeps a large sweep's finished trials in a temporary file."""
        is_large = self.path.stat().st_size > LARGE_JOURNAL_BYTES
        return self.new_state(space, OnDisk() if is_large else None)

    def skip_to(self, offset: int, line: int, time: float) -> None:
        """Continue from a later position, for a state that has the records up to there already."""
        self.offset, self.line, self.time = offset, line, time

    def bring_up_to_date(
        self, state: SweepState, each: Callable[[Record], None] | None = None
    ) -> bool:
        """Call `catch_up`, and return whether the sweep is running.

        If it is not, the trials that the journal leaves running are marked as interrupted.
        """
        # The lock is checked first, so that a sweep that ends meanwhile is read with its ending.
        live = is_live(self.folder)
        self.catch_up(state, each)
        if not live:
            state.interrupt_running()
        return live

    def catch_up(
        self,
        state: SweepState,
        each: Callable[[Record], None] | None = None,
        most: int | None = None,
    ) -> None:
        """Apply the records written since the last call, calling `each` after every one."""
        for record in itertools.islice(self._records(), most):
            try:
                state.apply(record)
                self.time = record["time"]
            except _FROM_A_BAD_RECORD as error:
                raise self._damaged(repr(error)) from None
            if each is not None:
                each(record)

    def feed(self, make: Callable[[Iterator[Record]], T]) -> T:
        """Pass the unread records to `make`, and return its result. A bad one raises SweepError."""
        try:
            return make(self._records())
        except _FROM_A_BAD_RECORD as error:
            raise self._damaged(repr(error)) from None

    def _records(self) -> Iterator[Record]:
        with open(self.path, "rb") as file:
            # A writer that outpaces us must not keep us here for ever.
            end = file.seek(0, os.SEEK_END)
            file.seek(self.offset)
            while self.offset < end and (lines := file.readlines(_BATCH_BYTES)):
                if not lines[-1].endswith(b"\n"):
                    # The last line is still being written, or was torn by a kill.
                    lines.pop()
                    end = 0
                for line, record in zip(lines, parse_lines(lines), strict=True):
                    # A power cut can leave a last line that is whole, but garbage.
                    if record is None and self.offset + len(line) >= end > 0:
                        return
                    self.line += 1
                    if record is None:
                        raise self._damaged("it is not JSON")
                    self.offset += len(line)
                    yield record

    def _damaged(self, detail: str) -> SweepError:
        return SweepError(
            f"{self.path} is damaged at line {self.line} ({detail}); keep a copy, then cut the "
            "file off before that line to recover what precedes it"
        )


def parse_lines(lines: list[bytes]) -> list[Record | None]:
    """Return the record on each line, or None for a line that is not JSON.

    The lines are parsed as one array, which is faster, and one by one only if that fails.
    """
    try:
        records: list[Record | None] = json.loads(b"[" + b",".join(lines) + b"]")
        if len(records) == len(lines):
            return records
    except (ValueError, RecursionError):
        pass
    return [None] if len(lines) == 1 else [parse_lines([line])[0] for line in lines]
