"""Compares the user's modules, as the caller has them, with a new import of them.

The two are in different processes, so the new import describes its modules as an `Outline`: a tree
of plain data, with a `Branch` for each container, instance, class or function, and a `Leaf` with a
checksum for anything else. `ModuleDiff` walks the caller's modules beside that tree, and gives two
results. Its edits turn a new import into the caller's modules. And each of the caller's objects
that it matched has a path, by which a pickle can refer to a worker's own object instead of copying
it.

The walk is bounded for each global, since modules may hold large nested data.
"""

import argparse
import enum
import functools
import gc
import inspect
import itertools
import sys
import types
from collections.abc import Collection
from importlib.machinery import SourceFileLoader
from typing import Any, NamedTuple

from ...system.modules import is_own_file, is_users
from .. import introspection, seeding
from ..introspection import (
    ATOMS,
    ITEM,
    Absent,
    Edit,
    ObjectPath,
    Step,
    checksum,
    code_checksum,
    holds_a_resource,
    is_larger,
    path_by_name,
    walk_referents,
)
from ..scratch import path_text

CACHED = type(functools.cache(print))
"""The type of a function that `functools.cache` or `lru_cache` has wrapped."""
_LARGEST_BYTES = 256 * 1024

_DEEPEST = 30
MOST_NODES = 2_000
"""How many parts of one global are compared one by one. The rest are compared in whole pieces."""

_DEEPEST_IN_A_LEAF = 4


def cached_value(function: Any) -> tuple[object, ...]:
    """Returns, in a tuple, the settings that a function such as `@cache def get_settings()` holds.

    The tuple is empty for any other function or result: each worker computes its own data, and its
    own values such as a device's name.
    """
    if type(function) is not CACHED or not is_users(function.__module__):
        return ()
    code = getattr(function.__wrapped__, "__code__", None)
    if code is None or function.cache_info().currsize != 1 or _takes_arguments(code):
        return ()
    value = function()
    is_plain = isinstance(value, dict | argparse.Namespace | types.SimpleNamespace)
    is_settings = is_plain or is_users(type(value).__module__)
    is_light = is_settings and not is_larger(value, _LARGEST_BYTES) and not holds_a_resource(value)
    return (value,) if is_light else ()


def _takes_arguments(code: types.CodeType) -> bool:
    starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return bool(code.co_argcount or code.co_kwonlyargcount or starred)


class Leaf(NamedTuple):
    """Describes a value that is compared as a whole."""

    kind: str
    checksum: int | None
    """This is None for a file, a lock or the like. Two of those count as equal."""
    text: str | None = None
    """The value as text, if it could be a scratch path or a part of one."""
    unseeded: tuple[bool, ...] = ()
    """For each random generator inside it, whether its seed came from the operating system."""


class Branch(NamedTuple):
    """Describes an object whose parts are compared, and can be edited, one by one."""

    kind: str
    code: int | None
    """For a function, the checksum of its code."""
    parts: dict[Step, "Node"]


class Alias(NamedTuple):
    """Describes an object that the outline already has at an earlier path."""

    path: ObjectPath


Node = Leaf | Branch | Alias
Outline = dict[str, Branch]
"""Describes each of the user's modules, by its name."""


def outline(modules: list[str], left_out: Collection[ObjectPath]) -> Outline:
    """Describes these modules as they are in this process, without the globals in `left_out`."""
    seen: dict[int, tuple[ObjectPath, object]] = {}
    nodes_left = 0
    seeding.find_among(gc.get_objects())

    def node(path: ObjectPath, value: object) -> Node:
        nonlocal nodes_left
        nodes_left = MOST_NODES if len(path.steps) == 1 else nodes_left - 1
        if type(value) not in ATOMS:
            if id(value) in seen:
                return Alias(seen[id(value)][0])
            seen[id(value)] = path, value
        is_code = issubclass(type(value), type | types.FunctionType)
        if (nodes_left > 0 or is_code) and is_branch(path, value):
            return branch(path, value)
        flags = () if is_code else tuple(map(seeding.is_unseeded, generators_inside(value)))
        return Leaf(kind_of(value), checksum(value), path_text(value), flags)

    def branch(path: ObjectPath, value: object) -> Branch:
        found = parts_of(path, value, left_out)
        nodes = {step: node(path.then(step), part) for step, part in found.items()}
        return Branch(kind_of(value), code_of(value), nodes)

    return {name: branch(ObjectPath(name), sys.modules[name]) for name in modules}


