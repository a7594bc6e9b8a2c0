"""Notices a setting that one trial overwrote in the user's modules, and that the next will find.

What neither `fn` nor the script names is not put back, since it may be a cache. But a cache gains
entries, and a setting has its value replaced.
"""

import sys
from collections.abc import Iterator

from ...system.modules import own_file
from ..state.places import ATOMS, Place, parts
from ..state.snapshot import Snapshot


class Leftovers:
    def __init__(self) -> None:
        self._snapshot = Snapshot(restorable=False, containers_only=True)
        for name in filter(own_file, list(sys.modules)):
            for step, value in parts(sys.modules[name]).items():
                if not isinstance(value, type):
                    self._snapshot.add(Place(name, (step,)), value)

    def overwritten(self) -> Iterator[Place]:
        for place, old, new in self._snapshot.replacements():
            if old is not None and type(old) in ATOMS and type(new) in ATOMS and old != new:
                yield place
