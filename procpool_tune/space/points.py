"""Finds the point of a space that a whole or partial config stands for."""

import contextlib
import math
import numbers
from collections.abc import Mapping
from typing import Any

from .dimensions import Range
from .nodes import Choice, Computed, Group, Node, Number
from .space import Point, Space
from .undrawn import refuse_undrawn
from .values import label, unwrap_scalar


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
