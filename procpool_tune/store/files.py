"""Fetches what a sweep's state leaves on disk: each trial's reports and output."""

import io
import json
from array import array
from pathlib import Path
from typing import BinaryIO

from ..model import layout
from ..model.records import Metrics
from ..model.state import with_step
from .reader import parse_lines

_LARGEST_KEPT_JOURNAL = 32 * 2**20


class SweepFiles:
    """The supervisor keeps no reports, so that a flood of them cannot exhaust its memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets: dict[int, array[int]] = {}
        self._indexed = 0
        self._end: int | None = None
        self._copy: bytes | None = None

    def freeze(self, end: int) -> None:
        """Ignore later records. A small journal is kept, so that results outlive their folder."""
        self._end = end
        if end <= _LARGEST_KEPT_JOURNAL:
            with self._open() as file:
                self._copy = file.read(end)

    def reports(self, trial_id: int) -> list[Metrics]:
        history: list[Metrics] = []
        with self._open() as file:
            self._index(file)
            for offset in self._offsets.get(trial_id, ()):
                file.seek(offset)
                record = json.loads(file.readline())
                # A retry goes over the steps after its checkpoint again.
                del history[record["step"] - 1 :]
                history.append(with_step(record["metrics"], record["step"]))
        return history

    def log(self, trial_id: int) -> str:
        try:
            return (self.path / layout.log(trial_id)).read_bytes().decode(errors="replace")
        except FileNotFoundError:
            return ""

    def directory(self, trial_id: int) -> Path:
        return self.path / layout.trial(trial_id)

    def _open(self) -> BinaryIO:
        return io.BytesIO(self._copy) if self._copy else open(self.path / layout.JOURNAL, "rb")

    def _index(self, file: BinaryIO) -> None:
        file.seek(self._indexed)
        for line in file:
            if not line.endswith(b"\n") or self._indexed == self._end:
                break
            # The search spares parsing most other lines.
            record = parse_lines([line])[0] if b'"report"' in line else None
            if record is not None and record["event"] == "report":
                self._offsets.setdefault(record["trial"], array("q")).append(self._indexed)
            self._indexed += len(line)