def parts_of(
    path: ObjectPath, value: object, left_out: Collection[ObjectPath]
) -> dict[Step, object]:
    found = introspection.children(value)
    if path.steps:
        return found
    return {step: part for step, part in found.items() if path.then(step) not in left_out}


def node_at(found: Outline, path: ObjectPath) -> Node | None:
    node: Node | None = found.get(path.module)
    for step in path.steps:
        node = node.parts.get(step) if isinstance(node, Branch) else None
    return node


def is_same(value: object, node: Node) -> bool:
    """Returns whether the node is a leaf that describes an equal value."""
    return (
        isinstance(node, Leaf) and kind_of(value) == node.kind and checksum(value) == node.checksum
    )


def generators_inside(value: object) -> list[object]:
    if type(value) in ATOMS:
        return []
    return seeding.generators_in(itertools.islice(walk_referents(value), MOST_NODES))


def is_branch(path: ObjectPath, value: Any) -> bool:
    """Returns whether a value's parts are compared, and can be changed, one by one."""
    kind = type(value)
    if kind in ATOMS or len(path.steps) > _DEEPEST:
        return False
    if kind is types.FunctionType:
        return is_own_file(value.__code__.co_filename)
    if issubclass(kind, type):
        return introspection.is_user_class(value)
    is_open = issubclass(kind, dict | list | argparse.Namespace | types.SimpleNamespace)
    if not ((is_open or is_users(kind.__module__)) and introspection.has_plain_state(value)):
        return False
    return not issubclass(kind, dict) or all(map(_is_simple_key, dict.keys(value)))


def kind_of(value: Any) -> str:
    """Names a value's type, or for code the thing itself, in the same words in every process."""
    if type(value) is types.FunctionType:
        return f"function {value.__globals__.get('__name__')} {value.__code__.co_qualname}"
    if issubclass(type(value), type):
        return f"class {value.__module__} {value.__qualname__}"
    if type(value) is functools.partial:
        return f"partial {kind_of(value.func)}"
    return f"{type(value).__module__} {type(value).__qualname__}"


def code_of(value: object) -> int | None:
    return code_checksum(value.__code__) if type(value) is types.FunctionType else None


def _is_simple_key(key: object) -> bool:
    return type(key) in ATOMS or (type(key) is tuple and all(map(_is_simple_key, key)))


class ChangedLeaf(NamedTuple):
    """One of the caller's values, where a new import has a different value of the same type."""

    path: ObjectPath
    owner: object
    """The module, container or instance that holds the value."""
    value: object
    fresh: Leaf


