"""The steps at which trials are compared, and what each trial had there."""

import bisect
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


class Rung:
    """The finite losses that trials had at one step."""

    def __init__(self) -> None:
        self._by_trial: dict[int, float] = {}
        self._sorted: list[float] = []

    def enter(self, trial_id: int, loss: float, share: float, fewest: int = 1) -> float:
        """Add a loss. Returns that quantile of the others', or infinity if there are too few."""
        if trial_id in self._by_trial:
            # A retry is not compared with its own earlier attempt.
            del self._sorted[bisect.bisect_left(self._sorted, self._by_trial.pop(trial_id))]
        cutoff = self._quantile(share) if len(self._sorted) >= fewest else math.inf
        if loss < math.inf:
            self._by_trial[trial_id] = loss
            bisect.insort(self._sorted, loss)
        return cutoff

    def _quantile(self, share: float) -> float:
        index, fraction = divmod(share * (len(self._sorted) - 1), 1)
        below = self._sorted[int(index)]
        return below + fraction * (self._sorted[int(index) + 1] - below) if fraction else below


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
