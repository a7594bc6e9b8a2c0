"""The median stopping rule (Golovin et al., 2017).

The rule compares a trial's best loss so far with the other trials' running averages at the same
step. A best is better than an average, so the rule favours the trial, and one noisy report cannot
stop it. That makes it gentler than ASHA: it saves less, and stops fewer slow starters.
"""

import math

from ..model import checks
from ..model.pareto import Losses
from ..model.trial import Trial, progress_of
from ..public import public
from .base import Decision, Scheduler, SweepView
from .rungs import Standings, next_report_to_judge, rung_reached

_EVERY_STEP_UNTIL_BITS = 7
"""Every step is a rung until its number needs more than this many bits."""


@public
class MedianStopping(Scheduler):
    """A scheduler that stops a trial when it falls behind the median of the other trials.

    It compares the trial's best value so far with the other trials' averages up to the same step.
    That favours the trial, so this scheduler is gentler than `ASHA`. It saves less time, and stops
    fewer slow starters. It needs no checkpoints. `scheduler="median"` uses its defaults.

    With several objectives, trials are ranked by Pareto dominance.

    Args:
        grace_period: How far a trial trains before it can be stopped, measured in `Trial.progress`.
        min_samples: How many other trials must have reached a step before a trial is compared with
            them there.

    Raises:
        ValueError: An argument is below 1.

    Examples:
        ```python
        def train(config):
            for epoch in range(1, 10):
                pt.report(loss=config["x"] + 1 / epoch)

        scheduler = pt.MedianStopping(grace_period=3)
        pt.run(train, {"x": pt.uniform(0, 1)}, metric="loss", num_samples=8, scheduler=scheduler)
        ```
    """

    def __init__(self, *, grace_period: int = 1, min_samples: int = 3) -> None:
        self.grace_period = checks.whole("grace_period", grace_period, 1)
        self.min_samples = checks.whole("min_samples", min_samples, 1)

    def setup(self, sweep: SweepView) -> None:
        self._standings = Standings(sweep)
        self._curves: dict[int, tuple[Losses, Losses, int]] = {}
        """Each running trial's best losses, their means, and how many went into those."""

    def next_decision(self, trial: Trial) -> float:
        return next_report_to_judge(trial, self._rung_after)

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if not (losses := self._standings.losses(trial, loss)):
            return Decision.CONTINUE
        if progress_of(trial).evaluations <= 1:
            # A retry that starts from the beginning also starts a new curve.
            self._curves.pop(trial.id, None)
        best, means, count = self._curves.get(trial.id, (losses, (0.0,) * len(losses), 0))
        if losses[0] < math.inf:
            best, count = tuple(map(min, best, losses)), count + 1
            means = tuple(m + x / count - m / count for m, x in zip(means, losses, strict=True))
            self._curves[trial.id] = best, means, count
        if (rung := rung_reached(trial, self._rung_after)) is None:
            return Decision.CONTINUE
        if losses[0] == math.inf:
            return Decision.STOP
        peers = self._standings.at(rung, trial)
        lags = peers.lags(trial.id, best, 0.5, self.min_samples)
        peers.enter(trial.id, means)
        return Decision.STOP if lags else Decision.CONTINUE

    def on_end(self, trial: Trial, loss: float | None) -> Decision:
        self._curves.pop(trial.id, None)
        return Decision.CONTINUE

    def _rung_after(self, progress: float) -> int:
        step = math.floor(progress)
        # Rungs thin out to 64 for each doubling, so a flood of reports costs little memory.
        gap = 1 << max(step.bit_length() - _EVERY_STEP_UNTIL_BITS, 0)
        return max((step // gap + 1) * gap, self.grace_period)
