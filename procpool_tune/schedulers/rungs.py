"""The steps at which trials are compared."""

import math

from ..model import options
from ..model.trial import Trial


class Progress:
    """A trial that gives its objective every few steps is judged at its first past a rung."""

    def __init__(self) -> None:
        self._last_step: dict[int, int] = {}

    def last(self, trial: Trial) -> int:
        return min(self._last_step.get(trial.id, 0), trial.step)

    def advance(self, trial: Trial) -> int:
        """Note a value at the trial's step, and return the step of the one before it."""
        before = min(self._last_step.get(trial.id, 0), trial.step - 1)
        self._last_step[trial.id] = trial.step
        return before


def rung_after(step: int, first: float, factor: float) -> int:
    """The first of `first`, `first * factor` and so on, rounded up, that is beyond `step`."""
    # The margin keeps 81 / 27 * 3 from being rounded up to 10.
    while math.ceil(first - 1e-9) <= step:
        first *= factor
    return math.ceil(first - 1e-9)


def checked_factor(factor: float) -> float:
    if not 1.01 <= options.number("reduction_factor", factor) < math.inf:
        raise ValueError(f"reduction_factor must be above 1 (at least 1.01), not {factor}")
    return factor


def checked_grace(grace_period: int, max_t: float) -> int:
    if options.whole("grace_period", grace_period, 1) > max_t:
        raise ValueError(f"grace_period ({grace_period}) must not exceed max_t ({max_t})")
    return int(grace_period)
