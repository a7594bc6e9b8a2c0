"""Notices, within a sweep's first trials, that it is going nowhere, and says why.

Each of these sweeps runs all night without an error, and has nothing to show in the morning:

- The objective never comes.
- Different configs all give one value, since the parameters do not reach the training.
- The counter that `step_by` names is missing, or goes back.
- The scheduler can save nothing, since trials end by its first rung, or that rung tells nothing.
- `checkpoint_budget` governs nothing, since trials save their files some other way.

Each gets one warning, which says what was seen and the likely cause. Only a sweep that has no end
is stopped, and only if the objective never comes.
"""

import math

from ..model.errors import SweepError
from ..model.options import Policy
from ..model.progress import counter_in
from ..model.records import Metrics
from ..model.spelling import spelled, uses_flags
from ..model.status import SUCCEEDED, Status
from ..model.trial_state import WHOLE_CONFIG, TrialState
from ..space.space import Params
from ..space.values import decode
from .first_rung import FirstRung
from .outbox import Outbox
from .scheduling import SchedulerGroup

_TRIALS_WITH_NO_OBJECTIVE = 5
_CONFIGS_WITH_ONE_VALUE = 5
_TRIALS_WITH_ONE_STEP = 3

HOW_TO_GIVE_A_METRIC = (
    "A trial must log it to W&B, TensorBoard or MLflow, pass it to procpool_tune.report, or "
    "return it. A program may print it instead, if you give a regular expression for it under "
    "`metrics`."
)


