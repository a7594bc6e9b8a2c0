"""The limits for which a keeper kills its worker, and the time that does not count against them.

While a worker lives, its keeper sleeps for as long as every `Limit` allows, and then asks each
whether it has been passed. The answer is a `Cause`, which travels as data to the journal.

To add a limit:

1. Give it a `Cause` and a row in model/causes.py.
2. If users set it, give `run` an option with a field in `Limits`, which every keeper receives.
3. Write a `Limit` here, as `_MemoryLimit` is written, and list it in `_LIMITS`.
"""

import contextlib
import fcntl
import math
import os
import select
import time
from collections.abc import Callable, Collection
from typing import Protocol

from ...model.causes import Cause
from ...model.events import NO_ATTEMPT
from ...model.options import Limits
from ...system import resources, tree
from ..shared_state import SharedSlotState

_LONGEST_SLEEP_SECONDS = 0.1
_SHORTEST_SLEEP_SECONDS = 0.005
_MEMORY_EVERY_SECONDS = 0.05
_LONGEST_ORDINARY_DELAY = 1.0
"""A keeper that oversleeps by more seconds than this is taken to have been suspended."""
_LARGEST_PIPE_BYTES = 2**20


class Limit(Protocol):
    """One kind of limit. A keeper makes one instance of each, which serves all its workers."""

    def seconds_to_next_check(self) -> float:
        """Return how long the keeper may sleep. It wakes ten times a second in any case."""

    def passed(self, idle_pids: Collection[int]) -> Cause | None:
        """Return the cause for which to kill the worker now, if there is one.

        The worker's processes are `tree.descendants()`, except for those in `idle_pids`: the
        template, and the worker that it has forked in advance.
        """


class _Deadlines:
    """The limits on time. The worker posts their deadlines in the shared state."""

    def __init__(self, limits: Limits, state: SharedSlotState) -> None:
        self._state = state
        # A deadline that is posted during a sleep of this length cannot fall due before it ends.
        shortest = min(limits.timeout, limits.stall_timeout, limits.startup_timeout)
        self._longest_sleep = max(shortest, _SHORTEST_SLEEP_SECONDS)

    def seconds_to_next_check(self) -> float:
        state = self._state
        left = min(state.deadline, state.stall_deadline) - state.now()
        # While the clock is paused a deadline may seem overdue, and the keeper must not spin.
        least = _SHORTEST_SLEEP_SECONDS if state.is_paused else 0
        return min(self._longest_sleep, max(left, least))

    def passed(self, idle_pids: Collection[int]) -> Cause | None:
        state = self._state
        if state.is_paused:
            return None
        now = state.now()
        if state.deadline <= now:
            if state.is_in_per_worker:
                return Cause.STARTUP_TIMEOUT
            return Cause.TIMEOUT if state.is_in_trial else Cause.OUTSIDE_THE_TRIAL
        return Cause.STALL_TIMEOUT if state.stall_deadline <= now else None


class _MemoryLimit:
    """The `memory_limit` on the worker's whole process tree, from its first attempt on."""

    def __init__(self, limits: Limits, state: SharedSlotState) -> None:
        self._limit = limits.memory_limit
        self._state = state
        self._measure_at = 0.0

    def seconds_to_next_check(self) -> float:
        return _MEMORY_EVERY_SECONDS if self._limit < math.inf else math.inf

    def passed(self, idle_pids: Collection[int]) -> Cause | None:
        now = time.monotonic()
        if self._limit == math.inf or self._state.serial == NO_ATTEMPT or now < self._measure_at:
            return None
        processes = [process for process in tree.descendants() if process.pid not in idle_pids]
        used = resources.tree_usage(processes, precise_above=self._limit)
        # Measuring a large tree is slow, so keep it to a fifth of the time.
        self._measure_at = now + min(5 * (time.monotonic() - now), 1.0)
        return Cause.MEMORY_LIMIT if used > self._limit else None


_LIMITS: tuple[Callable[[Limits, SharedSlotState], Limit], ...] = (_Deadlines, _MemoryLimit)
"""Every kind of limit. If several are passed at once, the first names the cause."""


class LimitChecker:
    """Checks a slot's worker against every kind of limit."""

    def __init__(self, limits: Limits, state: SharedSlotState) -> None:
        self._limits = [kind(limits, state) for kind in _LIMITS]

    def seconds_to_next_check(self) -> float:
        return min(_LONGEST_SLEEP_SECONDS, *(each.seconds_to_next_check() for each in self._limits))

    def kill_reason(self, idle_pids: Collection[int]) -> Cause | None:
        return next(filter(None, (each.passed(idle_pids) for each in self._limits)), None)


class BlockedTime:
    """Takes off the trial's clock the waits that only its keeper can see.

    There are two: while the trial's output pipe is full because the supervisor is not reading, so
    that a `print` blocks, and while the whole job is suspended.
    """

    def __init__(self, state: SharedSlotState) -> None:
        self._state = state
        self._output: int | None = None
        self._poll = select.poll()
        self._updated_at = 0.0
        self._reads = 0

    def watch(self, output: int) -> None:
        """Begin to watch a new worker's output pipe."""
        self._output, self._updated_at = os.dup(output), time.monotonic()
        self._poll.register(self._output, select.POLLOUT)

    def stop_watching(self) -> None:
        if self._output is not None:
            self._poll.unregister(self._output)
            os.close(self._output)
            self._output = None

    def update(self, meant_to_sleep: float) -> None:
        """Account for the time since the last call, in which the keeper slept once."""
        state, now = self._state, time.monotonic()
        elapsed, self._updated_at = now - self._updated_at, now
        was_read, self._reads = self._reads != state.output_reads, state.output_reads
        # While the clock is paused, the worker accounts for the time itself.
        if self._output is None or state.is_paused:
            return
        if not (was_read or self._poll.poll(0)):
            state.uncharged_by_keeper += elapsed
            # With a larger pipe, most trials can go on while the supervisor is suspended, and so
            # are still killed if they hang.
            with contextlib.suppress(OSError, AttributeError):
                fcntl.fcntl(self._output, fcntl.F_SETPIPE_SZ, _LARGEST_PIPE_BYTES)
        elif elapsed - meant_to_sleep > _LONGEST_ORDINARY_DELAY:
            state.uncharged_by_keeper += elapsed - meant_to_sleep
