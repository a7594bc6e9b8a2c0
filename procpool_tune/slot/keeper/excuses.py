"""Takes off a trial's clock the waits that only its keeper can see."""

import contextlib
import fcntl
import os
import select
import time

from ..board import EXCUSED_BY_KEEPER, OUTPUT_READS, Board

LOOK_EVERY_SECONDS = 0.1
_LONGEST_ORDINARY_DELAY = 1.0
_LARGEST_PIPE_BYTES = 2**20


class Excuses:
    """They are a print that blocks since nobody is reading, and a suspension of the whole job."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._output: int | None = None
        self._poll = select.poll()
        self._looked_at = self._reads = 0.0

    def watch(self, output: int) -> None:
        self._output, self._looked_at = os.dup(output), time.monotonic()
        self._poll.register(self._output, select.POLLOUT)

    def forget(self) -> None:
        if self._output is not None:
            self._poll.unregister(self._output)
            os.close(self._output)
            self._output = None

    def look(self, slept: float) -> None:
        """`slept` is the longest that the keeper meant to sleep since it last looked."""
        cells, now = self._board.cells, time.monotonic()
        passed, self._looked_at = now - self._looked_at, now
        was_read, self._reads = self._reads != cells[OUTPUT_READS], cells[OUTPUT_READS]
        if self._output is None or self._board.is_held:
            return
        if not (was_read or self._poll.poll(0)):
            cells[EXCUSED_BY_KEEPER] += passed
            # With more room, most trials go on through a suspension, and are killed if they hang.
            with contextlib.suppress(OSError, AttributeError):
                fcntl.fcntl(self._output, fcntl.F_SETPIPE_SZ, _LARGEST_PIPE_BYTES)
        elif passed - slept > _LONGEST_ORDINARY_DELAY:
            cells[EXCUSED_BY_KEEPER] += passed - slept
