"""The slots, and the life of the worker in each.

A slot holds at most one worker, and is always in one `Phase`. `TRANSITIONS` lists the changes that
are allowed, and each change is checked against it. The usual life of a worker is:

    EMPTY -> STARTING -> IDLE <-> BUSY -> RETIRING or DYING -> RELEASING -> EMPTY

A slot is never reused on the strength of a request. It is free only when the backend says that its
worker has exited and, on a watched GPU, that the memory has come back. Each slot has one deadline,
for whatever it is waiting for in its phase, so that no worker can hold the sweep up for ever.

The pool knows nothing of trials. It also does not decide how many of a GPU's slots should be open:
the policies in gpus/ set limits on that, and `SlotLimits` opens and closes slots to keep within
them.
"""

import math
from enum import StrEnum, auto

from ..model.actions import Kill, RemoveSlot, Retire, StartWorker
from ..model.errors import SweepError
from ..model.events import NO_ATTEMPT, Exited, Gpus, Ready, Released, SlotSpec, Withdrawn
from ..model.options import Limits
from ..model.records import Worker, WorkerChange
from ..model.status import describe_exit
from .outbox import Outbox
from .outcomes import blames_device, with_evidence

RETIRE_SECONDS = 5.0
"""How long a worker has to exit in good order, before it is killed."""
HANDOVER_SECONDS = 60.0
"""How long a dead worker's GPU memory may take to come back, before the GPU is given up."""
_MOST_FAILED_STARTS = 5

Device = tuple[str, Gpus]
"""A node, and the GPUs that one or more of its slots use."""


class Phase(StrEnum):
    """What a slot is doing."""

    EMPTY = auto()
    STARTING = auto()
    IDLE = auto()
    BUSY = auto()
    RETIRING = auto()
    """The worker has been asked to exit."""
    DYING = auto()
    """The worker is being killed."""
    RELEASING = auto()
    """The worker is gone, and its GPU memory has not yet come back."""
    CLOSED = auto()
    """The slot is empty, and is to stay so for now."""


_WITHOUT_A_WORKER = {Phase.EMPTY, Phase.RELEASING, Phase.CLOSED}
TRANSITIONS = {
    Phase.EMPTY: {Phase.STARTING, Phase.CLOSED},
    Phase.STARTING: {Phase.IDLE, Phase.DYING, *_WITHOUT_A_WORKER},
    Phase.IDLE: {Phase.BUSY, Phase.RETIRING, *_WITHOUT_A_WORKER},
    Phase.BUSY: {Phase.IDLE, Phase.RETIRING, Phase.DYING, *_WITHOUT_A_WORKER},
    Phase.RETIRING: {Phase.DYING, *_WITHOUT_A_WORKER},
    Phase.DYING: _WITHOUT_A_WORKER,
    Phase.RELEASING: {Phase.EMPTY, Phase.CLOSED},
    Phase.CLOSED: {Phase.EMPTY},
}
"""The phases to which a slot can go from each. A worker can die, and a slot be removed, in any."""


class Slot:
    """A place for one worker, and what the core knows of the worker that is in it."""

    def __init__(self, id: int, spec: SlotSpec) -> None:
        self.id = id
        self.spec = spec
        self.device = (spec.node, spec.gpus)
        self.phase = Phase.EMPTY
        self.is_open = True
        """This is False from when the slot is told to close, which it does once its worker has
        gone.
        """
        self.has_shared_gpu = spec.shared and not spec.packed
        """Whether a trial here may have had to share its GPU's memory with another."""
        self.deadline = math.inf
        self.trials_assigned = 0
        """How many trials the present worker has been given."""
        self.failed_starts = 0
        self.start_timed_out = False
        self.asked_at = self.start_seconds = 0.0
        self.setup_seconds = 0.0
        """The time that the present worker has spent on starting, and in `per_worker` functions."""

    @property
    def has_worker(self) -> bool:
        return self.phase not in _WITHOUT_A_WORKER

    @property
    def is_vacant(self) -> bool:
        """Whether nothing of the slot's last worker is left, on its GPU or elsewhere."""
        return self.phase in (Phase.EMPTY, Phase.CLOSED)


