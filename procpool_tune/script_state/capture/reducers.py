"""Takes apart what pickle would send by name, or would send incompletely.

A worker has no script in which to look up a name, so the script's functions and classes go by
value. Each `reduce` function here returns a tuple as `__reduce__` does, and load/rebuilding.py has
the functions that those tuples call. An object is first made empty and filled afterwards, which
lets it refer to itself.

From Python 3.14, annotations are a function, `__annotate__`, which is sent like any other and so
stays lazy. From 3.12, an alias's value and a type parameter's bound and default are lazy too. No
constructor takes such a function, so those are evaluated here and sent after their owner, which
lets them refer to it.

For arrays and tensors, `ArrayReducer` keeps what their own pickles drop: the memory that views
share, the file behind a memory map, gradients and hooks.
"""

import abc
import collections
import contextlib
import ctypes
import enum
import gc
import keyword
import marshal
import mmap
import os
import pickle
import sys
import types
import typing
import warnings
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any

from ...system import internals
from ...system.internals import gradient_hooks
from ...system.modules import namespace_of
from ..introspection import Namespace, by_name, is_tensor
from ..load import rebuilding
from .bytecode import names_in

if TYPE_CHECKING:
    import numpy.typing

    Array = numpy.typing.NDArray[numpy.generic]

Reduced = tuple[object, ...]
"""What `__reduce__` returns: a function, its arguments, and optionally a state and its setter."""

_VALUE = 1
"""`annotationlib.Format.VALUE`, which Python has from 3.14."""
_STARS = {"TypeVar": "", "TypeVarTuple": "*", "ParamSpec": "**"}

_FUNCTION_ATTRIBUTES = (
    "__name__ __qualname__ __module__ __doc__ __defaults__ __kwdefaults__ __type_params__ __dict__"
)
_NOT_SENT = (internals.ABC_STATE, internals.CLASS_NAMESPACE_CELL, "__slotnames__")
_IN_THE_BODY = ("__module__", "__doc__", "__slots__", "__orig_bases__")
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


def _annotations_of(function: Any) -> Namespace:
    """Returns the attribute that gives a copy of the function its annotations."""
    annotate = getattr(function, "__annotate__", None)
    if annotate is None:
        return {"__annotations__": function.__annotations__}
    # Reading `__annotations__` would evaluate them, so look for the dict that Python has cached.
    others = (function.__globals__, function.__builtins__, function.__kwdefaults__, vars(function))
    for held in gc.get_referents(function):
        if type(held) is dict and not any(held is other for other in others):
            with contextlib.suppress(Exception):
                if held == annotate(_VALUE):
                    continue
            # The script has edited the dict, or has rebound a name since it was evaluated.
            return {"__annotate__": rebuilding.annotator(held)}
    return {"__annotate__": annotate}


def reduce_to_values(annotate: Callable[[int], object]) -> Reduced | None:
    """Evaluates an `__annotate__` that cannot stay lazy. Returns None if that fails too."""
    try:
        return rebuilding.annotator, (annotate(_VALUE),)
    except Exception:
        return None


def _closure_of(function: types.FunctionType) -> object:
    """Returns a function's closure, cut down to the names it uses if it holds a class's namespace.

    Annotations in a class hold the whole namespace, not all of which can be sent.
    """
    code = function.__code__
    if internals.CLASS_NAMESPACE not in code.co_freevars:
        return function.__closure__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    namespace = cells[internals.CLASS_NAMESPACE].cell_contents
    used = {name: namespace[name] for name in sorted(names_in(code).every) if name in namespace}
    return tuple({**cells, internals.CLASS_NAMESPACE: types.CellType(used)}.values())


def reduce_typed_dict_root(kind: type) -> Reduced | None:
    """Reduces the hidden base that `TypedDict` stands for. Returns None for other classes."""
    is_root = kind.__name__ == "TypedDict" and kind.__module__ in ("typing", "typing_extensions")
    return (rebuilding.base_for, (by_name(kind),)) if is_root else None


def is_forward_reference(value: object) -> bool:
    """Returns whether this is a `ForwardRef` that holds a scope, as they do from Python 3.14."""
    return sys.version_info >= (3, 14) and type(value) is typing.ForwardRef


