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
    """Finishes a trial when `patience` values in a row fail to beat its best by `min_delta`.

    If `step_by` names a counter, `patience` is measured on that. With several objectives, a report
    fails if an earlier one is as good on all of them.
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
    """Ends the whole sweep once a trial's objective is `value` or better."""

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
    """Ends the whole sweep once that many trials in a row have finished with no new best.

    With several objectives, a trial that joins the Pareto front is progress.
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
            raise ValueError(f"NoProgress needs metric=, out of {objective.names_seen()}")
        losses, cut_short = state.score(objective), state.cut_short
        is_new = losses is not None and (losses, cut_short) not in self._seen
        if losses and is_new and trial.id not in self._front.add(trial.id, losses, cut_short):
            self._seen.add((losses, cut_short))
            self._misses = 0
        elif trial.origin is None and trial.confirms is None:
            self._misses += 1
        return Decision.END_SWEEP if self._misses >= self.trials else Decision.CONTINUE
