"""Compares the user's modules, as the caller has them, with a new import of them."""

import enum
import sys
import types
from collections.abc import Callable, Collection
from importlib.machinery import SourceFileLoader
from typing import Any

from ..slot.state import places
from ..slot.state.places import ATOMS, ITEM, Absent, Edit, Place, Step, place_by_name
from .outline import (
    MOST_NODES,
    Alias,
    Branch,
    Leaf,
    Node,
    Outline,
    code_of,
    is_branch,
    is_same,
    kind_of,
    node_at,
    parts_of,
)
from .singletons import held_by

_DEEPEST_IN_A_LEAF = 4


class Changes:
    """A caller's object is matched with the new import's, and edited, or else replaces it."""

    def __init__(
        self,
        fresh: Outline,
        left_out: Collection[Place] = (),
        keeps_own: Callable[[Place, Any, Leaf], bool] = lambda *_: False,
    ) -> None:
        """`keeps_own` says of a value that differs whether a worker is to have its own."""
        self._keeps_own = keeps_own
        self._insides_left = 0
        self.modules = fresh.keys()
        self.edits: list[Edit] = []
        """What turns a new import into the caller's modules."""
        self._fresh = fresh
        self._left_out = left_out
        self._places: dict[int, tuple[Place, Any]] = {}
        self._matched: dict[Place, Any] = {}
        for name, node in fresh.items():
            self._compare_parts(Place(name), sys.modules[name], node)
        self._edited = {edit.place for edit in self.edits}

    def place_of(self, value: Any) -> Place | None:
        """Where a new import has the object that stands for this one."""
        if id(value) in self._places:
            return self._places[id(value)][0]
        is_code = issubclass(type(value), type | types.FunctionType)
        return self._displaced(value) if is_code else None

    def is_imported(self, value: Any) -> bool:
        """Whether a new import makes this function or class, and not some other of its name."""
        place = place_by_name(value)
        is_inside_a_leaf = len(place.steps) > 1 and place not in self._edited
        return self.is_as_imported(place, value) or is_inside_a_leaf or place in self._left_out

    def is_as_imported(self, place: Place, value: Any) -> bool:
        return self._matched.get(place, Absent) is value

    def _displaced(self, value: Any) -> Place | None:
        """For an original that the script has replaced, and still uses."""
        place = place_by_name(value)
        node = node_at(self._fresh, place)
        if isinstance(node, Branch) and place not in self._matched and _is_like(value, node):
            return place
        return None

    def _compare_parts(self, place: Place, value: Any, node: Branch) -> None:
        ours = parts_of(place, value, self._left_out)
        for step in reversed(node.parts):
            # A package gains an attribute for each submodule that happens to be imported.
            if step not in ours and not _is_module(node.parts[step]):
                self.edits.append(Edit(place.then(step), Absent))
        for step, part in ours.items():
            inner = place.then(step)
            if not place.steps:
                self._insides_left = MOST_NODES
            if step in node.parts and self._match(inner, part, node.parts[step]):
                self._matched[inner] = part
            elif sys.modules.get(str(inner), Absent) is not part:
                self.edits.append(Edit(inner, part))

    def _match(self, place: Place, value: Any, node: Node) -> bool:
        if isinstance(node, Alias):
            return self.is_as_imported(node.place, value)
        if id(value) in self._places:
            return False
        if isinstance(node, Branch):
            if not (
                is_branch(place, value) and _is_like(value, node) and _can_be_edited(value, node)
            ):
                return False
            self._places[id(value)], self._matched[place] = (place, value), value
            self._compare_parts(place, value, node)
            return True
        if kind_of(value) != node.kind or held_by(value):
            return False
        if not (is_same(value, node) or self._keeps_own(place, value, node)):
            return False
        self._note_insides(place, value, _DEEPEST_IN_A_LEAF)
        return True

    def _note_insides(self, place: Place, value: Any, depth: int) -> None:
        kind = type(value)
        if kind in ATOMS or issubclass(kind, types.ModuleType | enum.Enum):
            return
        if kind not in (tuple, frozenset):
            # Python shares equal constants, so their identity tells nothing.
            self._places.setdefault(id(value), (place, value))
        is_short = not issubclass(kind, tuple) or len(value) <= places.MOST_PARTS
        is_open = depth and is_short and self._insides_left > 0
        if is_open and (issubclass(kind, tuple) or places.is_plain(value)):
            for step, part in places.parts(value).items():
                self._insides_left -= 1
                if type(step[1]) in ATOMS:
                    self._note_insides(place.then(step), part, depth - 1)


def _is_module(node: Node) -> bool:
    return not isinstance(node, Alias) and node.kind == "builtins module"


def _is_like(value: Any, node: Branch) -> bool:
    if kind_of(value) != node.kind:
        return False
    # Another loader, such as pytest's, rewrites the code that it loads.
    loader = value.__globals__.get("__loader__") if type(value) is types.FunctionType else None
    return type(loader) is not SourceFileLoader or code_of(value) == node.code


def _can_be_edited(value: Any, node: Branch) -> bool:
    """Whether edits would give a dict's keys their order, and leave no mixture of two shuffles."""
    if type(value) is list and all(type(item) in ATOMS for item in value):
        return len(value) == len(node.parts) and all(map(is_same, value, node.parts.values()))
    if not isinstance(value, dict):
        return True
    ours: dict[Step, Any] = {s: None for s in places.parts(value) if s[0] == ITEM}
    kept = [step for step in node.parts if step in ours]
    return list(ours)[: len(kept)] == kept
