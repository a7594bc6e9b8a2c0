"""How many trials fit in a GPU's memory, going by what trials have taken."""

import functools
import itertools
import random
from collections import Counter
from typing import NamedTuple

_REMEMBERED = 200
_HEADROOM = 0.04
_DRAWS = 500
_WORST_ODDS = 0.35
_COST_OF_RUNNING_OUT = 0.5
"""In trials' lengths, for each slot: the GPU is drained, and then runs one trial alone."""
_RESOLUTION = 500


class Fit(NamedTuple):
    """Apart, so that a small change in the figures costs no worker."""

    worth_having: int
    most: int
    safe: int
    """The most that are not expected ever to run out."""


class Footprints:
    def __init__(self) -> None:
        self._peaks: dict[int, int] = {}

    def note(self, trial_id: int, size: int) -> None:
        self._peaks[trial_id] = max(self._peaks.get(trial_id, 0), size)
        if len(self._peaks) > _REMEMBERED:
            del self._peaks[next(iter(self._peaks))]

    def fit(self, room: int, slots: int) -> Fit:
        if not self._peaks or room <= 0:
            return Fit(1, 1, 1)
        shares = sorted(-(-size * _RESOLUTION // room) for size in self._peaks.values())
        return _fit(tuple(shares), slots)


@functools.lru_cache(maxsize=32)
def _fit(shares: tuple[int, ...], slots: int) -> Fit:
    """By the odds, since a rare large trial should not keep small ones from sharing."""
    dice, limit = random.Random(0), (1 - _HEADROOM) * _RESOLUTION
    fitted = Counter(
        sum(total <= limit for total in itertools.accumulate(dice.choices(shares, k=slots)))
        for _ in range(_DRAWS)
    )
    rates, overflows = {1: 1.0}, fitted[0]
    for count in range(2, slots + 1):
        overflows += fitted[count - 1]
        if (odds := overflows / _DRAWS) <= _WORST_ODDS:
            rates[count] = count / (1 + _COST_OF_RUNNING_OUT * count * odds)
    best = max(rates.values())
    return Fit(
        worth_having=min(count for count, rate in rates.items() if rate >= 0.95 * best),
        most=max(count for count, rate in rates.items() if rate >= 0.9 * best),
        safe=min(fitted),
    )
