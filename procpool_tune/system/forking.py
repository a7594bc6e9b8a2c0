"""Tells whether a template can be forked, so that each fork behaves as a new process would.

A template is a process that does a trial's imports once, and then forks workers. But a fork has
only the thread that made it, cannot use a GPU driver that its parent started, and shares its
parent's open files. So before it forks, a template checks what its imports have done.

`hazard` finds what would break a fork outright. `SharedResources` finds what would let one fork
affect the next. Each returns its reason as text for the user.
"""

import atexit
import contextlib
import ctypes
import fcntl
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from . import tree
from .cuda import gpu_driver_started
from .modules import is_library_file, is_users

_OMP_PAUSE_SOFT = 1
_FORK_SAFE_THREADS = {"jemalloc_bg_thd"}
_THREAD_EXIT_SECONDS = 0.1

P = ParamSpec("P")
T = TypeVar("T")


class SharedResources:
    """Watches for new resources that forks would share, so that one could change them for the next.

    Make one before the imports, and call `found` after them. In between, `atexit.register` is
    replaced, in order to see the handlers that are registered.
    """

    def __init__(self, job: int) -> None:
        """`job` is the job file's descriptor, which is safe: only private mappings read it."""
        self._job = job
        self._descriptors, self._mappings = _open_descriptors(), _shared_mappings()
        self._has_clean_up_at_exit = False
        self._register = atexit.register
        atexit.register = self._note_exit_handler

    def found(self) -> str | None:
        """Stop watching, and describe the first shared resource, if there is one."""
        atexit.register = self._register
        if self._has_clean_up_at_exit:
            return "an import has registered an exit handler, which the first worker would run"
        if _shared_mappings() - self._mappings:
            return "an import has made shared memory, as a multiprocessing lock does"
        for descriptor in sorted(_open_descriptors() - self._descriptors):
            if not os.path.sameopenfile(descriptor, self._job) and _shares_read_position(
                descriptor
            ):
                return f"an import has left {os.readlink(f'/proc/self/fd/{descriptor}')} open"
        return None

    def _note_exit_handler(
        self, function: Callable[P, T], /, *arguments: P.args, **named: P.kwargs
    ) -> Callable[P, T]:
        # A library's handler that is given no resource cleans up its own process, which suits each
        # fork. A flag, such as the one that Ray's handler takes, is not a resource.
        has_resource = any(type(value) is not bool for value in (*arguments, *named.values()))
        if has_resource or is_users(getattr(function, "__module__", None)):
            self._has_clean_up_at_exit = True
        return self._register(function, *arguments, **named)


def hazard() -> str | None:
    """Return why a fork of this process would not work, or None if it would."""
    if not os.path.isdir("/proc/self/task"):
        return "forking is checked only on Linux"
    if gpu_driver_started():
        return "an import has started the GPU driver, as moving a model to a GPU does"
    if threading.active_count() > 1:
        return f"an import has started the thread {threading.enumerate()[-1].name!r}"
    if tree.has_children():
        return "an import has started a child process"
    if _native_threads():
        _stop_thread_pools()
    # A thread that has just been told to end stays listed for a moment.
    deadline = time.monotonic() + _THREAD_EXIT_SECONDS
    while names := _native_threads():
        if time.monotonic() > deadline:
            return f"an import has started native threads, such as {names[0]!r}"
        time.sleep(0.001)
    return None


def _native_threads() -> list[str]:
    """Return the names of the threads, besides the main one, that a fork would miss."""
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if task.name != str(os.getpid()):
                names.append((task / "comm").read_text().strip())
    return [name for name in names if name not in _FORK_SAFE_THREADS]


def _stop_thread_pools() -> None:
    """End the idle threads of the pools that start new ones when they are next used."""
    # GNU OpenMP runs torch's and scikit-learn's parallel loops. Each may bring its own copy.
    paths = {os.fsdecode(line.split(maxsplit=5)[-1]) for line in _mappings()}
    for path in (path for path in paths if os.path.basename(path).startswith("libgomp")):
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL(path, mode=os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_SOFT)
    # OpenBLAS ends its threads whenever its process forks, so make a fork that does nothing.
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)


def _open_descriptors() -> set[int]:
    listed = os.listdir("/proc/self/fd") if os.path.isdir("/proc/self/fd") else []
    # The listing itself used a descriptor, which is closed by now.
    return {int(name) for name in listed if os.path.exists(f"/proc/self/fd/{name}")}


def _mappings() -> list[bytes]:
    maps = Path("/proc/self/maps")
    return maps.read_bytes().splitlines() if maps.exists() else []


def _shared_mappings() -> set[bytes]:
    return {line for line in _mappings() if line.split()[1] == b"rw-s"}


def _shares_read_position(descriptor: int) -> bool:
    """Whether a fork would go on reading where the last one stopped.

    A file that is only written, such as a log, is meant to go on from there.
    """
    target = os.readlink(f"/proc/self/fd/{descriptor}")
    is_write_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
    # NVML opens NVIDIA's device files, without starting CUDA.
    is_device = target.startswith(("/dev/urandom", "/dev/null", "/dev/nvidia", "/dev/dxg"))
    return not (is_write_only or is_device or is_library_file(target))
