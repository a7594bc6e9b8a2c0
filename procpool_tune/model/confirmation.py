"""Training a sweep's leaders again, with new seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..public import public
from . import options


@public
class Confirm:
    """After the search, trains its `top` trials in full with `seeds` new seeds each.

    `best` is then the one with the best mean.
    """

    def __init__(self, top: int = 3, seeds: int = 5) -> None:
        self.top = options.whole("Confirm's top", top, 1)
        self.seeds = options.whole("Confirm's seeds", seeds, 2)
        if self.top * self.seeds > 10_000:
            raise ValueError("Confirm's top times its seeds must be at most 10,000")

    def __repr__(self) -> str:
        return f"Confirm(top={self.top}, seeds={self.seeds})"


class Confirmation(NamedTuple):
    """What a leader's further runs gave. Its first is left out, since that was picked for luck."""

    values: list[float]
    mean: float
    standard_error: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Confirmation":
        count = len(values)
        mean = sum(value / count for value in values) if count else math.nan
        spread = math.hypot(*(value - mean for value in values))
        error = spread / math.sqrt(count * (count - 1)) if count > 1 else math.nan
        return cls(list(values), mean, error)


def differ(a: Confirmation, b: Confirmation) -> bool:
    """By a two-sided t-test at 5%."""
    freedom = max(len(a.values) + len(b.values) - 2, 1)
    # Within 1% of Student's quantile from 2 degrees of freedom on.
    quantile = 1.96 + 2.37 / freedom + 2.8 / freedom**2 + 3.6 / freedom**3
    return abs(a.mean - b.mean) > quantile * math.hypot(a.standard_error, b.standard_error)