def reduce_forward_reference(
    reference: typing.ForwardRef, namespace_for: Callable[[Namespace], object]
) -> Reduced:
    """`namespace_for` gives what to pickle for a module's globals, which must not be copied."""
    state = internals.forward_reference_state(reference, namespace_for)
    return type(reference), (reference.__forward_arg__,), (None, state)


class TypeNames:
    """Reduces the `NewType`s, aliases and type parameters of one pickle."""

    def __init__(self) -> None:
        self._owners: dict[int, tuple[object, int]] = {}
        """The alias and index of each parameter, by id. A `type` statement always makes its own."""

    def reduce(self, value: Any) -> Reduced:
        if id(value) in self._owners:
            return rebuilding.parameter_of, self._owners[id(value)]
        parts: rebuilding.LazyParts = {}
        if _is_from_brackets(value):
            source = f"def made[{_declare(value, parts)}](): pass"
            return _lazy(rebuilding.lazy_parameter, (source,), parts)
        if not _could_be_a_statement(value):
            return rebuilding.type_name, (type(value), value.__module__, *_arguments(value))
        parameters = value.__type_params__
        self._owners |= {id(item): (value, index) for index, item in enumerate(parameters)}
        declared = f"[{', '.join(_declare(p, parts) for p in parameters)}]" if parameters else ""
        source = f"type {value.__name__}{declared} = {_defer(value, '__value__', parts)}"
        return _lazy(rebuilding.lazy_alias, (source, value.__name__, value.__module__), parts)


def is_type_name(value: object) -> bool:
    names = ("NewType", "TypeAliasType", *_STARS)
    return type(value).__name__ in names and type(value).__module__.startswith("typing")


def _is_from_brackets(value: object) -> bool:
    """Returns whether a type parameter was declared as in `def first[T]`, and not by a call."""
    # One that a call made has the module of the code that called.
    is_parameter = type(value).__name__ in _STARS
    return sys.version_info >= (3, 12) and is_parameter and value.__module__ == "typing"


def _could_be_a_statement(value: Any) -> bool:
    """Returns whether a `type` statement could make this alias."""
    if type(value) is not getattr(typing, "TypeAliasType", None):
        return False
    is_name = value.__name__.isidentifier() and not keyword.iskeyword(value.__name__)
    return is_name and all(map(_is_from_brackets, value.__type_params__))


def _lazy(
    make: Callable[..., object], arguments: tuple[object, ...], parts: rebuilding.LazyParts
) -> Reduced:
    # Pickle keeps this dict's identity, so the state fills the one that `make` was given.
    later: rebuilding.LazyParts = {}
    return make, (*arguments, later), (later, parts), None, None, rebuilding.fill_lazy


def _declare(parameter: Any, parts: rebuilding.LazyParts) -> str:
    """Returns a type parameter as it is written in brackets, and adds its values to `parts`."""
    text = _STARS[type(parameter).__name__] + str(parameter.__name__)
    if type(parameter) is typing.TypeVar:
        if _evaluate(parameter, "__bound__") != (None, None):
            text += f": {_defer(parameter, '__bound__', parts)}"
        elif _evaluate(parameter, "__constraints__") != ((), None):
            text += f": (*{_defer(parameter, '__constraints__', parts)},)"
    if sys.version_info >= (3, 13) and parameter.has_default():
        text += f" = {_defer(parameter, '__default__', parts)}"
    return text


def _defer(owner: object, attribute: str, parts: rebuilding.LazyParts) -> str:
    """Returns an expression that gives the attribute's value in a worker."""
    key = str(len(parts))
    parts[key] = _evaluate(owner, attribute)
    return f"{rebuilding.LOOK_UP}({key!r})"


def _evaluate(owner: object, attribute: str) -> tuple[object, Exception | None]:
    """Returns a lazy attribute's value or its error, which is raised only if a trial reads it.

    The usual error is a name that is imported only for type checkers.
    """
    try:
        return getattr(owner, attribute), None
    except Exception as error:
        return None, error


def _arguments(value: Any) -> tuple[tuple[object, ...], dict[str, object]]:
    """Returns the arguments of the call that made a `NewType`, an alias or a type parameter."""
    if type(value) is typing.NewType:
        return (value.__name__, value.__supertype__), {}
    if type(value).__name__ == "TypeAliasType":
        return (value.__name__, value.__value__), {"type_params": value.__type_params__}
    options = ["bound", "covariant", "contravariant"]
    options += ["infer_variance"] if sys.version_info >= (3, 12) else []
    keywords = {name: found for name in options if (found := getattr(value, f"__{name}__", None))}
    if sys.version_info >= (3, 13) and value.has_default():
        keywords["default"] = value.__default__
    return (value.__name__, *getattr(value, "__constraints__", ())), keywords


