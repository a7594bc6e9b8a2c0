"""The median stopping rule (Golovin et al., 2017)."""

import math
from collections import defaultdict

from ..model import options
from ..model.trial import Trial
from .base import Decision, Scheduler, SweepView, require_one_objective
from .rungs import Progress, Rung

_EVERY_STEP_UNTIL_BITS = 7


class MedianStopping(Scheduler):
    """Stops a trial whose best value is worse than the median of the others' running averages.

    It judges from report `grace_period` on, where at least `min_samples` others have got as far.
    """

    def __init__(self, *, grace_period: int = 1, min_samples: int = 3) -> None:
        self.grace_period = options.whole("grace_period", grace_period, 1)
        self.min_samples = options.whole("min_samples", min_samples, 1)

    def setup(self, sweep: SweepView) -> None:
        require_one_objective(self, sweep)
        self._progress = Progress()
        self._rungs: dict[int, Rung] = defaultdict(Rung)
        self._curves: dict[int, tuple[float, float, int]] = {}
        """Each running trial's best loss, its mean, and how many went into that."""

    def next_decision(self, trial: Trial) -> float:
        return self._rung_after(self._progress.last(trial))

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if loss is None:
            return Decision.CONTINUE
        before = self._progress.advance(trial)
        if before == 0:
            self._curves.pop(trial.id, None)
        best, mean, count = self._curves.get(trial.id, (math.inf, 0.0, 0))
        if loss < math.inf:
            best, mean = min(best, loss), mean + loss / (count + 1) - mean / (count + 1)
            self._curves[trial.id] = best, mean, count + 1
        if (rung := self._rung_after(before)) > trial.step:
            return Decision.CONTINUE
        if loss == math.inf:
            return Decision.STOP
        median = self._rungs[rung].enter(trial.id, mean, 0.5, self.min_samples)
        return Decision.STOP if best > median else Decision.CONTINUE

    def on_end(self, trial: Trial, loss: float | None) -> Decision:
        self._curves.pop(trial.id, None)
        return Decision.CONTINUE

    def _rung_after(self, step: int) -> int:
        # Rungs thin out to 64 for each doubling, so a flood of reports costs little memory.
        gap = 1 << max(step.bit_length() - _EVERY_STEP_UNTIL_BITS, 0)
        return max((step // gap + 1) * gap, self.grace_period)
