"""Matches waiting trials with slots, and starts the workers that they need.

A worker is started only when a trial will need it, so a small sweep does not fill a large pool.
Where slots share GPUs, a trial goes to the GPU that has the fewest, which spreads the load.

Two kinds of trial cannot take just any slot. One that is being retried on another GPU is passed
over until a slot there is idle. One that needs a GPU to itself gets a GPU reserved: no other trial
starts there, the other workers are retired as they become idle, and it starts when the last has
gone.
"""

from collections import Counter
from collections.abc import Iterable

from ..model.trial_state import TrialState
from .attempts import Attempts
from .context import Context
from .pool import Device, Phase, Slot


class Placement:
    """Decides which slot runs each waiting trial."""

    def __init__(self, context: Context, attempts: Attempts) -> None:
        self._pool = context.pool
        self._queue = context.queue
        self._gpu_faults = context.gpu_faults
        self._attempts = attempts
        self._reserved: dict[Device, tuple[Slot, TrialState | None]] = {}
        """Each GPU that is reserved for one trial, with the slot that is to run it. The trial is
        None once it has started.
        """

    def place(self, upcoming: float) -> int:
        """Start the trials and the workers that can start, and return how many slots stay idle.

        `upcoming` is the number of trials that have yet to be created, and that will need workers
        too.
        """
        pool, queued = self._pool, self._queue.queued
        if self._reserved or self._queue.queued_alone:
            self._clear_gpus()
        if queued:
            self.start_queued()
        idle = self._count_unreserved(pool.idle)
        if pool.empty:
            wanted = len(queued) + upcoming - idle - self._count_unreserved(pool.starting)
            while wanted > 0 and (slot := self._least_loaded(pool.empty.values(), by_workers=True)):
                pool.start(slot)
                wanted -= 1
        return idle

    def start_queued(self) -> None:
        """Give queued trials to idle workers, in order."""
        queued, idle = self._queue.queued, self._pool.idle
        passed_over = []
        while queued and (slot := self._least_loaded(idle.values())):
            trial = self._queue.take()
            if trial.id in self._gpu_faults.retrying_elsewhere:
                slot = self._least_loaded(self._allowed_for(trial, idle.values()))
            if slot:
                self._attempts.start(trial, slot)
            else:
                passed_over.append(trial)
        queued.extendleft(reversed(passed_over))

    def withdraw(self, trial: TrialState) -> None:
        """Remove a waiting trial from its queue, and cancel any reservation for it."""
        self._reserved = {d: pair for d, pair in self._reserved.items() if pair[1] is not trial}
        self._queue.remove(trial)

    @property
    def waiting(self) -> int:
        """The number of trials that are ready to run, and have not started."""
        reserved = sum(trial is not None for _, trial in self._reserved.values())
        return reserved + len(self._queue.queued) + len(self._queue.queued_alone)

    def _allowed_for(self, trial: TrialState, slots: Iterable[Slot]) -> list[Slot]:
        """Return those of the slots that are open, and on a GPU that the trial may use."""
        is_moving = trial.id in self._gpu_faults.retrying_elsewhere
        devices = self._gpu_faults.devices_for(trial.id) if is_moving else None
        return [
            slot for slot in slots if slot.is_open and (devices is None or slot.device in devices)
        ]

    def _count_unreserved(self, slots: dict[int, Slot]) -> int:
        if not self._reserved:
            return len(slots)
        return sum(slot.device not in self._reserved for slot in slots.values())

    def _least_loaded(self, slots: Iterable[Slot], by_workers: bool = False) -> Slot | None:
        """Return a slot on the unreserved GPU that has the fewest trials, or the fewest workers."""
        pool = self._pool
        if not pool.any_shared:
            return next(iter(slots), None)
        taken = [*pool.busy.values(), *pool.starting.values(), *pool.idle.values()]
        load = Counter(slot.device for slot in (taken if by_workers else pool.busy.values()))
        open_slots = [slot for slot in slots if slot.device not in self._reserved]
        return min(open_slots, key=lambda slot: (load[slot.device], slot.id), default=None)

    def _clear_gpus(self) -> None:
        """Reserve a GPU for each trial that needs one to itself, and start it once that is
        empty.
        """
        pool, attempts, queue = self._pool, self._attempts, self._queue
        for device, (chosen, trial) in list(self._reserved.items()):
            if trial is None and chosen.id not in attempts.running:
                del self._reserved[device]
            elif trial is not None and not (chosen.is_open and chosen.id in pool.slots):
                # The slot was lost or closed while its GPU was being cleared.
                del self._reserved[device]
                queue.add(trial)
        for trial in list(queue.queued_alone):
            if free := self._least_loaded(self._allowed_for(trial, pool.slots.values())):
                queue.queued_alone.remove(trial)
                self._reserved[free.device] = free, trial
        for device, (chosen, trial) in list(self._reserved.items()):
            if trial is None:
                continue
            siblings = pool.siblings(chosen)
            for slot in siblings:
                # Even an idle worker holds a CUDA context's worth of memory.
                if slot.phase is Phase.IDLE:
                    pool.retire(slot, f"trial {trial.id} needs the GPU to itself")
            if chosen.phase is Phase.EMPTY:
                pool.start(chosen)
            elif chosen.phase is Phase.IDLE and all(s.is_vacant for s in siblings):
                attempts.start(trial, chosen)
                self._reserved[device] = chosen, None
