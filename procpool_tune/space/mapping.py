"""Places a config from another space in this one, as far as it will go.

Finds the point of a space that a whole or partial config stands for.
"""

import contextlib
import math
import numbers
from collections.abc import Mapping
from typing import Any

from .describe import refuse_undrawn
from .dimensions import Range
from .space import Choice, Computed, Group, Node, Number, Params, Point, Space
from .values import Label, encode, has_label, label, unwrap_scalar

_NEAR = 0.25
"""How far outside a range a value still tells of its end, in lengths of the range."""


def locate(space: Space, config: Any, where: str) -> Point:
    """The parameters that `config` fixes. Raises ValueError if the space cannot give it."""
    refuse_undrawn(config, where, ValueError)
    point = Point({}, {})
    _match(space, space.root, config, where, point, exact=False)
    return point


def changed(space: Space, point: Point, changes: Mapping[Any, Any]) -> Point:
    """`point` with some entries of its config replaced, by any values at all."""
    refuse_undrawn(changes, "config", ValueError)
    result = Point(dict(point.params), dict(point.given))

    def replace(node: Node, value: Any, where: str) -> None:
        while isinstance(node, Choice) and isinstance(value, Mapping):
            node = node.options[result.params[node.name]]
        if isinstance(node, Group) and isinstance(value, Mapping):
            for key, item in value.items():
                replace(_child(node, key, where), item, f"{where}[{key!r}]")
            return
        result.given.pop(node.name, None)
        found = Point({}, {})
        with contextlib.suppress(ValueError, KeyError):
            _match(space, node, value, where, found, exact=False)
            node.build(found.params, found.given, space.objects)
            result.params.update(found.params)
            result.given.update(found.given)
            return
        result.given[node.name] = value

    replace(space.root, changes, "config")
    return result


def _child(node: Group, key: Any, where: str) -> Node:
    if key not in node.items:
        known = ", ".join(map(repr, node.items))
        raise ValueError(f"{where} has the key {key!r}, which the space lacks; it has {known}")
    return node.items[key]


def _match(space: Space, node: Node, value: Any, where: str, point: Point, exact: bool) -> None:
    value = unwrap_scalar(value)
    if isinstance(node, Group):
        if node.kind == "dict" and isinstance(value, Mapping):
            pairs = list(value.items())
        elif node.kind != "dict" and isinstance(value, list | tuple):
            pairs = list(enumerate(value))
        else:
            raise ValueError(f"{where} must be a {node.kind}, not {label(value)}")
        if exact and len(pairs) != len(node.items):
            raise ValueError(f"{where} is not whole")
        for key, item in pairs:
            _match(space, _child(node, key, where), item, f"{where}[{key!r}]", point, exact)
    elif isinstance(node, Choice):
        _match_option(space, node, value, where, point)
    elif isinstance(node, Number):
        point.params[node.name] = _number(node, value, where)
    elif isinstance(node, Computed):
        point.given[node.name] = value
    elif not _same(constant := node.build({}, {}, space.objects), value, exact):
        raise ValueError(f"{where} is {label(value)}, but the space fixes it at {label(constant)}")


def _match_option(space: Space, node: Choice, value: Any, where: str, point: Point) -> None:
    problems = []
    # An exact pass first, since 1 == True, and a partial dict may fit several options.
    for exact in (True, False):
        for index, option in enumerate(node.options):
            found = Point({node.name: index}, {})
            try:
                _match(space, option, value, where, found, exact)
            except ValueError as error:
                if not exact and isinstance(option, Group | Number):
                    problems.append(f" Option {index}: {error}.")
                continue
            point.params.update(found.params)
            point.given.update(found.given)
            return
    raise ValueError(
        f"{where} is {label(value)}, which is none of its {len(node.options)} options; "
        f"give the value, not its index.{''.join(problems[:5])}"
    )


def _number(node: Number, value: Any, where: str) -> float:
    dimension = node.dimension
    if not isinstance(value, numbers.Real) or isinstance(value, bool) or not math.isfinite(value):
        raise ValueError(f"{where} must be a finite number, not {label(value)}")
    number = float(value)
    if isinstance(dimension, Range) and not dimension.low <= number <= dimension.high:
        raise ValueError(
            f"{where} is {value}, outside {dimension.low} to {dimension.high}; widen the space"
        )
    if type(dimension.step) is not int:
        return number
    if not number.is_integer():
        raise ValueError(f"{where} must be a whole number, not {value}")
    return math.floor(value)


def _same(constant: Any, value: Any, exact: bool) -> bool:
    if exact and type(constant) is not type(value):
        return False
    if isinstance(constant, list | tuple) and isinstance(value, list | tuple):
        constant, value = list(constant), list(value)
    try:
        return constant is value or bool(constant == value)
    except Exception:
        return False


class MappedConfig:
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
            self.flaws += not _is_same_value(node.build({}, {}, ()), value)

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
        fits = [MappedConfig(option, value) for option in node.options]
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


def _is_same_value(ours: Any, theirs: Any) -> bool:
    """1 is 1.0, but not True."""
    is_alike = all(isinstance(ours, kind) == isinstance(theirs, kind) for kind in (bool, Label))
    return is_alike and bool(ours == theirs or repr(ours) == repr(theirs))
