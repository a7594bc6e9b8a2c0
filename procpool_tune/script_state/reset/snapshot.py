"""Remembers how some objects are, and undoes a trial's changes to them.

A module's objects cannot simply be replaced with new copies, since other code holds references to
them. So they are restored in place, and keep their identity. A container is remembered as the
objects that it holds, one level at a time. Anything else, such as an array, is remembered by a
checksum and, if it is small enough, a copy. A change that cannot be undone is reported, so that the
worker can be replaced.
"""

import collections
import contextlib
import copy
import functools
import io
import operator
import types
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ...system.modules import is_users
from .. import introspection
from ..introspection import (
    ATOMS,
    Absent,
    Edit,
    ObjectPath,
    Step,
    checksum,
    holds_a_resource,
    is_larger,
    is_tensor,
)

if TYPE_CHECKING:
    from torch import Tensor

_LARGEST_COPY = 32 * 2**20
_DEEPEST = 40
_MOST_NESTED_PARTS = 10_000
"""How many items of the lists and dicts under one name are watched one by one."""
_COLLECTIONS = (dict, set, list, collections.deque, bytearray)


class _Container(NamedTuple):
    """A watched object that is compared part by part, with the parts that it had."""

    path: ObjectPath
    live: object
    parts: dict[Step, object]
    only: Collection[Step] | None
    """The steps to watch, or None for all."""

    def now(self) -> dict[Step, object]:
        found = introspection.children(self.live)
        return found if self.only is None else {s: found[s] for s in found if s in self.only}

    def is_unchanged(self, now: dict[Step, object]) -> bool:
        same_steps = list(now) == list(self.parts)
        return same_steps and all(map(operator.is_, now.values(), self.parts.values()))


class _Value(NamedTuple):
    """A watched object that is compared as a whole, with a way to restore it if there is one."""

    path: ObjectPath
    live: object
    checksum: int | None
    undo: Callable[[], None] | None


