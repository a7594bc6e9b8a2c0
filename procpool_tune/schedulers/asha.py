"""Asynchronous successive halving (Li et al., 2020), which stops trials and never pauses them."""

import bisect
import math
from collections import defaultdict

from ..model import options
from ..model.trial import Trial
from .base import Decision, Scheduler, SweepView, require_one_objective
from .progress import Progress


class ASHA(Scheduler):
    """Stops a trial that is outside the best `1 / reduction_factor` of those before it at a rung.

    Rungs are at `grace_period` times each power of `reduction_factor`, in reports. Trials are dealt
    in turn to `brackets` brackets, each of which starts one rung later than the last, which gives
    slow starters a chance. A trial that reaches `max_t` is finished.
    """

    def __init__(
        self,
        *,
        max_t: int | None = None,
        grace_period: int = 1,
        reduction_factor: float = 4,
        brackets: int = 1,
    ) -> None:
        self.max_t = math.inf if max_t is None else options.whole("max_t", max_t, 1)
        self.grace_period = options.whole("grace_period", grace_period, 1)
        self.reduction_factor = reduction(reduction_factor)
        self.brackets = options.whole("brackets", brackets, 1)
        if self.grace_period > self.max_t:
            raise ValueError(f"grace_period ({grace_period}) must not exceed max_t ({max_t})")

    def setup(self, sweep: SweepView) -> None:
        require_one_objective(self, sweep)
        self._progress = Progress()
        self._rungs: dict[tuple[int, int], _Rung] = defaultdict(_Rung)

    def next_decision(self, trial: Trial) -> float:
        return min(self._rung_after(trial, self._progress.last(trial)), self.max_t)

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if trial.step >= self.max_t:
            return Decision.FINISH
        if loss is not None:
            rung = self._rung_after(trial, self._progress.advance(trial))
            if rung <= trial.step:
                peers = self._rungs[trial.id % self.brackets, rung]
                if not peers.admits(trial.id, loss, 1 / self.reduction_factor):
                    return Decision.STOP
        return Decision.CONTINUE

    def _rung_after(self, trial: Trial, step: int) -> int:
        rung = self.grace_period * self.reduction_factor ** (trial.id % self.brackets)
        while math.ceil(rung) <= step:
            rung *= self.reduction_factor
        return math.ceil(rung)


class _Rung:
    def __init__(self) -> None:
        self._by_trial: dict[int, float] = {}
        self._sorted: list[float] = []

    def admits(self, trial_id: int, loss: float, share: float) -> bool:
        if trial_id in self._by_trial:
            # A retry is not compared with its own earlier attempt.
            del self._sorted[bisect.bisect_left(self._sorted, self._by_trial.pop(trial_id))]
        if loss == math.inf:
            return False
        admitted = not self._sorted or loss <= quantile(self._sorted, share)
        self._by_trial[trial_id] = loss
        bisect.insort(self._sorted, loss)
        return admitted


def quantile(ordered: list[float], share: float) -> float:
    """Interpolates between neighbours, as numpy does."""
    index, fraction = divmod(share * (len(ordered) - 1), 1)
    below = ordered[int(index)]
    return below + fraction * (ordered[int(index) + 1] - below) if fraction else below


def reduction(factor: float) -> float:
    if not 1.01 <= options.number("reduction_factor", factor) < math.inf:
        raise ValueError(f"reduction_factor must be above 1 (at least 1.01), not {factor}")
    return factor
