"""The slots, and the life of the worker in each. It knows nothing of what trials are."""

import math
from enum import StrEnum, auto

from ..model.actions import Kill, RemoveSlot, Retire, StartWorker
from ..model.errors import SweepError
from ..model.events import NO_ATTEMPT, Exited, Gpus, SlotSpec
from ..model.options import Limits
from ..model.records import Worker, WorkerChange
from ..model.status import describe_exit
from .outbox import Outbox
from .outcomes import blames_device, with_evidence

RETIRE_SECONDS = 5.0
HANDOVER_SECONDS = 60.0
_MOST_FAILED_STARTS = 5

Device = tuple[str, Gpus]
"""A node, and the GPUs that one or more of its slots use."""


class Phase(StrEnum):
    EMPTY = auto()
    STARTING = auto()
    IDLE = auto()
    BUSY = auto()
    RETIRING = auto()
    """Its worker has been asked to exit."""
    DYING = auto()
    """Its worker is being killed."""
    RELEASING = auto()
    """Its worker is gone, and the GPU's memory is not yet back."""
    CLOSED = auto()
    """It is empty, and is to stay so for now."""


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
"""A worker can die in any phase. A slot can be removed in any."""


class Slot:
    def __init__(self, id: int, spec: SlotSpec) -> None:
        self.id = id
        self.spec = spec
        self.device = (spec.node, spec.gpus)
        self.phase = Phase.EMPTY
        self.is_open = True
        """False from when it is told to close, which it does once its worker has gone."""
        self.has_shared_gpu = spec.shared and not spec.packed
        self.deadline = math.inf
        self.trials_assigned = 0
        self.failed_starts = 0
        self.start_timed_out = False
        self.asked_at = self.start_seconds = 0.0
        self.setup_seconds = 0.0
        """What its worker has spent on starting, and in `per_worker` functions."""

    @property
    def has_worker(self) -> bool:
        return self.phase not in _WITHOUT_A_WORKER

    @property
    def is_vacant(self) -> bool:
        """Whether nothing of it is left on its GPU."""
        return self.phase in (Phase.EMPTY, Phase.CLOSED)