class ModuleDiff:
    """The differences between the caller's modules and a new import of them.

    Each of the caller's objects is either matched with the new import's, whose parts are then
    edited, or else replaces it whole.
    """

    def __init__(
        self,
        fresh: Outline,
        left_out: Collection[ObjectPath] = (),
        kept: Collection[ObjectPath] = (),
    ) -> None:
        """`kept` has the values that a worker takes from its own import, although they differ."""
        self._kept = kept
        self.changed_leaves: list[ChangedLeaf] = []
        self._parts_left = 0
        self.modules = fresh.keys()
        self.edits: list[Edit] = []
        """The edits that turn a new import into the caller's modules."""
        self._fresh = fresh
        self._left_out = left_out
        self._paths: dict[int, tuple[ObjectPath, object]] = {}
        self._matched: dict[ObjectPath, object] = {}
        for name, node in fresh.items():
            self._compare_parts(ObjectPath(name), sys.modules[name], node)
        self._edited = {edit.path for edit in self.edits}

    def path_of(self, value: object) -> ObjectPath | None:
        """Returns the path of the object that stands for this one in a new import, if any."""
        if id(value) in self._paths:
            return self._paths[id(value)][0]
        is_code = issubclass(type(value), type | types.FunctionType)
        return self._displaced(value) if is_code else None

    def is_imported(self, value: object) -> bool:
        """Returns whether a new import makes this function or class, and no other of its name."""
        path = path_by_name(value)
        is_inside_a_leaf = len(path.steps) > 1 and path not in self._edited
        return self.is_as_imported(path, value) or is_inside_a_leaf or path in self._left_out

    def is_as_imported(self, path: ObjectPath, value: object) -> bool:
        """Returns whether this very object was matched with what a new import has at the path."""
        return self._matched.get(path, Absent) is value

    def _displaced(self, value: object) -> ObjectPath | None:
        """Returns the path of an original function or class that the script has since replaced."""
        path = path_by_name(value)
        node = node_at(self._fresh, path)
        if isinstance(node, Branch) and path not in self._matched and _is_like(value, node):
            return path
        return None

    def _compare_parts(self, path: ObjectPath, value: object, node: Branch) -> None:
        ours = parts_of(path, value, self._left_out)
        for step in reversed(node.parts):
            # A package gains an attribute for each submodule that happens to be imported.
            if step not in ours and not _is_module(node.parts[step]):
                self.edits.append(Edit(path.then(step), Absent))
        for step, part in ours.items():
            inner = path.then(step)
            if not path.steps:
                self._parts_left = MOST_NODES
            if step in node.parts and self._match(inner, part, node.parts[step]):
                self._matched[inner] = part
            elif sys.modules.get(str(inner), Absent) is not part:
                self.edits.append(Edit(inner, part))
                fresh = node.parts.get(step)
                if isinstance(fresh, Leaf) and kind_of(part) == fresh.kind:
                    self.changed_leaves.append(ChangedLeaf(inner, value, part, fresh))

    def _match(self, path: ObjectPath, value: object, node: Node) -> bool:
        """Returns whether the new import's object can stand for this one, after any edits."""
        if isinstance(node, Alias):
            return self.is_as_imported(node.path, value)
        if id(value) in self._paths:
            return False
        if isinstance(node, Branch):
            if not (
                is_branch(path, value) and _is_like(value, node) and _can_be_edited(value, node)
            ):
                return False
            self._paths[id(value)], self._matched[path] = (path, value), value
            self._compare_parts(path, value, node)
            return True
        if kind_of(value) != node.kind or cached_value(value):
            return False
        if not (is_same(value, node) or path in self._kept):
            return False
        self._note_paths(path, value, _DEEPEST_IN_A_LEAF)
        return True

    def _note_paths(self, path: ObjectPath, value: Any, depth: int) -> None:
        """Notes the paths of a matched leaf and its first levels, so that they go by reference."""
        kind = type(value)
        if kind in ATOMS or issubclass(kind, types.ModuleType | enum.Enum):
            return
        if kind not in (tuple, frozenset):
            # Python shares equal constants, so their identity tells nothing.
            self._paths.setdefault(id(value), (path, value))
        is_short = not issubclass(kind, tuple) or len(value) <= introspection.MOST_PARTS
        is_open = depth and is_short and self._parts_left > 0
        if is_open and (issubclass(kind, tuple) or introspection.has_plain_state(value)):
            for step, part in introspection.children(value).items():
                self._parts_left -= 1
                if type(step[1]) in ATOMS:
                    self._note_paths(path.then(step), part, depth - 1)


def _is_module(node: Node) -> bool:
    return not isinstance(node, Alias) and node.kind == "builtins module"


def _is_like(value: object, node: Branch) -> bool:
    """Returns whether a value has the node's type and, if it is a function, its code."""
    if kind_of(value) != node.kind:
        return False
    # Another loader, such as pytest's, rewrites the code that it loads.
    loader = value.__globals__.get("__loader__") if type(value) is types.FunctionType else None
    return type(loader) is not SourceFileLoader or code_of(value) == node.code


def _can_be_edited(value: object, node: Branch) -> bool:
    """Returns whether edits would give a dict's keys their order, and not mix two shuffles."""
    if type(value) is list and all(type(item) in ATOMS for item in value):
        return len(value) == len(node.parts) and all(map(is_same, value, node.parts.values()))
    if not isinstance(value, dict):
        return True
    ours: dict[Step, object] = {s: None for s in introspection.children(value) if s[0] == ITEM}
    kept = [step for step in node.parts if step in ours]
    return list(ours)[: len(kept)] == kept
