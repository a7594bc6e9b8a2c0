"""Says when a worker has passed one of its limits.

Weighs a worker's process tree against `memory_limit`.

Takes off a trial's clock the waits that only its keeper can see.
"""

import contextlib
import fcntl
import math
import os
import select
import time
from collections.abc import Collection

from ...model.causes import Cause
from ...model.options import Limits
from ...system import resources, tree
from ..shared_state import (
    DEADLINE,
    EXCUSED_BY_KEEPER,
    IN_PER_WORKER,
    OPEN,
    OUTPUT_READS,
    STALL_DEADLINE,
    SharedSlotState,
)

LOOK_EVERY_SECONDS = 0.1
_LONGEST_ORDINARY_DELAY = 1.0
_LARGEST_PIPE_BYTES = 2**20

_MEMORY_EVERY_SECONDS = 0.05


class BlockedTime:
    """They are a print that blocks since nobody is reading, and a suspension of the whole job."""

    def __init__(self, shared_state: SharedSlotState) -> None:
        self._shared_state = shared_state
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
        cells, now = self._shared_state.cells, time.monotonic()
        passed, self._looked_at = now - self._looked_at, now
        was_read, self._reads = self._reads != cells[OUTPUT_READS], cells[OUTPUT_READS]
        if self._output is None or self._shared_state.is_held:
            return
        if not (was_read or self._poll.poll(0)):
            cells[EXCUSED_BY_KEEPER] += passed
            # With more room, most trials go on through a suspension, and are killed if they hang.
            with contextlib.suppress(OSError, AttributeError):
                fcntl.fcntl(self._output, fcntl.F_SETPIPE_SZ, _LARGEST_PIPE_BYTES)
        elif passed - slept > _LONGEST_ORDINARY_DELAY:
            cells[EXCUSED_BY_KEEPER] += passed - slept


class MemoryGuard:
    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._weigh_at = 0.0

    def is_over_limit(self, leaving_out: Collection[int]) -> bool:
        now = time.monotonic()
        if self._limit == math.inf or now < self._weigh_at:
            return False
        processes = [process for process in tree.descendants() if process.pid not in leaving_out]
        used = resources.tree_usage(processes, precise_above=self._limit)
        # Weighing a large tree is slow, so keep it to a fifth of the time.
        self._weigh_at = now + min(5 * (time.monotonic() - now), 1.0)
        return used > self._limit


class LimitChecker:
    def __init__(self, shared_state: SharedSlotState, limits: Limits) -> None:
        self._shared_state, self._limits = shared_state, limits
        self._memory = MemoryGuard(limits.memory_limit)

    def seconds_to_next_check(self) -> float:
        shared_state, limits = self._shared_state, self._limits
        # A deadline that is posted during this sleep cannot fall due before it ends.
        soonest = min(limits.timeout, limits.stall_timeout, limits.startup_timeout)
        longest = min(max(soonest, 0.005), LOOK_EVERY_SECONDS)
        if limits.memory_limit < math.inf:
            longest = min(longest, _MEMORY_EVERY_SECONDS)
        left = (
            min(shared_state.cells[DEADLINE], shared_state.cells[STALL_DEADLINE])
            - shared_state.now()
        )
        return min(longest, max(left, 0.005 if shared_state.is_held else 0))

    def kill_reason(self, serial: float, idle_pids: Collection[int]) -> Cause | None:
        """`idle_pids` are the slot's processes whose memory is not the trial's."""
        shared_state, cells = self._shared_state, self._shared_state.cells
        now = -math.inf if shared_state.is_held else shared_state.now()
        if cells[DEADLINE] <= now:
            kill_reason = Cause.TIMEOUT if cells[OPEN] else Cause.OUTSIDE_THE_TRIAL
            return Cause.STARTUP_TIMEOUT if cells[IN_PER_WORKER] else kill_reason
        if cells[STALL_DEADLINE] <= now:
            return Cause.STALL_TIMEOUT
        if serial >= 0 and self._memory.is_over_limit(leaving_out=idle_pids):
            return Cause.MEMORY_LIMIT
        return None