class FirstTrialChecks:
    """Watches each report and each finished trial for the signs that the module lists."""

    def __init__(self, outbox: Outbox, policy: Policy, schedulers: SchedulerGroup) -> None:
        self._outbox = outbox
        self._state = state = outbox.state
        self._objective = objective = state.objective
        self._scheduler_name, self._rung = schedulers.name, schedulers.first_rung
        self._stops_early = schedulers.stops_early
        self._first_rung = None
        if self._rung is not None and len(objective.modes) == 1:
            self._first_rung = FirstRung(self._rung, objective)
        self._lacks_objective = bool(objective.named) and not any(
            objective.loss(trial.metrics) is not None for trial in state.trials
        )
        self._without_objective = self._successes = 0
        self._furthest = max((trial.progress.value for trial in state.trials), default=0)
        self._most_evaluations = max((t.progress.evaluations for t in state.trials), default=0)
        self._any_completed = False
        self._configs: dict[str, Params] | None = {}
        """The configs that have given `_only_losses`, or None once any has given other losses."""
        self._only_losses: tuple[float, ...] | None = None
        self._awaits_checkpoint = policy.checkpoint_budget < math.inf and not any(
            trial.checkpoints for trial in state.trials
        )

    def reported(self, trial: TrialState, metrics: Metrics) -> None:
        if trial.checkpoints:
            self._awaits_checkpoint = False
        if self._lacks_objective and self._objective.loss(metrics) is not None:
            self._lacks_objective = False
        if self._objective.counter is not None:
            self._check_counter(trial, metrics)
        if self._first_rung is not None:
            self._first_rung.reported(trial)
        self._furthest = max(self._furthest, trial.progress.value)
        self._most_evaluations = max(self._most_evaluations, trial.progress.evaluations)

    def finished(self, trial: TrialState) -> None:
        if self._lacks_objective:
            self._check_objective(trial)
        if trial.status not in SUCCEEDED or trial.confirms is not None:
            return
        self._successes += 1
        self._any_completed |= trial.status is Status.COMPLETED
        if self._configs is not None:
            self._check_values_differ(trial, self._configs)
        if self._stops_early:
            self._check_scheduler(trial, self._rung or 0)
        if self._awaits_checkpoint and trial.status is Status.COMPLETED:
            self._awaits_checkpoint = False
            self._outbox.warn(
                f"checkpoint_budget limits nothing so far: trial {trial.id} completed, and no "
                "trial has reported a checkpoint. Other files, such as those in a trial's "
                "directory, are never counted or deleted. Save in new_checkpoint(), and pass that "
                "folder to report."
            )

    def _check_objective(self, trial: TrialState) -> None:
        objective, state = self._objective, self._state
        if objective.loss(trial.metrics) is not None:
            self._lacks_objective = False
            return
        # Trials that raise or crash have an error of their own to explain them.
        self._without_objective += trial.status not in (Status.FAILED, Status.CRASHED)
        assert state.session is not None
        has_budget = state.session["time_budget"] is not None or "time_budget" in state.settings
        has_end = has_budget or state.total is not None
        if self._without_objective >= _TRIALS_WITH_NO_OBJECTIVE and not has_end:
            raise SweepError(
                f"this sweep has no end, and {self._without_objective} trials have finished with "
                f"no value for {objective.named[0]!r}, so it was stopped. The names seen are: "
                f"{objective.names_seen()}. {HOW_TO_GIVE_A_METRIC}"
            )

    def _check_counter(self, trial: TrialState, metrics: Metrics) -> None:
        name, progress = self._objective.counter, trial.progress
        value = counter_in(metrics, self._objective)
        # One evaluation may come before the counter does, as that of an untrained model often does.
        if progress.counter is None and progress.evaluations > 1:
            self._outbox.warn(
                f"step_by is {name!r}, but trial {trial.id} has reported the metric to optimise "
                f"twice without it, so no scheduler can judge it. Report {name!r} together with "
                f"that metric. The names seen are: {self._objective.names_seen()}",
                topic=f"metric {name}",
            )
        elif value is not None and progress.counter and value < progress.counter:
            self._outbox.warn(
                f"step_by is {name!r}, which went back from {progress.counter:g} to {value:g} in "
                f"trial {trial.id}. Its progress stays at {progress.counter:g} until it passes "
                "that. Name a counter that only grows, and restore it with each checkpoint.",
                topic="step_by goes back",
            )

    def _check_values_differ(self, trial: TrialState, configs: dict[str, Params]) -> None:
        objective = self._objective
        if trial.cut_short or not (losses := objective.losses(trial.ranked(objective))):
            return
        if losses != (self._only_losses or losses):
            self._configs = None
            return
        self._only_losses = losses
        configs[repr((trial.params, trial.given))] = decode(trial.given.get(WHOLE_CONFIG)) or {
            **trial.params,
            **trial.given,
        }
        if len(configs) == _CONFIGS_WITH_ONE_VALUE:
            self._configs = None
            names = dict.fromkeys(name for config in configs.values() for name in config)
            varied = [n for n in names if len({repr(c.get(n)) for c in configs.values()}) > 1]
            self._outbox.warn(
                f"the first {len(configs)} configs all gave exactly the same value of "
                f"{objective.metrics[0]!r}, though they differ in {', '.join(varied):.300}. Those "
                "parameters may not be reaching the training: see that it reads them, and does "
                "not replace them with its own defaults."
            )

    def _check_scheduler(self, trial: TrialState, rung: float) -> None:
        unit, name = self._objective.counter or "step", self._scheduler_name
        has_seen_enough = self._successes >= _TRIALS_WITH_ONE_STEP and self._any_completed
        if has_seen_enough and self._objective.loss(trial.metrics) is not None:
            if self._most_evaluations <= 1:
                self._outbox.warn(
                    f"{name} can save no training so far, since each trial has reported the "
                    "metric only once. Report it after every epoch, or leave the scheduler out.",
                    topic="one step",
                )
            elif 0 < self._furthest <= rung:
                self._outbox.warn(
                    f"{name} can save no training so far: it first judges a trial at {unit} "
                    f"{rung:g}, and none has gone past {unit} {self._furthest:g}. Lower "
                    "grace_period, or measure progress in smaller units.",
                    topic="one step",
                )
        if self._first_rung is not None and self._first_rung.finished(trial):
            self._first_rung, later = None, max(2, round(2 * rung))
            start_later = f"{name}(grace_period={later})"
            if uses_flags():
                start_later = f"`grace_period: {later}` under `scheduler`, or a higher `min_iter`"
            counter = spelled(step_by=...)
            self._outbox.warn(
                f"{name} stops trials at {unit} {rung:g}, where their values tell nothing of how "
                "well they do later, so it may be stopping the best. If that first value is "
                f"measured before any training, name your epoch or step counter with {counter}. "
                f"Or judge later, with {start_later}."
            )
