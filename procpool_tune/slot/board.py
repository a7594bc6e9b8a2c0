"""A few numbers that a worker, its forked children, its keeper and the supervisor all see.

The worker posts its deadlines here, so the keeper enforces them with no message for each trial,
and whatever the supervisor is busy with.
"""

import math
import mmap
import os
import time

from ..model.events import NO_ATTEMPT
from ..system.shared import anonymous_file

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


class Board:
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
