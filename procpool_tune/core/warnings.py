"""Notices signs that a sweep is not doing what its author meant.

A sweep can run for hours on a misspelt metric, on code that was changed half-way, or with most of
its time going on starting processes. Nothing fails in any of these, so the core looks for them, and
warns once about each. It stops the sweep only when going on would be useless: when the first trials
all fail, or when a searcher that learns cannot tell which metric to learn from. first_trials.py
looks at what the trials report.
"""

from collections import Counter

from ..model.errors import HopelessSweepError, SweepError
from ..model.events import Finished
from ..model.records import SHOWN
from ..model.spelling import spelled, uses_flags
from ..model.status import FINISHED, SUCCEEDED, Status
from ..model.trial_state import TrialState
from .first_trials import HOW_TO_GIVE_A_METRIC
from .outbox import Outbox
from .pool import Slot

HOPELESS_TRIALS = 20
"""If this many trials at the start all raise or crash, the sweep is stopped."""

_MOST_CHANGES_NAMED = 10

_LARGE_SHARE = 0.3
_FEWEST_SECONDS_A_SLOT = 10.0
"""A sweep that loses less than this is not worth changing."""
_WARM_UP_TRIALS = 2
"""A slot's first trials pay for imports that its template then keeps, so they are not counted."""


class SanityChecks:
    """Checks the metrics' names, the first trials' outcomes, and the user's code."""

    def __init__(self, outbox: Outbox, searcher_learns: bool, stop_names: set[str]) -> None:
        self._outbox = outbox
        self._state = outbox.state
        self._searcher_learns = searcher_learns
        self._unseen = {
            *self._state.objective.named,
            *self._state.objective.constrained,
            *filter(None, [self._state.objective.counter]),
            *stop_names,
        }
        """The names that the sweep's options use, and that no trial has reported."""
        self._names_checked = 0
        self._changes_told: set[tuple[str, str]] = set()
        counts = self._state.counts
        self._any_worked = self._state.finished > counts[Status.FAILED] + counts[Status.CRASHED]
        """Whether any trial has finished in some other way than by raising or crashing."""
        made = len(self._state.trials)
        unfinished = [trial.id for trial in self._state.trials if trial.status not in FINISHED]
        # The first trials are picked by id and not as they end, since failures end soonest.
        self._first_unfinished = set(
            [*unfinished, *range(made, made + HOPELESS_TRIALS)][:HOPELESS_TRIALS]
        )

    def reported(self) -> None:
        """Warn at once of a name that looks misspelt. Any other may come later in the trial."""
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
        if self._unseen and trial.status in (*SUCCEEDED, Status.TIMED_OUT):
            self._forget_those_seen()
            # A trial that timed out may have hung before its first report, which says nothing.
            for name in sorted(self._unseen) if trial.step or trial.status in SUCCEEDED else ():
                self._warn_unseen(name)
        if trial.status in SUCCEEDED:
            if self._searcher_learns and not objective.seen:
                text = (
                    f"trial {trial.id} gave no metric, so the searcher takes it for a failure; "
                    "return a number from your function, or call procpool_tune.report"
                )
                self._outbox.warn(text, topic="no metric")
            elif self._searcher_learns and not objective.metrics:
                raise SweepError(
                    "the searcher needs one metric to learn from, and the names that trials "
                    f"report are: {objective.names_seen()}; name one with {spelled(metric=...)}"
                )
        if self._any_worked:
            return
        self._any_worked = trial.status not in (Status.FAILED, Status.CRASHED)
        self._first_unfinished.discard(trial.id)
        if not (self._any_worked or self._first_unfinished):
            raise HopelessSweepError(
                f"the first {HOPELESS_TRIALS} trials all raised or crashed, so the sweep was "
                f"stopped. Trial {trial.id}: {trial.error}"
            )

    def code_loaded(self, checksums: dict[str, str]) -> None:
        """Compare the code that has been loaded with the first that this sweep ran."""
        known = self._state.code
        if new := {name: checksum for name, checksum in checksums.items() if name not in known}:
            self._outbox.record({"event": "code", "digests": new})
        changed = [item for item in checksums.items() if known[item[0]] != item[1]]
        if not (changed := [item for item in changed if item not in self._changes_told]):
            return
        self._changes_told.update(changed)
        (name, how), *others = ((name, _change(known[name], now)) for name, now in changed)
        learnt = self._state.header.get("learnt")
        is_learnt = learnt and learnt["sweeps"] != learnt.get("hints")
        since = "an earlier sweep" if is_learnt else "this sweep first"
        text = (
            f"{name} has changed{how} since {since} ran it, so later trials may not be comparable "
            "with earlier ones"
        )
        if others:
            listed = ", ".join(name + how for name, how in others[:_MOST_CHANGES_NAMED])
            text += f". Also changed: {listed}" + ", ..." * (len(others) > _MOST_CHANGES_NAMED)
        hints = "--hints DIR" if uses_flags() else "learn_from=[Hints(path)]"
        self._outbox.warn(
            f"{text}. To keep the earlier trials out of the ranking and still learn from them, "
            f"begin a new sweep with {hints}.",
            topic=str(changed),
        )

    def _forget_those_seen(self) -> None:
        self._unseen = {name for name in self._unseen if not self._state.objective.has_seen(name)}

    def _warn_unseen(self, name: str) -> None:
        self._outbox.warn(
            f"no trial has reported {name!r} so far; the names seen are: "
            f"{self._state.objective.names_seen()}. {HOW_TO_GIVE_A_METRIC}",
            topic=f"metric {name}",
        )


def _change(was: str, now: str) -> str:
    """Say how a value has changed, if its digests show the value itself."""
    are_shown = was.startswith(SHOWN) and now.startswith(SHOWN)
    return f" from {was.removeprefix(SHOWN)} to {now.removeprefix(SHOWN)}" if are_shown else ""


class StartupCost:
    """Warns when a new process for each trial takes a large share of the workers' time."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._trials_by_slot: Counter[int] = Counter()
        self._counted = 0
        self._startup_seconds = self._total_seconds = 0.0

    def add(self, slot: Slot, event: Finished) -> None:
        """Add up the time that a trial took, and the part that a reused worker would have saved."""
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
                f"about {self._startup_seconds / self._counted:.2g} s a trial. Import libraries "
                "at the top of your script, so that they are imported once for all trials. If "
                "they are there already, pass warm_start=True to be told what prevents that. If "
                "your trials leave no state behind, pass max_trials_per_worker=math.inf to reuse "
                "workers.",
                topic="startup cost",
            )
