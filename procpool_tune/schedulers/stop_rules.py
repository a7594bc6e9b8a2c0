"""The rules that the `stop` argument accepts.

Each rule is a scheduler, so the core needs only one mechanism for both. A rule differs in that it
never calls a trial poor: it finishes a trial or ends the sweep, and the trial still competes for
`best`.

A rule that acts on the objective must take care when the sweep has no `metric`. The objective is
then the only name reported so far, which may turn out to be an epoch's number. `InferredObjective`
keeps such a name from ending a trial or the sweep at its first report.
"""

import math
from collections.abc import Callable, Mapping
from operator import lt

from ..model import checks
from ..model.metrics import STEP, value_at
from ..model.pareto import Losses, ParetoFront
from ..model.records import Metrics
from ..model.status import SUCCEEDED
from ..model.trial import Trial, internal_state, progress_of
from ..public import public
from .base import Decision, Scheduler, SweepView, require_one_objective
from .rungs import Standings

_LARGEST_FRONT = 64


class InferredObjective:
    """Decides, in a sweep with no `metric`, whether the only reported name is the objective.

    One report does not show that, since others may follow under other names. The name must have
    come twice from one trial, or a trial must have succeeded with it. It is also no objective while
    its values are integers that have never improved, as an epoch's number is.
    """

    def __init__(self) -> None:
        self._last: dict[int, tuple[int, float]] = {}
        self._has_come_round = False
        """Whether some trial has reported the name twice, or has succeeded after reporting it."""
        self._is_a_count = True
        self._before: float | None = None
        self._now = 0.0

    @property
    def is_objective(self) -> bool:
        return self._has_come_round and not self._is_a_count

    def note(self, trial: Trial, loss: float) -> None:
        step, before = self._last.get(trial.id, (trial.step, loss))
        self._before, self._now = before if step < trial.step else None, loss
        self._last[trial.id] = trial.step, loss
        self._has_come_round |= self._before is not None
        has_improved = self._before is not None and loss < self._before
        self._is_a_count &= isinstance(loss, int) and not has_improved

    def has_reached(self, threshold: float) -> bool:
        """Return whether the value just noted is at the threshold, or has risen past it."""
        rose_past = self._before is not None and self._before < threshold < self._now
        return self._now == threshold or rose_past

    def end(self, trial: Trial) -> None:
        reported = self._last.pop(trial.id, None) is not None
        self._has_come_round |= reported and trial.status in SUCCEEDED


class Thresholds(Scheduler):
    """Finishes a trial when a metric reaches its threshold, for `stop={name: threshold}`.

    A metric reaches it by being at or above it. An objective that is minimised must be at or below
    it.
    """

    needs_metric = False

    def __init__(self, thresholds: Mapping[str, float]) -> None:
        self.thresholds = {
            name: checks.number(f"stop[{name!r}]", value) for name, value in thresholds.items()
        }

    def setup(self, sweep: SweepView) -> None:
        self._modes = sweep.modes
        self._only_name = InferredObjective() if "" in sweep.modes else None

    def next_decision(self, trial: Trial) -> float:
        return self.thresholds[STEP] if self.thresholds.keys() == {STEP} else trial.step + 1

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        metrics, only = trial.metrics, self._only_name
        if only is not None and loss is not None:
            only.note(trial, loss)
        for name, threshold in self.thresholds.items():
            value = value_at(metrics, name)
            if not isinstance(value, int | float):
                continue
            minimised = self._modes.get(name) == "min"
            if only and loss is not None and name != STEP and self._modes[""] == "min":
                # This is the only name reported so far, which does not yet make it the objective.
                met = value <= threshold if only.is_objective else only.has_reached(threshold)
            else:
                met = value <= threshold if minimised else value >= threshold
            if met:
                return Decision.FINISH
        return Decision.CONTINUE

    def on_end(self, trial: Trial, loss: float | None) -> Decision:
        if self._only_name is not None:
            self._only_name.end(trial)
        return Decision.CONTINUE


class Predicate(Scheduler):
    """Finishes a trial when the user's function of `(trial, metrics)` returns true."""

    needs_metric = False

    def __init__(self, function: Callable[[Trial, Metrics], object]) -> None:
        self._function = function

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        return Decision.FINISH if self._function(trial, trial.metrics) else Decision.CONTINUE


