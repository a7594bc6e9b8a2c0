"""Reads a journal, while it is being written too. A reader takes no lock and holds no file open."""

import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from ..model import layout
from ..model.errors import SweepError
from ..model.records import FORMAT, Header, Record
from ..model.state import Shelf, SweepState
from ..space.space import Space
from .lock import is_live
from .paths import direct
from .shelves import OnDisk

T = TypeVar("T")
_FROM_A_BAD_RECORD = (AssertionError, AttributeError, LookupError, TypeError, ValueError)
_BATCH_BYTES = 256 * 1024
LARGE_JOURNAL_BYTES = 64 * 2**20
"""The trials of one this size take about 150 MB as objects."""


class JournalReader:
    """Builds a sweep's state, and brings it up to date on request."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = direct(folder, layout.JOURNAL)
        self.line = 1
        self.time = 0.0
        """That of the last record read."""
        try:
            with open(self.path, "rb") as file:
                first = file.readline()
        except OSError as error:
            reason = f"it has no {layout.JOURNAL}" if folder.is_dir() else "there is no such folder"
            if isinstance(error, PermissionError):
                raise SweepError(f"cannot read {self.path}: {error.strerror}") from None
            raise SweepError(f"{folder} is not a sweep: {reason}") from None
        self.offset = len(first)
        """Where the last whole record that was read ends."""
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

    def new_state(self, space: Space | None = None, shelf: Shelf | None = None) -> SweepState:
        try:
            return SweepState(self.header, space, shelf)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise self._damaged(repr(error)) from None

    def state_for_reading(self, space: Space | None = None) -> SweepState:
        """A new state, which keeps a large sweep's finished trials in a temporary file."""
        is_large = self.path.stat().st_size > LARGE_JOURNAL_BYTES
        return self.new_state(space, OnDisk() if is_large else None)

    def skip_to(self, offset: int, line: int, time: float) -> None:
        """For a state that has the records up to there already."""
        self.offset, self.line, self.time = offset, line, time

    def bring_up_to_date(
        self, state: SweepState, each: Callable[[Record], None] | None = None
    ) -> bool:
        """`catch_up`, and return whether the sweep is running. If not, none of its trials is."""
        # Asked first: a sweep that ends during the read is then read with its ending.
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
        """What `make` gives for the records from here on."""
        try:
            return make(self._records())
        except _FROM_A_BAD_RECORD as error:
            raise self._damaged(repr(error)) from None

    def _records(self) -> Iterator[Record]:
        with open(self.path, "rb") as file:
            # A writer that outpaces us must not keep us here for ever.
            end = file.seek(0, 2)
            file.seek(self.offset)
            while self.offset < end and (lines := file.readlines(_BATCH_BYTES)):
                if not lines[-1].endswith(b"\n"):
                    # Still being written, or torn by a kill.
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
    """The record on each line, or None where it is not JSON."""
    try:
        records: list[Record | None] = json.loads(b"[" + b",".join(lines) + b"]")
        if len(records) == len(lines):
            return records
    except (ValueError, RecursionError):
        pass
    return [None] if len(lines) == 1 else [parse_lines([line])[0] for line in lines]