def reduce_function(
    function: types.FunctionType, names: object, used: Namespace, is_global: bool
) -> Reduced:
    """Reduces a function by value. In a worker, `names` becomes its globals, and gains `used`."""
    present = (name for name in _FUNCTION_ATTRIBUTES.split() if hasattr(function, name))
    attributes = {name: getattr(function, name) for name in present}
    attributes |= _annotations_of(function)
    code = function.__code__
    state = attributes, used, _submodules(code, used), is_global
    arguments = marshal.dumps(code), names, _closure_of(function)
    return rebuilding.function, arguments, state, None, None, rebuilding.fill_function


def reduce_cell(cell: types.CellType) -> Reduced:
    state = None if cell == types.CellType() else (cell.cell_contents,)
    return rebuilding.cell, (), state, None, None, rebuilding.fill_cell


def reduce_class(kind: Any, is_global: bool) -> Reduced:
    """Reduces a class by value, with a token by which a worker makes it only once."""
    token = _tokens.setdefault(kind, os.urandom(8).hex())
    attributes = {
        name: value
        for name, value in vars(kind).items()
        if name not in _NOT_SENT and not _is_storage(value, kind)
    }
    attributes["__qualname__"] = kind.__qualname__
    members = {}
    make: Callable[..., type] = rebuilding.empty_class
    body = {
        name: attributes[name] for name in (*_IN_THE_BODY, "__qualname__") if name in attributes
    }
    if issubclass(type(kind), enum.EnumType):
        make, body = rebuilding.empty_enum, _enum_members(kind)
        members = {
            name: _without_enum_internals(vars(member)) for name, member in kind.__members__.items()
        }
        attributes = {k: v for k, v in _without_enum_internals(attributes).items() if k not in body}
    bases = kind.__bases__
    if issubclass(kind, dict) and "__required_keys__" in vars(kind):
        # A TypedDict's metaclass adds dict itself, and refuses it as a base.
        bases = tuple(base for base in bases if base is typing.Generic)
    registered = internals.virtual_subclasses(kind) if isinstance(kind, abc.ABCMeta) else []
    state = token, attributes, members, registered, is_global
    arguments = token, type(kind), kind.__name__, bases, body
    return make, arguments, state, None, None, rebuilding.fill_class


def _submodules(code: types.CodeType, used: Namespace) -> list[types.ModuleType]:
    """Returns the submodules that code uses as attributes, which their package may not import."""
    found, names = [], sorted(names_in(code).every)
    packages = [namespace_of(value).get("__name__") for value in used.values()]
    while packages:
        package = packages.pop()
        for name in (f"{package}.{name}" for name in names if package):
            if getattr(sys.modules.get(name), "__name__", None) == name:
                found.append(sys.modules[name])
                packages.append(name)
    return found


def _is_storage(value: Any, kind: type) -> bool:
    """Returns whether Python made this descriptor, for `__slots__`, `__dict__` or `__weakref__`."""
    descriptors = (types.MemberDescriptorType, types.GetSetDescriptorType)
    return type(value) in descriptors and value.__objclass__ is kind


def _enum_members(kind: type[enum.Enum]) -> Namespace:
    content = getattr(internals.enum_member_type(kind), "__getnewargs__", lambda _: ())
    # `_value_` is documented, and unlike `value` it cannot be overridden by the enum.
    return {name: (member._value_, *content(member)) for name, member in kind.__members__.items()}


def _without_enum_internals(attributes: Namespace) -> Namespace:
    def is_internal(name: str) -> bool:
        is_reserved = name[0] == name[-1] == "_" and name[1:2] != "_" and name != "_missing_"
        return is_reserved or name in ("__new__", "__new_member__", "__objclass__")

    return {name: value for name, value in attributes.items() if not is_internal(name)}


SMALLEST_SHARED_BUFFER = 64 * 1024


