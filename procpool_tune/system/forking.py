"""Tells whether this process can be forked and still work."""

import contextlib
import ctypes
import os
import threading
from pathlib import Path

from . import tree

_CUDA_ERROR_NOT_INITIALIZED = 3
_FORK_SAFE_THREADS = {"jemalloc_bg_thd"}


def hazard() -> str | None:
    """Why a fork of this process would be unsafe, if it would."""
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
