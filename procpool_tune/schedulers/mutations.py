"""How PBT changes a config."""

import functools
import math
import operator
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..space.describe import Describer
from ..space.dimensions import Normal, Range
from ..space.distributions import Distribution
from ..space.nodes import Choice, Group, Node, Number
from ..space.space import Space
from ..space.undrawn import refuse_undrawn
from ..space.values import unwrap_scalar

_Path = tuple[Any, ...]


class Mutations:
    def __init__(self, given: Mapping[Any, Any] | None, space: Space) -> None:
        if not isinstance(given, Mapping | None):
            raise TypeError(f"mutations must be a dict, nested as the config is, not {given!r}")
        found = _continuous(space.root, ()) if given is None else _given(given, space.root, ())
        self.entries: dict[_Path, Any] = dict(found)
        """For each path of keys: a dimension, a list of values or a function."""

    def apply(
        self,
        config: Any,
        dice: random.Random,
        resample_probability: float,
        factors: Sequence[float],
    ) -> dict[Any, Any]:
        """Change `config`, and return the changed part of it."""
        changes: dict[Any, Any] = {}
        for (*outer, key), source in self.entries.items():
            section = functools.reduce(operator.getitem, outer, config)
            if dice.random() < resample_probability:
                section[key] = _drawn(source, dice)
            else:
                section[key] = _nudged(section[key], source, dice, dice.choice(factors))
            changed = functools.reduce(lambda part, name: part.setdefault(name, {}), outer, changes)
            changed[key] = section[key]
        return changes


def _drawn(source: Any, dice: random.Random) -> Any:
    if isinstance(source, Range | Normal):
        return source.at(dice.random())
    return dice.choice(source) if isinstance(source, list) else unwrap_scalar(source())


def _nudged(value: Any, source: Any, dice: random.Random, factor: float) -> Any:
    if isinstance(source, list) and value in source:
        index, way = source.index(value), dice.choice([-1, 1])
        neighbours = (n for n in (index + way, index - way) if 0 <= n < len(source))
        return source[next(neighbours, index)]
    if isinstance(source, list) or type(value) not in (int, float):
        return _drawn(source, dice)
    is_dimension = isinstance(source, Range | Normal)
    nearest = source.nearest if is_dimension else round if type(value) is int else float
    step = source.step if is_dimension else 1 if type(value) is int else None
    if step is not None:
        change = math.copysign(step, (factor - 1) * (value or 1))
    else:
        # No factor moves a zero.
        scale = value or (source.at(0.6) - source.at(0.4) if is_dimension else 0)
        change = (factor - 1) * scale
    # A small number rounds back to itself, and one at a bound can only go the other way.
    moves = (nearest(value * factor), nearest(value + change), nearest(value - change))
    if step == 1 and not is_dimension:
        # Nothing says that zero is allowed.
        moves = tuple(move for move in moves if move)  # type: ignore[assignment]
    return value if factor == 1 else next((move for move in moves if move != value), value)


def _continuous(node: Node, path: _Path) -> Iterator[tuple[_Path, Any]]:
    # Counts and choices often set a model's shape, which a checkpoint has to keep.
    if isinstance(node, Number) and node.dimension.step is None:
        yield path, node.dimension
    elif isinstance(node, Group) and node.kind == "dict":
        for key, child in node.items.items():
            yield from _continuous(child, (*path, key))


def _given(entry: Any, node: Node, path: _Path) -> Iterator[tuple[_Path, Any]]:
    where = "mutations" + "".join(f"[{key!r}]" for key in path)
    if isinstance(entry, Mapping):
        for key, inner in entry.items():
            if not (isinstance(node, Group) and node.kind == "dict" and key in node.items):
                raise ValueError(
                    f"{where} has the key {key!r}, which the space lacks; add it there"
                )
            yield from _given(inner, node.items[key], (*path, key))
    elif isinstance(entry, Distribution):
        describer = Describer()
        space = Space(describer.describe(entry, where), describer.objects, describer.functions)
        own = space.root
        if isinstance(own, Number):
            yield path, own.dimension
        elif isinstance(own, Choice) and len(space.dimensions) == 1 and not space.functions:
            yield path, [option.build({}, {}, space.objects) for option in own.options]
        else:
            raise ValueError(f"{where} must be a range of numbers or a choice among constants")
    elif isinstance(entry, list | tuple) and entry:
        refuse_undrawn(entry, where)
        yield path, list(entry)
    elif callable(entry):
        yield path, entry
    else:
        raise TypeError(f"{where} must be a distribution, a list or a function, not {entry!r}")
