"""Addresses of the objects in modules, which mean the same in every process."""

import enum
import functools
import importlib
import types
from collections import OrderedDict
from typing import Any, NamedTuple

from ..system.internals import ABC_STATE
from ..system.modules import is_users, namespace_of

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
MOST_PARTS = 1_000
"""A longer list or dict is data, and is taken as a whole."""
ATTRIBUTE, ITEM, CELL, CONTENTS = "attribute", "item", "cell", "contents"
_HEAP_TYPE = 1 << 9
_PLAIN_BASES = (object, dict, OrderedDict, list, types.SimpleNamespace)

Step = tuple[str, Any]


class Absent:
    """As a value: that the place is empty."""


class ObjectPath(NamedTuple):
    module: str
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> "ObjectPath":
        return ObjectPath(self.module, (*self.steps, step))

    def attribute(self, name: str) -> "ObjectPath":
        return self.then((ATTRIBUTE, name))

    def find(self) -> Any:
        """Imports the module if need be."""
        return functools.reduce(get, self.steps, importlib.import_module(self.module))

    def __str__(self) -> str:
        forms = {ATTRIBUTE: ".{}", ITEM: "[{!r}]", CELL: "", CONTENTS: ""}
        return self.module + "".join(forms[kind].format(key) for kind, key in self.steps)


class Edit(NamedTuple):
    place: ObjectPath
    value: Any
    through_hooks: bool = False
    """Assign as the script did. Otherwise no `__setattr__` or `__setitem__` hears of it."""

    def apply(self) -> None:
        *way, step = self.place.steps
        owner = ObjectPath(self.place.module, tuple(way)).find()
        if not self.through_hooks:
            put(owner, step, self.value)
        elif not _holds(owner, step, self.value):
            assign = setattr if step[0] == ATTRIBUTE else type(owner).__setitem__
            assign(owner, step[1], self.value)


def path_by_name(value: Any) -> ObjectPath:
    """Where a function or a class says that it is."""
    return ObjectPath(
        value.__module__, tuple((ATTRIBUTE, n) for n in value.__qualname__.split("."))
    )


def get(owner: Any, step: Step) -> Any:
    kind, key = step
    if kind == CELL:
        return owner.__closure__[key].cell_contents
    if kind == ITEM:
        return owner[key]
    attributes = _attributes(owner)
    return attributes[key] if key in attributes else getattr(owner, key)


def put(owner: Any, step: Step, value: Any) -> None:
    kind, key = step
    if kind == CELL:
        owner.__closure__[key].cell_contents = value
    elif kind == CONTENTS:
        owner.clear()
        (owner.extend if isinstance(owner, list) else owner.update)(value)
    elif kind == ITEM and isinstance(owner, list):
        list.__setitem__(owner, slice(key, key + 1), [] if value is Absent else [value])
    elif kind == ITEM:
        base: Any = OrderedDict if isinstance(owner, OrderedDict) else dict
        if value is not Absent:
            base.__setitem__(owner, key, value)
        elif dict.__contains__(owner, key):
            base.__delitem__(owner, key)
    elif isinstance(owner, type):
        # A metaclass of the user's may refuse changes. One in C refuses to be passed by.
        meta: Any = next(m for m in type(owner).__mro__ if not is_users(m.__module__))
        meta = type if isinstance(meta.__setattr__, types.FunctionType) else meta
        if value is not Absent:
            meta.__setattr__(owner, key, value)
        elif key in vars(owner):
            meta.__delattr__(owner, key)
    elif isinstance(owner, types.FunctionType) and key.startswith("__"):
        setattr(owner, key, value)
    elif value is Absent:
        _attributes(owner).pop(key, None)
    else:
        _attributes(owner)[key] = value


def children(value: Any) -> dict[Step, Any]:
    """What a container, module, class, function or instance holds."""
    kind = type(value)
    found: dict[Step, Any] = {}
    if issubclass(kind, dict):
        items = OrderedDict.items(value) if issubclass(kind, OrderedDict) else dict.items(value)
        found = {(ITEM, key): item for key, item in items}
    elif issubclass(kind, list | tuple):
        found = {(ITEM, index): item for index, item in enumerate(value)}
    elif kind is types.FunctionType:
        found = {(ATTRIBUTE, n): getattr(value, n) for n in ("__defaults__", "__kwdefaults__")}
        for index, cell in enumerate(value.__closure__ or ()):
            if cell != types.CellType():
                found[CELL, index] = cell.cell_contents
    elif kind is functools.partial:
        return {(ATTRIBUTE, name): getattr(value, name) for name in ("func", "args", "keywords")}
    elif kind is types.MethodType:
        return {(ATTRIBUTE, name): getattr(value, name) for name in ("__self__", "__func__")}
    has_machinery = issubclass(kind, type | types.ModuleType | types.FunctionType)
    for name, item in list(_attributes(value).items()):
        if not (has_machinery and _is_machinery(name, item)):
            found[ATTRIBUTE, name] = item
    return found


def is_plain(value: Any) -> bool:
    """Whether `parts` gives all of an instance's state, and there are not too many of them."""
    kind = type(value)
    if issubclass(kind, dict | list) and len(value) > MOST_PARTS:
        return False
    if kind.__name__ == "defaultdict":
        return True
    return not issubclass(kind, enum.Enum | type) and all(
        base in _PLAIN_BASES or (base.__flags__ & _HEAP_TYPE and _adds_no_storage(base))
        for base in kind.__mro__
    )


def is_users_class(value: Any) -> bool:
    kind = type(value)
    return issubclass(kind, type) and kind is not enum.EnumType and is_users(value.__module__)


def _adds_no_storage(base: type) -> bool:
    own = vars(base)
    if own.get("__slots__") or "__reduce__" in own or "__reduce_ex__" in own:
        return False
    # A class written in C has no Python functions, and its own `__new__` or `__init__`.
    return not any(
        isinstance(own.get(name), types.BuiltinFunctionType | types.WrapperDescriptorType)
        for name in ("__new__", "__init__")
    )


def _attributes(value: Any) -> Any:
    if isinstance(value, type):
        return vars(value)
    try:
        return namespace_of(value) or object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}


def _is_machinery(name: object, value: Any) -> bool:
    if type(name) is not str or not name.isidentifier() or name == ABC_STATE:
        return True
    is_special = name.startswith("__") and name.endswith("__")
    return is_special and (type(value) is not types.FunctionType or "__annotate" in name)


def _holds(owner: Any, step: Step, value: Any) -> bool:
    try:
        now = get(owner, step)
    except (AttributeError, LookupError, RuntimeError):
        return False
    return now is value or (type(now) is type(value) in ATOMS and now == value)
