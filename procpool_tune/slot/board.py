"""A few numbers that a worker, its forked children and its keeper all see.

The worker posts its deadlines here, so the keeper enforces them with no message for each trial,
and whatever the supervisor is busy with.
"""

import math
import mmap
import os

from ..model.events import NO_ATTEMPT
from ..system.shared import anonymous_file

SERIAL, STARTED, DEADLINE, STALL_DEADLINE, STEP, NEXT_DECISION = range(6)
OPEN, STOPPED, MID_MESSAGE, DISK_FULL, REPORTED, IN_PER_WORKER = range(6, 12)
_BYTES = 12 * 8


class Board:
    """`cells` is indexed by the names above. Times are `time.monotonic()`."""

    def __init__(self) -> None:
        self.descriptor = anonymous_file("procpool_tune-board")
        os.ftruncate(self.descriptor, _BYTES)
        self.cells = memoryview(mmap.mmap(self.descriptor, _BYTES)).cast("d")
        self.clear()

    def clear(self) -> None:
        self.cells[SERIAL] = NO_ATTEMPT
        self.cells[OPEN] = self.cells[MID_MESSAGE] = self.cells[IN_PER_WORKER] = False
        self.cells[DEADLINE] = self.cells[STALL_DEADLINE] = math.inf
