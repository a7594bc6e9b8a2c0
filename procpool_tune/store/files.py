"""Gives access to each trial's reports and output, which stay on disk and not in memory.

A trial may report or print without limit, and neither may exhaust the supervisor's memory. So a
sweep's state keeps no history of reports. `SweepFiles` reads one back from the journal on demand,
through an index of byte offsets that it builds when it is first asked. Nor may output fill the
disk, so `TrialLog` keeps only its start and its end.
"""

import contextlib
import functools
import io
import json
import math
import stat
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, Protocol

from .. import limits
from ..model import layout
from ..model.errors import SweepError
from ..model.metrics import with_step
from ..model.records import Metrics, Origin, Record, Report
from ..model.state import SweepState
from .paths import has_no_symlink
from .reader import JournalReader, parse_lines

_LARGEST_KEPT_JOURNAL = 32 * 2**20


class TrialLog:
    """Writes one attempt's output: its start and its end, with a mark where the middle was cut.

    A trial that prints nothing gets no file.
    """

    def __init__(self, folder: Path, trial_id: int) -> None:
        self._folder = folder
        self._trial_id = trial_id
        self._file: BinaryIO | None = None
        self._room = 0
        self._overflow = 0
        self._tail = b""

    def write(self, data: bytes) -> None:
        # A lost log is no reason to stop. A full disk shows at the journal's next write.
        with contextlib.suppress(OSError):
            if self._file is None:
                path = self._folder / layout.log(self._trial_id)
                path.parent.mkdir(parents=True, exist_ok=True)
                self._file = open(path, "ab", buffering=0)  # noqa: SIM115
                self._room = max(limits.LOG_HEAD_BYTES - self._file.tell(), 0)
            head, rest = data[: self._room], data[self._room :]
            self._room -= len(head)
            self._overflow += len(rest)
            self._tail = (self._tail + rest)[-limits.LOG_TAIL_BYTES :]
            self._file.write(head)

    def close(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError), self._file as file:
                if cut := self._overflow - len(self._tail):
                    file.write(f"\n[... {cut:,} bytes of output truncated ...]\n".encode())
                file.write(self._tail)


class Writer(Protocol):
    """A holder of records that have not reached the journal yet, such as the core's outbox."""

    state: SweepState

    @property
    def unwritten(self) -> Sequence[Record]: ...


def began_at(folder: Path) -> float | None:
    """Return when the sweep that is now in a folder began, or None if there is none."""
    try:
        status = (folder / layout.JOURNAL).stat()
        is_file = stat.S_ISREG(status.st_mode)
        return _header_time(folder, status.st_ino, status.st_mtime_ns) if is_file else None
    except (OSError, SweepError, KeyError):
        return None


@functools.lru_cache
def _header_time(folder: Path, *version: int) -> float:
    """Read a header once for each version of its journal, since it holds the whole space."""
    return JournalReader(folder).header["time"]


