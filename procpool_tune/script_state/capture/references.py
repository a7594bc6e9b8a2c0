"""Decides which objects a worker takes from its own imports, in place of a copy."""

import contextlib
import enum
import sys
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...system.modules import PACKAGE, is_users, namespace_of
from ..job import Reference
from ..object_paths import ATOMS, Edit, ObjectPath, path_by_name
from .module_diff import ModuleDiff

_CODE = type | types.FunctionType | types.BuiltinFunctionType


class ImportedName(NamedTuple):
    """Stands for a name's value, where that has no identity of its own, as a number has not."""

    place: ObjectPath
    value: Any


class Entry(NamedTuple):
    value: Any
    reference: Reference
    is_needed: bool


class References:
    def __init__(
        self, changes: ModuleDiff, imported: dict[str, ImportedName], library_edits: Iterable[Edit]
    ) -> None:
        """`imported` is what the script's `from` imports bound, by name."""
        self.entries: list[Entry] = []
        """Those that pickles refer to, by their numbers."""
        self._are_needed = True
        self._changes = changes
        self._imported = imported
        self._patches = {id(edit.value) for edit in library_edits if callable(edit.value)}
        self._numbers: dict[int, int] = {}
        self._in_libraries: dict[int, tuple[ObjectPath, Any]] = {}
        self._kinds_sought: set[type] = set()
        for place, value in imported.values():
            if not is_users(place.module) and _is_instance(value):
                self._in_libraries[id(value)] = place, value

    def begin_extras(self) -> None:
        """`fn`, and the changes to modules, have been pickled. No trial needs what follows."""
        self._are_needed = False

    def number_for(self, value: Any) -> int | None:
        if id(value) not in self._numbers:
            reference = self._reference_to(value)
            if reference is None:
                return None
            self._numbers[id(value)] = len(self.entries)
            self.entries.append(Entry(value, reference, self._are_needed))
        return self._numbers[id(value)]

    def for_global(self, name: str, value: Any) -> Any:
        """What to pickle for a script's name. For `from config import DEVICE`, a reference."""
        imported = self._imported.get(name)
        if imported is None or not self._changes.is_as_imported(*imported):
            return value
        is_code = issubclass(type(value), _CODE | types.ModuleType)
        has_own_place = id(value) not in self._in_libraries and self._changes.place_of(value)
        return value if is_code or has_own_place else imported

    def library_place(self, value: Any) -> ObjectPath | None:
        """Where a library keeps this object, as loguru does its logger."""
        kind = type(value)
        if kind not in self._kinds_sought:
            self._kinds_sought.add(kind)
            module = kind.__module__
            while _is_instance(value) and _is_library(module):
                for name, item in list(namespace_of(sys.modules.get(module)).items()):
                    if type(item) is kind and not name.startswith("__"):
                        self._in_libraries.setdefault(
                            id(item), (ObjectPath(module).attribute(name), item)
                        )
                module = module.rpartition(".")[0]
        return self._in_libraries[id(value)][0] if id(value) in self._in_libraries else None

    def _reference_to(self, value: Any) -> Reference | None:
        if type(value) is ImportedName:
            return Reference(value.place, put_back=self._are_needed)
        if issubclass(type(value), _CODE):
            named = by_name(value)
            if named is value:
                return None
            # A library's original, whose name the script has given to a replacement.
            if named is not None and id(named) in self._patches and not is_users(value.__module__):
                return Reference(path_by_name(value))
        elif place := self.library_place(value):
            return Reference(place, type_name=type(value).__qualname__)
        place = self._changes.place_of(value)
        return None if place is None else Reference(place, put_back=self._are_needed)


def by_name(value: Any) -> Any:
    """What a function's or a class's name leads to, which is not always the thing itself."""
    with contextlib.suppress(Exception):
        found = sys.modules[value.__module__]
        for name in value.__qualname__.split("."):
            found = getattr(found, name)
        return found
    return None


def _is_instance(value: Any) -> bool:
    kind = type(value)
    is_other = issubclass(kind, _CODE | types.ModuleType | enum.Enum | tuple | frozenset)
    return kind not in ATOMS and not is_other


def _is_library(module: object) -> bool:
    if type(module) is not str or module in ("", "builtins") or is_users(module):
        return False
    return not str(namespace_of(sys.modules.get(module)).get("__file__")).startswith(PACKAGE)
