"""Pickles a user's function so that it behaves, and fails, as it does where it was written.

A plain pickle would copy every object that `fn` refers to, and a trial would then have two of a
module's options: the copy, and the one that the module's own code uses. So an object that a
worker's imports make anyway is sent as a reference, which is a number in the pickle and an
`ObjectPath` in the job. `References` decides which objects those are. The script's own functions
and classes go by value, and large buffers go out of band, so that workers can map them.

The functions at the end try a pickle without keeping it. They tell whether something can be sent,
and find the part of it that cannot.
"""

import __future__

import ast
import contextlib
import enum
import functools
import io
import itertools
import linecache
import marshal
import math
import os
import pickle
import re
import sys
import types
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import cloudpickle

from ...model.errors import SweepError
from ...system.modules import PACKAGE, is_standard, is_users, namespace_of, own_file
from .. import scratch, seeding
from ..introspection import ATOMS, Edit, Namespace, ObjectPath, by_name, own_size, path_by_name
from ..job import Reference
from ..load import rebuilding
from . import reducers
from .bytecode import globals_used
from .module_diff import CACHED, ModuleDiff, cached_value
from .reducers import SMALLEST_SHARED_BUFFER, ArrayReducer
from .statements import Definition

_CODE = type | types.FunctionType | types.BuiltinFunctionType


class ImportedName(NamedTuple):
    """Is pickled in place of an imported name's value that has no identity, such as a number."""

    path: ObjectPath
    value: object


class Entry(NamedTuple):
    """One of the caller's objects that is sent by reference."""

    value: object
    reference: Reference
    is_needed: bool
    """Whether `fn` or an edit refers to it, and not only an optional part of the job."""


class References:
    """Decides which objects a worker takes from its own imports, and gives each a number."""

    def __init__(
        self, diff: ModuleDiff, imported: dict[str, ImportedName], library_edits: Iterable[Edit]
    ) -> None:
        """`imported` is what the script's `from` imports bound, by name."""
        self.entries: list[Entry] = []
        """The objects that pickles refer to. Each one's number is its index."""
        self._are_needed = True
        self._diff = diff
        self._imported = imported
        self._patches = {id(edit.value) for edit in library_edits if callable(edit.value)}
        self._numbers: dict[int, int] = {}
        self._in_libraries: dict[int, tuple[ObjectPath, object]] = {}
        self._kinds_sought: set[type] = set()
        for path, value in imported.values():
            if not is_users(path.module) and _is_instance(value):
                self._in_libraries[id(value)] = path, value

    def begin_optional(self) -> None:
        """Marks later references as not needed. Call it once `fn` and the edits are pickled."""
        self._are_needed = False

    def number_for(self, value: object) -> int | None:
        """Returns the number of the reference to an object, or None if it is to be copied."""
        if id(value) not in self._numbers:
            reference = self._reference_to(value)
            if reference is None:
                return None
            self._numbers[id(value)] = len(self.entries)
            self.entries.append(Entry(value, reference, self._are_needed))
        return self._numbers[id(value)]

    def for_global(self, name: str, value: object) -> object:
        """Returns what to pickle for a global: a reference, after `from config import DEVICE`."""
        imported = self._imported.get(name)
        if imported is None or not self._diff.is_as_imported(*imported):
            return value
        is_code = issubclass(type(value), _CODE | types.ModuleType)
        has_own_path = id(value) not in self._in_libraries and self._diff.path_of(value)
        return value if is_code or has_own_path else imported

    def library_path(self, value: object) -> ObjectPath | None:
        """Returns where a library keeps this object, if it does, as loguru does its logger."""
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

    def _reference_to(self, value: object) -> Reference | None:
        if type(value) is ImportedName:
            return Reference(value.path, put_back=self._are_needed)
        if issubclass(type(value), _CODE):
            named = by_name(value)
            if named is value:
                return None
            # This is a library's original, whose name the script has given to a replacement.
            if named is not None and id(named) in self._patches and not is_users(value.__module__):
                return Reference(path_by_name(value))
        elif path := self.library_path(value):
            return Reference(path, type_name=type(value).__qualname__)
        path = self._diff.path_of(value)
        return None if path is None else Reference(path, put_back=self._are_needed)


def _is_instance(value: object) -> bool:
    kind = type(value)
    is_other = issubclass(kind, _CODE | types.ModuleType | enum.Enum | tuple | frozenset)
    return kind not in ATOMS and not is_other


