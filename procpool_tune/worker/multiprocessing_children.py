"""Lets a trial's spawn and forkserver children use the script's classes and functions.

Such a child usually finds them by running the script again. A worker has no script, so the child
takes them from the job. From Python 3.14 on, every DataLoader's workers are children of this kind.
"""

import multiprocessing
import sys
from collections.abc import Callable
from multiprocessing import reduction, spawn
from typing import Protocol

from ..script_state.import_watch import ImportWatch
from ..script_state.job import Job
from ..script_state.load.loader import UnpickledScript


class _SentDescriptor(Protocol):
    """What `reduction.DupFd` becomes in the child."""

    def detach(self) -> int: ...


class _CalledOnUnpickling:
    """An object that pickles as a call, which the child makes as it unpickles the object."""

    def __init__(self, function: Callable[..., None], arguments: Callable[[], tuple[object, ...]]):
        self._function, self._arguments = function, arguments

    def __reduce__(self) -> tuple[Callable[..., None], tuple[object, ...]]:
        return self._function, self._arguments()


def share_script_with_children(descriptor: int) -> None:
    """Send the job, whose descriptor this is, to every later spawn or forkserver child.

    multiprocessing has no hook for that, so this wraps the function that makes the data which a
    child unpickles first.
    """
    original = spawn.get_preparation_data

    def preparation(name: str) -> dict[str, object]:
        # The entries named init_main would make the child run the script after all.
        data = {k: v for k, v in original(name).items() if not k.startswith("init_main")}
        names = {name for name in vars(sys.modules["__main__"]) if not name.startswith("__")}
        # The path goes first, or the child might not find this module.
        path = _CalledOnUnpickling(spawn.prepare, lambda: ({"sys_path": data["sys_path"]},))
        # A descriptor can be passed on only while the child's data is being pickled.
        job = _CalledOnUnpickling(_receive, lambda: (reduction.DupFd(descriptor), names))
        return {**data, "procpool_tune": (path, job)}

    spawn.get_preparation_data = preparation
    if "torch" in sys.modules and multiprocessing.get_all_start_methods()[0] == "forkserver":
        # The server would have it from the script. Without it, each child takes seconds to start.
        multiprocessing.set_forkserver_preload(["torch"])


def _receive(duplicate: _SentDescriptor, names: set[str]) -> None:
    """In a child, have `__main__` load the script's names from the job when one is first used."""
    descriptor = duplicate.detach()
    main = vars(sys.modules["__main__"])

    def load_on_first_use(name: str) -> object:
        if name in names and main.pop("__getattr__", None):
            (watch := ImportWatch()).start()
            UnpickledScript(Job(descriptor), watch).prepare()
        if name not in main:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        return main[name]

    main["__getattr__"] = load_on_first_use
    share_script_with_children(descriptor)
