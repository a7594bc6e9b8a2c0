"""The memory that all the processes of a slot share, and the trial's clock that is kept in it.

A worker may hang at any moment, and the supervisor may be busy, so neither can be trusted to
enforce a timeout. The worker therefore writes its deadlines into shared memory, where its keeper
reads them. That costs no message for each trial. A trial's forked children see the same memory, so
their reports continue one count of steps.

A trial is not charged for the time that it spends waiting for this library. Deadlines are on the
clock of `SharedSlotState.now`, which leaves that time out, so such a wait moves no deadline.
"""

import contextlib
import ctypes
import math
import mmap
import os
import time
from collections.abc import Iterator
from typing import Self

from ..model.events import NO_ATTEMPT
from ..model.options import Limits

CHARGED_SECONDS = 0.005
"""The first 5 ms of each wait for the supervisor count towards the trial's timeout. Otherwise a
loop that only calls `report` would never time out."""
_CLEAN_UP_SECONDS = 60.0


class SharedSlotState(ctypes.Structure):
    """The numbers that a worker, its children, its template, its keeper and the supervisor all see.

    Each annotation below becomes a field in shared memory, so adding a field takes one line.
    Reading or writing a field is one memory access, and takes no lock.
    """

    # Without this, an assignment to a misspelt field would succeed, unseen by other processes.
    __slots__ = ()

    serial: int
    """The serial number of the attempt that the worker last began, or NO_ATTEMPT."""
    is_in_trial: bool
    """Whether the user's function is running, and so may report."""
    is_in_per_worker: bool
    """Whether a `per_worker` function is running."""
    runs_program: bool
    """Whether the trial is running a program. The stacks to dump are then the program's."""

    started_at: float
    """When the attempt began. This and the two deadlines are on the clock of `now`."""
    deadline: float
    stall_deadline: float
    uncharged_by_worker: float
    uncharged_by_keeper: float
    """The seconds that `now` leaves out. There are two totals, so that each has one writer."""
    paused_until: float
    """Until this `time.monotonic()` the worker may be waiting for us, and no deadline falls due."""
    output_reads: int
    """How many times the supervisor has read the worker's output."""

    step: int
    next_decision: float
    """The first step whose report must wait for the supervisor's answer."""
    has_reported: bool
    """Whether this attempt has made a report."""
    reported_objectives: int
    """One bit for each objective that this attempt has reported itself, and not by a logger."""
    is_stopped: bool
    """Whether the supervisor has told the trial to stop."""
    is_mid_message: bool
    """Whether a long message is being sent. If a sender finds this set, one was cut off."""
    is_disk_full: bool
    has_drafts: bool
    """Whether the attempt has called `new_checkpoint`, and so may leave folders to remove."""

    worker_pid: int
    """The template's running worker."""
    next_worker_pid: int
    """The worker that the template has forked in advance, to run the trial after this one."""
    left_nothing: bool
    """Whether the worker, exiting after its trial, leaves no process, thread or unread message."""

    @classmethod
    def mapped(cls, descriptor: int) -> Self:
        """Map the file that a slot's processes share, and clear it for a first worker."""
        size = ctypes.sizeof(cls)
        os.ftruncate(descriptor, size)
        state = cls.from_buffer(mmap.mmap(descriptor, size))
        state.clear()
        return state

    def now(self) -> float:
        """Return the time on a clock that stands still while the trial waits for the library."""
        return time.monotonic() - self.uncharged_by_worker - self.uncharged_by_keeper

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self.paused_until

    def clear(self) -> None:
        """Forget the last worker, which may have been killed at any point."""
        self.serial = NO_ATTEMPT
        self.is_in_trial = self.is_in_per_worker = self.runs_program = False
        self.is_mid_message = self.left_nothing = False
        self.deadline = self.stall_deadline = math.inf
        self.paused_until = 0.0
        self.worker_pid = self.next_worker_pid = 0


_C_TYPES: dict[type, type[ctypes.c_int64 | ctypes.c_double | ctypes.c_bool]] = {
    int: ctypes.c_int64,
    float: ctypes.c_double,
    bool: ctypes.c_bool,
}
SharedSlotState._fields_ = [
    (name, _C_TYPES[kind]) for name, kind in SharedSlotState.__annotations__.items()
]


class TrialClock:
    """The worker's side of the clock, which posts a deadline for each phase of an attempt."""

    def __init__(self, state: SharedSlotState, limits: Limits) -> None:
        self._state = state
        self._now = state.now
        self._limits = limits

    @property
    def seconds(self) -> float:
        """The time that the attempt has been charged so far."""
        return max(self._now() - self._state.started_at, 0.0)

    def idle(self) -> None:
        self._state.deadline = math.inf

    def loading(self) -> None:
        """Limit the unpickling of the function, which can hang too."""
        self._state.started_at = now = self._now()
        self._state.deadline = now + self._limits.startup_timeout

    def begin(self) -> None:
        """Start the trial's own clock, just before its function is called."""
        state, limits = self._state, self._limits
        state.started_at = now = self._now()
        state.deadline = now + limits.timeout
        state.stall_deadline = now + limits.stall_timeout
        state.is_in_trial = True

    def progressed(self) -> None:
        if self._limits.stall_timeout < math.inf and not self._state.is_in_per_worker:
            self._state.stall_deadline = self._now() + self._limits.stall_timeout

    def stopping(self) -> None:
        """Lift the stall deadline. The supervisor limits a trial that has been told to stop."""
        self._state.stall_deadline = math.inf

    def end(self) -> None:
        state = self._state
        state.deadline, state.stall_deadline = self._now() + _CLEAN_UP_SECONDS, math.inf
        state.is_in_trial = False

    def exiting(self, seconds: float = _CLEAN_UP_SECONDS) -> None:
        self._state.deadline = self._now() + seconds

    def refund(self, seconds: float) -> None:
        """Take a wait that has ended off the trial's clock, except for `CHARGED_SECONDS`."""
        self._state.uncharged_by_worker += max(seconds - CHARGED_SECONDS, 0)

    @contextlib.contextmanager
    def paused(self, longest: float = math.inf, waited: float = 0.0) -> Iterator[None]:
        """Stop the clock during a wait that is not the trial's doing.

        After `longest` seconds the trial's limits apply again. `waited` is how long the same wait
        had already lasted before this call.
        """
        began = time.monotonic()
        self._state.paused_until = began + longest
        try:
            yield
        finally:
            self.refund(waited + time.monotonic() - began)
            self._state.paused_until = 0.0

    @contextlib.contextmanager
    def in_per_worker(self) -> Iterator[None]:
        """Count the time inside against `startup_timeout`, and not against the trial."""
        state, began = self._state, self._now()
        deadline, stall_deadline = state.deadline, state.stall_deadline
        state.deadline = began + self._limits.startup_timeout
        state.stall_deadline, state.is_in_per_worker = math.inf, True
        try:
            yield
        finally:
            spent = self._now() - began
            state.started_at += spent
            state.deadline, state.stall_deadline = deadline + spent, stall_deadline + spent
            state.is_in_per_worker = False
