"""Posts a trial's deadlines, and keeps the library's own time off its clock."""

import contextlib
import math
import time
from collections.abc import Iterator

from ...model.options import Limits
from ..board import (
    DEADLINE,
    EXCUSED_BY_WORKER,
    HELD_UNTIL,
    IN_PER_WORKER,
    OPEN,
    STALL_DEADLINE,
    STARTED,
    Board,
)

CHARGED_SECONDS = 0.005
"""Of each wait. Were none charged, a trial that reports in an endless loop would never time out."""
_CLEAN_UP_SECONDS = 60.0


class TrialClock:
    def __init__(self, board: Board, limits: Limits) -> None:
        self._cells = board.cells
        self._now = board.now
        self._limits = limits

    @property
    def seconds(self) -> float:
        return max(self._now() - self._cells[STARTED], 0.0)

    def idle(self) -> None:
        self._cells[DEADLINE] = math.inf

    def loading(self) -> None:
        """Unpickling can hang too, but the trial's own clock starts with the function."""
        self._cells[STARTED] = now = self._now()
        self._cells[DEADLINE] = now + self._limits.startup_timeout

    def begin(self) -> None:
        cells, limits = self._cells, self._limits
        cells[STARTED] = now = self._now()
        cells[DEADLINE] = now + limits.timeout
        cells[STALL_DEADLINE] = now + limits.stall_timeout
        cells[OPEN] = True

    def progressed(self) -> None:
        if self._limits.stall_timeout < math.inf and not self._cells[IN_PER_WORKER]:
            self._cells[STALL_DEADLINE] = self._now() + self._limits.stall_timeout

    def stopping(self) -> None:
        """The supervisor sets the limit on a trial that has been told to stop."""
        self._cells[STALL_DEADLINE] = math.inf

    def end(self) -> None:
        cells = self._cells
        cells[DEADLINE], cells[STALL_DEADLINE] = self._now() + _CLEAN_UP_SECONDS, math.inf
        cells[OPEN] = False

    def exiting(self, seconds: float = _CLEAN_UP_SECONDS) -> None:
        self._cells[DEADLINE] = self._now() + seconds

    def excuse(self, seconds: float) -> None:
        self._cells[EXCUSED_BY_WORKER] += max(seconds - CHARGED_SECONDS, 0)

    @contextlib.contextmanager
    def held(self, longest: float = math.inf, waited: float = 0.0) -> Iterator[None]:
        """For a wait that is not the trial's doing. After `longest`, its limits apply again."""
        began = time.monotonic()
        self._cells[HELD_UNTIL] = began + longest
        try:
            yield
        finally:
            self.excuse(waited + time.monotonic() - began)
            self._cells[HELD_UNTIL] = 0

    @contextlib.contextmanager
    def in_per_worker(self) -> Iterator[None]:
        """The time inside counts against `startup_timeout`, and not against the trial."""
        cells, began = self._cells, self._now()
        deadline, stall_deadline = cells[DEADLINE], cells[STALL_DEADLINE]
        cells[DEADLINE] = began + self._limits.startup_timeout
        cells[STALL_DEADLINE], cells[IN_PER_WORKER] = math.inf, True
        try:
            yield
        finally:
            spent = self._now() - began
            cells[STARTED] += spent
            cells[DEADLINE], cells[STALL_DEADLINE] = deadline + spent, stall_deadline + spent
            cells[IN_PER_WORKER] = False
