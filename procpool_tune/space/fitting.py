"""Places a config from another space in this one, as far as it will go."""

import math
from collections.abc import Mapping
from typing import Any

from .dimensions import Range
from .nodes import Choice, Computed, Group, Node, Number, Params
from .space import Point
from .values import Label, encode, has_label

_NEAR = 0.25
"""How far outside a range a value still tells of its end, in lengths of the range."""


class Fit:
    """Give it a space with labels for objects, as the config has."""

    def __init__(self, node: Node, value: Any) -> None:
        self.point = Point({}, {})
        self.flaws = 0
        """With none, the space could have given this very config."""
        self._take(node, value)

    @property
    def params(self) -> Params:
        return self.point.params

    def _take(self, node: Node, value: Any) -> None:
        if isinstance(node, Group):
            self._take_items(node, value)
        elif isinstance(node, Choice):
            self._take_option(node, value)
        elif isinstance(node, Number):
            self._take_number(node, value)
        elif isinstance(node, Computed):
            self.point.given[node.name] = value
            self.flaws += has_label(encode(value)) or node.inputs is not None
        else:
            self.flaws += not _same(node.build({}, {}, ()), value)

    def _take_items(self, node: Group, value: Any) -> None:
        items: Mapping[Any, Any] = {}
        if isinstance(value, Mapping if node.kind == "dict" else list | tuple):
            items = value if node.kind == "dict" else dict(enumerate(value))  # type: ignore[assignment]
        else:
            self.flaws += 1
        self.flaws += len(items.keys() ^ node.items.keys())
        for key in filter(items.__contains__, node.items):
            self._take(node.items[key], items[key])

    def _take_option(self, node: Choice, value: Any) -> None:
        fits = [Fit(option, value) for option in node.options]
        index = min(range(len(fits)), key=lambda n: fits[n].flaws)
        nearest = fits[index]
        rivals = sum(fit.flaws == nearest.flaws for fit in fits)
        # Two lambdas have the same label.
        is_clear = rivals == 1 or not (nearest.flaws or has_label(encode(value)))
        if is_clear and (nearest.params or not nearest.flaws):
            self.params.update({node.name: index, **nearest.params})
            self.point.given.update(nearest.point.given)
            self.flaws += nearest.flaws
        else:
            self.flaws += 1

    def _take_number(self, node: Number, value: Any) -> None:
        dimension = node.dimension
        is_number = type(value) in (int, float) and abs(value) < 1e300
        if not is_number or (dimension.log and value <= 0):
            self.flaws += 1
            return
        nearest = dimension.nearest(value)
        self.flaws += nearest != value
        if not isinstance(dimension, Range) or _is_near(dimension, value):
            self.params[node.name] = nearest


def _is_near(dimension: Range, value: float) -> bool:
    ends = dimension.low, value, dimension.high
    low, middle, high = map(math.log, ends) if dimension.log else ends
    return max(low - middle, middle - high) <= _NEAR * (high - low)


def _same(ours: Any, theirs: Any) -> bool:
    """1 is 1.0, but not True."""
    is_alike = all(isinstance(ours, kind) == isinstance(theirs, kind) for kind in (bool, Label))
    return is_alike and bool(ours == theirs or repr(ours) == repr(theirs))
