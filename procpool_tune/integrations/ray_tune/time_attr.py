"""Lets a scheduler measure progress by any reported number, as Ray's `time_attr` does.

Ray gives each scheduler a measure of its own, whichever metric `time_attr` names, such as an epoch
or a number of seconds. `TimedScheduler` wraps one of our schedulers, and shows it each trial with
that metric in place of its progress. Our schedulers' limits are integers, so any metric but
`training_iteration` is counted in thousandths, and the limits are scaled alike.
"""

import bisect
import math
import statistics
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import procpool_tune as pt

from ...model.progress import Progress
from ...schedulers.base import SweepView
from .object_metrics import REPORTED_STEP
from .trials import flat

_TICKS_PER_UNIT = 1000


class TimeAttr:
    """The metric by which a scheduler measures progress."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._counts_reports = name == "training_iteration"
        self._checked = False

    def read(self, trial: pt.Trial) -> float | None:
        """Returns a trial's latest time, or None. Warns if the very first report has none."""
        values = flat(trial.metrics)
        has_own_step = self._counts_reports and REPORTED_STEP in values
        value = values.get(REPORTED_STEP if has_own_step else self._name)
        usable = isinstance(value, int | float) and math.isfinite(value)
        if not (usable or self._checked):
            warnings.warn(
                f"time_attr is {self._name!r}, but a report has no number of that name, so the "
                f"scheduler skips it. The report has: {list(flat(trial.metrics))}",
                pt.SweepWarning,
                stacklevel=1,
            )
        self._checked = True
        return value if usable else None

    def steps(self, time: float) -> int:
        """Converts a time to the steps that a scheduler is shown after `applied_to`."""
        return round(time * (1 if self._counts_reports else _TICKS_PER_UNIT))

    def applied_to(self, scheduler: pt.Scheduler) -> pt.Scheduler:
        """Returns a scheduler that decides as this one does, but by time and not by step."""
        # An error names a scheduler by its class, so the wrapper takes the name of the inner one.
        named: type[TimedScheduler] = type(type(scheduler).__name__, (TimedScheduler,), {})
        return named(scheduler, self)


class _AtStep:
    """A view of a trial in which only the step and the progress differ."""

    def __init__(self, trial: pt.Trial, step: int, previous: int) -> None:
        self._trial, self.step, self.progress = trial, step, step
        self._progress = Progress(value=step, previous=previous)

    def __getattr__(self, name: str) -> object:
        return getattr(self._trial, name)


class TimedScheduler(pt.Scheduler):
    """Wraps a scheduler, and shows it each trial with its time in place of its step."""

    def __init__(self, scheduler: pt.Scheduler, time: TimeAttr) -> None:
        self._scheduler, self._time = scheduler, time

    def setup(self, sweep: SweepView) -> None:
        self._steps: dict[int, int] = {}
        self._scheduler.setup(sweep)

    def on_report(self, trial: pt.Trial, loss: float | None) -> pt.Decision:
        time = None if loss is None else self._time.read(trial)
        # A scheduler takes a repeated step for a retry, so skip a report whose time has not moved.
        if time is None or self._time.steps(time) == self._steps.get(trial.id, 0):
            return pt.Decision.CONTINUE
        before, self._steps[trial.id] = self._steps.get(trial.id, 0), self._time.steps(time)
        # After a retry the time has gone back, and a rung at this very time is judged again.
        shown = self._shown(trial, previous=min(before, self._steps[trial.id] - 1))
        return self._scheduler.on_report(shown, loss)

    def on_end(self, trial: pt.Trial, loss: float | None) -> pt.Decision:
        return self._scheduler.on_end(self._shown(trial), loss)

    def review(
        self, paused: Sequence[pt.Trial], stalled: bool
    ) -> Mapping[int, pt.Decision | pt.Restart]:
        return self._scheduler.review(list(map(self._shown, paused)), stalled)

    def _shown(self, trial: pt.Trial, previous: int = 0) -> pt.Trial:
        return cast(pt.Trial, _AtStep(trial, self._steps.get(trial.id, 0), previous))


class _Point(NamedTuple):
    """A trial's running statistics, as they were at one report."""

    step: int = 0
    time: float = -math.inf
    best: float = math.inf
    total: float = 0.0
    """The sum of the losses since the grace period."""
    terms: int = 0
    """The number of losses in `total`."""


class MedianRule(pt.Scheduler):
    """Stops a trial whose best loss is worse than the median of the others' mean losses so far.

    This is Ray's rule. Unlike procpool_tune's own median rule, it compares trials at any time, and
    it leaves the grace period out of its means.
    """

    def __init__(self, time: TimeAttr, grace_period: float, min_samples: int) -> None:
        self._time, self._grace_period, self._min_samples = time, grace_period, max(min_samples, 1)

    def setup(self, sweep: SweepView) -> None:
        self._curves: dict[int, list[_Point]] = {}

    def on_report(self, trial: pt.Trial, loss: float | None) -> pt.Decision:
        if loss is None or (time := self._time.read(trial)) is None:
            return pt.Decision.CONTINUE
        curve = self._curves.setdefault(trial.id, [_Point()])
        # After a retry, steps come again and replace the earlier ones.
        while curve[-1].step >= trial.step:
            curve.pop()
        _, _, best, total, terms = curve[-1]
        best = min(best, loss)
        if time >= self._grace_period:
            total, terms = total + loss, terms + 1
        curve.append(_Point(trial.step, time, best, total, terms))
        reached = (
            other[bisect.bisect_right(other, time, key=lambda point: point.time) - 1]
            for other in self._curves.values()
            if other is not curve and other[-1].time >= time
        )
        means = [at.total / at.terms for at in reached if at.terms and at.total < math.inf]
        lags = len(means) >= self._min_samples and best > statistics.median(means)
        return pt.Decision.STOP if lags else pt.Decision.CONTINUE
