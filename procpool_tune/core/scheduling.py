"""Puts each report before the stop rules and the scheduler."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from ..model.errors import SweepError
from ..model.metrics import STEP
from ..model.objective import Objective
from ..model.records import Metrics, Record, Report, StopReason
from ..model.state import SweepState
from ..model.status import FINISHED
from ..model.trial import Files, Trial, Trials
from ..model.trial_state import TrialState
from ..schedulers.base import Decision, Restart, Scheduler, SweepView
from ..schedulers.pbt import PBT
from ..schedulers.stop_rules import NoProgress, Predicate, Thresholds
from .resume import JournalPrescan

T = TypeVar("T")


class CallAbandoned(BaseException):
    """Ends a call to a scheduler that has been given up on."""


class SchedulerGroup:
    """Where several decide, the most final decision wins."""

    def __init__(
        self, schedulers: Sequence[Scheduler], state: SweepState, files: Files, total: float
    ) -> None:
        self._schedulers = schedulers
        self.ending: StopReason | None = None
        """If one of them has ended the sweep."""
        self.is_in_a_call = self._is_abandoned = False
        self.name = type(schedulers[-1]).__name__ if schedulers else ""
        """The scheduler's, which comes after the stop rules."""
        rules = [rule for rule in schedulers if isinstance(rule, Thresholds)]
        self.names_in_thresholds = {name for rule in rules for name in rule.thresholds} - {STEP}
        self._state = state
        self._replayed = 0
        self._remembering = [s for s in schedulers if not isinstance(s, Predicate)]
        self._trials = Trials(state, files)
        self._needs_objective = [s for s in schedulers if s.needs_metric]
        self._files, self._total = files, total
        self._set_up()

    def start_over(self) -> None:
        """After a rerun. No scheduler can take an outcome back, so each sees the rest anew."""
        self._set_up()
        for trial in self._state.trials if self._schedulers else ():
            # A stand-in goes through its steps, since the trial itself is at its last.
            then = TrialState(trial.id, trial.params, trial.seed)
            then.given, then.origin, then.confirms = trial.given, trial.origin, trial.confirms
            steps = 0 if trial.only_returned else trial.step
            for step, metrics in self._files.stored_reports(trial.id)[:steps]:
                report = Report(event="report", trial=trial.id, step=step, metrics=metrics, time=0)
                then.report(report, self._state.objective)
                self._report(then, metrics, self._remembering)
            if trial.status in FINISHED:
                self._replay_end(trial)

    def replay(self, record: Record, hindsight: JournalPrescan) -> None:
        """Let the schedulers see a resumed sweep's past. Call it for every record, in order."""
        self._replayed += 1
        if hindsight.was_undone(self._replayed - 1, record):
            return
        if record["event"] == "report":
            self._report(self._state.trials[record["trial"]], record["metrics"], self._remembering)
        elif record["event"] == "end" and self._state.trials[record["trial"]].status in FINISHED:
            self._replay_end(self._state.trials[record["trial"]])
        elif record["event"] == "rerun":
            self.start_over()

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
                self.ending = StopReason.NO_PROGRESS if gave_up else StopReason.TARGET_REACHED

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

    def _set_up(self) -> None:
        state, objective = self._state, self._state.objective
        self.ending = None
        # A number that the function returns at its end is of no use here, so this has its own.
        self._reported = Objective(list(objective.named), list(objective.modes))
        view = SweepView(
            trials=self._trials,
            total=self._total,
            space=state.space,
            modes=dict(zip(objective.named or [""], objective.modes, strict=True)),
            seed=state.header["seed"],
        )
        for scheduler in self._schedulers:
            scheduler.setup(view)

    def _replay_end(self, trial: TrialState) -> None:
        if self.ending is StopReason.NO_PROGRESS and trial.confirms is None:
            # This one may have made progress after all.
            self.ending = None
        self.on_end(trial)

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
        view, loss = Trial(trial, self._state, self._files), self._reported.loss(metrics)
        for scheduler in schedulers:
            own = self._call(scheduler.on_report, view, loss)
            if not isinstance(own, Decision):
                name = type(scheduler).__name__
                raise SweepError(f"{name}.on_report must return a Decision, not {own!r}")
            if trial.confirms is not None:
                # It trains as far as its leader was allowed to, and ends nothing but itself.
                has_enough = own in (Decision.FINISH, Decision.END_SWEEP)
                own = Decision.FINISH if has_enough else Decision.CONTINUE
            if own is not Decision.CONTINUE and own.value > decision.value:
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
