"""Tells the user, once, when a new process for each trial takes a large share of the sweep.

Notices signs that a sweep is not doing what its author meant.
"""

from collections import Counter

from ..model.errors import SweepError
from ..model.events import Finished
from ..model.status import FINISHED, SUCCEEDED, Status
from ..model.trial_state import TrialState
from .outbox import Outbox
from .pool import Slot

HOPELESS_TRIALS = 20

_LARGE_SHARE = 0.3
_FEWEST_SECONDS_A_SLOT = 10.0
"""A sweep that loses less than this is not worth changing."""
_WARM_UP_TRIALS = 2
"""A slot's first trials pay for imports that its template then keeps, so they are not counted."""


class SanityChecks:
    def __init__(self, outbox: Outbox, searcher_learns: bool, stop_names: set[str]) -> None:
        self._outbox = outbox
        self._state = outbox.state
        self._searcher_learns = searcher_learns
        self._unseen = {
            *self._state.objective.named,
            *self._state.objective.constrained,
            *stop_names,
        }
        self._names_checked = 0
        counts = self._state.counts
        # Whether any trial has ended in some other way than by raising or crashing.
        self._any_hope = self._state.finished > counts[Status.FAILED] + counts[Status.CRASHED]
        made = len(self._state.trials)
        unfinished = [trial.id for trial in self._state.trials if trial.status not in FINISHED]
        # By id, since failures are the first to finish.
        self._on_probation = set(
            [*unfinished, *range(made, made + HOPELESS_TRIALS)][:HOPELESS_TRIALS]
        )

    def reported(self) -> None:
        """A near miss is told at once. Another name may simply come later in the trial."""
        seen = self._state.objective.seen
        if self._unseen and len(seen) > self._names_checked:
            import difflib

            self._names_checked = len(seen)
            self._forget_those_seen()
            lower = [name.lower() for name in seen]
            for name in sorted(self._unseen):
                if difflib.get_close_matches(name.lower(), lower, cutoff=0.85):
                    self._warn_unseen(name)

    def finished(self, trial: TrialState) -> None:
        objective = self._state.objective
        if trial.status in SUCCEEDED:
            if self._unseen:
                self._forget_those_seen()
                for name in sorted(self._unseen):
                    self._warn_unseen(name)
            if self._searcher_learns and not objective.seen:
                text = f"trial {trial.id} gave no metric, so the searcher takes it for a failure"
                self._outbox.warn(text, topic="no metric")
            elif self._searcher_learns and not objective.metrics:
                raise SweepError(
                    "the searcher needs one metric to learn from, and the names that trials "
                    f"report are: {objective.names_seen()}; name one with metric="
                )
        if self._any_hope:
            return
        self._any_hope = trial.status not in (Status.FAILED, Status.CRASHED)
        self._on_probation.discard(trial.id)
        if not (self._any_hope or self._on_probation):
            raise SweepError(
                f"the first {HOPELESS_TRIALS} trials all raised or crashed, so the sweep was "
                f"stopped. Trial {trial.id}: {trial.error}"
            )

    def imported(self, digests: dict[str, str]) -> None:
        """Compare code that a worker has loaded with the first that this sweep ran."""
        known = self._state.code
        if new := {name: digest for name, digest in digests.items() if name not in known}:
            self._outbox.record({"event": "code", "digests": new})
        since = "an earlier sweep" if "learnt" in self._state.header else "this sweep first"
        for name, digest in digests.items():
            if known[name] != digest:
                self._outbox.warn(
                    f"{name} has changed since {since} ran it, so later "
                    "trials may not be comparable with earlier ones",
                    topic=f"{name} {digest}",
                )

    def _forget_those_seen(self) -> None:
        self._unseen = {name for name in self._unseen if not self._state.objective.has_seen(name)}

    def _warn_unseen(self, name: str) -> None:
        self._outbox.warn(
            f"no trial has reported {name!r} so far; the names seen are: "
            f"{self._state.objective.names_seen()}",
            topic=f"metric {name}",
        )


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