def overlapping_views(objects: Iterable[object]) -> set[int]:
    """Returns the ids of the numpy arrays among these that share memory with another of them.

    Only these take their whole base along: a few rows of a large array should not.
    """
    by_base = collections.defaultdict(list)
    for array in filter(_is_array, objects):
        by_base[id(_base_of(array))].append(array)
    found: set[int] = set()
    for views in by_base.values():
        furthest, furthest_end = 0, 0
        for start, end, key in sorted((*_bounds(array), id(array)) for array in views):
            if start < min(end, furthest_end):
                found |= {key, furthest}
            if end > furthest_end:
                furthest, furthest_end = key, end
    return found


def _bounds(array: "Array") -> tuple[int, int]:
    """Returns the two addresses between which an array's items lie."""
    spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data + sum(span for span in spans if span < 0)
    return start, (start + sum(map(abs, spans)) + array.itemsize if array.size else start)


class ArrayReducer:
    """Reduces the arrays and tensors of one pickler, so that those that share memory still do."""

    def __init__(
        self, views: Collection[int], same_files: bool, can_send: Callable[[object], bool]
    ) -> None:
        self._views = views
        self._same_files = same_files
        self._can_send = can_send
        self._storages: dict[object, object] = {}

    def reduce(self, obj: Any) -> object:
        if _is_array(obj):
            return self._reduce_array(obj)
        if is_tensor(obj):
            return self._reduce_tensor(obj)
        if type(obj) is getattr(sys.modules.get("torch"), "TypedStorage", None):
            # Each view of a tensor has a new one of these, around the same memory.
            with warnings.catch_warnings(action="ignore"):
                key = obj.data_ptr(), obj.nbytes(), obj.device, obj.dtype
            first = self._storages.setdefault(key, obj)
            if first is not obj and key[0]:
                return rebuilding.same, (first,)
            if key[2].type == "cpu" and key[1] >= SMALLEST_SHARED_BUFFER:
                return _reduce_storage(obj)
        return NotImplemented

    def _reduce_array(self, array: Any) -> object:
        base, numpy = _base_of(array), sys.modules["numpy"]
        is_mapped = self._same_files and _is_mapped_file(base)
        if array is base and is_mapped:
            # With "c", no trial sees another's writes.
            mode = "r" if array.mode == "r" else "c"
            order = "C" if array.flags.c_contiguous else "F"
            arguments = array.filename, array.dtype, mode, array.offset, array.shape, order
            return numpy.memmap, arguments
        if array is base or not (is_mapped or id(array) in self._views) or not base.flags.forc:
            return NotImplemented
        offset = array.ctypes.data - base.ctypes.data
        return numpy.ndarray, (array.shape, array.dtype, base, offset, array.strides)

    def _reduce_tensor(self, tensor: Any) -> object:
        gradient = tensor.grad if tensor.is_leaf else None
        hooks = list(filter(self._can_send, gradient_hooks(tensor)))
        if gradient is None and not hooks:
            return NotImplemented
        with warnings.catch_warnings(action="ignore"):
            make, arguments = tensor.__reduce_ex__(5)
        return make, arguments, (gradient, hooks), None, None, rebuilding.fill_tensor


def _reduce_storage(storage: Any) -> object:
    """Reduces a tensor's storage to a buffer, which workers map copy-on-write."""
    torch = sys.modules["torch"]
    with warnings.catch_warnings(action="ignore"):
        memory, dtype = storage.untyped(), storage.dtype
    if dtype in (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4):
        return NotImplemented
    # A view through numpy would make the caller's tensor unable to grow.
    raw = (ctypes.c_char * memory.nbytes()).from_address(memory.data_ptr())
    raw.owner = memory
    return rebuilding.storage, (pickle.PickleBuffer(raw), dtype)


def _is_array(value: Any) -> "typing.TypeGuard[Array]":
    numpy = sys.modules.get("numpy")
    kinds = (getattr(numpy, "ndarray", None), getattr(numpy, "memmap", None))
    return type(value) in kinds and not value.dtype.hasobject


def _base_of(array: Any) -> Any:
    while _is_array(array.base):
        array = array.base
    return array


def _is_mapped_file(array: Any) -> bool:
    """Returns whether an array is a `numpy.memmap` whose file still holds its values."""
    is_whole_map = type(array.base) is mmap.mmap and getattr(array, "mode", "c") != "c"
    return is_whole_map and os.path.exists(array.filename or "")
