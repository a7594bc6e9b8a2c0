"""Works out which of the user's code and objects a trial can come to.

The answer decides which large values are compared and sent, which imports a trial needs, and which
objects a reused worker puts back. It cannot be exact, since code can look names up at run time, so
it errs towards too many: every word in a short string counts as a name, and `getattr` or `eval`
opens a whole module.

The walk has two stages. The first follows `fn` and the script's code, and stops at code in the
user's modules. Its result, `named`, is what a reused worker puts back. The second goes on into
those modules, whose other globals are sent but not put back, since they may be caches.
"""

import functools
import gc
import re
import sys
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

from ...system.modules import is_own_file, is_users, namespace_of, own_file
from ..introspection import ATOMS, MOST_PARTS, Namespace, children, is_user_class, path_by_name
from ..job import UsedNames
from .bytecode import globals_used, names_in, nested_code

_LOOK_UP_ANY_GLOBAL = {"globals", "eval", "exec"}
_ASSIGN_ANY_NAME = {"setattr", "vars", "__dict__", "globals", "exec"}
_LONGEST_NAME = 200
_COLLECTIONS = (list, tuple, dict)
_MOST_NESTED_PARTS = 100_000
_WORD = re.compile(r"\w+")


class Reachability:
    """The names, modules and objects that `fn` can come to, found by a walk when this is made."""

    def __init__(self, fn: object, others: Iterable[object], main: Namespace) -> None:
        self.names: set[str] = set()
        """The names in the code that was reached, and the words in its strings and the data's."""
        self.modules: set[str] = set()
        """The modules that were reached, or that something reached is from."""
        self.imported_by_name: set[str] = set()
        """The modules that a worker must import to load `fn`."""
        self.functions: set[str] = set()
        """The names of the user's functions that were reached."""
        self.may_use_any_global = False
        """Whether a trial may look up any global of the script, as with `globals()`."""
        self._main = main
        self._seen: dict[int, object] = {}
        self._assigned: set[str] = set()
        self._opened: set[str] = set()
        """The modules in which any name may be looked up."""
        self._entries = set(map(id, _entry_points(fn)))
        self._in_modules: list[object] | None = []
        """The modules' code at which the first stage stopped. It is None in the second."""
        self._follow([fn, *others])
        assigned = frozenset(self._assigned) if self.names.isdisjoint(_ASSIGN_ANY_NAME) else None
        classes = {path_by_name(item): None for item in self._in_modules if is_user_class(item)}
        self.named = UsedNames(frozenset(self.modules), frozenset(self.names), assigned, [*classes])
        waiting, self._in_modules = self._in_modules, None
        self._follow(waiting)
        while waiting := self._named_in_modules():
            self._follow(waiting)

    @property
    def objects(self) -> Iterable[object]:
        return self._seen.values()

    def includes(self, module: str, name: str, value: object) -> bool:
        """Returns whether a global of one of the user's modules is within reach."""
        if type(value) not in ATOMS and id(value) in self._seen:
            return True
        is_named = module in self.modules or module.rpartition(".")[2] in self.names
        if not (is_named or "import_module" in self.names):
            return False
        return name in self.names or module in self._opened or "import_module" in self.names

    def uses_library(self, package: str) -> bool:
        return any(name.partition(".")[0] == package for name in self.modules | self.names)

    def _named_in_modules(self) -> list[object]:
        """Returns the globals of the user's modules that are named, and not yet followed."""
        found = [
            value
            for module in filter(own_file, list(sys.modules))
            for (_, name), value in children(sys.modules[module]).items()
            if self.includes(module, name, value)
        ]
        if self.may_use_any_global:
            found += (value for value in self._main.values() if callable(value))
        return [value for value in found if id(value) not in self._seen]

    def _follow(self, waiting: list[Any]) -> None:
        # Nested lists and dicts are usually data. They wait until last, and only so many are read.
        nested: deque[Any] = deque()
        nested_left = _MOST_NESTED_PARTS
        while waiting or (nested and nested_left > 0):
            if not waiting:
                waiting.append(nested.popleft())
                nested_left -= 1 + min(len(waiting[0]), MOST_PARTS)
            value = waiting.pop()
            if id(value) in self._seen:
                continue
            if self._in_modules is not None and self._is_module_code(value):
                self._in_modules.append(value)
                self.imported_by_name.add(value.__module__)
            else:
                self._seen[id(value)] = value
                is_collection = type(value) in _COLLECTIONS
                for item in self._referents(value):
                    is_nested = is_collection and type(item) in _COLLECTIONS
                    (nested if is_nested else waiting).append(item)

    def _is_module_code(self, value: Any) -> bool:
        """Returns whether this is a function or a class of the user's modules, other than `fn`."""
        if not issubclass(type(value), type | types.FunctionType) or id(value) in self._entries:
            return False
        in_script = getattr(value, "__globals__", None) is self._main
        return not in_script and "<" not in value.__qualname__ and bool(own_file(value.__module__))

    def _referents(self, value: Any) -> list[object]:
        """Returns the objects to visit after this one, and notes the names that it brings."""
        kind = type(value)
        if kind is str and len(value) <= _LONGEST_NAME:
            self.names.update(_WORD.findall(value))
        if kind in ATOMS or kind is types.FrameType or value is self._main:
            return []
        if issubclass(kind, types.ModuleType):
            self.modules.add(name := str(namespace_of(value).get("__name__")))
            self.imported_by_name.add(name)
            self.may_use_any_global |= namespace_of(value) is self._main
            return []
        if kind is types.FunctionType:
            return self._function_referents(value)
        if issubclass(kind, type):
            self.modules.add(module := str(value.__module__))
            is_open = is_users(module) or "<" in value.__qualname__
            return [kind, *value.__bases__, *vars(value).values()] if is_open else []
        if kind in (list, tuple):
            return list(value[:MOST_PARTS])
        if kind is dict and len(value) <= MOST_PARTS:
            return [*value, *value.values()]
        return [kind, *gc.get_referents(value)[:MOST_PARTS]]

    def _function_referents(self, function: types.FunctionType) -> list[object]:
        code, module = function.__code__, str(function.__globals__.get("__name__"))
        self.modules.add(module)
        if id(function) in self._entries and "<" not in function.__qualname__:
            self.imported_by_name.add(module)
        found = [*children(function).values(), vars(function).get("__wrapped__")]
        if not (function.__globals__ is self._main or is_own_file(code.co_filename)):
            return found
        names, used = names_in(code), globals_used(code, function.__globals__)
        self.names |= names.every
        self.modules.update(name for name in names.every if "." in name)
        self._assigned |= names.assigned
        if not _LOOK_UP_ANY_GLOBAL.isdisjoint(names.globals) or {"sys", "modules"} <= names.every:
            self._opened.add(module)
            self.may_use_any_global |= function.__globals__ is self._main
        self.may_use_any_global |= "__main__" in (*names.every, *code.co_consts)
        if not names.every.isdisjoint(("getattr", "vars", "__dict__")):
            self._opened.update(str(namespace_of(v).get("__name__")) for v in used.values())
        for part in nested_code(code):
            self.functions.add(part.co_name)
            found += (item for item in part.co_consts if type(item) in (str, tuple))
        return [*found, *used.values()]


def _entry_points(fn: object) -> list[object]:
    """Returns the callables that make up `fn` itself, through partials, methods and wrappers."""
    found = []
    for _ in range(20):
        found.append(fn)
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif isinstance(fn, types.MethodType):
            fn = fn.__func__
        elif isinstance(fn, types.FunctionType):
            fn = vars(fn).get("__wrapped__")
        elif callable(fn):
            fn = type(fn).__call__
    return found