@public
class Plateau(Scheduler):
    """For `stop`: ends a trial whose objective has stopped improving.

    The trial still competes with completed trials to be the best. With several objectives, a report
    is no improvement if an earlier one is as good on all of them.

    Args:
        patience: How many values in a row must fail to improve on the trial's best for it to end.
            If the sweep has `step_by`, this is measured on that counter.
        min_delta: A value must beat the best by more than this to count as an improvement.

    Raises:
        ValueError: `patience` is below 1, or `min_delta` is negative.

    Examples:
        ```python
        def train(config):
            for epoch in range(1, 10):
                pt.report(loss=config["x"] + 1 / epoch)

        stop = pt.Plateau(patience=2, min_delta=0.1)
        pt.run(train, {"x": pt.uniform(0, 1)}, metric="loss", num_samples=8, stop=stop)
        ```
    """

    def __init__(self, patience: int = 5, *, min_delta: float = 0.0) -> None:
        self.patience = checks.whole("patience", patience, 1)
        self.min_delta = checks.number("min_delta", min_delta)
        if self.min_delta < 0:
            raise ValueError(f"min_delta must be at least 0, not {min_delta}")

    def setup(self, sweep: SweepView) -> None:
        self._standings = Standings(sweep)
        self._worst = (math.inf,) * len(sweep.modes)
        self._curves: dict[int, list[tuple[int, list[Losses], float]]] = {}

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if not (losses := self._standings.losses(trial, loss)):
            return Decision.CONTINUE
        # Each entry is a step, the best values until then, and when the last of those came.
        # Earlier entries are kept so that a retry can go back to the step of its checkpoint.
        curve = self._curves.setdefault(trial.id, [(0, [self._worst], 0)])
        while curve[-1][0] >= trial.step:
            curve.pop()
        _, front, improved_at = curve[-1]
        has_counter = internal_state(trial)[1].counter is not None
        now = trial.progress if has_counter else progress_of(trial).evaluations
        if not any(all(map(self._fails_to_beat, losses, best)) for best in front):
            kept = [best for best in front[-_LARGEST_FRONT:] if any(map(lt, best, losses))]
            front, improved_at = [*kept, losses], now
        curve.append((trial.step, front, improved_at))
        del curve[1:-1_000]
        return Decision.FINISH if now - improved_at >= self.patience else Decision.CONTINUE

    def _fails_to_beat(self, loss: float, best: float) -> bool:
        return loss >= best - self.min_delta

    def on_end(self, trial: Trial, loss: float | None) -> Decision:
        self._curves.pop(trial.id, None)
        return Decision.CONTINUE


@public
class Target(Scheduler):
    """For `stop`: ends the whole sweep as soon as one trial's objective is good enough.

    That trial must also meet the sweep's `constraints`. The sweep must have a single objective.

    Args:
        value: The value to reach. With `mode="min"`, the objective must be at or below it. With
            `mode="max"`, it must be at or above it.

    Raises:
        TypeError: `value` is not a number.

    Examples:
        ```python
        def train(config):
            for epoch in range(1, 10):
                pt.report(loss=config["x"] + 1 / epoch)

        stop = pt.Target(0.5)
        pt.run(train, {"x": pt.uniform(0, 1)}, metric="loss", num_samples=8, stop=stop)
        ```
    """

    def __init__(self, value: float) -> None:
        self.value = checks.number("Target's value", value)

    def setup(self, sweep: SweepView) -> None:
        require_one_objective(self, sweep)
        self._loss = self.value if "min" in sweep.modes.values() else -self.value
        self._only_name = InferredObjective() if "" in sweep.modes else None

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if self._only_name is not None and loss is not None:
            self._only_name.note(trial, loss)
            if not self._only_name.is_objective:
                return Decision.CONTINUE
        state, objective = internal_state(trial)
        if len(state.progress.window) < objective.mean_of_last:
            # A mean of too few values is the very luck that `MeanOfLast` is meant to remove.
            return Decision.CONTINUE
        return self._judge(loss if objective.allows(state.metrics) else None)

    def on_end(self, trial: Trial, loss: float | None) -> Decision:
        if self._only_name is not None:
            self._only_name.end(trial)
        state, objective = internal_state(trial)
        is_allowed = trial.status in SUCCEEDED and objective.allows(state.ranked(objective))
        return self._judge(loss if is_allowed else None)

    def _judge(self, loss: float | None) -> Decision:
        return Decision.END_SWEEP if loss is not None and loss <= self._loss else Decision.CONTINUE


@public
class NoProgress(Scheduler):
    """For `stop`: ends the whole sweep when new trials have stopped improving on the best.

    With several objectives, a trial is an improvement if it joins `Results.pareto_front`.

    Args:
        trials: How many trials in a row must finish with no improvement.

    Raises:
        ValueError: `trials` is below 1.

    Examples:
        ```python
        def train(config):
            for epoch in range(1, 10):
                pt.report(loss=config["x"] + 1 / epoch)

        stop = pt.NoProgress(3)
        pt.run(train, {"x": pt.uniform(0, 1)}, metric="loss", num_samples=8, stop=stop)
        ```
    """

    needs_metric = False

    def __init__(self, trials: int) -> None:
        self.trials = checks.whole("NoProgress's trials", trials, 1)

    def setup(self, sweep: SweepView) -> None:
        self._front, self._seen, self._misses = ParetoFront(), set[tuple[Losses, bool]](), 0

    def next_decision(self, trial: Trial) -> float:
        return math.inf

    def on_end(self, trial: Trial, loss: float | None) -> Decision:
        state, objective = internal_state(trial)
        if objective.seen and not objective.metrics:
            raise ValueError(
                "NoProgress needs an objective; set metric= to one of the reported names: "
                f"{objective.names_seen()}"
            )
        losses, cut_short = state.score(objective), state.cut_short
        is_new = losses is not None and (losses, cut_short) not in self._seen
        if losses and is_new and trial.id not in self._front.add(trial.id, losses, cut_short):
            self._seen.add((losses, cut_short))
            self._misses = 0
        elif trial.origin is None and trial.confirms is None:
            self._misses += 1
        return Decision.END_SWEEP if self._misses >= self.trials else Decision.CONTINUE


def misses_left(rule: NoProgress) -> int:
    """Return how many more trials may fail to improve before the rule ends the sweep."""
    return rule.trials - rule._misses
