"""The `confirm` option, and what its runs with new seeds show about a sweep's leading trials."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..public import public
from .checks import whole

REPEATS_TO_TELL = 3
"""If this many runs with new seeds exactly repeat a value, the seeds are taken to have no effect.
One or two may be a coincidence, with a metric such as accuracy that has few possible values."""
_FALSE_WIN_CHANCE = 0.05


@public
class Confirm:
    """After the search, trains its `top` trials in full with `seeds` new seeds each.

    Every leader gets the same seeds, and `best` is then the one with the best mean. If the first
    runs show that seeds change nothing, the rest are not made.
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


def is_ahead(leads: Sequence[float], leaders: int) -> bool:
    """Return whether a trial's lead over another is more than chance would give.

    `leads` has the difference between the two for each seed. Pairing the runs removes whatever a
    seed does to both, such as an easy split of the data. This is a one-sided t-test. Any of the
    leaders could have come first by luck, so they share its level of 5% (Bonferroni's correction).
    """
    from scipy.special import stdtr

    _, mean, error = Confirmation.of(leads)
    if len(leads) < 2 or not mean > 0:
        return False
    return error == 0 or bool(stdtr(len(leads) - 1, -mean / error) < _FALSE_WIN_CHANCE / leaders)