class Pool:
    def __init__(self, outbox: Outbox, limits: Limits) -> None:
        self._outbox = outbox
        self._limits = limits
        self.slots: dict[int, Slot] = {}
        self.on_gpus: dict[Device, list[Slot]] = {}
        self.removed_alive: dict[int, Device] = {}
        """The slots that are gone, and whose workers are still being killed."""
        self._in: dict[Phase, dict[int, Slot]] = {phase: {} for phase in Phase}
        self.empty = self._in[Phase.EMPTY]
        self.starting = self._in[Phase.STARTING]
        self.idle = self._in[Phase.IDLE]
        self.busy = self._in[Phase.BUSY]
        self.next_deadline = math.inf
        """No slot's deadline is earlier."""
        self.withdrawn: set[int] = set()
        """The slots that go once their trials have ended."""
        self.any_shared = False
        self.why_empty: str | None = None
        """Why a slot was last given up for good."""
        self._ever_ready = False

    @property
    def size(self) -> int:
        return len(self.slots) - len(self._in[Phase.CLOSED])

    def add(self, slot_id: int, spec: SlotSpec) -> None:
        slot = self.slots[slot_id] = self.empty[slot_id] = Slot(slot_id, spec)
        if spec.gpus:
            self.on_gpus.setdefault(slot.device, []).append(slot)
        self.any_shared |= spec.shared
        for other in self.siblings(slot) if spec.shared and not spec.packed else ():
            other.has_shared_gpu = True

    def remove(self, slot: Slot, reason: str, fatal_if_last: bool = True) -> None:
        if slot.has_worker:
            self._outbox.command(Kill(slot.id))
            self.removed_alive[slot.id] = slot.device
        self._note(slot, WorkerChange.LOST, reason=reason)
        self._forget(slot)
        if fatal_if_last:
            self.why_empty = reason
        sequel = "; the sweep goes on without it" if self.slots or not fatal_if_last else ""
        self._outbox.warn(reason.partition("\n")[0] + sequel, topic=reason.partition("\n")[0])

    def remove_withdrawn(self) -> None:
        """Of withdrawn slots, as far as can be done now. Call it before trials are placed."""
        for slot in map(self.slots.__getitem__, sorted(self.withdrawn)):
            if slot.is_open and slot.phase is not Phase.BUSY:
                self.close(slot, "the pool was made smaller")
            if slot.is_vacant:
                self._forget(slot)
                self._outbox.command(RemoveSlot(slot.id))

    def siblings(self, slot: Slot) -> list[Slot]:
        """The other slots on its GPU."""
        return [other for other in self.on_gpus.get(slot.device, ()) if other is not slot]

    def close(self, slot: Slot, reason: str) -> None:
        """For a slot that is running no trial."""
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
        self._note(slot, WorkerChange.STARTING)
        self._outbox.command(StartWorker(slot.id))

    def ready(self, slot: Slot, pid: int) -> None:
        if slot.phase is Phase.STARTING:
            self._ever_ready, slot.start_seconds = True, self._outbox.now - slot.asked_at
            slot.setup_seconds = slot.start_seconds
            self._enter(slot, Phase.IDLE)
            self._note(slot, WorkerChange.READY, pid=pid)

    def occupy(self, slot: Slot) -> None:
        slot.trials_assigned += 1
        self._enter(slot, Phase.BUSY)

    def vacate(self, slot: Slot) -> None:
        self._enter(slot, Phase.IDLE)

    def retire(self, slot: Slot, reason: str) -> None:
        self._enter(slot, Phase.RETIRING, RETIRE_SECONDS)
        self._note(slot, WorkerChange.RECYCLED, reason=reason)
        self._outbox.command(Retire(slot.id))

    def kill(self, slot: Slot) -> None:
        slot.start_timed_out = slot.phase is Phase.STARTING
        # No deadline here: a backend answers every kill, by force if it must.
        self._enter(slot, Phase.DYING)
        self._outbox.command(Kill(slot.id))

    def exited(self, slot: Slot, event: Exited, had_trial: bool) -> None:
        was_asked_to_go = slot.phase in (Phase.RETIRING, Phase.DYING)
        # With no verdict, that kill was for a trial that went on after an early stop.
        if event.kill_reason or (slot.phase is Phase.DYING and had_trial):
            self._note(slot, WorkerChange.KILLED, reason=event.kill_reason or "it did not stop")
        elif not was_asked_to_go:
            self._note(slot, WorkerChange.DIED, reason=describe_exit(event.code))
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

    def released(self, slot: Slot) -> None:
        if slot.phase is Phase.RELEASING:
            self._enter_vacancy(slot)

    def overdue(self) -> list[Slot]:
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
            self._note(slot, WorkerChange.CLOSED)

    def _start_failed(self, slot: Slot, event: Exited) -> None:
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
        # What has never worked will not start working. What has may be a passing fault.
        # So may what has failed on one GPU, with an error that the GPU could have caused.
        is_hopeless = not (self._ever_ready or (len(self.on_gpus) > 1 and blames_device(reason)))
        if is_hopeless and (event.load_error or slot.start_timed_out):
            raise SweepError(reason)
        if slot.failed_starts >= _MOST_FAILED_STARTS:
            if is_hopeless:
                raise SweepError(reason)
            self.remove(slot, reason)

    def _note(self, slot: Slot, change: WorkerChange, *, reason: str = "", pid: int = 0) -> None:
        record: Worker = {"event": "worker", "slot": slot.id, "change": change}
        if slot.spec.gpus:
            record["gpus"] = slot.spec.gpus
        if reason:
            record["reason"] = reason
        if pid:
            record["pid"] = pid
        self._outbox.record(record)
