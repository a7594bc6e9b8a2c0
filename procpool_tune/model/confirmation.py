"""The `confirm` option, and what its runs with new seeds show about a sweep's leading trials."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..public import public
from .checks import whole


@public
class Confirm:
    """After the search, trains its `top` trials in full with `seeds` new seeds each.

    `best` is then the one with the best mean.
    """

    def __init__(self, top: int = 3, seeds: int = 5) -> None:
        self.top = whole("Confirm's top", top, 1)
        self.seeds = whole("Confirm's seeds", seeds, 2)
        if self.top * self.seeds > 10_000:
            raise ValueError("Confirm's top times its seeds must be at most 10,000")

    def __repr__(self) -> str:
        return f"Confirm(top={self.top}, seeds={self.seeds})"


class Confirmation(NamedTuple):
    """The results of a leading trial's runs with new seeds.

    The trial's own result is left out. It was chosen for being the best, so it is partly luck.
    """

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
    """Return whether two means differ, by a two-sided t-test at 5%."""
    freedom = max(len(a.values) + len(b.values) - 2, 1)
    # Within 1% of Student's quantile from 2 degrees of freedom on.
    quantile = 1.96 + 2.37 / freedom + 2.8 / freedom**2 + 3.6 / freedom**3
    return abs(a.mean - b.mean) > quantile * math.hypot(a.standard_error, b.standard_error)
