"""The Pareto front of a growing set of points, at about log n for each."""

from collections.abc import Iterator
from operator import le

Losses = tuple[float, ...]
_LEAF_SIZE = 16


class ParetoFront:
    """Trials that were cut short are on it only while there is no other."""

    def __init__(self) -> None:
        self._ids: dict[Losses, list[int]] = {}
        self._root: _Box | None = None
        self._is_cut_short = True

    def __len__(self) -> int:
        return sum(map(len, self._ids.values()))

    def __iter__(self) -> Iterator[tuple[int, Losses, bool]]:
        """What `add` was given for each member, by the first objective."""
        for losses in sorted(self._ids):
            yield from ((id, losses, self._is_cut_short) for id in sorted(self._ids[losses]))

    def add(self, trial_id: int, losses: Losses, cut_short: bool) -> list[int]:
        """Returns the trials that this puts off the front, which may be itself."""
        if cut_short and not self._is_cut_short:
            return [trial_id]
        beaten = []
        if self._is_cut_short and not cut_short:
            beaten = [id for id, _, _ in self]
            self._ids, self._root, self._is_cut_short = {}, None, False
        if self._root is None:
            self._root = _Box([losses])
        elif losses not in self._ids:
            if self._root.has_one_below(losses):
                return [trial_id]
            for point in self._root.take_those_above(losses):
                beaten += self._ids.pop(point)
            self._root.insert(losses)
        self._ids.setdefault(losses, []).append(trial_id)
        return beaten


class _Box:
    """A k-d tree. A part is built anew once it has gained as many points as it began with."""

    def __init__(self, points: list[Losses]) -> None:
        self._build(points)

    def _build(self, points: list[Losses]) -> None:
        columns = list(zip(*points, strict=True))
        self._low, self._high = tuple(map(min, columns)), tuple(map(max, columns))
        self._room = max(len(points), _LEAF_SIZE)
        self._points, self._halves = points, []
        if len(points) > _LEAF_SIZE:
            self._axis = axis = max(range(len(columns)), key=lambda n: len(set(columns[n])))
            points.sort(key=lambda point: point[axis])
            middle = len(points) // 2
            self._split = points[middle][axis]
            self._points, self._halves = [], [_Box(points[:middle]), _Box(points[middle:])]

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

    def has_one_below(self, point: Losses) -> bool:
        return all(map(le, self._low, point)) and (
            any(all(map(le, other, point)) for other in self._points)
            or any(half.has_one_below(point) for half in self._halves)
        )

    def take_those_above(self, point: Losses) -> list[Losses]:
        if not all(map(le, point, self._high)):
            return []
        taken = [other for other in self._points if all(map(le, point, other))]
        if taken:
            self._points = [other for other in self._points if other not in taken]
        for half in self._halves:
            taken += half.take_those_above(point)
        return taken
