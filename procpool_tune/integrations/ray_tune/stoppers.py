"""Ray's stoppers, and the stop rule that applies a script's `stop` and `fail_fast` to a sweep."""

import heapq
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import timedelta

import procpool_tune as pt

from ...model import checks
from ...model.records import Metrics
from ...model.status import FAILURES
from .trials import Trial, flat

StopCondition = Mapping[str, float] | Callable[[str, Metrics], bool]
"""Thresholds by metric, or a `Stopper` or other function of a trial's id and its result."""


class Stopper:
    """The base of a condition that is checked after each result.

    A call returns whether to stop that trial, and `stop_all` returns whether to end the sweep.
    """

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        return False

    def stop_all(self) -> bool:
        return False


class MaximumIterationStopper(Stopper):
    """Stops each trial when its `training_iteration` reaches `max_iter`."""

    def __init__(self, max_iter: int) -> None:
        self._max_iter = max_iter

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        return bool(result["training_iteration"] >= self._max_iter)


class TimeoutStopper(Stopper):
    """Ends the sweep at the first result after `timeout`, which counts from its own creation."""

    def __init__(self, timeout: float | timedelta) -> None:
        self._deadline = time.monotonic() + checks.seconds("timeout", timeout)

    def stop_all(self) -> bool:
        return time.monotonic() >= self._deadline


class CombinedStopper(Stopper):
    """Stops a trial, or ends the sweep, when any of several stoppers would."""

    def __init__(self, *stoppers: Stopper) -> None:
        self._stoppers = stoppers

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        return any(stopper(trial_id, result) for stopper in self._stoppers)

    def stop_all(self) -> bool:
        return any(stopper.stop_all() for stopper in self._stoppers)


class TrialPlateauStopper(Stopper):
    """Stops a trial when its last `num_results` values have a standard deviation below `std`.

    With a `metric_threshold`, the latest value must also be at least that good.
    """

    def __init__(
        self,
        metric: str,
        std: float = 0.01,
        num_results: int = 4,
        grace_period: int = 4,
        metric_threshold: float | None = None,
        mode: str | None = None,
    ) -> None:
        self._metric, self._std, self._window = metric, std, num_results
        self._earliest = max(grace_period, num_results)
        self._threshold, self._sign = metric_threshold, 1 if mode == "max" else -1
        self._values: dict[str, list[float]] = defaultdict(list)

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        (values := self._values[trial_id]).append(result[self._metric])
        if self._threshold is not None and self._sign * (values[-1] - self._threshold) < 0:
            return False
        return len(values) >= self._earliest and _variance(values[-self._window :]) < self._std**2


class ExperimentPlateauStopper(Stopper):
    """Ends the sweep once the best reports of all its trials have stayed close together."""

    def __init__(
        self, metric: str, std: float = 0.001, top: int = 10, mode: str = "min", patience: int = 0
    ) -> None:
        self._metric, self._std, self._top, self._patience = metric, std, top, patience
        self._pick = {"min": heapq.nsmallest, "max": heapq.nlargest}[mode]
        self._best: list[float] = []
        self._level_for = 0

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        self._best = self._pick(self._top, [*self._best, result[self._metric]])
        is_level = len(self._best) == self._top and _variance(self._best) <= self._std**2
        self._level_for = self._level_for + 1 if is_level else 0
        return self.stop_all()

    def stop_all(self) -> bool:
        return self._level_for >= max(self._patience, 1)


def _variance(values: list[float]) -> float:
    """Returns NaN if a value is not finite, for which `statistics.pvariance` raises."""
    mean = sum(values) / len(values)
    return sum((value - mean) * (value - mean) for value in values) / len(values)


class StopRule(pt.Scheduler):
    """Applies a script's `stop` and `fail_fast`, with the meanings that they have in Ray.

    A trial stops when a metric is at or above its threshold, whatever the mode. It also stops when
    it reports `done=True`.
    """

    needs_metric = False

    def __init__(
        self, stop: StopCondition | None, fail_fast: bool, view: Callable[[pt.Trial], Trial]
    ) -> None:
        if not (stop is None or isinstance(stop, Mapping) or callable(stop)):
            raise TypeError(f"stop must be a dict, a function or a Stopper, not {stop!r}")
        self._stop, self._fail_fast, self._view = stop or {}, fail_fast, view
        self._checked: set[str] = set()

    def on_report(self, trial: pt.Trial, loss: float | None) -> pt.Decision:
        result = self._view(trial).result(trial.metrics)
        if callable(self._stop):
            stops = self._stop(result["trial_id"], result)
        else:
            values = flat(result)
            for name in self._stop.keys() - values.keys() - self._checked:
                warnings.warn(
                    f"stop names {name!r}, which this report lacks: {list(values)}",
                    pt.SweepWarning,
                    stacklevel=1,
                )
            self._checked = set(self._stop)
            stops = any(
                values.get(name) is not None and values[name] >= threshold
                for name, threshold in self._stop.items()
            )
        if isinstance(self._stop, Stopper) and self._stop.stop_all():
            return pt.Decision.END_SWEEP
        return pt.Decision.FINISH if stops or result["done"] else pt.Decision.CONTINUE

    def on_end(self, trial: pt.Trial, loss: float | None) -> pt.Decision:
        failed = self._fail_fast and trial.status in FAILURES
        return pt.Decision.END_SWEEP if failed else pt.Decision.CONTINUE
