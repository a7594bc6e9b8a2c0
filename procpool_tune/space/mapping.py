"""Finds the point of a space that corresponds to a config. This is the inverse of `Space.config`.

There are three ways, which differ in what they do with a value that the space cannot give. `locate`
raises, since the user asked for that very config. `changed` keeps the value in the point's `given`,
since PBT may take a value out of its range. `MappedConfig` takes the nearest value and counts the
mismatch, since the config comes from an earlier sweep whose space may have been different.
"""

import contextlib
import functools
import math
import numbers
from collections.abc import Hashable, Mapping
from typing import Any

from .describe import refuse_undrawn
from .dimensions import Range
from .space import Choice, Computed, Group, Node, Number, Params, Point, Space, walk
from .values import Label, encode, has_label, label, unwrap_scalar

_NEAR_FRACTION = 0.25
"""How far outside a range a value may lie and still be mapped to the range's nearer end.

It is a fraction of the range's length.
"""


def locate(space: Space, config: object, where: str) -> Point:
    """Returns the point with the values that a whole or partial config sets.

    Raises ValueError if the space cannot give the config. `where` names the config in the message.
    """
    refuse_undrawn(config, where, ValueError)
    point = Point({}, {})
    _match(space, space.root, config, where, point, exact=False)
    return point


def changed(space: Space, point: Point, changes: Mapping[Any, object]) -> Point:
    """Returns a copy of `point` with some entries of its config replaced.

    `changes` is nested as the config is. A new value need not be one that the space can give.
    """
    refuse_undrawn(changes, "config", ValueError)
    result = Point(dict(point.params), dict(point.given))

    def replace(node: Node, value: object, where: str) -> None:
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
            # This raises KeyError if the value leaves one of the entry's dimensions unset.
            node.build(found.params, found.given, space.objects)
            result.params.update(found.params)
            result.given.update(found.given)
            return
        result.given[node.name] = value

    replace(space.root, changes, "config")
    return result


def _child(node: Group, key: object, where: str) -> Node:
    if key not in node.items:
        known = ", ".join(map(repr, node.items))
        raise ValueError(f"{where} has the key {key!r}, which the space lacks; it has {known}")
    return node.items[key]


def _match(space: Space, node: Node, value: object, where: str, point: Point, exact: bool) -> None:
    """Adds to `point` the values that make `node` give `value`, or raises ValueError.

    With `exact`, a group must have all of its keys, and a constant must have the same type.
    """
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
        point.params[node.name] = _checked_number(node, value, where)
    elif isinstance(node, Computed):
        point.given[node.name] = value
    elif not _equals_constant(constant := node.build({}, {}, space.objects), value, exact):
        raise ValueError(f"{where} is {label(value)}, but the space fixes it at {label(constant)}")


def _match_option(space: Space, node: Choice, value: object, where: str, point: Point) -> None:
    problems = []
    # Exact matches are tried first, since 1 == True, and a partial dict may fit several options.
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


def _checked_number(node: Number, value: object, where: str) -> float:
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


def _equals_constant(constant: object, value: object, exact: bool) -> bool:
    if exact and type(constant) is not type(value):
        return False
    if isinstance(constant, list | tuple) and isinstance(value, list | tuple):
        constant, value = list(constant), list(value)
    try:
        return constant is value or bool(constant == value)
    except Exception:
        return False


class MappedConfig:
    """A config from another space, mapped onto this space as closely as possible.

    `point` has a value for each dimension that could be mapped, and lacks the others. The config
    must have labels in place of objects, as one read from a journal does, since the space's objects
    are compared by their labels.
    """

    def __init__(self, node: Node, value: object) -> None:
        self.point = Point({}, {})
        self.flaws = 0
        """The number of mismatches. If it is 0, the space could have given this very config."""
        self._map(node, value)

    @property
    def params(self) -> Params:
        return self.point.params

    def _map(self, node: Node, value: object) -> None:
        if isinstance(node, Group):
            self._map_items(node, value)
        elif isinstance(node, Choice):
            self._map_option(node, value)
        elif isinstance(node, Number):
            self._map_number(node, value)
        elif isinstance(node, Computed):
            self.point.given[node.name] = value
            self.flaws += has_label(encode(value)) or node.inputs is not None
        else:
            self.flaws += not _is_same_value(node.build({}, {}, ()), value)

    def _map_items(self, node: Group, value: object) -> None:
        items: Mapping[object, object] = {}
        if node.kind == "dict" and isinstance(value, Mapping):
            items = value
        elif node.kind != "dict" and isinstance(value, list | tuple):
            items = dict(enumerate(value))
        else:
            self.flaws += 1
        self.flaws += len(items.keys() ^ node.items.keys())
        for key in filter(items.__contains__, node.items):
            self._map(node.items[key], items[key])

    def _map_option(self, node: Choice, value: object) -> None:
        """Maps a value onto the option with the fewest mismatches, unless that is ambiguous."""
        fixed, varying = _options_by_value(node)
        indices = sorted([*fixed.get(_key(value), ()), *varying])
        candidates = {index: MappedConfig(node.options[index], value) for index in indices}
        if not candidates:
            self.flaws += 1
            return
        index, nearest = min(candidates.items(), key=lambda item: item[1].flaws)
        ties = sum(candidate.flaws == nearest.flaws for candidate in candidates.values())
        # Any of several perfect matches will do, unless they match by a label: two different
        # lambdas have the same label.
        is_unambiguous = ties == 1 or not (nearest.flaws or has_label(encode(value)))
        if is_unambiguous and (nearest.params or not nearest.flaws):
            self.params.update({node.name: index, **nearest.params})
            self.point.given.update(nearest.point.given)
            self.flaws += nearest.flaws
        else:
            self.flaws += 1

    def _map_number(self, node: Number, value: Any) -> None:
        dimension = node.dimension
        is_number = type(value) in (int, float) and abs(value) < 1e300
        if not is_number or (dimension.log and value <= 0):
            self.flaws += 1
            return
        nearest = dimension.nearest(value)
        self.flaws += nearest != value
        if not isinstance(dimension, Range) or _is_near(dimension, value):
            self.params[node.name] = nearest


@functools.lru_cache(maxsize=256)
def _options_by_value(node: Choice) -> tuple[dict[Hashable, list[int]], list[int]]:
    """Returns the indices of the options that are fixed, by their values, and those of the others.

    Trying every option for every config would be quadratic in the size of a grid.
    """
    fixed: dict[Hashable, list[int]] = {}
    varying = []
    for index, option in enumerate(node.options):
        if any(isinstance(part, Number | Choice | Computed) for part in walk(option)):
            varying.append(index)
        else:
            fixed.setdefault(_key(option.build({}, {}, ())), []).append(index)
    return fixed, varying


def _key(value: object) -> Hashable:
    """Returns a key that is equal for any two values that could be the same."""
    if isinstance(value, Mapping):
        return frozenset((key, _key(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    return value if isinstance(value, int | float | str) and value == value else repr(value)


def _is_near(dimension: Range, value: float) -> bool:
    ends = dimension.low, value, dimension.high
    low, middle, high = map(math.log, ends) if dimension.log else ends
    return max(low - middle, middle - high) <= _NEAR_FRACTION * (high - low)


def _is_same_value(constant: object, value: object) -> bool:
    """Returns whether two values are the same.

    1 is the same as 1.0, but not as True. A label is never the same as an ordinary string.
    """
    is_alike = all(isinstance(constant, kind) == isinstance(value, kind) for kind in (bool, Label))
    return is_alike and bool(constant == value or repr(constant) == repr(value))
