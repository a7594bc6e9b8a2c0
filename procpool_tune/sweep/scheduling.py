"""Puts each report before the stop rules and the scheduler."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ..model.errors import SweepError
from ..model.objective import STEP, Objective
from ..model.records import Metrics, Record
from ..model.state import SweepState
from ..model.status import FINISHED
from ..model.trial import Files, Trials
from ..model.trial_state import TrialState
from ..schedulers.base import Decision, Restart, Scheduler, SweepView
from ..schedulers.stop_rules import Predicate, Thresholds

T = TypeVar("T")


class SchedulerGroup:
    """Where several decide, the most final decision wins."""

    def __init__(
        self, schedulers: Sequence[Scheduler], state: SweepState, files: Files, total: float
    ) -> None:
        self._schedulers = schedulers
        self.has_ended_sweep = False
        self.name = type(schedulers[-1]).__name__ if schedulers else ""
        """The scheduler's, which comes after the stop rules."""
        rules = [rule for rule in schedulers if isinstance(rule, Thresholds)]
        self.names_in_thresholds = {name for rule in rules for name in rule.thresholds} - {STEP}
        self._state = state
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

    def replay(self, record: Record) -> None:
        """Let the schedulers see a resumed sweep's past."""
        if record["event"] == "report":
            remembering = [s for s in self._schedulers if not isinstance(s, Thresholds | Predicate)]
            self._report(self._state.trials[record["trial"]], record["metrics"], remembering)
        elif record["event"] == "end" and self._state.trials[record["trial"]].status in FINISHED:
            self.on_end(self._state.trials[record["trial"]])

    def next_decision(self, trial: TrialState) -> float:
        step = math.inf
        for scheduler in self._schedulers:
            step = min(step, _guarded(scheduler.next_decision, self._trials[trial.id]))
        return step

    def on_report(self, trial: TrialState, metrics: Metrics) -> Decision:
        return self._report(trial, metrics, self._schedulers)

    def on_end(self, trial: TrialState) -> None:
        for scheduler in self._schedulers:
            loss = self._state.objective.loss(trial.metrics)
            if _guarded(scheduler.on_end, self._trials[trial.id], loss) is Decision.END_SWEEP:
                self.end_sweep()

    def end_sweep(self) -> None:
        """An `END_SWEEP` has taken effect."""
        self.has_ended_sweep = True

    def review(self, paused: Sequence[int], stalled: bool) -> Mapping[int, Decision | Restart]:
        views = [self._trials[trial_id] for trial_id in paused]
        decisions: dict[int, Decision | Restart] = {}
        for scheduler in self._schedulers:
            decisions.update(_guarded(scheduler.review, views, stalled))
        if strangers := decisions.keys() - set(paused):
            raise SweepError(
                f"the scheduler decided on trial {min(strangers)}, which is not paused"
            )
        decisions = {k: v for k, v in decisions.items() if v is not Decision.PAUSE}
        # If the scheduler waits while nothing runs, it would wait for ever.
        return decisions or dict.fromkeys(paused if stalled else (), Decision.CONTINUE)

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
            own = _guarded(scheduler.on_report, view, loss)
            if not isinstance(own, Decision):
                name = type(scheduler).__name__
                raise SweepError(f"{name}.on_report must return a Decision, not {own!r}")
            if own is not Decision.CONTINUE and own.value > decision.value:
                decision = own
        return decision


def _guarded(method: Callable[..., T], *arguments: Any) -> T:
    try:
        return method(*arguments)
    except Exception as error:
        owner = getattr(method, "__self__", None)
        who = "stop" if isinstance(owner, Predicate) else f"the scheduler's {method.__name__}"
        raise SweepError(f"{who} raised {error!r}") from error
