"""Sends long lists of text or numbers so that trials share their items, and copy only the list."""

import itertools
import os
import pickle
from collections.abc import Collection
from typing import Any

from ..slot.state.places import ATOMS
from ..slot.world import rebuilding
from .pickling import Origin, Pickler

_FEWEST_ITEMS = 2_000


class _Table:
    def __init__(self, container: Any) -> None:
        self.container = container

    def __reduce__(self) -> tuple[Any, ...]:
        pickled = pickle.PickleBuffer(pickle.dumps(self.container, protocol=5))
        return rebuilding.table, (os.urandom(8).hex(), pickled)


class TablePickler(Pickler):
    """pickle has no other hook for a list than its persistent id, which may be any object."""

    def __init__(self, file: Any, origin: Origin) -> None:
        self._tables: dict[int, _Table] = {}
        super().__init__(file, origin)

    def persistent_id(self, obj: Any) -> Any:
        number = super().persistent_id(obj)
        if number is not None or type(obj) not in (list, tuple, dict) or len(obj) < _FEWEST_ITEMS:
            return number
        parts = [obj, obj.values()] if type(obj) is dict else [obj]
        if id(obj) not in self._tables and all(map(_cannot_change, parts)):
            self._tables[id(obj)] = _Table(obj)
        return self._tables.get(id(obj))


def _cannot_change(items: Collection[Any]) -> bool:
    kinds = set(map(type, items))
    if kinds == {tuple}:
        kinds = set(map(type, itertools.chain.from_iterable(items)))
    return kinds <= ATOMS
