"""Puts each report before the stop rules and the scheduler."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from ..model.errors import SweepError
from ..model.metrics import STEP
from ..model.objective import Objective
from ..model.records import Ending, Metrics, Record
from ..model.state import SweepState
from ..model.status import FINISHED
from ..model.trial import Files, Trials
from ..model.trial_state import TrialState
from ..schedulers.base import Decision, Restart, Scheduler, SweepView
from ..schedulers.pbt import PBT
from ..schedulers.stop_rules import NoProgress, Predicate, Thresholds
from .recovery import Hindsight

T = TypeVar("T")


class CallAbandoned(BaseException):
    """Ends a call to a scheduler that has been given up on."""


class SchedulerGroup:
    """Where several decide, the most final decision wins."""

    def __init__(
        self, schedulers: Sequence[Scheduler], state: SweepState, files: Files, total: float
    ) -> None:
        self._schedulers = schedulers
        self.ending: Ending | None = None
        """If one of them has ended the sweep."""
        self.is_in_a_call = self._is_abandoned = False
        self.name = type(schedulers[-1]).__name__ if schedulers else ""
        """The scheduler's, which comes after the stop rules."""
        rules = [rule for rule in schedulers if isinstance(rule, Thresholds)]
        self.names_in_thresholds = {name for rule in rules for name in rule.thresholds} - {STEP}
        self._state = state
        self._replayed = 0
        self._trials = Trials(state, files)
        self._needs_objective = [s for s in schedulers if s.needs_metric]
        objective = state.objective
        # A number that the function returns at its end is of no use here, so this has its own.
        self._reported = Objective(list(objective.named), list(objective.modes))
        modes = dict(zip(objective.named or [""], objective.modes, strict=True))
        for scheduler in schedulers:
            scheduler.setup(
                SweepView(
                    trials=self._trials,
                    total=total,
                    space=state.space,
                    modes=modes,
                    seed=state.header["seed"],
                )
            )

    def replay(self, record: Record, hindsight: Hindsight) -> None:
        """Let the schedulers see a resumed sweep's past. Call it for every record, in order."""
        self._replayed += 1
        if hindsight.was_undone(self._replayed - 1, record):
            return
        if record["event"] == "report":
            remembering = [s for s in self._schedulers if not isinstance(s, Predicate)]
            self._report(self._state.trials[record["trial"]], record["metrics"], remembering)
        elif record["event"] == "end" and self._state.trials[record["trial"]].status in FINISHED:
            # A later trial may have made progress after all.
            self.ending = None if self.ending is Ending.NO_PROGRESS else self.ending
            self.on_end(self._state.trials[record["trial"]])

    def next_decision(self, trial: TrialState) -> float:
        step = math.inf
        for scheduler in self._schedulers:
            step = min(step, self._call(scheduler.next_decision, self._trials[trial.id]))
        return step

    def on_report(self, trial: TrialState, metrics: Metrics) -> Decision:
        return self._report(trial, metrics, self._schedulers)

    def on_end(self, trial: TrialState) -> None:
        for scheduler in self._schedulers:
            loss = self._state.objective.loss(trial.ranked(self._state.objective))
            decision = self._call(scheduler.on_end, self._trials[trial.id], loss)
            if decision is Decision.END_SWEEP and trial.confirms is None and not self.ending:
                gave_up = isinstance(scheduler, NoProgress)
                self.ending = Ending.NO_PROGRESS if gave_up else Ending.TARGET_REACHED

    def review(self, paused: Collection[int], stalled: bool) -> Mapping[int, Decision | Restart]:
        # Listing a large population after each of its pauses would make a generation quadratic.
        idle = (Scheduler.review,) if stalled else (Scheduler.review, PBT.review)
        asked = [s for s in self._schedulers if getattr(s.review, "__func__", None) not in idle]
        views = [self._trials[trial_id] for trial_id in sorted(paused)] if asked else []
        decisions: dict[int, Decision | Restart] = {}
        for scheduler in asked:
            decisions.update(self._call(scheduler.review, views, stalled))
        if strangers := [trial_id for trial_id in decisions if trial_id not in paused]:
            raise SweepError(f"the scheduler decided on trial {strangers[0]}, which is not paused")
        decisions = {k: v for k, v in decisions.items() if v is not Decision.PAUSE}
        # If the scheduler waits while nothing runs, it would wait for ever.
        return decisions or dict.fromkeys(sorted(paused) if stalled else (), Decision.CONTINUE)

    def abandon(self) -> bool:
        """From any thread. Returns whether a call is under way, which then cannot return."""
        self._is_abandoned = True
        return self.is_in_a_call

    def _report(
        self, trial: TrialState, metrics: Metrics, schedulers: Sequence[Scheduler]
    ) -> Decision:
        decision = Decision.CONTINUE
        if not schedulers:
            return decision
        self._reported.notice(metrics)
        if self._needs_objective and metrics and not self._reported.metrics:
            raise SweepError(
                f"{type(self._needs_objective[0]).__name__} needs one metric to compare, and "
                f"trials report {self._reported.names_seen()}; name one with metric="
            )
        view, loss = self._trials[trial.id], self._reported.loss(metrics)
        for scheduler in schedulers:
            own = self._call(scheduler.on_report, view, loss)
            if not isinstance(own, Decision):
                name = type(scheduler).__name__
                raise SweepError(f"{name}.on_report must return a Decision, not {own!r}")
            # A run that confirms a leader trains in full.
            counts = (
                own is not Decision.CONTINUE if trial.confirms is None else own is Decision.FINISH
            )
            if counts and own.value > decision.value:
                decision = own
        return decision

    def _call(self, method: Callable[..., T], *arguments: Any) -> T:
        self.is_in_a_call = True
        try:
            return method(*arguments)
        except Exception as error:
            owner = getattr(method, "__self__", None)
            who = "stop" if isinstance(owner, Predicate) else f"the scheduler's {method.__name__}"
            raise SweepError(f"{who} raised {error!r}") from error
        finally:
            self.is_in_a_call = False
            if self._is_abandoned:
                raise CallAbandoned
