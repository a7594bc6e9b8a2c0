"""Asynchronous successive halving (Li et al., 2020), which stops trials and never pauses them."""

import math

from ..model import options
from ..model.trial import Trial
from ..public import public
from .base import Decision, Scheduler, SweepView
from .rungs import RungTracker, Standings, checked_factor, checked_grace, rung_after


@public
class ASHA(Scheduler):
    """Stops a trial that is outside the best `1 / reduction_factor` of those before it at a rung.

    Rungs are at `grace_period` times each power of `reduction_factor`, in reports. Trials are dealt
    in turn to `brackets` brackets, each of which starts one rung later than the last, which gives
    slow starters a chance. A trial that reaches `max_t` is finished. Several objectives are
    compared by non-dominated rank.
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
        self._progress = RungTracker()
        self._standings = Standings(sweep)

    def next_decision(self, trial: Trial) -> float:
        return min(self._rung_after(trial, self._progress.last(trial)), self.max_t)

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if trial.step >= self.max_t:
            return Decision.FINISH
        if losses := self._standings.losses(trial, loss):
            rung = self._rung_after(trial, self._progress.advance(trial))
            if rung <= trial.step:
                peers = self._standings.at((trial.id % self.brackets, rung), trial)
                lags = peers.lags(trial.id, losses, 1 / self.reduction_factor)
                peers.enter(trial.id, losses)
                if lags:
                    return Decision.STOP
        return Decision.CONTINUE

    def _rung_after(self, trial: Trial, step: int) -> int:
        first = self.grace_period * self.reduction_factor ** (trial.id % self.brackets)
        return rung_after(step, first, self.reduction_factor)
