"""Writes the journal: JSON lines, append-only, one writer."""

import contextlib
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from ..model import layout
from ..model.errors import SweepError
from ..model.records import Header, Record
from ..system.internals import to_json

_SYNC_EVERY_SECONDS = 1.0


class JournalWriter:
    """A record survives this process once `write` returns, and the machine a second later."""

    def __init__(self, folder: Path, keep_bytes: int) -> None:
        """`keep_bytes` is where the last whole record ends. Anything after it is cut off."""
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
        """From any thread."""
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            self._failure = self._failure or error

    def check_still_there(self) -> None:
        """Writing to an open file goes on working, though nobody could find it afterwards."""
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
                "stopped. If the folder was moved, run again with its new path and resume=True."
            )
        if self._failure is not None:
            raise SweepError(
                f"cannot write {self._path}: {self._failure.strerror}. Earlier results are whole; "
                f"fix that, then run again with path={str(self._path.parent)!r}, resume=True."
            ) from self._failure

    def _keep_synced(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_SYNC_EVERY_SECONDS)
            if self._dirty:
                self._dirty = False
                self.sync()
