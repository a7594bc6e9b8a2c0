"""Encodes a space's configs as rows of numbers, which is what a Gaussian process can model.

A row has one column for each dimension. An ordered column holds a position from 0 to 1: numbers are
ordered, and so is a choice among three or more numbers, such as batch sizes. Any other choice holds
its option's index, and the kernel only asks whether two indices are equal.

Many rows can stand for one config, since positions round to a step and inactive dimensions do not
matter. The model must not take those for different places, or it would expect to learn something
from a repeat. `as_modelled` maps them all to one row.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...space.dimensions import Options
from ...space.space import Choice, Constant, Node, Number, Params, Space, walk

Array = NDArray[Any]
"""An array of floats, of indices or of booleans."""

_MOST_SNAPPED = 200
"""An ordered dimension with more values than this is modelled as continuous."""
_INACTIVE_POSITION, _INACTIVE_INDEX = 0.5, -1.0


class _Column:
    """Converts between one dimension's params and its numbers in a row."""

    def __init__(self, node: Number | Choice) -> None:
        self.dimension = dimension = node.dimension
        self._order = _order_by_value(node) if isinstance(node, Choice) else None
        self.is_ordered = isinstance(node, Number) or self._order is not None
        self._allowed: Array | None = None
        if self.is_ordered and (size := dimension.size) and size <= _MOST_SNAPPED:
            values = {self.value(position) for position in np.linspace(0, 1, 8 * size)}
            self._allowed = np.sort([self.number(value) for value in values])

    def number(self, value: float) -> float:
        if not isinstance(self.dimension, Options):
            return self.dimension.position(value)
        if self._order:
            return (self._order.index(int(value)) + 0.5) / len(self._order)
        return float(value)

    def value(self, number: float) -> float:
        if not isinstance(self.dimension, Options):
            return self.dimension.at(float(number))
        if self._order:
            return self._order[min(int(number * len(self._order)), len(self._order) - 1)]
        return int(number)

    def at(self, positions: Array) -> Array:
        """Turn uniform positions into numbers that follow the dimension's own distribution."""
        if self.is_ordered:
            return positions
        assert isinstance(self.dimension, Options)
        edges = np.cumsum(self.dimension.weights or np.ones(self.dimension.size))
        return np.asarray(np.searchsorted(edges[:-1], positions * edges[-1], side="right"))

    def snap(self, numbers: Array) -> Array:
        """Move each number to the nearest one that stands exactly for a value of the dimension."""
        if (allowed := self._allowed) is None:
            return numbers
        return allowed[np.searchsorted((allowed[1:] + allowed[:-1]) / 2, numbers)]


class SpaceEncoder:
    """Converts between a space's params and rows of numbers."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._columns = {
            node.name: _Column(node)
            for node in walk(space.root)
            if isinstance(node, Number | Choice)
        }
        self.index = {name: index for index, name in enumerate(self._columns)}
        self.is_ordered = np.array([c.is_ordered for c in self._columns.values()], dtype=bool)
        self.width = len(self._columns)

    def row(self, params: Mapping[str, float]) -> Array:
        """Encode params, with NaN for each dimension that they lack."""
        columns = self._columns.items()
        return np.array([c.number(params[n]) if n in params else np.nan for n, c in columns])

    def params(self, row: Array, fixed: Mapping[str, float]) -> Params:
        """Decode a row into the params of its active dimensions. `fixed` overrides the row."""
        return self._space.draw(lambda n, _: self._columns[n].value(row[self.index[n]]), fixed)

    def at(self, positions: Array) -> Array:
        """Turn uniform positions into rows that follow the distribution that the user asked for."""
        columns = zip(self._columns.values(), positions.T, strict=True)
        return np.column_stack([column.at(own) for column, own in columns]).astype(float)

    def as_modelled(self, rows: Array) -> Array:
        """Return the rows in canonical form, in which those for the same config are equal."""
        columns = zip(self._columns.values(), rows.T, strict=True)
        rows = np.column_stack([column.snap(own) for column, own in columns])
        if not self._space.conditional:
            return rows
        active = np.zeros(rows.shape, dtype=bool)
        self._mark_active(self._space.root, rows, np.ones(len(rows), dtype=bool), active)
        return self.filled(np.where(active, rows, np.nan))

    def filled(self, rows: Array) -> Array:
        """Return the rows with each NaN replaced by the number that stands for "inactive"."""
        inactive = np.where(self.is_ordered, _INACTIVE_POSITION, _INACTIVE_INDEX)
        return np.where(np.isnan(rows), inactive, rows)

    def _mark_active(self, node: Node, rows: Array, reached: Array, active: Array) -> None:
        """Mark in `active` the dimensions under `node` that each row's choices lead to."""
        if isinstance(node, Number | Choice):
            active[:, self.index[node.name]] |= reached
        for index, child in enumerate(node.children()):
            if not isinstance(node, Choice):
                self._mark_active(child, rows, reached, active)
            elif not isinstance(child, Constant):
                self._mark_active(
                    child, rows, reached & (rows[:, self.index[node.name]] == index), active
                )


def _order_by_value(choice: Choice) -> list[int] | None:
    """Return the options' indices in order of value, for a choice among numbers. Else None."""
    if len(choice.options) < 3 or not all(isinstance(o, Constant) for o in choice.options):
        return None
    values = [option.build({}, {}, ()) for option in choice.options]
    weights = choice.dimension.weights
    if not all(type(value) in (int, float) for value in values) or (weights and not all(weights)):
        return None
    return sorted(range(len(values)), key=values.__getitem__)
