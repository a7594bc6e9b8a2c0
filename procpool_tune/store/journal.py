"""Writes the journal, which is an append-only file of JSON lines with a single writer.

A record survives the death of this process once `write` returns, because the file is unbuffered. It
survives a power cut about a second later. An fsync for every record would limit how many trials a
second a sweep can run, so a thread does one each second instead.

After a failed write, nothing more is written. A torn record can therefore only be the last, which
readers ignore and a resume cuts off.
"""

import contextlib
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from ..model import layout
from ..model.errors import SweepError
from ..model.records import Header, Record
from ..model.spelling import spelled
from ..system.internals import to_json

_SYNC_EVERY_SECONDS = 1.0


class JournalWriter:
    """Appends records to a sweep's journal. Once it has failed, each `write` raises SweepError."""

    def __init__(self, folder: Path, keep_bytes: int) -> None:
        """Open the journal, and cut it off at `keep_bytes`, where its last whole record ends."""
        self._path = folder / layout.JOURNAL
        self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115
        self._file.truncate(keep_bytes)
        self._identity = os.fstat(self._file.fileno())
        self._is_lost = False
        self._failure: OSError | None = None
        self._dirty = False
        self._closing = threading.Event()
        self._syncer = threading.Thread(
            target=self._keep_synced, name="procpool_tune-sync", daemon=True
        )
        self._syncer.start()

    def write(self, records: Sequence[Header | Record]) -> None:
        # After a failure nothing more is written, so a torn record is always the last.
        if self._failure is None and not self._is_lost:
            data = b"\n".join(map(to_json, records)) + b"\n"
            try:
                while data:
                    data = data[self._file.write(data) :]
            except OSError as error:
                self._failure = error
            self._dirty = True
        self._raise_failure()

    def sync(self) -> None:
        """Flush the journal to the disk. Any thread may call this; `write` raises any failure."""
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            self._failure = self._failure or error

    def check_still_there(self) -> None:
        """Raise if the journal has been moved, replaced or deleted.

        Writing to the open file would go on working, though nobody could find the records
        afterwards.
        """
        try:
            self._is_lost |= not os.path.samestat(os.stat(self._path), self._identity)
        except (FileNotFoundError, NotADirectoryError):
            self._is_lost = True
        except OSError as error:
            self._failure = self._failure or error
        self._raise_failure()

    def close(self) -> None:
        already_raised = self._is_lost or self._failure is not None
        self._closing.set()
        self._syncer.join()
        with contextlib.suppress(OSError):
            self._file.close()
        if not already_raised:
            self._raise_failure()

    def _raise_failure(self) -> None:
        if self._is_lost:
            raise SweepError(
                f"{self._path} was moved, replaced or deleted while the sweep ran, so it has "
                "stopped. If the folder was moved, run again with its new path and "
                f"{spelled(resume=True)}."
            )
        if self._failure is not None:
            raise SweepError(
                f"cannot write {self._path}: {self._failure.strerror}. Earlier results are safe; "
                "fix that, then run again with "
                f"{spelled(path=str(self._path.parent), resume=True)}."
            ) from self._failure

    def _keep_synced(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_SYNC_EVERY_SECONDS)
            if self._dirty:
                self._dirty = False
                self.sync()