def _is_library(module: object) -> bool:
    if type(module) is not str or module in ("", "builtins") or is_users(module):
        return False
    return not str(namespace_of(sys.modules.get(module)).get("__file__")).startswith(PACKAGE)


_MADE_AT_RUN_TIME = 1 << 9
"""A type's flag: Py_TPFLAGS_HEAPTYPE."""
_DISPATCHER = functools.singledispatch(print).__code__  # type: ignore[attr-defined]

_FEWEST_ITEMS_TO_SHARE = 2_000

_MOST_STEPS = 20

_LOADED_IN_WORKERS = ("procpool_tune.worker.", "procpool_tune.script_state.")
_OURS_SAFE_TO_LOAD = tuple(
    f"procpool_tune.{name}." for name in ("schedulers", "search", "script_state", "worker", "space")
)


class PickleContext(NamedTuple):
    """The facts about the caller that all the pickles of one job share."""

    main: Namespace
    """The script's globals."""
    half_imported: Collection[str] = ()
    """The modules whose functions and classes go by value."""
    failing: Collection[str] = ()
    """The modules that a new process could not import."""
    diff: ModuleDiff | None = None
    references: References | None = None
    statements_to_repeat: dict[int, tuple[str, Definition]] | None = None
    """Each statement that a worker is to run again, with the name it binds, by its result's id."""
    sources: dict[str, list[str]] | None = None
    """The picklers add to this the text of the notebook cells that are met."""
    views: Collection[int] = ()
    """The ids of the arrays that share their memory with another."""
    modules: Mapping[int, types.ModuleType] = {}
    """The modules that `fn` reaches, by the id of their globals."""
    same_files: bool = False
    """Whether workers are on this machine."""
    unseeded: Collection[int] = ()
    """The ids of the generators that are to arrive as new, unseeded ones."""
    scratch_names: re.Pattern[str] | None = None
    """Finds the caller's scratch names, which a worker replaces with its own."""


