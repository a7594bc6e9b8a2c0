"""Describes the user's modules as plain data, so that two processes can compare theirs."""

import argparse
import functools
import sys
import types
from collections.abc import Collection
from typing import Any, NamedTuple

from ..slot.state import places
from ..slot.state.measures import checksum, code_checksum
from ..slot.state.places import ATOMS, Place, Step
from ..system.modules import is_own_file, is_users

_DEEPEST = 30


class Leaf(NamedTuple):
    kind: str
    checksum: int | None
    """None for a file, a lock or the like. Two of those count as equal."""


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

    def node(place: Place, value: Any) -> Node:
        if type(value) not in ATOMS:
            if id(value) in seen:
                return Alias(seen[id(value)][0])
            seen[id(value)] = place, value
        return branch(place, value) if is_branch(place, value) else leaf(value)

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


def leaf(value: Any) -> Leaf:
    return Leaf(kind_of(value), checksum(value))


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
