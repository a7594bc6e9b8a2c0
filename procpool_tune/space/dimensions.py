"""The dimensions of a space, which are the axes that a searcher moves along.

Each dimension maps a position between 0 and 1 onto its values, in such a way that a uniformly drawn
position gives the distribution that the user asked for. A searcher can therefore work in the unit
cube, whatever the distributions are.
"""

import bisect
import itertools
import math
from typing import NamedTuple

from ..public import public

_BELOW_ONE = 1 - 2**-53


def multiple(count: int, step: float) -> float:
    """Returns `count * step` without floating-point noise, so that 3 * 0.1 gives 0.3."""
    return count * step if type(step) is int else float(f"{count * step:.15g}")


@public
class Range(NamedTuple):
    """A hyperparameter that is a number between two bounds, as a `Searcher` sees it.

    Attributes:
        low: The smallest value.
        high: The upper bound. It is one of the values only if there is a `step`.
        log: Whether the scale is logarithmic. The default is False.
        step: If this is set, the values are its multiples. They are integers if it is an `int`. The
            default is None, for a continuous range.

    Examples:
        ```python
        width = pt.Range(32, 128, step=32)
        assert (width.size, width.at(0.0), width.at(1.0)) == (4, 32, 128)
        assert (width.position(64), width.nearest(70)) == (0.375, 64)
        ```
    """

    low: float
    high: float
    log: bool = False
    step: float | None = None

    @property
    def size(self) -> int | None:
        """The number of values, or None if the range is continuous."""
        if self.step is None:
            return 1 if self.low == self.high else None
        return round((self.high - self.low) / self.step) + 1

    def at(self, position: float) -> float:
        """Return the value at a position.

        Args:
            position: A number from 0, for the lowest value, to 1, for the highest.
        """
        low, high = self._edges()
        value = low * (1 - position) + high * position
        if self.log:
            value = math.exp(value)
        if self.step is None:
            return max(self.low, min(value, math.nextafter(self.high, -math.inf)))
        return self.nearest(value)

    def position(self, value: float) -> float:
        """Return a value's position, from 0 to 1. This is the inverse of `at`.

        Args:
            value: A number. One outside the range counts as the nearer bound.
        """
        low, high = self._edges()
        if low == high:
            return 0.5
        value = min(max(value, self.low), self.high)
        return ((math.log(value) if self.log else value) - low) / (high - low)

    def nearest(self, value: float) -> float:
        """Return the allowed value that is closest to a number.

        Args:
            value: Any number.
        """
        if self.step is not None:
            value = multiple(round(value / self.step), self.step)
        return min(max(value, self.low), self.high)

    def _edges(self) -> tuple[float, float]:
        # Half a step at each end gives the end values as much room as the others.
        margin = self.step / 2 if self.step else 0
        low, high = self.low - margin, self.high + margin
        return (math.log(low), math.log(high)) if self.log else (low, high)


class Rounded(Range):
    """A range whose values are drawn from a continuous range and then rounded to `step`.

    hyperopt and Ray Tune draw in this way. It makes the two end values less likely than the others,
    whereas a plain `Range` gives them an equal share.
    """

    drawn: Range
    """The continuous range that a value is drawn from, before it is rounded."""

    def at(self, position: float) -> float:
        return self.nearest(self.drawn.at(position))

    def position(self, value: float) -> float:
        """Returns the middle of the interval of positions that give this value."""
        half = (self.step or 0) / 2
        return (self.drawn.position(value - half) + self.drawn.position(value + half)) / 2


@public
class Normal(NamedTuple):
    """A hyperparameter that is normally distributed, as a `Searcher` sees it.

    Attributes:
        mean: The distribution's mean.
        sd: Its standard deviation.
        log: Whether it is the value's logarithm that has this distribution. The default is False.
        step: If this is set, each value is rounded to a multiple of it. The default is None.

    Examples:
        ```python
        shift = pt.Normal(mean=1.0, sd=2.0, step=0.5)
        assert (shift.at(0.5), shift.position(1.0), shift.nearest(1.4)) == (1.0, 0.5, 1.5)
        ```
    """

    mean: float
    sd: float
    log: bool = False
    step: float | None = None

    @property
    def size(self) -> None:
        """Always None, because there is no limit to the number of values."""
        return None

    def at(self, position: float) -> float:
        """Return the value at a position.

        Args:
            position: A quantile from 0 to 1, so that 0.5 gives the median.
        """
        from statistics import NormalDist

        value = NormalDist(self.mean, self.sd).inv_cdf(min(max(position, 2**-53), _BELOW_ONE))
        return self.nearest(math.exp(value) if self.log else value)

    def position(self, value: float) -> float:
        """Return a value's position, from 0 to 1. This is the inverse of `at`.

        Args:
            value: Any number.
        """
        if self.log:
            value = math.log(value) if value > 0 else -math.inf
        return math.erfc((self.mean - value) / (self.sd * math.sqrt(2))) / 2

    def nearest(self, value: float) -> float:
        """Return the allowed value that is closest to a number.

        Args:
            value: Any number.
        """
        return value if self.step is None else multiple(round(value / self.step), self.step)


@public
class Options(NamedTuple):
    """A hyperparameter that is a choice, as a `Searcher` sees it. Its value is an option's index.

    Attributes:
        size: The number of options.
        weights: How likely each option is, relative to the others. The default is None, which makes
            them equally likely.

    Examples:
        ```python
        activation = pt.Options(size=3)
        assert [activation.at(position) for position in (0.0, 0.5, 1.0)] == [0, 1, 2]
        ```
    """

    size: int
    weights: tuple[float, ...] | None = None

    def at(self, position: float) -> int:
        """Return the index of the option at a position.

        Args:
            position: A number from 0, for the first option, to 1, for the last.
        """
        position = min(position, _BELOW_ONE)
        if self.weights is None:
            return int(position * self.size)
        edges = list(itertools.accumulate(self.weights))
        return bisect.bisect_right(edges, position * edges[-1])


Dimension = Range | Normal | Options