class SweepFiles:
    """Reads a trial's reports, log and checkpoints from the sweep's folder."""

    def __init__(self, path: Path, reader: JournalReader | None = None) -> None:
        """With a `reader`, only the records that the reader has read so far are visible."""
        self.path = path
        self._reader = reader
        self._writer: Writer | None = None
        self._offsets = array("q")
        """The byte offset of each report in the journal."""
        self._earlier = array("q")
        """For each report, the index of the same trial's report before it, or -1."""
        self._latest = array("q")
        """For each trial, the index of its latest report, or -1. Its chain starts there."""
        self._indexed = 0
        """The number of the journal's bytes that the index covers."""
        self._end: float = math.inf
        self._copy: bytes | None = None

    def __setstate__(self, state: dict[str, object]) -> None:
        if "_latest" not in state:
            # A pickle from f47d4ea has another kind of index, so the index is built again.
            end = math.inf if state["_end"] is None else state["_end"]
            kept = {"path": state["path"], "_end": end, "_copy": state["_copy"]}
            state = vars(SweepFiles(Path())) | kept
        vars(self).update(state)

    def keep_up_with(self, writer: Writer) -> None:
        """From now on, see the whole journal and the records that are on their way to it."""
        self._reader, self._writer = None, writer
        self._running: dict[int, tuple[int, list[Metrics]]] = {}
        """For running trials whose history was read: the last report's index, and that history."""

    def freeze(self, end: int) -> None:
        """Ignore the records after byte `end`.

        A small journal is copied into memory, so that results outlive their folder.
        """
        self._end = end
        if end <= _LARGEST_KEPT_JOURNAL:
            with self._open() as file:
                self._copy = file.read(end)

    def reports(self, trial_id: int) -> list[Metrics]:
        if self._writer is None or trial_id not in self._writer.state.running:
            return [with_step(metrics, step) for step, metrics in self.stored_reports(trial_id)]
        # A `stop` function may ask at every report, so only the new ones are read each time.
        if trial_id not in self._running:
            still_running = self._running.keys() & self._writer.state.running
            self._running = {id: self._running[id] for id in still_running}
        last_read, history = self._running.get(trial_id, (-1, []))
        _extend(history, self._written_reports(trial_id, after=last_read))
        self._running[trial_id] = self._last_index(trial_id), history
        _extend(history := history.copy(), self._unwritten_reports(trial_id))
        return history

    def stored_reports(self, trial_id: int) -> list[tuple[int, Metrics]]:
        """Return the step and the metrics of each of a trial's reports, as the journal has them."""
        history: list[tuple[int, Metrics]] = []
        for record in (*self._written_reports(trial_id), *self._unwritten_reports(trial_id)):
            # A retry goes over the steps after its checkpoint again.
            del history[record["step"] - 1 :]
            history.append((record["step"], record["metrics"]))
        return history

    def log(self, trial_id: int, folder: Path | None = None) -> str:
        """Return a trial's output, from this sweep's folder or from another's."""
        folder, path = folder or self.path, layout.log(trial_id)
        if has_no_symlink(folder, path) and (folder / path).is_file():
            return (folder / path).read_bytes().decode(errors="replace")
        return ""

    def directory(self, trial_id: int) -> Path:
        return self.path / layout.trial(trial_id)

    def checkpoint(self, path: str) -> Path | None:
        return self.path / path if has_no_symlink(self.path, path) else None

    def folder_of(self, origin: Origin, carried_at: float) -> Path | None:
        """Return the folder of the sweep that ran a carried trial, if that sweep is still there."""
        began = began_at(folder := Path(origin["path"]))
        if began is None:
            return None
        # An older journal has no `began`, but a sweep that began after the carrying is another.
        is_the_same = began == origin["began"] if "began" in origin else began <= carried_at
        return folder if is_the_same else None

    def _open(self) -> BinaryIO:
        return io.BytesIO(self._copy) if self._copy else open(self.path / layout.JOURNAL, "rb")

    def _last_index(self, trial_id: int) -> int:
        return self._latest[trial_id] if trial_id < len(self._latest) else -1

    def _written_reports(self, trial_id: int, after: int = -1) -> Iterator[Report]:
        with self._open() as file:
            self._index(file)
            offsets, index = [], self._last_index(trial_id)
            while index > after:
                offsets.append(self._offsets[index])
                index = self._earlier[index]
            for offset in reversed(offsets):
                file.seek(offset)
                yield json.loads(file.readline())

    def _unwritten_reports(self, trial_id: int) -> Iterator[Report]:
        for record in self._writer.unwritten if self._writer else ():
            if record["event"] == "report" and record["trial"] == trial_id:
                yield record

    def _index(self, file: BinaryIO) -> None:
        end = self._reader.offset if self._reader else self._end
        file.seek(self._indexed)
        while self._indexed < end and (line := file.readline()).endswith(b"\n"):
            # Searching the bytes first avoids parsing most other lines.
            record = parse_lines([line])[0] if b'"report"' in line else None
            if record is not None and record["event"] == "report":
                self._latest.extend([-1] * (record["trial"] + 1 - len(self._latest)))
                self._earlier.append(self._latest[record["trial"]])
                self._latest[record["trial"]] = len(self._offsets)
                self._offsets.append(self._indexed)
            self._indexed += len(line)


def _extend(history: list[Metrics], reports: Iterator[Report]) -> None:
    """Add reports to a history. A retry's reports replace those from their step on."""
    for record in reports:
        history[record["step"] - 1 :] = [with_step(record["metrics"], record["step"])]
