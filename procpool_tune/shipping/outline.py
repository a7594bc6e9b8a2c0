"""Describes the user's modules as plain data, so that two processes can compare theirs."""

import argparse
import functools
import gc
import itertools
import pathlib
import sys
import types
from collections.abc import Collection
from typing import Any, NamedTuple

from ..slot.isolation import unseeded
from ..slot.state import places
from ..slot.state.measures import checksum, code_checksum, insides
from ..slot.state.places import ATOMS, Place, Step
from ..system.modules import is_own_file, is_users

_DEEPEST = 30
MOST_NODES = 2_000
"""How many parts of one global are compared one by one. The rest are compared in whole pieces."""
_LONGEST_PATH = 4_096


class Leaf(NamedTuple):
    kind: str
    checksum: int | None
    """None for a file, a lock or the like. Two of those count as equal."""
    text: str | None = None
    """The value as text, if it could be a scratch path or a part of one."""
    unseeded: tuple[bool, ...] = ()
    """For each random generator inside it, whether its seed came from the operating system."""


class Branch(NamedTuple):
    kind: str
    code: int | None
    parts: dict[Step, "Node"]


class Alias(NamedTuple):
    """The same object as at an earlier place."""

    place: Place


Node = Leaf | Branch | Alias
Outline = dict[str, Branch]
"""By module."""


def outline(modules: list[str], left_out: Collection[Place]) -> Outline:
    seen: dict[int, tuple[Place, Any]] = {}
    nodes_left = 0
    unseeded.find_among(gc.get_objects())

    def node(place: Place, value: Any) -> Node:
        nonlocal nodes_left
        nodes_left = MOST_NODES if len(place.steps) == 1 else nodes_left - 1
        if type(value) not in ATOMS:
            if id(value) in seen:
                return Alias(seen[id(value)][0])
            seen[id(value)] = place, value
        is_code = issubclass(type(value), type | types.FunctionType)
        if (nodes_left > 0 or is_code) and is_branch(place, value):
            return branch(place, value)
        flags = () if is_code else tuple(map(unseeded.is_unseeded, generators_inside(value)))
        return Leaf(kind_of(value), checksum(value), text_of(value), flags)

    def branch(place: Place, value: Any) -> Branch:
        found = parts_of(place, value, left_out)
        nodes = {step: node(place.then(step), part) for step, part in found.items()}
        return Branch(kind_of(value), code_of(value), nodes)

    return {name: branch(Place(name), sys.modules[name]) for name in modules}


def parts_of(place: Place, value: Any, left_out: Collection[Place]) -> dict[Step, Any]:
    found = places.parts(value)
    if place.steps:
        return found
    return {step: part for step, part in found.items() if place.then(step) not in left_out}


def node_at(found: Outline, place: Place) -> Node | None:
    node: Node | None = found.get(place.module)
    for step in place.steps:
        node = node.parts.get(step) if isinstance(node, Branch) else None
    return node


def is_same(value: Any, node: Node) -> bool:
    """Whether the node is a leaf that describes an equal value."""
    return (
        isinstance(node, Leaf) and kind_of(value) == node.kind and checksum(value) == node.checksum
    )


def text_of(value: Any) -> str | None:
    kind = type(value)
    if kind.__module__ == "tempfile":
        value = vars(value).get("name") if hasattr(value, "__dict__") else None
    elif kind is tuple and len(value) == 2 and type(value[0]) is int:
        # This is what `tempfile.mkstemp` returns.
        value = value[1]
    elif issubclass(kind, pathlib.PurePath) or (kind is int and 0 < value < 2**32):
        value = str(value)
    return value if type(value) is str and len(value) <= _LONGEST_PATH else None


def generators_inside(value: Any) -> list[Any]:
    if type(value) in ATOMS:
        return []
    return unseeded.generators_in(itertools.islice(insides(value), MOST_NODES))


def is_branch(place: Place, value: Any) -> bool:
    """Whether its parts are compared, and can be changed, one by one."""
    kind = type(value)
    if kind in ATOMS or len(place.steps) > _DEEPEST:
        return False
    if kind is types.FunctionType:
        return is_own_file(value.__code__.co_filename)
    if issubclass(kind, type):
        return places.is_users_class(value)
    is_open = issubclass(kind, dict | list | argparse.Namespace | types.SimpleNamespace)
    if not ((is_open or is_users(kind.__module__)) and places.is_plain(value)):
        return False
    return not issubclass(kind, dict) or all(map(_is_simple_key, dict.keys(value)))


def kind_of(value: Any) -> str:
    if type(value) is types.FunctionType:
        return f"function {value.__globals__.get('__name__')} {value.__code__.co_qualname}"
    if issubclass(type(value), type):
        return f"class {value.__module__} {value.__qualname__}"
    if type(value) is functools.partial:
        return f"partial {kind_of(value.func)}"
    return f"{type(value).__module__} {type(value).__qualname__}"


def code_of(value: Any) -> int | None:
    return code_checksum(value.__code__) if type(value) is types.FunctionType else None


def _is_simple_key(key: Any) -> bool:
    return type(key) in ATOMS or (type(key) is tuple and all(map(_is_simple_key, key)))
