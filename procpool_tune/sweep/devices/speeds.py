"""Whether a GPU does more steps a second with more trials on it."""

import math
import statistics
from collections import deque

_REMEMBERED = 60
_STEPS_TO_COMPARE, _SECONDS_TO_COMPARE = 2, 1.0
_FEWEST_UNPAIRED = 2


class Pace:
    """What one attempt's steps have cost, at each level: that is, with that many trials allowed.

    A step's cost is its share of the GPU's time: its seconds, divided among the trials running.
    """

    def __init__(self) -> None:
        self.steps: dict[int, int] = {}
        self._costs: dict[int, float] = {}
        self.is_over = False

    def add(self, level: int, steps: int, cost: float) -> None:
        self.steps[level] = self.steps.get(level, 0) + steps
        self._costs[level] = self._costs.get(level, 0.0) + cost

    def forget(self, level: int) -> None:
        del self.steps[level], self._costs[level]

    def log_cost(self, level: int) -> float:
        return math.log(max(self._costs[level] / self.steps[level], 1e-9))

    def tells_of(self, level: int) -> bool:
        if self.is_over or level not in self.steps:
            return level in self.steps
        seconds = self._costs[level] * level
        return self.steps[level] >= _STEPS_TO_COMPARE and seconds >= _SECONDS_TO_COMPARE


class Speeds:
    def __init__(self) -> None:
        self._paces: dict[int, deque[Pace]] = {}

    def add(self, pace: Pace, level: int, steps: int, cost: float) -> None:
        if level not in pace.steps:
            self._paces.setdefault(level, deque(maxlen=_REMEMBERED)).append(pace)
        pace.add(level, steps, cost)

    def forget(self, level: int) -> None:
        for pace in self._paces.pop(level, ()):
            pace.forget(level)

    def knows(self, level: int) -> bool:
        return bool(self._at(level))

    def gain(self, lower: int, higher: int) -> float | None:
        """The ratio of steps a second, or None if it is too soon to say."""
        before, after = self._at(lower), self._at(higher)
        # Configs differ in speed, so a trial is best compared with itself.
        both = [pace for pace in after if pace.tells_of(lower)]
        coming = sum(not (pace.is_over or pace.tells_of(higher)) for pace in before)
        if len(both) > coming:
            ratios = (math.exp(pace.log_cost(lower) - pace.log_cost(higher)) for pace in both)
            return statistics.fmean(ratios)
        if coming or not before or len(after) < _FEWEST_UNPAIRED:
            return None
        old, new = [p.log_cost(lower) for p in before], [p.log_cost(higher) for p in after]
        # One trial too many costs little and one too few a lot, so doubt counts for more.
        doubt = 2 * statistics.stdev(new) * math.sqrt(1 / len(old) + 1 / len(new))
        return math.exp(statistics.fmean(old) - statistics.fmean(new) + doubt)

    def _at(self, level: int) -> list[Pace]:
        return [pace for pace in self._paces.get(level, ()) if pace.tells_of(level)]
