"""Keeps a trial's output: its start and its end, with a mark where the middle was cut."""

import contextlib
from pathlib import Path
from typing import BinaryIO

from .. import limits
from ..model import layout


class TrialLog:
    """The output of one attempt. A trial that prints nothing gets no file."""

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
