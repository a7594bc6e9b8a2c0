"""Weighs a worker's process tree against `memory_limit`."""

import math
import time
from collections.abc import Collection

from ...system import memory, tree


class MemoryGuard:
    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._weigh_at = 0.0

    def is_over_limit(self, leaving_out: Collection[int]) -> bool:
        now = time.monotonic()
        if self._limit == math.inf or now < self._weigh_at:
            return False
        processes = [process for process in tree.descendants() if process.pid not in leaving_out]
        used = memory.tree_usage(processes, precise_above=self._limit)
        # Weighing a large tree is slow, so keep it to a fifth of the time.
        self._weigh_at = now + min(5 * (time.monotonic() - now), 1.0)
        return used > self._limit
