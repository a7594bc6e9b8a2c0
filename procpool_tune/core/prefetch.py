"""Gives a busy worker its next trial, so that it does not wait for the supervisor between trials.

When trials take a millisecond, the round trip from one's end to the next one's start costs as much
as a trial. After a long run of short trials, each busy slot is therefore sent one more attempt,
which its worker begins by itself if the present one completes cleanly.

The journal must not show more than has happened. A prefetched trial stays pending, with no record,
until the `Finished` before it says that the worker has moved on to it. If the worker fails, dies or
is lost first, the trial goes back to the head of the queue and has lost no attempt. The core also
asks for a trial back if it is stuck behind a long one, or if another worker is idle. That can come
too late, and worker/wire.py explains how the race is settled.

Nothing is prefetched on GPUs, whose policies decide on each start, or under a scheduler.
"""

from typing import NamedTuple

from ..model.actions import CancelPrefetch, Prefetch
from ..model.events import Finished
from ..model.trial_state import TrialState
from .attempts import Attempts
from .context import Context
from .pool import Phase, Slot

SHORT_SECONDS = 0.25
"""A trial is short if it takes less than this. Beside a longer one, a round trip costs under 1%."""
_SHORT_IN_A_ROW = 100
_TRIALS_A_SLOT_FOR_A_SEARCHER = 10
"""A searcher that learns needs this many trials for each slot before any is prefetched. Earlier,
too large a share of its trials would be in flight, with no result for it to use."""


class _Prefetched(NamedTuple):
    """A trial that has been sent to a busy worker, and the serial number of its attempt."""

    trial: TrialState
    serial: int


class Prefetcher:
    """Decides when to prefetch, and keeps each prefetched trial until it starts or comes back."""

    def __init__(self, context: Context, attempts: Attempts) -> None:
        self._context = context
        self._attempts = attempts
        self._by_slot: dict[int, _Prefetched] = {}
        self._short_in_a_row = 0

    def holds(self, trial: TrialState) -> bool:
        return any(prefetched.trial is trial for prefetched in self._by_slot.values())

    def review_slots(self) -> list[Slot]:
        """Cancel prefetches that would run sooner elsewhere, and return the slots that want one."""
        context, pool = self._context, self._context.pool
        is_worth_it = self._short_in_a_row >= _SHORT_IN_A_ROW and not (pool.idle or pool.on_gpus)
        if not (is_worth_it or self._by_slot):
            return []
        long_ago = context.outbox.now - SHORT_SECONDS
        most_trials = context.policy.max_trials_per_worker
        wanting = []
        for slot_id, attempt in self._attempts.running.items():
            slot, is_long = attempt.slot, attempt.started < long_ago
            if slot_id not in self._by_slot:
                can_take_more = slot.trials_assigned < most_trials and slot_id not in pool.withdrawn
                if is_worth_it and can_take_more and not is_long and slot.phase is Phase.BUSY:
                    wanting.append(slot)
            elif is_long or (pool.idle and not context.queue.queued):
                context.outbox.act(CancelPrefetch(slot_id))
        return wanting

    def is_allowed(self, budget_ends: float) -> bool:
        """Return whether neither the searcher nor the time budget stands against prefetching."""
        context = self._context
        if (
            context.searcher.learns
            and context.state.planned < _TRIALS_A_SLOT_FOR_A_SEARCHER * context.pool.size
        ):
            return False
        # A trial that was still prefetched when the budget ran out would be left pending.
        return context.outbox.now < budget_ends - 4 * SHORT_SECONDS

    def fill(self, slots: list[Slot]) -> None:
        """Send a queued trial to each of these slots, for as long as the queue lasts."""
        queue = self._context.queue
        for slot in slots[: len(queue.queued)]:
            trial = queue.take()
            assignment = self._attempts.next_assignment(trial)
            self._by_slot[slot.id] = _Prefetched(trial, assignment.serial)
            self._context.outbox.act(Prefetch(slot.id, assignment))

    def after_finish(self, slot: Slot, event: Finished) -> None:
        """Start or requeue a slot's prefetched trial, once the attempt before it has ended."""
        # A worker that exits after its trial cannot begin another, so its trials never count.
        is_short = event.duration < SHORT_SECONDS and not event.is_last
        self._short_in_a_row = self._short_in_a_row + 1 if is_short else 0
        if slot.id not in self._by_slot:
            return
        if event.begins_prefetched and slot.phase in (Phase.IDLE, Phase.DYING):
            trial, serial = self._by_slot.pop(slot.id)
            self._attempts.record_start(trial, slot, serial)
        else:
            self.requeue(slot.id)

    def requeue(self, slot_id: int) -> None:
        """Put a slot's prefetched trial, if it has one, back at the head of the queue."""
        if prefetched := self._by_slot.pop(slot_id, None):
            self._context.queue.queued.appendleft(prefetched.trial)
