"""Hands a busy worker its next trial, so that between short trials it does not wait for us."""

from typing import NamedTuple

from ..model.actions import CancelPrefetch, Prefetch
from ..model.events import Finished
from ..model.trial_state import TrialState
from .attempts import Attempts
from .outbox import Outbox
from .pool import Phase, Pool, Slot
from .trials import TrialQueue

SHORT_SECONDS = 0.25
"""Beside a longer trial, a hand-over costs under 1%."""
_SHORT_IN_A_ROW = 100


class _Prefetched(NamedTuple):
    trial: TrialState
    serial: int


class Prefetcher:
    """A standby is pending, and has no attempt, until its worker has begun it."""

    def __init__(
        self,
        outbox: Outbox,
        pool: Pool,
        attempts: Attempts,
        trial_queue: TrialQueue,
        most_trials: float,
    ) -> None:
        """`most_trials` is for one worker."""
        self._outbox = outbox
        self._pool = pool
        self._attempts = attempts
        self._trial_queue = trial_queue
        self._most_trials = most_trials
        self.waiting: dict[int, _Prefetched] = {}
        """By slot."""
        self._short_in_a_row = 0

    def vacancies(self) -> list[Slot]:
        """The busy slots that should get one. It takes back those that are better run elsewhere."""
        pool, long_ago = self._pool, self._outbox.now - SHORT_SECONDS
        is_worth_it = self._short_in_a_row >= _SHORT_IN_A_ROW and not (pool.idle or pool.on_gpus)
        found = []
        for slot_id, attempt in (
            self._attempts.running.items() if is_worth_it or self.waiting else ()
        ):
            slot, is_long = attempt.slot, attempt.started < long_ago
            if slot_id not in self.waiting:
                has_room = (
                    slot.trials_assigned < self._most_trials and slot_id not in pool.withdrawn
                )
                if is_worth_it and has_room and not is_long and slot.phase is Phase.BUSY:
                    found.append(slot)
            elif is_long or (pool.idle and not self._trial_queue.queued):
                self._outbox.command(CancelPrefetch(slot_id))
        return found

    def fill(self, slots: list[Slot]) -> None:
        for slot in slots[: len(self._trial_queue.queued)]:
            assignment = self._attempts.assignment_for(trial := self._trial_queue.take())
            self.waiting[slot.id] = _Prefetched(trial, assignment.serial)
            self._outbox.command(Prefetch(slot.id, assignment))

    def finished(self, slot: Slot, event: Finished) -> None:
        """Once the end of the attempt before it has been dealt with."""
        # A worker that exits after its trial cannot begin another.
        is_short = event.duration < SHORT_SECONDS and not event.is_last
        self._short_in_a_row = self._short_in_a_row + 1 if is_short else 0
        if (
            slot.id in self.waiting
            and event.begins_prefetched
            and slot.phase in (Phase.IDLE, Phase.DYING)
        ):
            trial, serial = self.waiting.pop(slot.id)
            self._attempts.begun(trial, slot, serial)
        else:
            self.give_back(slot.id)

    def give_back(self, slot_id: int) -> None:
        if prefetched := self.waiting.pop(slot_id, None):
            self._trial_queue.queued.appendleft(prefetched.trial)
