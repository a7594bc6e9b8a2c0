"""Tells whether this process can be forked and still work."""

import atexit
import contextlib
import ctypes
import fcntl
import os
import threading
from pathlib import Path
from typing import Any

from . import tree
from .modules import is_library_file, is_users

_CUDA_ERROR_NOT_INITIALIZED = 3
_FORK_SAFE_THREADS = {"jemalloc_bg_thd"}


class Leftovers:
    """What is set up from now on, which each fork would find as the one before had left it."""

    def __init__(self) -> None:
        self._descriptors, self._mappings = _open_descriptors(), _shared_mappings()
        self._is_cleaned_up_at_exit = False
        self._register, atexit.register = atexit.register, self._note

    def _note(self, function: Any, /, *arguments: Any, **named: Any) -> Any:
        # Libraries have handlers for the process itself, which take no arguments.
        if arguments or named or is_users(getattr(function, "__module__", None)):
            self._is_cleaned_up_at_exit = True
        return self._register(function, *arguments, **named)

    def found(self) -> bool:
        atexit.register = self._register
        return (
            self._is_cleaned_up_at_exit
            or bool(_shared_mappings() - self._mappings)
            or any(map(_has_a_position, _open_descriptors() - self._descriptors))
        )


def _open_descriptors() -> set[int]:
    listed = os.listdir("/proc/self/fd") if os.path.isdir("/proc/self/fd") else []
    # One of them was the listing's own.
    return {int(name) for name in listed if os.path.exists(f"/proc/self/fd/{name}")}


def _shared_mappings() -> set[bytes]:
    """A lock of `multiprocessing` is one."""
    maps = Path("/proc/self/maps")
    lines = maps.read_bytes().splitlines() if maps.exists() else []
    return {line for line in lines if line.split()[1] == b"rw-s"}


def hazard(leftovers: Leftovers | None = None) -> str | None:
    """Why a fork would be unsafe, if it would."""
    if leftovers and leftovers.found():
        return "an import has left something that workers would share"
    if not os.path.isdir("/proc/self/task"):
        return "forking is checked only on Linux"
    if _gpu_driver_started():
        return "an import has initialised the GPU driver, as torch.cuda.is_available() does"
    if threading.active_count() > 1:
        return f"an import has started the thread {threading.enumerate()[-1].name!r}"
    if tree.has_children():
        return "an import has started a child process"
    # Thread pools that can survive a fork, such as OpenBLAS's, shut down before one.
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            name = (task / "comm").read_text().strip()
            if task.name != str(os.getpid()) and name not in _FORK_SAFE_THREADS and _stays(task):
                return "an import has started native threads, as computing with torch does"
    return None


def _has_a_position(descriptor: int) -> bool:
    """Each fork would find it where the last one left it. For a log, that is as it should be."""
    target = os.readlink(f"/proc/self/fd/{descriptor}")
    is_a_log = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
    # Each mapping of the job holds a descriptor.
    is_harmless = target.startswith(("/dev/urandom", "/dev/null", "/memfd:procpool_tune"))
    return not (is_a_log or is_harmless or is_library_file(target))


def _stays(task: Path) -> bool:
    # A thread that was just joined stays listed for a moment.
    threading.Event().wait(0.05)
    return task.exists()


def _gpu_driver_started() -> bool:
    with contextlib.suppress(OSError, AttributeError):
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
        if driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_ERROR_NOT_INITIALIZED:
            return True
    return any(os.path.realpath(fd) == "/dev/kfd" for fd in Path("/proc/self/fd").iterdir())
