"""Keeps the Pareto front of a growing set of trials.

One trial dominates another if it is at least as good on every objective, and better on one. The
front is the trials that nothing dominates. It can hold most of a sweep, so comparing each new trial
with every member would be quadratic. The members are kept in a k-d tree instead, whose bounding
boxes let a search skip most of them, and a new trial costs about log n.
"""

from collections.abc import Iterator
from operator import le

Losses = tuple[float, ...]
"""A trial's loss for each objective."""
_LEAF_SIZE = 16


class ParetoFront:
    """The trials that no other dominates.

    A trial that was cut short is a member only until a trial that ran in full is added.
    """

    def __init__(self) -> None:
        self._ids: dict[Losses, list[int]] = {}
        self._root: _KdTree | None = None
        self._is_cut_short = True
        """Whether every trial so far was cut short."""

    def __len__(self) -> int:
        return sum(map(len, self._ids.values()))

    def __iter__(self) -> Iterator[tuple[int, Losses, bool]]:
        """Yield the arguments that `add` got for each member, in order of the first objective."""
        for losses in sorted(self._ids):
            yield from ((id, losses, self._is_cut_short) for id in sorted(self._ids[losses]))

    def add(self, trial_id: int, losses: Losses, cut_short: bool) -> list[int]:
        """Add a trial, and return those that this puts off the front, which may be itself."""
        if cut_short and not self._is_cut_short:
            return [trial_id]
        dominated = []
        if self._is_cut_short and not cut_short:
            dominated = [id for id, _, _ in self]
            self._ids, self._root, self._is_cut_short = {}, None, False
        if self._root is None:
            self._root = _KdTree([losses])
        elif losses not in self._ids:
            if self._root.dominates(losses):
                return [trial_id]
            for point in self._root.remove_dominated_by(losses):
                dominated += self._ids.pop(point)
            self._root.insert(losses)
        self._ids.setdefault(losses, []).append(trial_id)
        return dominated


class _KdTree:
    """A k-d tree of points, each node with a bounding box.

    To stay balanced, a node is rebuilt once it has gained as many points as it was built with.
    """

    def __init__(self, points: list[Losses]) -> None:
        self._build(points)

    def _build(self, points: list[Losses]) -> None:
        columns = list(zip(*points, strict=True))
        self._low, self._high = tuple(map(min, columns)), tuple(map(max, columns))
        self._room = max(len(points), _LEAF_SIZE)
        """How many more points may be inserted before this node is rebuilt."""
        self._points, self._halves = points, []
        if len(points) > _LEAF_SIZE:
            self._axis = axis = max(range(len(columns)), key=lambda n: len(set(columns[n])))
            points.sort(key=lambda point: point[axis])
            middle = len(points) // 2
            self._split = points[middle][axis]
            self._points, self._halves = [], [_KdTree(points[:middle]), _KdTree(points[middle:])]

    def _all(self) -> list[Losses]:
        return [*self._points, *(point for half in self._halves for point in half._all())]

    def insert(self, point: Losses) -> None:
        self._room -= 1
        if self._room < 0:
            return self._build([*self._all(), point])
        self._low = tuple(map(min, self._low, point))
        self._high = tuple(map(max, self._high, point))
        if self._halves:
            self._halves[point[self._axis] >= self._split].insert(point)
        else:
            self._points.append(point)

    def dominates(self, point: Losses) -> bool:
        return all(map(le, self._low, point)) and (
            any(all(map(le, other, point)) for other in self._points)
            or any(half.dominates(point) for half in self._halves)
        )

    def remove_dominated_by(self, point: Losses) -> list[Losses]:
        if not all(map(le, point, self._high)):
            return []
        taken = [other for other in self._points if all(map(le, point, other))]
        if taken:
            self._points = [other for other in self._points if other not in taken]
        for half in self._halves:
            taken += half.remove_dominated_by(point)
        return taken
