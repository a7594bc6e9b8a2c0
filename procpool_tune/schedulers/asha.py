"""Asynchronous successive halving (Li et al., 2020), which stops trials and never pauses them."""

import math
from collections import defaultdict

from ..model import options
from ..model.trial import Trial
from .base import Decision, Scheduler, SweepView, require_one_objective
from .rungs import Progress, Rung, checked_factor, checked_grace, rung_after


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
        self.grace_period = checked_grace(grace_period, self.max_t)
        self.reduction_factor = checked_factor(reduction_factor)
        self.brackets = options.whole("brackets", brackets, 1)

    def setup(self, sweep: SweepView) -> None:
        require_one_objective(self, sweep)
        self._progress = Progress()
        self._rungs: dict[tuple[int, int], Rung] = defaultdict(Rung)

    def next_decision(self, trial: Trial) -> float:
        return min(self._rung_after(trial, self._progress.last(trial)), self.max_t)

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if trial.step >= self.max_t:
            return Decision.FINISH
        if loss is not None:
            rung = self._rung_after(trial, self._progress.advance(trial))
            if rung <= trial.step:
                peers = self._rungs[trial.id % self.brackets, rung]
                cutoff = peers.enter(trial.id, loss, 1 / self.reduction_factor)
                if loss > cutoff or loss == math.inf:
                    return Decision.STOP
        return Decision.CONTINUE

    def _rung_after(self, trial: Trial, step: int) -> int:
        first = self.grace_period * self.reduction_factor ** (trial.id % self.brackets)
        return rung_after(step, first, self.reduction_factor)