class _Call(NamedTuple):
    """A placeholder that is unpickled as the result of this call."""

    function: Callable[..., object]
    arguments: tuple[object, ...]


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the script's code by value, modules' objects by reference, and arrays out of band."""

    def __init__(self, file: io.IOBase, context: PickleContext, *, in_band: bool = False) -> None:
        self.buffers: list[pickle.PickleBuffer] = []
        self._with_globals = True
        self._with_hooks_and_caches = True
        self._context = context
        self._arrays = ArrayReducer(context.views, context.same_files, self._can_send)
        self._namespaces: dict[int, object] = {}
        self._type_names = reducers.TypeNames()
        super().__init__(file, protocol=5, buffer_callback=None if in_band else self._keep_in_band)

    def persistent_id(self, obj: object) -> object:
        references, names = self._context.references, self._context.scratch_names
        if names is not None and type(obj) is str and names.search(obj):
            # As bytes, the text does not come back to this method.
            return _Call(scratch.load_text, (obj.encode(errors="surrogatepass"),))
        if references is None or type(obj) in ATOMS:
            return None
        return references.number_for(obj)

    def reducer_override(self, obj: Any) -> object:
        kind = type(obj)
        if kind is _Call:
            return tuple(obj)
        if id(obj) in self._context.unseeded:
            return seeding.new_generator, (kind,)
        if self._context.statements_to_repeat and id(obj) in self._context.statements_to_repeat:
            return self._reduce_to_statement(*self._context.statements_to_repeat[id(obj)])
        if kind is types.FunctionType:
            return NotImplemented if self._goes_by_name(obj) else self._reduce_function(obj)
        if issubclass(kind, type):
            if self._goes_by_name(obj):
                return NotImplemented
            if obj.__module__ == "builtins" and not obj.__flags__ & _MADE_AT_RUN_TIME:
                return super().reducer_override(obj)
            root = reducers.reduce_typed_dict_root(obj)
            return root or reducers.reduce_class(obj, self._is_global(obj))
        if issubclass(kind, types.ModuleType):
            return self._reduce_module(obj)
        return self._reduce_other(obj)

    def _keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < SMALLEST_SHARED_BUFFER:
            return True
        self.buffers.append(buffer)
        return False

    def _goes_by_name(self, obj: type | types.FunctionType) -> bool:
        """Returns whether a worker would find this very function or class under its name."""
        module, diff = obj.__module__, self._context.diff
        if self._is_copied(module) or by_name(obj) is not obj:
            return False
        if getattr(obj, "__globals__", None) is self._context.main:
            # The script has put its own function in a module, under the original's name.
            return False
        return not (diff and module in diff.modules) or diff.is_imported(obj)

    def _is_copied(self, module: object) -> bool:
        """Returns whether a module's code goes by value, since workers do not import it."""
        if type(module) is not str or module == "__main__" or module in self._context.half_imported:
            return True
        registered = cloudpickle.list_registry_pickle_by_value()
        return any(f"{module}.".startswith(f"{package}.") for package in registered)

    def begin_optional(self) -> None:
        """From here on, the script's functions do not bring along the globals that they use."""
        self._with_globals = False

    def _is_global(self, obj: type | types.FunctionType) -> bool:
        return self._context.main.get(obj.__name__) is obj

    def _reduce_function(self, function: Any) -> object:
        code, names = function.__code__, function.__globals__
        if code is _DISPATCHER:
            return rebuilding.dispatcher, (function.__wrapped__, dict(function.registry))
        self._note_source(code.co_filename)
        namespace = self._shared_namespace(names)
        used = {} if type(namespace) is _Call else globals_used(code, names)
        if names is self._context.main and self._with_globals:
            used = self._script_globals(code)
        if code.co_name == "__annotate__" and (unsent := self._unsendable_data(used)):
            # An annotation such as `type(unpicklable)` must not stop the sweep.
            if reduced := reducers.reduce_to_values(function):
                return reduced
            used = {name: value for name, value in used.items() if name not in unsent}
        return reducers.reduce_function(function, namespace, used, self._is_global(function))

    def _unsendable_data(self, used: Namespace) -> list[str]:
        """Returns the names among these whose values cannot be pickled.

        Types and modules are not tried, since each would be pickled again for each mention.
        """
        return [
            name
            for name, value in used.items()
            if not issubclass(type(value), type | types.ModuleType | ImportedName)
            and type(value).__module__ != "typing"
            and not self._can_send(value)
        ]

    def _shared_namespace(self, names: Namespace) -> object:
        if id(names) not in self._namespaces:
            self._namespaces[id(names)] = self._namespace_for(names)
        return self._namespaces[id(names)]

    def _namespace_for(self, names: Namespace) -> object:
        """Returns a call that gives a module's real globals in a worker, or else a new dict."""
        if names is self._context.main:
            return _Call(rebuilding.namespace, ("__main__",))
        module, diff = str(names.get("__name__")), self._context.diff
        is_real = namespace_of(sys.modules.get(module)) is names
        is_alike = not own_file(module) or (diff is not None and module in diff.modules)
        if is_real and is_alike and not self._is_copied(module):
            return _Call(rebuilding.namespace, (module,))
        if id(names) in self._context.modules and (self._is_copied(module) or not is_real):
            return _Call(vars, (self._context.modules[id(names)],))
        identity = ("__name__", "__package__", "__file__", "__path__")
        return {name: names[name] for name in identity if name in names}

    def _script_globals(self, code: types.CodeType) -> Namespace:
        used, references = globals_used(code, self._context.main), self._context.references
        # A worker has its own builtins.
        used = {name: value for name, value in used.items() if name != "__builtins__"}
        return {k: references.for_global(k, v) for k, v in used.items()} if references else used

    def _reduce_to_statement(self, name: str, definition: Definition) -> object:
        lazy = self._context.main.get("annotations") is __future__.annotations
        flags = __future__.annotations.compiler_flag if lazy else 0
        tree = ast.Module([definition.statement], [])
        code = compile(tree, definition.file, "exec", flags, dont_inherit=True)
        used = {k: v for k, v in self._script_globals(code).items() if k != name}
        return rebuilding.defined, (marshal.dumps(code), name, used)

    def _reduce_module(self, module: types.ModuleType) -> object:
        if "__reduce__" in vars(type(module)):
            return NotImplemented
        if namespace_of(module) is self._context.main:
            return rebuilding.module, ("__main__",)
        # A module of a special class, such as torch.backends.cudnn, may not know its own name.
        names = [namespace_of(module).get("__name__"), *sys.modules]
        name = next((name for name in names if sys.modules.get(name) is module), None)  # type: ignore[arg-type]
        if name is not None and not self._is_copied(name):
            return rebuilding.module, (name,)
        contents = {k: v for k, v in vars(module).items() if k != "__builtins__"}
        return types.ModuleType, (module.__name__,), contents

    def _reduce_other(self, obj: Any) -> object:
        kind = type(obj)
        if kind is types.CellType:
            return reducers.reduce_cell(obj)
        if kind is types.CodeType:
            self._note_source(obj.co_filename)
            return marshal.loads, (marshal.dumps(obj),)
        home = obj.__self__ if kind is types.BuiltinFunctionType else None
        if type(home) is types.ModuleType and getattr(home, obj.__name__, obj) is not obj:
            # This builtin has since been replaced in its module, as Ray does to `print`.
            return getattr, (home, obj.__name__)
        if kind is CACHED:
            held = cached_value(obj) if self._with_globals and self._context.diff else ()
            held = held if held and self._can_send(held) else ()
            if held or self._is_copied(obj.__module__) or by_name(obj) is not obj:
                return rebuilding.cached, (obj.__wrapped__, obj.cache_parameters(), held)
        if kind is functools.cached_property:
            # Before Python 3.12 it holds a lock.
            return functools.cached_property, (obj.func,), {"attrname": obj.attrname}
        if reducers.is_forward_reference(obj):
            return reducers.reduce_forward_reference(obj, self._shared_namespace)
        if reducers.is_type_name(obj):
            home = sys.modules.get(obj.__module__)
            if self._is_copied(obj.__module__) or getattr(home, obj.__name__, None) is not obj:
                return self._type_names.reduce(obj)
        if kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary):
            return kind, (), None, None, iter(list(obj.items()))
        if kind is weakref.ref and obj() is not None:
            return kind, (obj(),)
        if kind in weakref.ProxyTypes:
            return weakref.proxy, (obj.__repr__.__self__,)
        return self._arrays.reduce(obj)

    def _can_send(self, extra: object) -> bool:
        """Returns whether a hook or a cache's contents can be sent. If not, they are left out."""
        if not self._with_hooks_and_caches:
            return False
        probe = Pickler(io.BytesIO(), self._context)
        probe._with_hooks_and_caches = False
        try:
            probe.dump(extra)
        except Exception:
            return False
        return True

    def _note_source(self, file: str) -> None:
        """Keeps the text of a notebook's cell, so that a worker's tracebacks can show it."""
        sources = self._context.sources
        if sources is not None and file not in sources and not os.path.exists(file):
            sources[file] = linecache.getlines(file)


