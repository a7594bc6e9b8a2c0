"""The plan, which says from a trial's index alone what is fixed for it and what is drawn.

A sweep runs `num_samples` samples, and each sample runs once for every cell of the grid, a cell
being one combination of the `grid_search` values. The `points_to_evaluate` are the first samples.
Apart from those, nothing is listed in advance, since a plan may be huge or endless: an index is
turned into its sample and its cell by arithmetic.

The random numbers are counter-based for the same reason. Each depends only on the seed, the
dimension and the draw's number, and not on what was drawn before. So a resumed sweep draws the same
configs without any stored generator state.
"""

import bisect
import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from ..space.dimensions import Dimension
from ..space.mapping import locate
from ..space.space import Choice, Node, Params, Point, Space, walk

_MASK = 2**64 - 1
_GOLDEN_RATIO = 0x9E3779B97F4A7C15

_LARGEST_GRID_WITH_POINTS = 100_000
_NOTHING_FIXED = Point({}, {})


def mix(seed: int, index: int) -> int:
    """Return output number `index` of the SplitMix64 generator that starts at `seed`."""
    bits = (seed + (index + 1) * _GOLDEN_RATIO) & _MASK
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & _MASK
    return bits ^ (bits >> 31)


def trial_seed(sweep_seed: int, trial_id: int) -> int:
    """Return a trial's seed. It has 31 bits, which every library accepts.

    The multiplier is odd, which keeps the seeds of one sweep distinct.
    """
    return (mix(sweep_seed, -1) + trial_id * 0x9E3779B1) % 2**31


class RandomDraws:
    """Draws params at random. Draw number `index` is the same whatever was drawn before it."""

    def __init__(self, space: Space, seed: int) -> None:
        self._space = space
        self._streams = {name: mix(seed, number) for number, name in enumerate(space.dimensions)}

    def draw(self, index: int, fixed: Mapping[str, float]) -> Params:
        def pick(name: str, dimension: Dimension) -> float:
            return dimension.at((mix(self._streams[name], index) >> 11) / 2**53)

        return self._space.draw(pick, fixed)


class Plan:
    """Lays out a sweep's trials: the given points, and then each sample crossed with the grid."""

    def __init__(
        self,
        space: Space,
        num_samples: int | None,
        points: object = None,
        independent: bool = False,
    ) -> None:
        """Check the grid and the points. With `independent`, each cell gets a draw of its own."""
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
        """The number of cells in the grid, which is 1 if there is no `grid_search`."""
        if self.points and self.cells > _LARGEST_GRID_WITH_POINTS:
            raise ValueError(
                f"points_to_evaluate needs a grid of at most {_LARGEST_GRID_WITH_POINTS:,} configs"
            )
        self._grid = space.grid
        self._first = [
            (draw, Point({**cell, **point.params}, point.given))
            for draw, point in enumerate(self.points)
            for cell in map(self._cell_params, range(self.cells))
            if all(point.params.get(name, index) == index for name, index in cell.items())
        ]
        """The plan's first entries: each given point, in every cell that agrees with it."""
        self.num_samples = num_samples

    @property
    def total(self) -> float:
        """The number of trials in the plan, which is infinite without `num_samples`."""
        if self.num_samples is None:
            return math.inf
        return len(self._first) + max(self.num_samples - len(self.points), 0) * self.cells

    def of_length(self, num_samples: int | None) -> "Plan":
        plan = copy.copy(self)
        plan.num_samples = num_samples
        return plan

    def for_space(self, space: Space) -> "Plan":
        return Plan(space, self.num_samples, self._given_points, self._independent)

    def sample(self, plan_index: int) -> int:
        """Return the number of the sample that a plan index belongs to."""
        if plan_index < len(self._first):
            return self._first[plan_index][0]
        return len(self.points) + (plan_index - len(self._first)) // self.cells

    def settled(self, plan_index: int) -> tuple[int, Point]:
        """Return the number of the draw for a plan index, and the part of its point that is fixed.

        A negative index is outside the plan. It is a draw of its own, with nothing fixed.
        """
        if plan_index < 0:
            return plan_index, _NOTHING_FIXED
        if plan_index < len(self._first):
            draw, point = self._first[plan_index]
        else:
            draw, cell = divmod(plan_index - len(self._first), self.cells)
            draw += len(self.points)
            point = Point(self._cell_params(cell), {}) if self._grid else _NOTHING_FIXED
        return plan_index if self._independent else draw, point

    def _cell_params(self, index: int) -> Params:
        params: Params = {}
        self._cells.choose(index, params)
        return params


def _is_grid(node: Node) -> bool:
    return isinstance(node, Choice) and node.is_grid


class _Cells:
    """The part of the grid that is under one node of the space.

    The options of a `grid_search` are alternatives, so their sizes add up. The children of any
    other node are crossed, so their sizes multiply.
    """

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
        """Put into `params` the options that make up cell number `index`."""
        if self._is_grid:
            params[self._name] = option = bisect.bisect_right(self._starts, index) - 1
            return self._parts[option].choose(index - self._starts[option], params)
        # The last key varies fastest, as in nested loops.
        for part in reversed(self._parts):
            index, own = divmod(index, part.size)
            part.choose(own, params)
