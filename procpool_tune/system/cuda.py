"""Asks the GPU driver what this process has done with it, without ever starting it.

A process that has started the driver cannot give working forks, and one that has a context holds
memory on a GPU. Asking a framework could cause either. So we ask NVIDIA's library directly, and
only if something else has already loaded it. ROCm counts as started once the process has its device
file open.
"""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import ctypes

_ERROR_NOT_INITIALIZED = 3
_ROCM_DEVICE = "/dev/kfd"


def gpu_driver_started() -> bool:
    """Whether this process has initialised CUDA or ROCm. If so, its forks cannot use a GPU."""
    return device_count() is not None or _uses_rocm()


def has_gpu_context() -> bool:
    """Whether this process has a context on some GPU, and so holds memory there."""
    import ctypes

    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    for device in range(device_count() or 0):
        state = ctypes.byref(flags), ctypes.byref(is_active)
        if _loaded_driver().cuDevicePrimaryCtxGetState(device, *state) == 0 and is_active.value:
            return True
    return _uses_rocm()


def _loaded_driver() -> "ctypes.CDLL":
    """Return NVIDIA's library. Raises OSError unless something else has already loaded it."""
    import ctypes

    return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)


def device_count() -> int | None:
    """How many GPUs this process can use, or None if the driver has not been started."""
    import ctypes

    count = ctypes.c_int()
    with contextlib.suppress(OSError, AttributeError):
        if _loaded_driver().cuDeviceGetCount(ctypes.byref(count)) != _ERROR_NOT_INITIALIZED:
            return count.value
    return None


def _uses_rocm() -> bool:
    open_files = map(os.path.realpath, Path("/proc/self/fd").glob("*"))
    return os.path.exists(_ROCM_DEVICE) and _ROCM_DEVICE in open_files
