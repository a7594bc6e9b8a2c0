"""Says when a worker has passed one of its limits."""

import math
from collections.abc import Collection

from ...model.options import Limits
from ...model.records import Verdict
from ..board import DEADLINE, IN_PER_WORKER, OPEN, STALL_DEADLINE, Board
from .excuses import LOOK_EVERY_SECONDS
from .memory_guard import MemoryGuard

_MEMORY_EVERY_SECONDS = 0.05


class Referee:
    def __init__(self, board: Board, limits: Limits) -> None:
        self._board, self._limits = board, limits
        self._memory = MemoryGuard(limits.memory_limit)

    def seconds_to_next_check(self) -> float:
        board, limits = self._board, self._limits
        # A deadline that is posted during this sleep cannot fall due before it ends.
        soonest = min(limits.timeout, limits.stall_timeout, limits.startup_timeout)
        longest = min(max(soonest, 0.005), LOOK_EVERY_SECONDS)
        if limits.memory_limit < math.inf:
            longest = min(longest, _MEMORY_EVERY_SECONDS)
        left = min(board.cells[DEADLINE], board.cells[STALL_DEADLINE]) - board.now()
        return min(longest, max(left, 0.005 if board.is_held else 0))

    def verdict(self, serial: float, idle_pids: Collection[int]) -> Verdict | None:
        """`idle_pids` are the slot's processes whose memory is not the trial's."""
        board, cells = self._board, self._board.cells
        now = -math.inf if board.is_held else board.now()
        if cells[DEADLINE] <= now:
            verdict = Verdict.TIMEOUT if cells[OPEN] else Verdict.OUTSIDE_THE_TRIAL
            return Verdict.STARTUP_TIMEOUT if cells[IN_PER_WORKER] else verdict
        if cells[STALL_DEADLINE] <= now:
            return Verdict.STALL_TIMEOUT
        if serial >= 0 and self._memory.is_over_limit(leaving_out=idle_pids):
            return Verdict.MEMORY_LIMIT
        return None
