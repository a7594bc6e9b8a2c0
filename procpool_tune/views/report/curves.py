"""One trial's learning curves, which grow by a report at a time and keep a bounded size."""

from collections.abc import Iterable

from ...model.metrics import STEP
from ...model.objective import Objective
from ...model.progress import counter_in
from ...model.records import Metrics
from ...space.values import flatten
from ..text import escape_controls
from .cells import column_for
from .sampling import EvenSample

_MOST_METRICS = 30
_MOST_POINTS = 256

_Point = tuple[float, float]


class Curves:
    """The steps and values of each numeric metric. A long curve is thinned, and keeps its end."""

    def __init__(self, objective: Objective, reports: Iterable[Metrics]) -> None:
        self.step = 0
        """The step of the last report that was added."""
        self._objective, self._counter = objective, 0.0
        self._samples: dict[str, EvenSample[_Point]] = {}
        self._last: dict[str, _Point] = {}
        self._data: dict[str, list[_Point]] | None = None
        for report in reports:
            self.add(report)

    def add(self, report: Metrics) -> None:
        objective, self.step, self._data = self._objective, report[STEP], None
        self._counter = max(self._counter, counter_in(report, objective) or 0)
        for name, value in flatten(dict(report)).items():
            if type(value) in (int, float) and name != STEP:
                sample = self._samples.setdefault(name, EvenSample(_MOST_POINTS))
                # By default, a curve's steps count the values of its own metric.
                step = self._counter if objective.counter else sample.seen + 1
                self._last[name] = (self.step if objective.step_by == STEP else step, value)
                sample.add(self._last[name])

    def data(self) -> dict[str, list[_Point]]:
        """Return the points of each metric, with the objectives first."""
        if self._data is None:
            objectives = {column_for(name, self._samples) for name in self._objective.metrics}
            names = sorted(self._samples, key=lambda name: escape_controls(name) not in objectives)
            self._data = {escape_controls(n): self._points(n) for n in names[:_MOST_METRICS]}
        return self._data

    def _points(self, name: str) -> list[_Point]:
        kept, last = self._samples[name].kept, self._last[name]
        return kept.copy() if kept[-1] is last else [*kept, last]