class Pool:
    """All the slots of a sweep, indexed by phase and by GPU."""

    def __init__(self, outbox: Outbox, limits: Limits) -> None:
        self._outbox = outbox
        self._limits = limits
        self.slots: dict[int, Slot] = {}
        self.on_gpus: dict[Device, list[Slot]] = {}
        self.removed_alive: dict[int, Device] = {}
        """The GPUs of slots that have been removed, and whose workers are still being killed."""
        self._in: dict[Phase, dict[int, Slot]] = {phase: {} for phase in Phase}
        self.empty = self._in[Phase.EMPTY]
        self.starting = self._in[Phase.STARTING]
        self.idle = self._in[Phase.IDLE]
        self.busy = self._in[Phase.BUSY]
        self.next_deadline = math.inf
        """A time that is no later than any slot's deadline."""
        self.withdrawn: set[int] = set()
        """The slots that are to be removed once their trials have ended."""
        self.any_shared = False
        self.why_empty: str | None = None
        """Why a slot was last given up for good."""
        self._ever_ready = False

    @property
    def size(self) -> int:
        """The number of slots that are not closed."""
        return len(self.slots) - len(self._in[Phase.CLOSED])

    def add(self, slot_id: int, spec: SlotSpec) -> None:
        slot = self.slots[slot_id] = self.empty[slot_id] = Slot(slot_id, spec)
        if spec.gpus:
            self.on_gpus.setdefault(slot.device, []).append(slot)
        self.any_shared |= spec.shared
        for other in self.siblings(slot) if spec.shared and not spec.packed else ():
            other.has_shared_gpu = True

    def remove(self, slot: Slot, reason: str, fatal_if_last: bool = True) -> None:
        """Give up a slot for good, kill its worker, and tell the user why."""
        if slot.has_worker:
            self._outbox.act(Kill(slot.id))
            self.removed_alive[slot.id] = slot.device
        self._record(slot, WorkerChange.LOST, reason=reason)
        self._forget(slot)
        if fatal_if_last:
            self.why_empty = reason
        suffix = "; the sweep goes on without it" if self.slots or not fatal_if_last else ""
        self._outbox.warn(reason.partition("\n")[0] + suffix, topic=reason.partition("\n")[0])

    def withdraw(self, event: Withdrawn) -> None:
        if event.slot in self.slots:
            self.withdrawn.add(event.slot)

    def remove_withdrawn(self) -> None:
        """Close withdrawn slots that run no trial, and remove the empty ones. Call before
        placing.
        """
        for slot in map(self.slots.__getitem__, sorted(self.withdrawn)):
            if slot.is_open and slot.phase is not Phase.BUSY:
                self.close(slot, "the pool was made smaller")
            if slot.is_vacant:
                self._forget(slot)
                self._outbox.act(RemoveSlot(slot.id))

    def siblings(self, slot: Slot) -> list[Slot]:
        """Return the other slots on a slot's GPU."""
        return [other for other in self.on_gpus.get(slot.device, ()) if other is not slot]

    def close(self, slot: Slot, reason: str) -> None:
        """Take a slot out of use, and end its worker. The slot must not be running a trial."""
        slot.is_open = False
        if slot.phase is Phase.IDLE:
            self.retire(slot, reason)
        elif slot.phase is Phase.STARTING:
            self.kill(slot)
            slot.start_timed_out = False
        elif slot.phase is Phase.EMPTY:
            self._enter_vacancy(slot)

    def reopen(self, slot: Slot) -> None:
        slot.is_open = True
        if slot.phase is Phase.CLOSED:
            self._enter_vacancy(slot)

    def set_deadline(self, slot: Slot, seconds: float) -> None:
        slot.deadline = self._outbox.now + seconds
        if slot.deadline < self.next_deadline:
            self.next_deadline = slot.deadline

    def postpone(self, seconds: float) -> None:
        self.next_deadline += seconds
        for slot in self.slots.values():
            slot.deadline += seconds
            slot.asked_at += seconds

    def start(self, slot: Slot) -> None:
        slot.trials_assigned, slot.start_timed_out, slot.asked_at = 0, False, self._outbox.now
        self._enter(slot, Phase.STARTING, self._limits.startup_timeout)
        self._record(slot, WorkerChange.STARTING)
        self._outbox.act(StartWorker(slot.id))

    def ready(self, event: Ready) -> None:
        if (slot := self.slots.get(event.slot)) and slot.phase is Phase.STARTING:
            self._ever_ready, slot.start_seconds = True, self._outbox.now - slot.asked_at
            slot.setup_seconds = slot.start_seconds
            self._enter(slot, Phase.IDLE)
            self._record(slot, WorkerChange.READY, pid=event.pid)

    def occupy(self, slot: Slot) -> None:
        slot.trials_assigned += 1
        self._enter(slot, Phase.BUSY)

    def vacate(self, slot: Slot) -> None:
        self._enter(slot, Phase.IDLE)

    def retire(self, slot: Slot, reason: str) -> None:
        self._enter(slot, Phase.RETIRING, RETIRE_SECONDS)
        self._record(slot, WorkerChange.RECYCLED, reason=reason)
        self._outbox.act(Retire(slot.id))

    def kill(self, slot: Slot) -> None:
        slot.start_timed_out = slot.phase is Phase.STARTING
        # This phase needs no deadline, since a backend answers every kill, by force if it must.
        self._enter(slot, Phase.DYING)
        self._outbox.act(Kill(slot.id))

    def exited(self, slot: Slot, event: Exited, had_trial: bool) -> None:
        was_asked_to_go = slot.phase in (Phase.RETIRING, Phase.DYING)
        # A kill with no reason was for a trial that had been told to stop.
        if event.kill_reason or (slot.phase is Phase.DYING and had_trial):
            self._record(slot, WorkerChange.KILLED, reason=event.kill_reason or "it did not stop")
        elif not was_asked_to_go:
            self._record(slot, WorkerChange.DIED, reason=describe_exit(event.code))
        if slot.spec.watched:
            self._enter(slot, Phase.RELEASING, HANDOVER_SECONDS)
        else:
            self._enter_vacancy(slot)
        # A worker has started well if it ran an earlier trial, or at least began its last one.
        ran_an_earlier_trial = slot.trials_assigned > (1 if had_trial else 0)
        if ran_an_earlier_trial or (had_trial and event.serial != NO_ATTEMPT):
            slot.failed_starts = 0
        elif slot.start_timed_out or not was_asked_to_go:
            self._start_failed(slot, event)

    def released(self, event: Released) -> None:
        if (slot := self.slots.get(event.slot)) and slot.phase is Phase.RELEASING:
            self._enter_vacancy(slot)

    def overdue(self) -> list[Slot]:
        """Return the slots whose deadlines have passed, and work out the next deadline."""
        now = self._outbox.now
        late = [slot for slot in self.slots.values() if slot.deadline <= now]
        deadlines = (slot.deadline for slot in self.slots.values() if slot.deadline > now)
        self.next_deadline = min(deadlines, default=math.inf)
        return late

    def _forget(self, slot: Slot) -> None:
        del self.slots[slot.id], self._in[slot.phase][slot.id]
        self.withdrawn.discard(slot.id)
        if siblings := self.siblings(slot):
            self.on_gpus[slot.device] = siblings
        else:
            self.on_gpus.pop(slot.device, None)

    def _enter(self, slot: Slot, phase: Phase, seconds: float = math.inf) -> None:
        assert phase in TRANSITIONS[slot.phase], f"a slot cannot go from {slot.phase} to {phase}"
        del self._in[slot.phase][slot.id]
        self._in[phase][slot.id] = slot
        slot.phase = phase
        self.set_deadline(slot, seconds)

    def _enter_vacancy(self, slot: Slot) -> None:
        self._enter(slot, Phase.EMPTY if slot.is_open else Phase.CLOSED)
        if not slot.is_open and slot.id in self._outbox.state.workers:
            self._record(slot, WorkerChange.CLOSED)

    def _start_failed(self, slot: Slot, event: Exited) -> None:
        """Count a failed start. After several, give up the slot, or the sweep if there is
        no hope.
        """
        if event.load_error:
            reason = f"a worker could not load the function: {event.load_error}"
        elif slot.start_timed_out:
            seconds = self._limits.startup_timeout
            reason = (
                f"a worker did not start within startup_timeout={seconds:g} s; raise it if "
                "the imports really take that long"
            )
        else:
            reason = f"a worker could not start: it {describe_exit(event.code)}"
        reason = with_evidence(reason, event)
        slot.failed_starts += 1
        # If no worker has ever started, none will. If one has, this may be a passing fault, and so
        # may a failure on one of several GPUs, with an error that the GPU could have caused.
        is_hopeless = not (self._ever_ready or (len(self.on_gpus) > 1 and blames_device(reason)))
        if is_hopeless and (event.load_error or slot.start_timed_out):
            raise SweepError(reason)
        if slot.failed_starts >= _MOST_FAILED_STARTS:
            if is_hopeless:
                raise SweepError(reason)
            self.remove(slot, reason)

    def _record(self, slot: Slot, change: WorkerChange, *, reason: str = "", pid: int = 0) -> None:
        record: Worker = {"event": "worker", "slot": slot.id, "change": change}
        if slot.spec.gpus:
            record["gpus"] = slot.spec.gpus
        if reason:
            record["reason"] = reason
        if pid:
            record["pid"] = pid
        self._outbox.record(record)


