"""Finds the values in the user's modules that each import makes for its own process.

Where the caller's module differs from a new import, the caller's value normally goes to every
trial. That is right for what the script has set, and for data such as an unseeded split. It is
wrong for two kinds of value:

- A scratch path, such as `f"best_{os.getpid()}.pt"` or `tempfile.mkdtemp()`. Trials that run
  together would overwrite each other's files, so each slot keeps the one from its own import.
- An unseeded generator. Every trial would draw the same numbers, so each gets a new generator.

A name that differs only in its digits is taken for a timestamp, and stays the caller's, since the
script is likely to look for results there.
"""

import functools
import os
import re
from collections.abc import Callable, Collection
from typing import Any

from ..slot.isolation import unseeded
from ..slot.state.places import Place
from .fresh_import import FreshImport, NoFreshImport
from .outline import Leaf, generators_inside, node_at, text_of

_SHORTEST_RANDOM_NAME = 6


class PerProcessValues:
    def __init__(
        self,
        first: FreshImport,
        import_again: Callable[[], FreshImport],
        set_by_script: Collection[Any],
    ) -> None:
        """`set_by_script` has the names that the script is seen to assign or to seed."""
        self.unseeded: dict[int, Any] = {}
        """The caller's generators that are to be sent as new ones, by id."""
        self._first = first
        self._import_again = import_again
        self._set_by_script = set_by_script

    def keeps_own(self, place: Place, value: Any, fresh: Leaf) -> bool:
        """Takes each of the caller's values that a new import does not give.

        Returns whether a slot should keep its own value there, and not be sent the caller's.
        """
        if place.steps[-1][1] in self._set_by_script:
            return False
        if any(fresh.unseeded):
            self._note_generators(value, fresh.unseeded)
        ours, theirs = text_of(value), fresh.text
        if ours is None or theirs is None or ours == theirs:
            return False
        if str(self._first.pid) in theirs:
            ours = ours.replace(str(os.getpid()), str(self._first.pid))
            if ours == theirs:
                return True
        if not _may_be_random_names(ours, theirs):
            return False
        again = node_at(self._second.outline, place) if self._second else None
        return isinstance(again, Leaf) and again.text is not None and _differ(theirs, again.text)

    @functools.cached_property
    def _second(self) -> FreshImport | None:
        """A second import takes time, so it is done only when some value depends on it."""
        try:
            return self._import_again()
        except NoFreshImport:
            return None

    def _note_generators(self, value: Any, were_unseeded: tuple[bool, ...]) -> None:
        if len(generators := generators_inside(value)) == len(were_unseeded):
            for generator, was_unseeded in zip(generators, were_unseeded, strict=True):
                if was_unseeded and unseeded.may_be_unseeded(generator):
                    self.unseeded[id(generator)] = generator


def _may_be_random_names(first: str, second: str) -> bool:
    return len(first) == len(second) >= _SHORTEST_RANDOM_NAME and _differ(first, second)


def _differ(first: str, second: str) -> bool:
    """Whether they differ in more than the digits that a clock would change."""
    return re.sub(r"\d+", "0", first) != re.sub(r"\d+", "0", second)
