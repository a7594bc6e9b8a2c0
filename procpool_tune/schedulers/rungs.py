"""Compares the trials that have reached the same rung.

A rung is an amount of progress at which a scheduler judges trials. Losses after different amounts
of training are not comparable, so each rung keeps the losses that trials had when they passed it.
With one objective, a trial is compared with a quantile of those. With several, it is compared by
non-dominated rank: the number of Pareto fronts that lie ahead of it.

A retry repeats steps. It must be judged again there, but never against its own earlier attempt.
"""

import bisect
import math
from collections.abc import Callable

from ..model.metrics import STEP
from ..model.pareto import Losses
from ..model.trial import Trial, internal_state, progress_of, reported_losses
from .base import SweepView

_MOST_PEERS = 128

RungAfter = Callable[[float], float]
"""Returns a scheduler's first rung that lies beyond some progress."""


def rung_reached(trial: Trial, rung_after: RungAfter) -> float | None:
    """Return the rung at which the trial's latest report is to be judged, if there is one.

    A trial is judged at its first evaluation at or past a rung. If that passes several rungs, the
    highest is used, since the peers there have trained most nearly as long.
    """
    progress = progress_of(trial)
    if (rung := rung_after(progress.previous)) > progress.value:
        return None
    # Sweeps that count every report have always used the lowest, and must resume as they began.
    if internal_state(trial)[1].step_by != STEP:
        while (higher := rung_after(rung)) <= progress.value:
            rung = higher
    return rung


def next_report_to_judge(trial: Trial, rung_after: RungAfter, max_t: float = math.inf) -> float:
    """Return the number of the first report that could take a trial to a rung, or to `max_t`."""
    if internal_state(trial)[1].counter is not None:
        # The trial's own counter may jump by any amount.
        return trial.step + 1
    return trial.step + min(rung_after(progress_of(trial).value), max_t) - trial.progress


def breaks_a_constraint(trial: Trial) -> bool:
    """Return whether a trial breaks a constraint now. A value that it lacks does not count."""
    state, objective = internal_state(trial)
    return objective.is_broken_by(state.metrics)


class Standings:
    """Holds every rung of one scheduler."""

    def __init__(self, sweep: SweepView) -> None:
        self._has_several = len(sweep.modes) > 1
        self._rungs: dict[object, _Rung | _FrontRung] = {}

    def losses(self, trial: Trial, loss: float | None) -> Losses | None:
        """Return the losses to compare for a report, if it has any. All are infinite if any is."""
        if self._has_several:
            return reported_losses(trial)
        return None if loss is None else (loss,)

    def at(self, rung: object, trial: Trial) -> "_Rung | _FrontRung":
        """Return the peers of a trial at a rung, which any hashable value may name.

        Trials that break a constraint, and confirmation runs, cannot win. They get rungs of their
        own, so that they crowd out no trial that can.
        """
        rung = rung, breaks_a_constraint(trial), trial.confirms is None
        if rung not in self._rungs:
            self._rungs[rung] = _FrontRung() if self._has_several else _Rung()
        return self._rungs[rung]


class _Rung:
    """The losses that trials had at one rung, for a single objective."""

    def __init__(self) -> None:
        self._by_trial: dict[int, float] = {}
        self._sorted: list[float] = []

    def lags(self, trial_id: int, losses: Losses, share: float, fewest: int = 1) -> bool:
        """Return whether `losses` are outside the best `share` of the other trials' losses.

        An infinite loss always lags. No other does until there are `fewest` peers. Call this before
        `enter`, since it also removes the trial's earlier entry.
        """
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
    """The losses that trials had at one rung, for several objectives. It works as `_Rung` does.

    Only the latest trials are kept, since ranking them costs the square of their number.
    """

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
