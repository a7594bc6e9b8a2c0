"""What a worker and its children print, on its way to the right trial's log."""

import os
from collections.abc import Callable
from typing import Protocol

from ..system.poller import Poller

_TAIL_BYTES = 2_000
_PIPE_BYTES = 64 * 1024
_READS_TO_EMPTY = 17


class Log(Protocol):
    def write(self, data: bytes) -> None: ...
    def close(self) -> None: ...


class Output:
    def __init__(
        self, poller: Poller, open_log: Callable[[int], Log], on_read: Callable[[], None]
    ) -> None:
        self._poller = poller
        self._open_log = open_log
        self._on_read = on_read
        self._pipe: int | None = None
        self._log: Log | None = None
        self._trial_id: int | None = None
        self.tail = b""

    def open(self, when_readable: Callable[[], object]) -> int:
        """Returns the worker's end."""
        self._pipe, theirs = os.pipe()
        os.set_blocking(self._pipe, False)
        self._poller.watch(self._pipe, when_readable)
        self.tail = b""
        return theirs

    def begin_log(self, trial_id: int) -> None:
        self._trial_id, self.tail = trial_id, b""

    def read(self) -> bool:
        """Returns whether there may be more."""
        if self._pipe is None:
            return False
        try:
            data = os.read(self._pipe, _PIPE_BYTES)
        except BlockingIOError:
            return False
        self._on_read()
        if not data:
            self._poller.forget(self._pipe)
        elif self._trial_id is not None:
            self._log = self._log or self._open_log(self._trial_id)
            self._log.write(data)
        self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return len(data) == _PIPE_BYTES

    def end_log(self, is_all_read: bool = False) -> None:
        # The trial's output is all in the pipe by now. A child that still writes cannot hold us.
        for _ in range(0 if is_all_read else _READS_TO_EMPTY):
            if not self.read():
                break
        if self._log is not None:
            self._log.close()
        self._log = self._trial_id = None

    def close(self) -> None:
        self.end_log()
        if self._pipe is not None:
            self._poller.forget(self._pipe)
            os.close(self._pipe)
            self._pipe = None
