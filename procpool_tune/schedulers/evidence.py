"""Measures whether the order of trials at a rung predicts their order later on.

The best evidence comes from trials that passed a rung without being judged. The trials that win at
a rung are alike, and so understate what it tells. They count only until the rung is proven.
"""

import bisect
import math
import statistics
from collections.abc import Sequence
from enum import IntEnum

from ..model.pareto import Losses

_FEWEST_TRIALS, _MOST_TRIALS = 4, 60
_LEAST_CORRELATION = 0.3
_STANDARD_ERRORS = 1.0
"""How far above 0 a correlation must be, before it is believed."""
_STANDARD_ERRORS_FOR_A_FIRST_VALUE = 2.3
"""A trial's first value may come before any training, so it needs more evidence."""
_CONCLUSIVE_TRIALS, _CONCLUSIVE_STANDARD_ERRORS = 8, 3.0


class Trust(IntEnum):
    """How far the evidence supports a rung."""

    NONE = 0
    """No trial is judged there."""
    PLAUSIBLE = 1
    """Trials may be paused there, since a pause can be undone."""
    PROVEN = 2
    """Trials may be stopped there."""


class Evidence:
    """The losses that the latest trials had at one rung, and at one later point."""

    def __init__(self) -> None:
        self._pairs: dict[int, tuple[Sequence[Losses], Losses]] = {}
        self._correlation = 0.0

    def add(self, trial_id: int, recent: Sequence[Losses], later: Losses) -> None:
        """Add a trial's last few losses up to the rung, oldest first, and its later loss.

        Four trials often agree by chance at one step, but seldom at several. So the correlation is
        the mean over those steps. With several objectives, the least predictable one counts.
        """
        self._pairs[trial_id] = recent, later
        if len(self._pairs) > _MOST_TRIALS:
            del self._pairs[next(iter(self._pairs))]
        pairs = self._pairs.values()
        steps = range(-min(len(earlier) for earlier, _ in pairs), 0)
        self._correlation = min(
            statistics.fmean(
                _rank_correlation([a[step][n] for a, _ in pairs], [b[n] for _, b in pairs])
                for step in steps
            )
            for n in range(len(later))
        )

    def trust(self, is_first_value: bool) -> Trust:
        """Return how far the rung is trusted. A trial's first value has no benefit of the doubt."""
        if len(self._pairs) > 1 and self._correlation < _LEAST_CORRELATION:
            return Trust.NONE
        if len(self._pairs) < _FEWEST_TRIALS or self._standard_errors < _STANDARD_ERRORS:
            return Trust.NONE if is_first_value else Trust.PLAUSIBLE
        if is_first_value and self._standard_errors < _STANDARD_ERRORS_FOR_A_FIRST_VALUE:
            return Trust.PLAUSIBLE
        return Trust.PROVEN

    @property
    def is_conclusive(self) -> bool:
        """Whether the rung predicts so clearly that more evidence is not worth its cost."""
        return (
            len(self._pairs) >= _CONCLUSIVE_TRIALS
            and self._standard_errors > _CONCLUSIVE_STANDARD_ERRORS
        )

    @property
    def _standard_errors(self) -> float:
        # Between unrelated orders of n items, the correlation has a variance of 1 / (n - 1).
        return self._correlation * math.sqrt(len(self._pairs) - 1)


def _rank_correlation(first: Sequence[float], second: Sequence[float]) -> float:
    """Return Spearman's correlation, or 0 if either side is constant."""
    try:
        return statistics.correlation(_ranks(first), _ranks(second))
    except statistics.StatisticsError:
        return 0.0


def _ranks(values: Sequence[float]) -> list[float]:
    """Return each value's rank. Equal values share the mean of theirs."""
    ordered = sorted(values)
    return [(bisect.bisect_left(ordered, v) + bisect.bisect_right(ordered, v)) / 2 for v in values]
