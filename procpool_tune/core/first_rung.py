"""Notices when a scheduler's first rung tells nothing about how trials end.

Most trials are stopped at the first rung. If the value there comes from an evaluation before any
training, as in nanoGPT, then they are stopped at random, and the sweep's winner means little.

Only the trials that pass the rung show what follows it. They are the best there, so their values
are alike, and their order says less than that of all trials would. A low correlation among them is
therefore not enough by itself. Either it must be low beyond doubt, or the values at the rung must
also differ little beside what training later gains. `python -m benchmarks.claims` measures how
often the conclusion is wrong.
"""

import itertools
import math
import statistics

from ..model.objective import Objective
from ..model.status import SUCCEEDED
from ..model.trial_state import TrialState

_MOST_TRIALS = 100
_LATER = 4
"""A trial's value at the rung is compared with that after this many times as much training."""
_FEWEST_PASSED, _FEWEST_STOPPED = 5, 3
_SMALL_SPREAD = 0.17
"""The values at the rung hardly differ if their middle half spans this share of the later gain."""
_LOW_CORRELATION, _STANDARD_ERRORS = 0.1, 2.5


class FirstRung:
    """Compares the values that a sweep's first trials have at one rung with their later ones."""

    def __init__(self, rung: float, objective: Objective) -> None:
        self._rung = rung
        self._objective = objective
        self._at_rung: dict[int, tuple[float, float]] = {}
        """Each trial's progress and loss when it was first judged."""
        self._later: dict[int, float] = {}
        self._gains: list[float] = []
        """How far the loss fell after the rung, in each trial that trained to its end."""
        self._stopped = 0

    def reported(self, trial: TrialState) -> None:
        progress, loss = trial.progress, self._loss(trial)
        if progress.value == progress.previous or loss is None or trial.confirms is not None:
            return
        if trial.id in self._at_rung:
            if progress.value >= _LATER * self._at_rung[trial.id][0]:
                self._later.setdefault(trial.id, loss)
        elif progress.previous < self._rung <= progress.value and len(self._at_rung) < _MOST_TRIALS:
            self._at_rung[trial.id] = progress.value, loss

    def finished(self, trial: TrialState) -> bool:
        """Take note of a trial's end, and return whether the rung is now seen to tell nothing."""
        if trial.id not in self._at_rung or trial.status not in SUCCEEDED:
            return False
        progress, first = self._at_rung[trial.id]
        if trial.progress.value == progress:
            self._stopped += trial.cut_short
        elif not trial.cut_short and (last := self._loss(trial)) is not None:
            self._later.setdefault(trial.id, last)
            self._gains.append(first - last)
        return self._tells_nothing()

    def _loss(self, trial: TrialState) -> float | None:
        losses = self._objective.losses(trial.metrics)
        return losses[0] if losses else None

    def _tells_nothing(self) -> bool:
        pairs = [(self._at_rung[id][1], later) for id, later in self._later.items()]
        if len(pairs) < _FEWEST_PASSED or self._stopped < _FEWEST_STOPPED or not self._gains:
            return False
        correlation, count = _kendall_tau(pairs), len(pairs)
        error = math.sqrt(2 * (2 * count + 5) / (9 * count * (count - 1)))
        # Ties also give a correlation of 0, and here they are no evidence of a wrong order.
        is_varied = len(set(pairs)) > count / 2
        if is_varied and correlation + _STANDARD_ERRORS * error < _LOW_CORRELATION:
            return True
        low, _, high = statistics.quantiles(loss for _, loss in self._at_rung.values())
        return correlation <= 0 and high - low < _SMALL_SPREAD * statistics.median(self._gains)


def _kendall_tau(pairs: list[tuple[float, float]]) -> float:
    """Return how often two pairs have the same order in both of their values, from -1 to 1."""
    products = [(a[0] - b[0]) * (a[1] - b[1]) for a, b in itertools.combinations(pairs, 2)]
    return sum((product > 0) - (product < 0) for product in products) / len(products)
