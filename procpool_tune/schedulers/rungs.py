"""Compares trials at one step: by their loss, or by non-dominated rank if there are several.

The steps at which trials are compared.
"""

import bisect
import math

from ..model import options
from ..model.pareto import Losses
from ..model.trial import Trial, internal_state, reported_losses
from .base import SweepView

_MOST_PEERS = 128


class RungTracker:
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


def breaks_a_constraint(trial: Trial) -> bool:
    state, objective = internal_state(trial)
    return objective.is_broken_by(state.metrics)


class Standings:
    def __init__(self, sweep: SweepView) -> None:
        self._has_several = len(sweep.modes) > 1
        self._rungs: dict[object, _Rung | _FrontRung] = {}

    def losses(self, trial: Trial, loss: float | None) -> Losses | None:
        """What a report gives to compare. All are infinite if any is."""
        if self._has_several:
            return reported_losses(trial)
        return None if loss is None else (loss,)

    def at(self, rung: object, trial: Trial) -> "_Rung | _FrontRung":
        """Trials that cannot win have rungs of their own, so that they crowd out none that can."""
        rung = rung, breaks_a_constraint(trial), trial.confirms is None
        if rung not in self._rungs:
            self._rungs[rung] = _FrontRung() if self._has_several else _Rung()
        return self._rungs[rung]


class _Rung:
    def __init__(self) -> None:
        self._by_trial: dict[int, float] = {}
        self._sorted: list[float] = []

    def lags(self, trial_id: int, losses: Losses, share: float, fewest: int = 1) -> bool:
        """Whether `losses` are outside that share of the others', if there are enough of those."""
        if trial_id in self._by_trial:
            # A retry is not compared with its own earlier attempt.
            del self._sorted[bisect.bisect_left(self._sorted, self._by_trial.pop(trial_id))]
        if losses[0] == math.inf or len(self._sorted) < fewest:
            return losses[0] == math.inf
        index, fraction = divmod(share * (len(self._sorted) - 1), 1)
        cutoff = self._sorted[int(index)]
        if fraction:
            cutoff += fraction * (self._sorted[int(index) + 1] - cutoff)
        return losses[0] > cutoff

    def enter(self, trial_id: int, losses: Losses) -> None:
        if losses[0] < math.inf:
            self._by_trial[trial_id] = losses[0]
            bisect.insort(self._sorted, losses[0])


class _FrontRung:
    """Only the latest are kept, since ranking them costs the square of their number."""

    def __init__(self) -> None:
        self._by_trial: dict[int, Losses] = {}
        self._arrivals = 0

    def lags(self, trial_id: int, losses: Losses, share: float, fewest: int = 1) -> bool:
        import numpy as np

        self._arrivals -= self._by_trial.pop(trial_id, None) is not None
        if losses[0] == math.inf or self._arrivals < fewest:
            return losses[0] == math.inf
        columns = np.array([losses, *self._by_trial.values()], dtype=float).T
        is_no_worse = np.logical_and.reduce([column[:, None] <= column for column in columns])
        beats = is_no_worse & ~is_no_worse.T
        is_left = np.ones(len(beats), dtype=bool)
        # Fronts are peeled off until this trial is on one, or too many have gone before it.
        while (is_left := is_left & beats[is_left].any(0))[0]:
            if (~is_left).sum() > share * (len(self._by_trial) - 1):
                return True
        return False

    def enter(self, trial_id: int, losses: Losses) -> None:
        if losses[0] < math.inf:
            self._by_trial[trial_id] = losses
            self._arrivals += 1
            if len(self._by_trial) > _MOST_PEERS:
                del self._by_trial[next(iter(self._by_trial))]