def pickle_given(given: bytes | Iterable[object]) -> bytes:
    """Pickles a trial's values that were computed during the sweep, without references."""
    if isinstance(given, bytes):
        return given
    file = io.BytesIO()
    try:
        Pickler(file, PickleContext(vars(sys.modules["__main__"])), in_band=True).dump(given)
    except Exception as error:
        names = ", ".join(map(repr, given))
        raise SweepError(
            f"space: cannot send what was computed for {names}: {error}. Put a name in the "
            "space, and make the object from it inside fn."
        ) from error
    return file.getvalue()


class _LargeContainer:
    """Wraps a long list, tuple or dict of immutable items, which a worker then loads only once."""

    def __init__(self, container: object) -> None:
        self.container = container

    def __reduce__(self) -> tuple[object, ...]:
        pickled = pickle.PickleBuffer(pickle.dumps(self.container, protocol=5))
        return rebuilding.large_container, (os.urandom(8).hex(), pickled)


class JobPickler(Pickler):
    """Also sends long lists of text or numbers so that trials share the items, and copy the list.

    pickle has no other hook for a list than its persistent id, which may be any object.
    """

    def __init__(self, file: io.IOBase, context: PickleContext) -> None:
        self._large_containers: dict[int, _LargeContainer] = {}
        super().__init__(file, context)

    def persistent_id(self, obj: Any) -> object:
        number = super().persistent_id(obj)
        if (
            number is not None
            or type(obj) not in (list, tuple, dict)
            or len(obj) < _FEWEST_ITEMS_TO_SHARE
        ):
            return number
        parts = [obj, obj.values()] if type(obj) is dict else [obj]
        if id(obj) not in self._large_containers and all(map(_cannot_change, parts)):
            names = self._context.scratch_names
            if names is None or not names.search(repr(obj)):
                self._large_containers[id(obj)] = _LargeContainer(obj)
        return self._large_containers.get(id(obj))


