"""Tells the user, once, when a new process for each trial takes a large share of the sweep."""

from collections import Counter

from ..model.events import Finished
from .outbox import Outbox
from .pool import Slot

_LARGE_SHARE = 0.3
_FEWEST_SECONDS_A_SLOT = 10.0
"""A sweep that loses less than this is not worth changing."""
_WARM_UP_TRIALS = 2
"""A slot's first trials pay for imports that its template then keeps, so they are not counted."""


class StartupCost:
    """Adds up the time that reused workers would have saved, and the time that trials took."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._trials_by_slot: Counter[int] = Counter()
        self._counted = 0
        self._startup_seconds = self._total_seconds = 0.0

    def note(self, slot: Slot, event: Finished) -> None:
        self._trials_by_slot[slot.id] += 1
        if self._trials_by_slot[slot.id] <= _WARM_UP_TRIALS:
            return
        # If the slot was started for this very trial, that start is part of the cost.
        between = event.exit_seconds + (slot.start_seconds if slot.trials_assigned == 1 else 0)
        self._counted += 1
        self._startup_seconds += between + min(event.import_seconds, event.duration)
        self._total_seconds += between + event.duration
        if self._startup_seconds < _FEWEST_SECONDS_A_SLOT * len(self._trials_by_slot):
            return
        if (share := self._startup_seconds / self._total_seconds) >= _LARGE_SHARE:
            self._outbox.warn(
                f"starting a new process for each trial takes {share:.0%} of the workers' time, "
                f"about {self._startup_seconds / self._counted:.2g} s a trial. Import libraries at "
                "the top of your script, so that a template imports them once (warm_start=True "
                "says what prevents that). If your trials leave no state behind, pass "
                "max_trials_per_worker=math.inf to reuse workers.",
                topic="startup cost",
            )
