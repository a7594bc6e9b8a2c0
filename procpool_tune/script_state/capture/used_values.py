"""Lists the values that a function's code reads, so that a later sweep can notice a change.

A result depends on more than its config and its code. If `--epochs 1` becomes `--epochs 50`, a
resumed sweep would compare the two kinds of trial as equals. So the journal keeps a digest of each
bound argument, and of each global, closure variable and default that the user's code names.

Of an object or a dict, only the parts that the code names are kept. A change to `args.resume` or to
`args.num_samples` then raises no alarm, unless a trial reads it. Numbers are stored as they are, so
that a warning can show them. Text may be a secret, and only its checksum is stored. Of an array,
only the shape counts. None of the user's code is run.
"""

import dataclasses
import enum
import functools
import re
import types
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from ...model.records import SHOWN
from ...space.values import label, unwrap_scalar
from ...system.modules import is_own_file, is_users, own_file
from .bytecode import fingerprint, globals_used, is_clock_reading, names_in, nested_code

_MOST_VALUES, _MOST_ITEMS, _DEEPEST = 1_000, 200, 4
_MOST_ROUNDS = 4
_READ_EVERY_ATTRIBUTE = {"vars", "__dict__", "asdict"}
_NAME_OF_A_RUN = re.compile(r"\d{6}|\d\d[-:_]\d\d[-:_]\d\d|[0-9a-f]{8}|/tmp\w{8}\b")
"""Matches a date, a time, a random id or a temporary folder."""
_SHORT_TEXT = 1_000


def used_values(fn: Callable[..., object]) -> dict[str, str]:
    """Return a digest of each value that `fn` reads, by a name that a message can use."""
    names: set[str] = set()
    # Which attributes count depends on the code that is found, and that code on the attributes.
    for _ in range(_MOST_ROUNDS):
        walk, before = _Walk(names), len(names)
        walk.follow(fn)
        if len(names) == before:
            break
    return {f"the value of {name}": digest for name, digest in walk.digests.items()}


def code_and_values(function: Callable[..., object]) -> str | None:
    """Return one checksum of a function's code and values, or None if it is not the user's."""
    inner = function.func if isinstance(function, functools.partial) else function
    if not (isinstance(inner, types.FunctionType) and is_own_file(inner.__code__.co_filename)):
        return None
    return _checksum(fingerprint(function) + repr(sorted(used_values(function).items())))