class Snapshot:
    """The state of some objects at one moment, with which their later state can be compared."""

    def __init__(self, *, restorable: bool, containers_only: bool = False) -> None:
        """`restorable` keeps copies for `restore`. `containers_only` skips all checksums."""
        self._restorable = restorable
        self._containers_only = containers_only
        self._containers: list[_Container] = []
        self._values: dict[int, _Value] = {}
        self._seen: dict[int, object] = {}
        self._parts_watched: collections.Counter[object] = collections.Counter()

    def add_names(self, path: ObjectPath, module: object, names: Collection[str] | None) -> None:
        """Watches what these names of a module, or all, are bound to, but not those objects."""
        only = None if names is None else {(introspection.ATTRIBUTE, name) for name in names}
        container = _Container(path, module, {}, only)
        self._containers.append(container._replace(parts=container.now()))

    def add(self, path: ObjectPath, value: Any, *, checked: bool = False) -> None:
        """Watches an object and its parts.

        `checked` says that it is inside a library's object that is known to hold no file or lock.
        """
        kind = type(value)
        if kind in ATOMS or id(value) in self._seen or len(path.steps) > _DEEPEST:
            return
        self._seen[id(value)] = value
        if issubclass(kind, types.ModuleType | type | types.FunctionType):
            # What a module's function keeps in its closure or defaults is a cache.
            in_script = kind is types.FunctionType and value.__module__ == "__main__"
            if not (in_script or introspection.is_user_class(value)):
                return
        elif kind in (functools.partial, types.MethodType) or _is_short_tuple(value):
            return self._add_parts(path, introspection.children(value), checked)
        elif not introspection.has_plain_state(value) or self._is_bulk_data(path, value):
            return self._add_value(path, value, checked)
        elif not (checked or is_users(kind.__module__) or issubclass(kind, dict | list)):
            # Restoring the attributes of a writer or a connection would corrupt it.
            if holds_a_resource(value):
                return self._add_value(path, value, checked)
            checked = True
        self._containers.append(
            _Container(path, value, found := introspection.children(value), None)
        )
        self._add_parts(path, found, checked)
        for base in value.__bases__ if issubclass(kind, type) else ():
            if introspection.is_user_class(base):
                self.add(introspection.path_by_name(base), base)

    def restore(self) -> ObjectPath | None:
        """Undoes all changes. Returns the path of an object that could not be put back, if any."""
        for container in self._containers:
            now = container.now()
            if not container.is_unchanged(now):
                _refill(container, now)
        changed = self._changed_values()
        for value in changed:
            with contextlib.suppress(Exception):
                if value.undo is not None:
                    value.undo()
        return next((value.path for value in changed if _has_changed(value)), None)

    def edits(self) -> Iterator[Edit]:
        """Yields the edits that would make the same changes to a new copy of these objects."""
        for container in self._containers:
            before, now = container.parts, container.now()
            for step in reversed(before):
                if step not in now:
                    yield Edit(container.path.then(step), Absent)
            for step, item in now.items():
                if before.get(step, Absent) is not item:
                    yield Edit(container.path.then(step), item)
        for value in self._changed_values():
            if value.checksum is not None:
                yield Edit(value.path, value.live)

    def replacements(self) -> Iterator[tuple[ObjectPath, object, object]]:
        """Yields each entry of a container that is now another object, with the old and new."""
        for container in self._containers:
            for step, item in container.now().items():
                if container.parts.get(step, item) is not item:
                    yield container.path.then(step), container.parts[step], item

    def release(self, value: object) -> None:
        """Stops watching an array or the like."""
        self._values.pop(id(value), None)

    def _is_bulk_data(self, path: ObjectPath, value: object) -> bool:
        """Counts a list's or a dict's items. Returns whether its global has too many to watch."""
        if type(value) is not list and type(value) is not dict:
            return False
        name = path.module, path.steps[:1]
        self._parts_watched[name] += len(value)
        return self._parts_watched[name] > _MOST_NESTED_PARTS

    def _changed_values(self) -> list[_Value]:
        return [value for value in self._values.values() if _has_changed(value)]

    def _add_parts(self, path: ObjectPath, parts: dict[Step, object], checked: bool) -> None:
        for step, part in parts.items():
            self.add(path.then(step), part, checked=checked)

    def _add_value(self, path: ObjectPath, value: object, checked: bool) -> None:
        if self._containers_only:
            return
        summed = checksum(value)
        is_iterator = hasattr(type(value), "__next__") and not isinstance(value, io.IOBase)
        if summed is None and not is_iterator:
            return
        undo = None
        if summed is not None and self._restorable and not is_larger(value, _LARGEST_COPY):
            with contextlib.suppress(Exception):
                undo = self._undo_for(path, value)
        self._values[id(value)] = _Value(path, value, summed, undo)

    def _undo_for(self, path: ObjectPath, value: Any) -> Callable[[], None] | None:
        """Copies a value, and returns a function that writes the copy back, if there is a way."""
        if is_tensor(value):
            gradient = value.grad if value.is_leaf else None
            saved = value.detach().clone(), copy.deepcopy(gradient), value.requires_grad
            return functools.partial(_restore_tensor, value, *saved)
        if hasattr(type(value), "__array_interface__"):
            return functools.partial(operator.setitem, value, ..., value.copy())
        if isinstance(value, _COLLECTIONS):
            return functools.partial(_restore_collection, value, copy.copy(value))
        reduced = value.__reduce_ex__(4)
        arguments, state = reduced[1], reduced[2] if len(reduced) > 2 else None
        for argument in arguments:
            # numpy's Generator keeps its state in the object that it was made with.
            if hasattr(type(argument), "__setstate__") and not introspection.has_plain_state(
                argument
            ):
                self.add(path, argument)
        if state is None or not hasattr(value, "__setstate__"):
            return None
        state = copy.deepcopy(state)
        return lambda: value.__setstate__(copy.deepcopy(state))


def _has_changed(value: _Value) -> bool:
    # Only an iterator has no checksum. It is there to be drawn from, so it counts as changed.
    return value.checksum is None or checksum(value.live) != value.checksum


def _is_short_tuple(value: Any) -> bool:
    return issubclass(type(value), tuple) and len(value) <= introspection.MOST_PARTS


def _refill(container: _Container, now: dict[Step, object]) -> None:
    # Items are all taken out first, since their order matters.
    for step in reversed(now):
        if step[0] == introspection.ITEM or (
            step[0] == introspection.ATTRIBUTE and step not in container.parts
        ):
            introspection.put(container.live, step, Absent)
    for step, item in container.parts.items():
        if step[0] == introspection.ITEM or now.get(step, Absent) is not item:
            introspection.put(container.live, step, item)


def _restore_tensor(
    tensor: "Tensor", data: "Tensor", gradient: "Tensor | None", requires_grad: bool
) -> None:
    tensor.data.copy_(data)
    tensor.grad, tensor.requires_grad = copy.deepcopy(gradient), requires_grad


def _restore_collection(live: Any, saved: Any) -> None:
    live.clear()
    if isinstance(live, dict):
        for key, item in saved.items():
            live[key] = item
    else:
        (live.update if isinstance(live, set) else live.extend)(saved)
