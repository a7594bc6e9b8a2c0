"""The slots, and the life of the worker in each. It knows nothing of what trials are."""

import math
from enum import Enum
from typing import Any

from ..model.errors import SweepError
from ..model.messages import Exited, Kill, Retire, SlotSpec, StartWorker
from ..model.options import Limits
from .ledger import Ledger
from .outcomes import describe_exit, with_evidence

RETIRE_SECONDS = 5.0
HANDOVER_SECONDS = 60.0
_MOST_FAILED_STARTS = 5


class Phase(Enum):
    EMPTY = 0
    STARTING = 1
    IDLE = 2
    BUSY = 3
    RETIRING = 4
    DYING = 5
    RELEASING = 6


class Slot:
    def __init__(self, id: int, spec: SlotSpec) -> None:
        self.id = id
        self.spec = spec
        self.device = (spec.node, spec.gpus)
        self.phase = Phase.EMPTY
        self.deadline = math.inf
        self.trials_run = 0
        self.failed_starts = 0
        self.start_timed_out = False
        self.asked_at = self.start_seconds = 0.0


class Pool:
    def __init__(self, ledger: Ledger, limits: Limits) -> None:
        self._ledger = ledger
        self._limits = limits
        self.slots: dict[int, Slot] = {}
        self._in: dict[int, dict[int, Slot]] = {id(phase): {} for phase in Phase}
        self.empty = self._in[id(Phase.EMPTY)]
        self.starting = self._in[id(Phase.STARTING)]
        self.idle = self._in[id(Phase.IDLE)]
        self.busy = self._in[id(Phase.BUSY)]
        self.next_deadline = math.inf
        """No slot's deadline is earlier."""
        self.any_shared = False
        self.why_empty: str | None = None
        """Why a slot was last given up for good."""
        self._ever_ready = False

    def add(self, slot_id: int, spec: SlotSpec) -> None:
        self.slots[slot_id] = self.empty[slot_id] = Slot(slot_id, spec)
        self.any_shared |= spec.shared

    def remove(self, slot: Slot, reason: str, fatal_if_last: bool = True) -> None:
        if slot.phase not in (Phase.EMPTY, Phase.RELEASING):
            self._ledger.commands.append(Kill(slot.id))
        self._note(slot, "lost", reason=reason)
        del self.slots[slot.id], self._in[id(slot.phase)][slot.id]
        if fatal_if_last:
            self.why_empty = reason
        self._ledger.warn(reason.partition("\n")[0] + "; the sweep goes on without it")

    def siblings(self, slot: Slot) -> list[Slot]:
        """The other slots on its GPU."""
        return [s for s in self.slots.values() if s.device == slot.device and s is not slot]

    def enter(self, slot: Slot, phase: Phase, seconds: float = math.inf) -> None:
        # Keyed by identity, because hashing an enum member runs Python code.
        del self._in[id(slot.phase)][slot.id]
        self._in[id(phase)][slot.id] = slot
        slot.phase = phase
        slot.deadline = self._ledger.now + seconds
        if slot.deadline < self.next_deadline:
            self.next_deadline = slot.deadline

    def start(self, slot: Slot) -> None:
        slot.trials_run, slot.start_timed_out, slot.asked_at = 0, False, self._ledger.now
        self.enter(slot, Phase.STARTING, self._limits.startup_timeout)
        self._note(slot, "starting")
        self._ledger.commands.append(StartWorker(slot.id))

    def ready(self, slot: Slot, pid: int) -> None:
        if slot.phase is Phase.STARTING:
            self._ever_ready, slot.start_seconds = True, self._ledger.now - slot.asked_at
            self.enter(slot, Phase.IDLE)
            self._note(slot, "ready", pid=pid)

    def retire(self, slot: Slot, reason: str) -> None:
        self.enter(slot, Phase.RETIRING, RETIRE_SECONDS)
        self._note(slot, "recycled", reason=reason)
        self._ledger.commands.append(Retire(slot.id))

    def kill(self, slot: Slot) -> None:
        # No deadline here: a backend answers every kill, by force if it must.
        self.enter(slot, Phase.DYING)
        self._ledger.commands.append(Kill(slot.id))

    def exited(self, slot: Slot, event: Exited, had_trial: bool) -> None:
        was = slot.phase
        if event.verdict or (was is Phase.DYING and had_trial):
            self._note(slot, "killed", reason=event.verdict or "it did not stop")
        elif was not in (Phase.RETIRING, Phase.DYING):
            self._note(slot, "died", reason=describe_exit(event.code))
        if slot.spec.watched:
            self.enter(slot, Phase.RELEASING, HANDOVER_SECONDS)
        else:
            self.enter(slot, Phase.EMPTY)
        began_a_trial = slot.trials_run > had_trial or (had_trial and event.serial != -1)
        if began_a_trial:
            slot.failed_starts = 0
        elif slot.start_timed_out or was not in (Phase.RETIRING, Phase.DYING):
            self._start_failed(slot, event)

    def released(self, slot: Slot) -> None:
        if slot.phase is Phase.RELEASING:
            self.enter(slot, Phase.EMPTY)

    def overdue(self) -> list[Slot]:
        now = self._ledger.now
        late = [slot for slot in self.slots.values() if slot.deadline <= now]
        deadlines = (slot.deadline for slot in self.slots.values() if slot.deadline > now)
        self.next_deadline = min(deadlines, default=math.inf)
        return late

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
        if not self._ever_ready and (event.load_error or slot.start_timed_out):
            raise SweepError(reason)
        if slot.failed_starts >= _MOST_FAILED_STARTS:
            if not self._ever_ready:
                raise SweepError(reason)
            self.remove(slot, reason)

    def _note(self, slot: Slot, change: str, **more: Any) -> None:
        where = {"gpus": slot.spec.gpus} if slot.spec.gpus else {}
        self._ledger.record({"event": "worker", "slot": slot.id, "change": change, **where, **more})
