"""Matches waiting trials with slots, and starts the workers that they need."""

from collections import Counter
from collections.abc import Iterable

from ..model.trial_state import TrialState
from .attempts import Attempts
from .gpus.gpu_faults import GpuFaultDetector
from .pool import Device, Phase, Pool, Slot
from .trials import TrialQueue


class Placement:
    def __init__(
        self, pool: Pool, attempts: Attempts, trial_queue: TrialQueue, gpu_faults: GpuFaultDetector
    ) -> None:
        self._gpu_faults = gpu_faults
        self._trial_queue = trial_queue
        self._pool = pool
        self._attempts = attempts
        self._reserved: dict[Device, tuple[Slot, TrialState | None]] = {}
        """Each GPU that is being cleared for a trial, or, with None, is running it."""

    def place(self, upcoming: float) -> int:
        """Start what can start, given that many trials yet to be made. Returns the idle slots."""
        pool, queue = self._pool, self._trial_queue.queued
        if self._reserved or self._trial_queue.queued_alone:
            self._clear_gpus()
        if queue:
            self.start_queued()
        idle = self._count(pool.idle)
        if pool.empty:
            wanted = len(queue) + upcoming - idle - self._count(pool.starting)
            while wanted > 0 and (slot := self._least_loaded(pool.empty.values(), workers=True)):
                pool.start(slot)
                wanted -= 1
        return idle

    def start_queued(self) -> None:
        queue, idle = self._trial_queue.queued, self._pool.idle
        passed_over = []
        while queue and (slot := self._least_loaded(idle.values())):
            trial = self._trial_queue.take()
            if trial.id in self._gpu_faults.retrying_elsewhere:
                slot = self._least_loaded(self._fit_for(trial, idle.values()))
            if slot:
                self._attempts.start(trial, slot)
            else:
                passed_over.append(trial)
        queue.extendleft(reversed(passed_over))

    def withdraw(self, trial: TrialState) -> None:
        """From wherever it waits."""
        self._reserved = {d: pair for d, pair in self._reserved.items() if pair[1] is not trial}
        self._trial_queue.remove(trial)

    @property
    def waiting(self) -> int:
        """How many trials are ready to run, and have not started."""
        reserved = sum(trial is not None for _, trial in self._reserved.values())
        return reserved + len(self._trial_queue.queued) + len(self._trial_queue.queued_alone)

    def _fit_for(self, trial: TrialState, slots: Iterable[Slot]) -> list[Slot]:
        is_victim = trial.id in self._gpu_faults.retrying_elsewhere
        fit = self._gpu_faults.fit_for(trial.id) if is_victim else None
        return [slot for slot in slots if slot.is_open and (fit is None or slot.device in fit)]

    def _count(self, slots: dict[int, Slot]) -> int:
        if not self._reserved:
            return len(slots)
        return sum(slot.device not in self._reserved for slot in slots.values())

    def _least_loaded(self, slots: Iterable[Slot], workers: bool = False) -> Slot | None:
        """Of these slots, one on the open GPU with the fewest trials, or the fewest workers."""
        pool = self._pool
        if not pool.any_shared:
            return next(iter(slots), None)
        taken = [*pool.busy.values(), *pool.starting.values(), *pool.idle.values()]
        load = Counter(slot.device for slot in (taken if workers else pool.busy.values()))
        open_slots = [slot for slot in slots if slot.device not in self._reserved]
        return min(open_slots, key=lambda slot: (load[slot.device], slot.id), default=None)

    def _clear_gpus(self) -> None:
        pool, attempts, trial_queue = self._pool, self._attempts, self._trial_queue
        for device, (host, trial) in list(self._reserved.items()):
            if trial is None and host.id not in attempts.running:
                del self._reserved[device]
            elif trial is not None and not (host.is_open and host.id in pool.slots):
                # The slot was lost or closed while its GPU was being cleared.
                del self._reserved[device]
                trial_queue.add(trial)
        for trial in list(trial_queue.queued_alone):
            if free := self._least_loaded(self._fit_for(trial, pool.slots.values())):
                trial_queue.queued_alone.remove(trial)
                self._reserved[free.device] = free, trial
        for device, (host, trial) in list(self._reserved.items()):
            if trial is None:
                continue
            siblings = pool.siblings(host)
            for slot in siblings:
                # Even an idle worker holds a CUDA context's worth of memory.
                if slot.phase is Phase.IDLE:
                    pool.retire(slot, f"trial {trial.id} needs the GPU to itself")
            if host.phase is Phase.EMPTY:
                pool.start(host)
            elif host.phase is Phase.IDLE and all(s.is_vacant for s in siblings):
                attempts.start(trial, host)
                self._reserved[device] = host, None
