"""Puts reports and paused trials before the schedulers, and carries out what they decide.

The stop rules and the user's scheduler all have the interface of `Scheduler`, and are asked in
turn. They store nothing on disk. After a resume or a rerun, they are set up anew and shown the past
again, so any scheduler survives a crash without code of its own for that.

A scheduler may be the user's code, and runs on the supervisor's thread. If it raises, the sweep
stops with a `SweepError`. If it hangs while the sweep is being ended, another thread can abandon
the call.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar, TypeVarTuple

from ..model.errors import SweepError
from ..model.metrics import STEP
from ..model.objective import Objective
from ..model.records import Metrics, Record, Report, Resume, StopDecision, StopReason
from ..model.spelling import spelled
from ..model.state import SweepState
from ..model.status import FINISHED, Status
from ..model.trial import Files, Trial, Trials
from ..model.trial_state import TrialState
from ..schedulers.auto import AutoScheduler
from ..schedulers.base import Decision, Restart, Scheduler, SweepView
from ..schedulers.pbt import PBT
from ..schedulers.stop_rules import NoProgress, Predicate, Target, Thresholds, misses_left
from ..space.mapping import changed
from ..space.space import encode_point
from .checkpoint_retention import CheckpointRetention
from .outbox import Outbox, halt_details
from .resume import JournalPrescan
from .trials import TrialQueue

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def _name(scheduler: Scheduler) -> str:
    """Return what the user calls a scheduler. They never see the automatic one's class."""
    is_auto = isinstance(scheduler, AutoScheduler)
    return spelled(scheduler="auto") if is_auto else type(scheduler).__name__


class CallAbandoned(BaseException):
    """Raised in place of the result of a scheduler's call that has been abandoned."""