def _cannot_change(items: Collection[Any]) -> bool:
    kinds = set(map(type, items))
    if kinds == {tuple}:
        kinds = set(map(type, itertools.chain.from_iterable(items)))
    return kinds <= ATOMS


class _Discard(io.RawIOBase):
    """A file that keeps nothing of what is written to it."""

    def write(self, data: Any) -> int:
        return len(data)


class _Probe(Pickler):
    """A pickler that only tries, and raises at an object that is too large or unsafe to load."""

    room = math.inf
    safe_only = False

    def persistent_id(self, obj: object) -> object:
        number = super().persistent_id(obj)
        if number is None:
            # This comes before the object is copied, so a large one costs nothing.
            self.room -= own_size(obj)
            if self.room < 0:
                raise OverflowError("it is too large")
            if self.safe_only and not _is_safe_to_unpickle(obj):
                raise TypeError("loading it might have effects")
            if not self._with_globals and _module_of(obj) in self._context.failing:
                raise ImportError("a worker would have to import what it cannot")
        return number


def pickle_error(
    value: object, context: PickleContext, most_bytes: float = math.inf
) -> Exception | None:
    """Returns the error that pickling a value raises, or None if it can be sent."""
    probe = _Probe(_Discard(), context)
    probe.room = most_bytes
    return _error_of(probe, value)


def can_send_unused_global(
    value: object, context: PickleContext, most_bytes: float, *, safe_only: bool
) -> bool:
    """Returns whether to send one of the script's globals that `fn` is not seen to use."""
    probe = _Probe(_Discard(), context)
    probe.room, probe.safe_only = most_bytes, safe_only
    probe.begin_optional()
    return _error_of(probe, value) is None


def path_to_unpicklable(value: object, context: PickleContext) -> str:
    """Follows a value that cannot be pickled to the part of it that is at fault."""
    trail: list[str] = []
    seen = {id(value)}
    while len(trail) < _MOST_STEPS:
        faulty = (
            (n, p) for n, p in _parts(value) if id(p) not in seen and pickle_error(p, context)
        )
        if (found := next(faulty, None)) is None:
            break
        trail.append(found[0])
        seen.add(id(value := found[1]))
    return f"{' -> '.join(trail)} (a {type(value).__qualname__})"


def _error_of(probe: _Probe, value: object) -> Exception | None:
    try:
        probe.dump(value)
    except Exception as error:
        return error
    return None


def _module_of(obj: object) -> object:
    is_code = issubclass(type(obj), type | types.FunctionType)
    return obj.__module__ if is_code else namespace_of(obj).get("__name__")


def _is_safe_to_unpickle(obj: object) -> bool:
    """Returns whether loading and dropping a copy of an object can have no side effect.

    Loading a library's object may start CUDA or import much, and a `__del__` may delete files.
    """
    kind = type(obj)
    if issubclass(kind, types.ModuleType):
        return True
    if issubclass(kind, type | types.FunctionType):
        # A public class's module is the package itself, and loading it imports much of that.
        module = f"{obj.__module__}."
        return not module.startswith("procpool_tune.") or module.startswith(_LOADED_IN_WORKERS)
    if hasattr(kind, "__del__"):
        return False
    module = kind.__module__
    return is_users(module) or is_standard(module) or module.startswith(_OURS_SAFE_TO_LOAD)


def _parts(value: object) -> Iterator[tuple[str, object]]:
    """Yields what a value's pickle would hold, each with a name for an error message."""
    if isinstance(value, types.FunctionType):
        code = value.__code__
        for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                yield name, cell.cell_contents
        yield from globals_used(code, value.__globals__).items()
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        yield from (("a default argument", default) for default in defaults)
    elif isinstance(value, functools.partial):
        yield from [("the function", value.func), *value.keywords.items()]
    elif isinstance(value, types.MethodType):
        yield "self", value.__self__
    elif isinstance(value, dict):
        yield from ((repr(key), item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"item {index}", item) for index, item in enumerate(value))
    elif not namespace_of(value):
        yield from getattr(value, "__dict__", {}).items()
        if not isinstance(value, type):
            yield type(value).__name__, type(value)
