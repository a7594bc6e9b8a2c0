"""What the caller has done to its environment since it started."""

import contextlib
import os

from ..slot.world.importing import SLOT_VARIABLES
from ..system.tree import MARKER


def variables_set() -> dict[str, str]:
    """For another machine, which does not inherit them."""
    return {name: os.environ[name] for name in first_values() if name in os.environ}


def first_values() -> dict[str, str | None]:
    """Of the variables that have changed, less those that are a slot's or Ray's to set."""
    import psutil

    first: dict[str, str] = {}
    with contextlib.suppress(psutil.Error):
        first = psutil.Process().environ()
    # Setting a process's title wipes the record of them.
    names = first.keys() | os.environ.keys() if first else ()
    return {
        name: first.get(name)
        for name in names
        if first.get(name) != os.environ.get(name)
        and name not in (*SLOT_VARIABLES, MARKER)
        and not name.startswith("RAY_")
    }
