"""How far a trial has trained, on a scale on which different trials can be compared.

A trial's `step` counts its reports, and says little about its training: one trial may report after
every batch, and another after every epoch. So schedulers, stop rules and searchers go by progress,
which moves only at an *evaluation*: a report that gives the objective. `step_by` sets the scale.

- By default, progress is the number of evaluations.
- If `step_by` names a counter, such as "epoch", progress is the highest value that the counter had
  by the latest evaluation. It waits for the evaluation, so that `max_t` cannot end a trial between
  an epoch's first batch and its result.
- If `step_by` is "training_iteration", progress is the number of all reports. That is the rule of
  Ray Tune, and of sweeps that were stored before `step_by` existed.

A `Progress` is an immutable value, so a checkpoint can keep the one that a retry goes back to.
"""

import math
from typing import NamedTuple

from .metrics import STEP, value_at
from .objective import Objective
from .records import Metrics

_LARGEST_COUNTER = 2**53


class Progress(NamedTuple):
    """A trial's progress after one of its reports."""

    value: float = 0
    """The progress at the latest evaluation."""
    previous: float = 0
    """What `value` was before the latest report. That report passed any rung between the two."""
    evaluations: int = 0
    counter: float | None = None
    """The highest value so far of the counter that `step_by` names."""
    given: int = 0
    """One bit for each objective that has a value towards the next evaluation."""
    window: tuple[float, ...] = ()
    """The objective's latest values, under `MeanOfLast`."""
    window_metric: str = ""
    """The name of that objective. One that is inferred can change, which empties the window."""

    def after(self, metrics: Metrics, step: int, objective: Objective) -> "Progress":
        """Return the progress after one more report, whose number is `step`."""
        value, _, evaluations, counter, given, window, window_metric = self
        if (reported := counter_in(metrics, objective)) is not None:
            counter = max(reported, counter or 0)
        new = _objectives_in(metrics, objective)
        given |= new
        # Several objectives may come in separate reports. The last of them ends the evaluation.
        if new and given == 2 ** len(objective.modes) - 1:
            evaluations += 1
            if objective.step_by == STEP:
                value = step
            else:
                value, given = evaluations if objective.step_by is None else counter or 0, 0
        after = Progress(value, self.value, evaluations, counter, given, window, window_metric)
        return after.with_value(metrics, objective) if objective.mean_of_last else after

    def with_value(
        self, metrics: Metrics, objective: Objective, replaces_last: bool = False
    ) -> "Progress":
        """Return the progress with the objective's value in `metrics` added to the window."""
        if (loss := objective.loss(metrics)) is None:
            return self
        name = objective.metrics[0]
        earlier = self.window if name == self.window_metric else ()
        value = value_at(metrics, name) if loss < math.inf else math.nan
        window = (*(earlier[:-1] if replaces_last else earlier), value)
        return self._replace(window=window[-objective.mean_of_last :], window_metric=name)

    @property
    def mean(self) -> float:
        """The mean of the window, which must not be empty."""
        return sum(map(float, self.window)) / len(self.window)


NO_PROGRESS = Progress()


def counter_in(metrics: Metrics, objective: Objective) -> float | None:
    """Return a report's value for the counter that `step_by` names, if it has a usable one."""
    if objective.counter is None:
        return None
    value: float = value_at(metrics, objective.counter)
    return value if type(value) in (int, float) and abs(value) <= _LARGEST_COUNTER else None


def _objectives_in(metrics: Metrics, objective: Objective) -> int:
    """Return one bit for each objective that a report gives."""
    if not objective.named:
        # Schedulers then accept only one name, so any value is the objective's.
        return any(value is not None for value in metrics.values())
    names = enumerate(objective.named)
    return sum(1 << index for index, name in names if value_at(metrics, name) is not None)
