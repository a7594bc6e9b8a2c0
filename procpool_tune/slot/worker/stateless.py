"""Tells whether a worker has loaded anything that could keep state from one trial to the next.

A library's singletons and the globals of the user's modules cannot be put back reliably. The
standard library and numpy have only a few settings, which can. So a worker that has loaded nothing
else may be reused, which makes trivial trials several times quicker.
"""

import sys

from ...system.modules import PACKAGE, is_library_file, is_own_file, namespace_of
from ..job import Job

_HARMLESS_PACKAGES = ("numpy", "procpool_tune", "cloudpickle", "psutil")
"""The last two are here because a worker itself may import them."""


class StatelessCheck:
    """Make it before any of the user's code has run. Its answer never depends on timing."""

    def __init__(self, job: Job) -> None:
        caller = job.caller
        # ctypes loads native code, and a script that is run again makes objects, with no import.
        uses_ctypes = "ctypes" in caller.named.read or "ctypes" in caller.imports.modules
        self._is_stateless = caller.rerun is None and not uses_ctypes
        self._checked = set(sys.modules)

    def holds(self) -> bool:
        if self._is_stateless and len(sys.modules) != len(self._checked):
            self._is_stateless = all(map(_is_harmless, sys.modules.keys() - self._checked))
            self._checked = set(sys.modules)
        return self._is_stateless


def _is_harmless(name: str) -> bool:
    # This goes by the file, since a user's module can have the name of a standard one.
    path = namespace_of(sys.modules.get(name)).get("__file__")
    if not isinstance(path, str) or path.startswith(PACKAGE):
        return True
    if is_library_file(path):
        return name.partition(".")[0] in _HARMLESS_PACKAGES
    return not is_own_file(path)
