"""Numbers a sweep's trials: each draw, crossed with the grid, with the given points first."""

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..space.nodes import Choice, Node, Params, walk
from ..space.points import locate
from ..space.space import Point, Space

_LARGEST_GRID_WITH_POINTS = 100_000
_OPEN = Point({}, {})


class Plan:
    """Says, from a trial's id alone, which draw it belongs to and what is settled for it."""

    def __init__(
        self, space: Space, num_samples: int | None, points: Any = None, independent: bool = False
    ) -> None:
        """`independent` gives each config of the grid a draw of its own."""
        self._independent = independent
        self._arguments = num_samples, points, independent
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
        self._grid_size = self._cells.size
        if self.points and self._grid_size > _LARGEST_GRID_WITH_POINTS:
            raise ValueError(
                f"points_to_evaluate needs a grid of at most {_LARGEST_GRID_WITH_POINTS:,} configs"
            )
        self._grid = space.grid
        self._first = [
            (draw, Point({**variant, **point.params}, point.given))
            for draw, point in enumerate(self.points)
            for variant in map(self._variant, range(self._grid_size))
            if all(point.params.get(name, index) == index for name, index in variant.items())
        ]
        self.total: float = math.inf
        if num_samples is not None:
            self.total = len(self._first) + max(num_samples - len(self.points), 0) * self._grid_size

    def for_space(self, space: Space) -> "Plan":
        return Plan(space, *self._arguments)

    def settled(self, trial_id: int) -> tuple[int, Point]:
        if trial_id < len(self._first):
            draw, point = self._first[trial_id]
        else:
            draw, variant = divmod(trial_id - len(self._first), self._grid_size)
            draw += len(self.points)
            point = Point(self._variant(variant), {}) if self._grid else _OPEN
        return trial_id if self._independent else draw, point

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
