"""Numbers a sweep's trials: each draw, crossed with the grid, with the given points first.

Random numbers that depend on their address alone, so that a resumed sweep draws the same.
"""

import bisect
import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..space.dimensions import Dimension
from ..space.mapping import locate
from ..space.space import Choice, Node, Params, Point, Space, walk

_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15

_LARGEST_GRID_WITH_POINTS = 100_000
_OPEN = Point({}, {})


def mix(seed: int, index: int) -> int:
    """Output number `index` of the SplitMix64 generator that starts at `seed`."""
    bits = (seed + (index + 1) * _GOLDEN) & _MASK
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & _MASK
    return bits ^ (bits >> 31)


def trial_seed(sweep_seed: int, trial_id: int) -> int:
    """31 bits, which every library accepts. An odd stride keeps a sweep's seeds distinct."""
    return (mix(sweep_seed, -1) + trial_id * 0x9E3779B1) % 2**31


class RandomDraws:
    """Random search. Draw number `index` is the same whatever was drawn before it."""

    def __init__(self, space: Space, seed: int) -> None:
        self._space = space
        self._streams = {name: mix(seed, number) for number, name in enumerate(space.dimensions)}

    def draw(self, index: int, fixed: Mapping[str, Any]) -> Params:
        def pick(name: str, dimension: Dimension) -> float:
            return dimension.at((mix(self._streams[name], index) >> 11) / 2**53)

        return self._space.draw(pick, fixed)


class Plan:
    """Says, from a trial's place alone, which draw it belongs to and what is settled for it."""

    def __init__(
        self, space: Space, num_samples: int | None, points: Any = None, independent: bool = False
    ) -> None:
        """`independent` gives each config of the grid a draw of its own."""
        self._independent = independent
        self._given_points = points
        for node in walk(space.root):
            if isinstance(node, Choice) and not node.is_grid and any(map(_is_grid, walk(node))):
                raise ValueError(
                    f"space: {node.name!r} has a grid_search inside a choice, so its size is not "
                    "known; make the outer one a grid_search too"
                )
        if isinstance(points, Mapping | str) or not isinstance(points, Sequence | None):
            raise TypeError("points_to_evaluate must be a list of configs, such as [{'lr': 0.1}]")
        self._cells = _Cells(space.root)
        self.points = [
            locate(space, config, f"points_to_evaluate[{index}]")
            for index, config in enumerate(points or ())
        ]
        self.cells = self._cells.size
        if self.points and self.cells > _LARGEST_GRID_WITH_POINTS:
            raise ValueError(
                f"points_to_evaluate needs a grid of at most {_LARGEST_GRID_WITH_POINTS:,} configs"
            )
        self._grid = space.grid
        self._first = [
            (draw, Point({**variant, **point.params}, point.given))
            for draw, point in enumerate(self.points)
            for variant in map(self._variant, range(self.cells))
            if all(point.params.get(name, index) == index for name, index in variant.items())
        ]
        self.num_samples = num_samples

    @property
    def total(self) -> float:
        if self.num_samples is None:
            return math.inf
        return len(self._first) + max(self.num_samples - len(self.points), 0) * self.cells

    def of_length(self, num_samples: int | None) -> "Plan":
        plan = copy.copy(self)
        plan.num_samples = num_samples
        return plan

    def for_space(self, space: Space) -> "Plan":
        return Plan(space, self.num_samples, self._given_points, self._independent)

    def sample(self, place: int) -> int:
        """Which of `num_samples` it belongs to."""
        if place < len(self._first):
            return self._first[place][0]
        return len(self.points) + (place - len(self._first)) // self.cells

    def settled(self, place: int) -> tuple[int, Point]:
        """A negative place is outside the plan, and is a draw of its own."""
        if place < 0:
            return place, _OPEN
        if place < len(self._first):
            draw, point = self._first[place]
        else:
            draw, variant = divmod(place - len(self._first), self.cells)
            draw += len(self.points)
            point = Point(self._variant(variant), {}) if self._grid else _OPEN
        return place if self._independent else draw, point

    def _variant(self, index: int) -> Params:
        params: Params = {}
        self._cells.choose(index, params)
        return params


def _is_grid(node: Node) -> bool:
    return isinstance(node, Choice) and node.is_grid


class _Cells:
    """The part of the grid that is under one node."""

    def __init__(self, node: Node) -> None:
        self._name = node.name
        self._is_grid = _is_grid(node)
        self._parts = [_Cells(child) for child in node.children()]
        if self._is_grid:
            self._starts = [0, *itertools.accumulate(part.size for part in self._parts)]
        else:
            self._parts = [part for part in self._parts if part._is_grid or part._parts]
        self.size: int = self._starts[-1] if self._is_grid else math.prod(self._sizes())

    def _sizes(self) -> Iterator[int]:
        return (part.size for part in self._parts)

    def choose(self, index: int, params: Params) -> None:
        if self._is_grid:
            params[self._name] = option = bisect.bisect_right(self._starts, index) - 1
            return self._parts[option].choose(index - self._starts[option], params)
        # The last key varies fastest, as in nested loops.
        for part in reversed(self._parts):
            index, own = divmod(index, part.size)
            part.choose(own, params)
