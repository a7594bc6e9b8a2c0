"""Posts a trial's deadlines, and keeps the library's own time off its clock.

A few numbers that a worker, its forked children, its keeper and the supervisor all see.

The worker posts its deadlines here, so the keeper enforces them with no message for each trial,
and whatever the supervisor is busy with.
"""

import contextlib
import math
import mmap
import os
import time
from collections.abc import Iterator

from ..model.events import NO_ATTEMPT
from ..model.options import Limits
from ..system.file_io import anonymous_file

SERIAL, STARTED, DEADLINE, STALL_DEADLINE, STEP, NEXT_DECISION = range(6)
OPEN, STOPPED, MID_MESSAGE, DISK_FULL, REPORTED, IN_PER_WORKER = range(6, 12)
EXCUSED_BY_WORKER, EXCUSED_BY_KEEPER = 12, 13
"""Seconds that are not the trial's. Each has one writer."""
HELD_UNTIL = 14
"""Until this `time.monotonic()`, the worker may be waiting for us, and no deadline falls due."""
OUTPUT_READS = 15
"""Counts the supervisor's reads of the worker's output."""
RUNS_PROGRAM = 16
"""The stacks that matter are then the program's, and the worker fetches them."""
HAS_DRAFTS = 17
WORKER_PID, NEXT_WORKER_PID = 18, 19
"""A template's running worker, and the one that it has forked to run the trial after."""
LEFT_NOTHING = 20
"""Set by a worker that exits after its trial, if it leaves no process, thread or unread message."""
_BYTES = 21 * 8

CHARGED_SECONDS = 0.005
"""Of each wait. Were none charged, a trial that reports in an endless loop would never time out."""
_CLEAN_UP_SECONDS = 60.0


class SharedSlotState:
    """`cells` is indexed by the names above. Times are those of `now`."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = (
            anonymous_file("procpool_tune-board") if descriptor is None else descriptor
        )
        os.ftruncate(self.descriptor, _BYTES)
        self.cells = memoryview(mmap.mmap(self.descriptor, _BYTES)).cast("d")
        self.clear()

    def now(self) -> float:
        """By a clock that stands still while the trial waits for the library."""
        return time.monotonic() - self.cells[EXCUSED_BY_WORKER] - self.cells[EXCUSED_BY_KEEPER]

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self.cells[HELD_UNTIL]

    def clear(self) -> None:
        cells = self.cells
        cells[SERIAL] = NO_ATTEMPT
        cells[OPEN] = cells[MID_MESSAGE] = cells[IN_PER_WORKER] = cells[HELD_UNTIL] = False
        cells[RUNS_PROGRAM] = cells[LEFT_NOTHING] = False
        cells[WORKER_PID] = cells[NEXT_WORKER_PID] = 0
        cells[DEADLINE] = cells[STALL_DEADLINE] = math.inf


class TrialClock:
    def __init__(self, shared_state: SharedSlotState, limits: Limits) -> None:
        self._cells = shared_state.cells
        self._now = shared_state.now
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
