"""Repeats the caller's imports, in a process that has its own GPU mask.

The job holds only the differences between the caller's modules and one new import of them. So every
process that repeats the imports must come to that same result: it takes the caller's arguments and
variables first, and imports under a fixed seed. The exceptions are `SLOT_VARIABLES`, which pin a
slot to its GPUs and threads, and which no import may change.
"""

import contextlib
import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any

from ...system.launch import forget_hash_seed
from ...system.resources import THREAD_VARIABLES
from .. import seeding
from ..import_watch import ImportWatch
from ..job import Imports

SLOT_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "MASTER_PORT",
    *THREAD_VARIABLES,
)


class _OwnFiles:
    """Finds a module that the caller loaded by its file, or from a path that it has since left."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = self._files.get(name)
        if file is None or not os.path.exists(file):
            return None
        return importlib.util.spec_from_file_location(name, file)


def apply_argv_and_env(imports: Imports) -> None:
    sys.argv[:] = imports.argv
    forget_hash_seed()
    for name, value in imports.environment.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if imports.files:
        sys.meta_path.append(_OwnFiles(imports.files))


def import_each(names: list[str], watch: ImportWatch) -> dict[str, str]:
    """Imports the modules in order. Returns the error of each one that failed.

    The caller's edits describe one new import, so every process must come to that same one. Each
    module therefore draws the same random numbers, whichever libraries were imported before it.
    """
    failures = {}
    environment, directory = dict(os.environ), os.getcwd()
    apart = functools.partial(seeding.apart_from_the_trial, watch, seeding.SHARED, False)
    for name in names:
        try:
            with watch.entering_for_libraries(apart), seeding.alike_in_every_worker(watch):
                importlib.import_module(name)
        except BaseException as error:
            failures[name] = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
    # The variables and the directory came from the caller, which may have changed them since it did
    # the same imports. So the caller's values win over what the imports have just set.
    os.environ.update({k: v for k, v in environment.items() if os.environ.get(k) != v})
    os.chdir(directory)
    return failures


@contextlib.contextmanager
def slot_variables_held() -> Iterator[None]:
    """Ignores changes to the slot's variables inside the block, and then caps torch's threads.

    Code that picks a GPU as it is imported would otherwise put every worker on that one.
    """
    held = {name for name in SLOT_VARIABLES if name in os.environ}
    kind: Any = type(os.environ)
    assign, delete = kind.__setitem__, kind.__delitem__
    kind.__setitem__ = lambda self, key, value: None if key in held else assign(self, key, value)
    kind.__delitem__ = lambda self, key: None if key in held else delete(self, key)
    # The inherited `clear` would pop the same held name for ever.
    kind.clear = lambda self: [self.pop(key) for key in list(self)] and None
    try:
        yield
    finally:
        kind.__setitem__, kind.__delitem__ = assign, delete
        del kind.clear
    threads = os.environ.get("OMP_NUM_THREADS", "")
    if threads.isdigit() and hasattr(torch := sys.modules.get("torch"), "set_num_threads"):
        assert torch is not None
        if torch.get_num_threads() > int(threads) > 0:
            torch.set_num_threads(int(threads))
