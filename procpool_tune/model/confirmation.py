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
    """For `confirm`: trains the best trials again with new seeds, to check the winner.

    After the search, each of the `top` trials is trained in full with the same `seeds` new seeds.
    `Results.best` is then the one with the best mean. If the first runs show that the seed changes
    nothing, the rest are skipped. It needs a single objective, and cannot be used with `PBT`.

    Args:
        top: How many of the best trials to train again.
        seeds: How many new seeds each of them gets. It must be at least 2.

    Raises:
        ValueError: A number is too small, or `top` times `seeds` is over 10,000.

    Examples:
        ```python
        import random

        def train(config):
            return config["x"] ** 2 + random.gauss(0, 0.1)

        confirm = pt.Confirm(top=2, seeds=3)
        results = pt.run(train, {"x": pt.uniform(-1, 1)}, num_samples=8, confirm=confirm)
        print(results.best.confirmation.mean)
        ```
    """

    def __init__(self, top: int = 3, seeds: int = 5) -> None:
        self.top = whole("Confirm's top", top, 1)
        self.seeds = whole("Confirm's seeds", seeds, 2)
        if self.top * self.seeds > 10_000:
            raise ValueError(
                f"{self!r} would add {self.top * self.seeds:,} trials, and may add at most 10,000; "
                "lower top or seeds"
            )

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