class _Walk:
    """One pass over the code and the values that a function can come to."""

    def __init__(self, names: set[str]) -> None:
        self._names = names
        """The attributes and the texts in the code that has been found. This pass adds to them."""
        self.digests: dict[str, str] = {}
        self._followed: set[int] = set()
        self._home: object = None
        """The module of the first function. Other modules' globals are named with their module."""

    def follow(self, code: Any) -> None:
        """Visit the values that a callable uses."""
        kind = type(code)
        if id(code) in self._followed or len(self._followed) > _MOST_VALUES:
            return
        self._followed.add(id(code))
        if issubclass(kind, functools.partial):
            self.follow(code.func)
            for name, value in (*enumerate(code.args), *code.keywords.items()):
                self._visit(f"the argument {name}", value, 1)
        elif kind is types.MethodType:
            self.follow(code.__func__)
            self._visit("self", code.__self__, 0)
        elif kind is types.FunctionType:
            self._follow_function(code)
        elif issubclass(kind, type):
            members = vars(code).items() if is_users(code.__module__) else ()
            for name, member in members:
                if type(member) is types.FunctionType or name in self._names:
                    self._visit(f"{code.__name__}.{name}", member, 0)
        else:
            self._visit("self", code, 0)

    def _follow_function(self, function: types.FunctionType) -> None:
        code, module = function.__code__, function.__globals__.get("__name__")
        if wrapped := vars(function).get("__wrapped__"):
            self.follow(wrapped)
        if not is_own_file(code.co_filename):
            return
        self._home = self._home or module
        self._names |= names_in(code).every
        self._names.update(t for p in nested_code(code) for t in p.co_consts if type(t) is str)
        prefix = "" if module == self._home else f"{module}."
        for name, value in globals_used(code, function.__globals__).items():
            self._visit(prefix + name, value, 0)
        for name, value in _locals_of(function):
            self._visit(f"{name} in {function.__name__}", value, 0)

    def _visit(self, name: str, value: Any, depth: int) -> None:
        kind = type(value)
        if depth > _DEEPEST or len(self.digests) >= _MOST_VALUES:
            return
        if issubclass(kind, types.FunctionType | type | functools.partial):
            # A function under another name than its own is a choice among functions.
            if not name.endswith(getattr(value, "__name__", "")):
                self.digests[name] = _checksum(value.__qualname__)
            self.follow(value)
        elif (digest := _digest(value)) is not None:
            if not _differs_on_every_run(value):
                self.digests[name] = digest
        else:
            if is_users(kind.__module__):
                self.follow(kind)
            for part, item in self._parts(value):
                self._visit(name + part, item, depth + 1)

    def _parts(self, value: Any) -> list[tuple[str, object]]:
        """Return the parts of a value that the code may read, each with the text that finds it."""
        kind = type(value)
        if issubclass(kind, list | tuple):
            base: Any = list if issubclass(kind, list) else tuple
            return [(f"[{index}]", item) for index, item in enumerate(base.__iter__(value))]
        if issubclass(kind, dict):
            entries = {k: v for k, v in dict.items(value) if type(k) in (str, int)}
            return [(f"[{key!r}]", item) for key, item in self._read(entries, True).items()]
        attributes = _attributes(value)
        if issubclass(kind, types.ModuleType) and not own_file(attributes.get("__name__")):
            return []
        holds_options = kind.__name__.endswith("Namespace") or dataclasses.is_dataclass(kind)
        if not (holds_options and self._names & _READ_EVERY_ATTRIBUTE):
            attributes = self._read(attributes, holds_options)
        return [(f".{key}", item) for key, item in attributes.items()]

    def _read(self, entries: Mapping[Any, object], is_passed_whole: bool) -> dict[Any, object]:
        """Return the entries that the code names. If it names none, it may hand on all of them."""
        named = {key: item for key, item in entries.items() if key in self._names}
        return named or (dict(entries) if is_passed_whole else {})


def _locals_of(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    """Yield a function's closure variables, and the defaults of its parameters."""
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:
            # The variable has not been assigned yet.
            continue
    parameters = reversed(code.co_varnames[: code.co_argcount])
    yield from zip(parameters, reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()


def _attributes(value: object) -> dict[str, object]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def _digest(value: Any) -> str | None:
    """Return the digest of a value that is not taken apart, or None for any other."""
    kind = type(value)
    if kind.__module__.partition(".")[0] in ("numpy", "torch", "pandas") and hasattr(kind, "shape"):
        is_number = type(scalar := unwrap_scalar(value)) in (bool, int, float)
        return SHOWN + (repr(scalar) if is_number else f"shape {tuple(value.shape)}")
    if value is None or kind in (bool, float) or (kind is int and value.bit_length() < 200):
        return SHOWN + repr(value)
    if kind is str or issubclass(kind, PurePath | enum.Enum):
        return _checksum(str(value)[: _SHORT_TEXT**2])
    for base in (list, tuple, dict):
        if issubclass(kind, base) and (size := base.__len__(value)) > _MOST_ITEMS:
            return f"{SHOWN}length {size}"
    # A list of numbers, such as the widths of layers, changes in its length as well as its items.
    is_flat = kind in (list, tuple) and all(type(item) in (bool, int, float) for item in value)
    return _checksum(label(value)) if is_flat else None


def _differs_on_every_run(value: Any) -> bool:
    """Return whether a value is the time of the run, or a name that is made anew for each."""
    if not issubclass(type(value), str | PurePath):
        return is_clock_reading(value)
    return bool(_NAME_OF_A_RUN.search(str(value)[:_SHORT_TEXT]))


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
