"""The `per_worker` decorator, which keeps a function's result for a worker's whole life.

`functools.cache` cannot do that for a function in the user's script, because each trial gets a new
copy of the function, and so of its cache. The results are therefore kept by the worker, in
`reuse.OncePerWorker`, under keys that are equal for every trial's copy of a function and of its
arguments.
"""

import functools
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

from ..script_state.introspection import ATOMS, children, write_value
from . import trial_api

P = ParamSpec("P")
T = TypeVar("T")


def per_worker(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function so that each worker calls it once, and keeps the result.

    Use it for something that is slow to make, such as a data set, a model on the GPU or a
    connection. Calling such a function asks for the worker to be reused. Its later trials then get
    the same object, so do not change that object. Outside a sweep, this is a plain cache.

    Whatever the call holds, starts or sets belongs to the worker, and is not undone between trials.
    The call's time counts against `startup_timeout`, and not against `timeout`. Its random draws do
    not shift those of the trial.

    Args:
        function: The function to cache. One result is kept for each set of arguments. They are
            compared by value, and need not be hashable.

    Raises:
        TypeError: `function` cannot be called.

    Examples:
        ```python
        @pt.per_worker
        def load_data(size):
            return list(range(size))

        def train(config):
            return config["x"] * sum(load_data(1000))

        pt.run(train, {"x": pt.uniform(0, 1)}, num_samples=4)
        ```
    """
    if not callable(function):
        raise TypeError(f"per_worker decorates a function, and was given {function!r:.100}")
    return _PerWorker(function, _key(function))


class _PerWorker:
    """A decorated function. `identity` is the key that all the trials' copies of it share."""

    __slots__ = ("__dict__", "_identity", "_results")
    __wrapped__: Callable[..., object]
    __qualname__: str

    def __init__(self, function: Callable[..., object], identity: Hashable) -> None:
        functools.update_wrapper(self, function, updated=())
        self._identity = identity
        self._results: dict[Hashable, object] = {}

    def __call__(self, /, *arguments: object, **keywords: object) -> Any:
        key = self._identity, _key(arguments), _key(keywords)
        call = functools.partial(self.__wrapped__, *arguments, **keywords)
        if key in self._results:
            return self._results[key]
        if trial_api.once_in_worker is not None:
            return trial_api.once_in_worker(key, call)
        return self._results.setdefault(key, call())

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., object]:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        module, name = self.__module__, getattr(self, "__qualname__", "")
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is self:
            return name
        return _PerWorker, (self.__wrapped__, self._identity)


def _key(value: Any, depth: int = 0) -> Hashable:
    """Return a key that is equal for equal values, hashable or not, and for copies of one value."""
    kind = type(value)
    if kind in ATOMS:
        return kind.__name__, repr(value) if kind is float else value
    if depth < 4 and kind in (tuple, list) and len(value) < 100:
        return kind.__name__, tuple(_key(item, depth + 1) for item in value)
    if depth < 4 and kind is dict and len(value) < 100:
        return frozenset(_key(pair, depth + 1) for pair in value.items())
    if depth < 4 and kind in (types.FunctionType, functools.partial):
        code = getattr(value, "__code__", None)
        location = code and (code.co_filename, code.co_qualname, *map(str, code.co_positions()))
        return location, tuple(_key(part, depth + 1) for part in children(value).values())
    import hashlib

    checksum = hashlib.blake2b()
    if write_value(value, types.SimpleNamespace(write=checksum.update)):
        return checksum.digest()
    return _ByIdentity(value)


class _ByIdentity:
    """The key for a value that cannot be pickled, and so is equal only to itself.

    It keeps the value alive, so that no other object comes to have the same id.
    """

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other._value is self._value

    def __hash__(self) -> int:
        return id(self._value)