class SchedulerGroup:
    """A sweep's stop rules and scheduler, asked as one. The most final of their decisions wins."""

    def __init__(
        self,
        schedulers: Sequence[Scheduler],
        state: SweepState,
        files: Files,
        total: float,
        checkpoint_budget: float = math.inf,
    ) -> None:
        self._schedulers = schedulers
        self.stop_reason: StopReason | None = None
        """Why a scheduler ended the search when a trial finished, if one has."""
        self.is_in_a_call = self._is_abandoned = False
        self.name = _name(schedulers[-1]) if schedulers else ""
        """The scheduler's name, for messages. It comes after the stop rules."""
        self.first_rung: float | None = getattr(
            schedulers[-1] if schedulers else None, "grace_period", None
        )
        """The progress at which the scheduler first judges a trial, if it says."""
        self._auto = next((s for s in schedulers if isinstance(s, AutoScheduler)), None)
        if self._auto is not None:
            self._auto.may_pause = not any(isinstance(s, NoProgress | Target) for s in schedulers)
            self._auto.may_pause_many = checkpoint_budget == math.inf
        self.has_finalists = self._auto is not None
        """Whether `finalists` decides on the last paused trials, and may leave them paused."""
        self.stops_early = self._auto is not None or self.first_rung is not None
        rules = [rule for rule in schedulers if isinstance(rule, Thresholds)]
        self.names_in_thresholds = {name for rule in rules for name in rule.thresholds} - {STEP}
        self._state = state
        self._replayed = 0
        self._stateful = [s for s in schedulers if not isinstance(s, Predicate)]
        """The schedulers that must be shown the past. A user's `stop` function is left out."""
        self._trials = Trials(state, files)
        self._needs_objective = [s for s in schedulers if s.needs_metric]
        self._files, self._total = files, total
        self._set_up()

    def start_over(self) -> None:
        """Set the schedulers up anew and replay every trial, since none can forget an outcome."""
        self._set_up()
        for trial in self._state.trials if self._schedulers else ():
            if trial.is_discarded:
                continue
            # The trial itself is at its last step, so a stand-in goes through them for it.
            stand_in = TrialState(trial.id, trial.params, trial.seed)
            stand_in.given, stand_in.origin, stand_in.confirms = (
                trial.given,
                trial.origin,
                trial.confirms,
            )
            steps = 0 if trial.only_returned else trial.step
            for step, metrics in self._files.stored_reports(trial.id)[:steps]:
                report = Report(event="report", trial=trial.id, step=step, metrics=metrics, time=0)
                stand_in.report(report, self._state.objective)
                self._report(stand_in, metrics, self._stateful)
            if trial.status in FINISHED:
                self._replay_end(trial)

    def replay(self, record: Record, prescan: JournalPrescan) -> None:
        """Show the schedulers a record of a resumed sweep. Call this for every record, in order."""
        self._replayed += 1
        if prescan.was_undone(self._replayed - 1, record):
            return
        if record["event"] == "report":
            self._report(self._state.trials[record["trial"]], record["metrics"], self._stateful)
        elif record["event"] == "end" and self._state.trials[record["trial"]].status in FINISHED:
            self._replay_end(self._state.trials[record["trial"]])
        elif record["event"] in ("rerun", "discard"):
            self.start_over()

    def next_decision(self, trial: TrialState) -> float:
        """Return the first step at which any scheduler needs the trial to wait for an answer."""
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
            if decision is Decision.END_SWEEP and trial.confirms is None and not self.stop_reason:
                gave_up = isinstance(scheduler, NoProgress)
                self.stop_reason = StopReason.NO_PROGRESS if gave_up else StopReason.TARGET_REACHED

    def review(
        self, paused: Collection[int], stalled: bool, seconds_left: float = math.inf
    ) -> Mapping[int, Decision | Restart]:
        """Return the decisions on paused trials. `stalled` means that nothing else can run."""
        if self._auto:
            return self._auto.promote(self._views(paused), seconds_left)
        # Listing a large population after each of its pauses would make a generation quadratic.
        do_nothing = (Scheduler.review,) if stalled else (Scheduler.review, PBT.review)
        asked = [
            s for s in self._schedulers if getattr(s.review, "__func__", None) not in do_nothing
        ]
        views = self._views(paused) if asked else []
        decisions: dict[int, Decision | Restart] = {}
        for scheduler in asked:
            decisions.update(self._call(scheduler.review, views, stalled))
        if not_paused := [trial_id for trial_id in decisions if trial_id not in paused]:
            raise SweepError(f"the scheduler decided on trial {not_paused[0]}, which is not paused")
        decisions = {k: v for k, v in decisions.items() if v is not Decision.PAUSE}
        # If the scheduler waits while nothing runs, it would wait for ever.
        return decisions or dict.fromkeys(sorted(paused) if stalled else (), Decision.CONTINUE)

    def trials_before_giving_up(self) -> float:
        """Return how many more trials the stop rules allow, if none improves on the best."""
        rules = (rule for rule in self._schedulers if isinstance(rule, NoProgress))
        return min(map(misses_left, rules), default=math.inf)

    def seconds_to_reserve(self, paused: Collection[int]) -> float:
        """Return how long before the end of `time_budget` the last new trial should start."""
        return self._auto.seconds_to_reserve(self._views(paused)) if self._auto else 0.0

    def finalists(
        self, paused: Collection[int], free_slots: int, seconds_left: float
    ) -> Mapping[int, Decision]:
        """Return the decisions on paused trials for slots that no new trial is to fill."""
        if not self._auto:
            return {}
        return self._auto.finalists(self._views(paused), free_slots, seconds_left)

    def must_repeat_a_step(self, trial: TrialState) -> bool:
        """Return whether a paused trial is to go on from before its latest checkpoint.

        That checkpoint may be from its last epoch. Its training loop would then not run at all, and
        most functions fail if they go on to use a value from that loop.
        """
        return self._auto is not None and self._auto.may_be_at_its_last_step(self._trials[trial.id])

    def abandon(self) -> bool:
        """Give up on the schedulers, from any thread, and return whether a call is under way.

        If that call ever ends, it raises `CallAbandoned`, so the core does not act on its result.
        """
        self._is_abandoned = True
        return self.is_in_a_call

    def _views(self, trial_ids: Collection[int]) -> list[Trial]:
        return [self._trials[trial_id] for trial_id in sorted(trial_ids)]

    def _set_up(self) -> None:
        state, objective = self._state, self._state.objective
        self.stop_reason = None
        # Schedulers compare reports. The sweep's objective may turn out to be a number that the
        # function returns at its end, so the objective is inferred here from reports alone.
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
        if self.stop_reason is StopReason.NO_PROGRESS and trial.confirms is None:
            # This trial ended later, and may have made progress after all.
            self.stop_reason = None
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
                f"{_name(self._needs_objective[0])} needs one metric to compare, and "
                f"trials report {self._reported.names_seen()}; name one with {spelled(metric=...)}"
            )
        view, loss = Trial(trial, self._state, self._files), self._reported.loss(metrics)
        if loss is not None and trial.progress.window:
            loss = self._reported.signed(trial.progress.mean)
        for scheduler in schedulers:
            its_decision = self._call(scheduler.on_report, view, loss)
            if not isinstance(its_decision, Decision):
                name = type(scheduler).__name__
                raise SweepError(f"{name}.on_report must return a Decision, not {its_decision!r}")
            if trial.confirms is not None:
                # A confirmation run trains as far as its leader could, and ends only itself.
                has_enough = its_decision in (Decision.FINISH, Decision.END_SWEEP)
                its_decision = Decision.FINISH if has_enough else Decision.CONTINUE
            if its_decision is not Decision.CONTINUE and its_decision.value > decision.value:
                decision = its_decision
        return decision

    def _call(self, method: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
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


class PausedTrials:
    """Puts the paused trials before the schedulers, and carries out what they decide."""

    def __init__(
        self,
        outbox: Outbox,
        schedulers: SchedulerGroup,
        queue: TrialQueue,
        retention: CheckpointRetention,
    ) -> None:
        self._outbox = outbox
        self._state = outbox.state
        self._schedulers = schedulers
        self._queue = queue
        self._retention = retention
        self.needs_review = True
        """Whether an attempt has ended since the last review, which may change the answer."""

    def review(
        self, stalled: bool, seconds_left: float, after_end: Callable[[TrialState], None]
    ) -> None:
        """Queue the trials that may continue, and pass those that are stopped to `after_end`."""
        self.needs_review = False
        decisions = self._schedulers.review(self._queue.paused, stalled, seconds_left)
        self._carry_out(decisions, after_end)

    def continue_finalists(
        self, free_slots: int, seconds_left: float, after_end: Callable[[TrialState], None]
    ) -> bool:
        """Queue the best paused trials that can finish in time. Return whether anything changed."""
        decisions = self._schedulers.finalists(self._queue.paused, free_slots, seconds_left)
        self._carry_out(decisions, after_end)
        return bool(decisions)

    def _carry_out(
        self, decisions: Mapping[int, Decision | Restart], after_end: Callable[[TrialState], None]
    ) -> None:
        trials = list(map(self._queue.take_paused, decisions))
        # If only half of a generation's decisions were written, a resumed sweep would make the
        # rest by comparing a different set of trials.
        with self._outbox.all_or_none():
            for trial in trials:
                self._record(trial, decisions[trial.id])
        # Clones pin their checkpoints first, since a parent that was stopped lets go of its own.
        self._retention.restarted([trial for trial in trials if trial.untried_since])
        for trial in trials:
            if trial.status is Status.PENDING:
                self._queue.add(trial)
            else:
                after_end(trial)

    def _record(self, trial: TrialState, decision: Decision | Restart) -> None:
        if isinstance(decision, Restart):
            self._restart(trial, decision)
        elif decision is Decision.CONTINUE:
            if self._schedulers.must_repeat_a_step(trial):
                self._retention.set_back(trial)
            self._outbox.transition(trial, {"event": "resume", "trial": trial.id})
        elif isinstance(decision, Decision):
            self._outbox.record_end(
                trial, Status.STOPPED, 0.0, halt_details(StopDecision[decision.name])
            )
        else:
            raise SweepError(f"review must give a Decision or a Restart, not {decision!r}")

    def _restart(self, trial: TrialState, restart: Restart) -> None:
        parent = self._state.trials[restart.parent]
        if parent.resume_from is None:
            raise SweepError(f"cannot restart from trial {parent.id}: it has no checkpoint")
        try:
            point = changed(self._state.space, self._state.point(parent), restart.changes)
        except ValueError as error:
            raise SweepError(f"cannot restart trial {trial.id}: {error}") from None
        record: Resume = {"event": "resume", "trial": trial.id}
        if parent is not trial:
            record["parent"] = parent.id
        self._outbox.transition(trial, {**record, **encode_point(point)})
        self._state.keep_objects(trial, point)