class SlotLimits:
    """Opens and closes each GPU's slots, to keep within the lowest limit that is set on it.

    No trial is interrupted for a limit. The slots that close are those whose trials end first.
    """

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._limits: dict[Device, dict[str, float]] = {}
        self._unsettled: set[Device] = set()
        self._slots_seen: set[int] = set()

    def set_limit(self, device: Device, reason: str, most: float) -> None:
        """Limit a GPU's open slots, replacing the limit with that reason. Infinity lifts it."""
        limits = self._limits.setdefault(device, {})
        if limits.get(reason, math.inf) != most:
            limits[reason] = most
            self._unsettled.add(device)

    def enforce(self) -> None:
        """Open and close slots as far as can be done now. Call this before trials are placed."""
        if self._slots_seen != self._pool.slots.keys():
            self._slots_seen = set(self._pool.slots)
            self._unsettled.update(self._limits)
        if self._unsettled:
            self._unsettled = {d for d in sorted(self._unsettled) if not self._settle(d)}

    def _settle(self, device: Device) -> bool:
        """Bring one GPU's open slots towards its limit, and return whether it is now within it."""
        slots = [s for s in self._pool.on_gpus.get(device, []) if s.id not in self._pool.withdrawn]
        limits = self._limits[device]
        reason = min(limits, key=limits.__getitem__, default="")
        surplus = sum(slot.is_open for slot in slots) - limits.get(reason, math.inf)
        # Close empty slots first and idle ones last, since a started worker is worth the most.
        for slot in sorted(slots, key=lambda s: (s.phase is Phase.IDLE, s.has_worker, -s.id)):
            if surplus > 0 and slot.is_open and slot.phase is not Phase.BUSY:
                self._pool.close(slot, reason)
                surplus -= 1
        for slot in slots:
            if surplus < 0 and not slot.is_open:
                self._pool.reopen(slot)
                surplus += 1
        return surplus <= 0
