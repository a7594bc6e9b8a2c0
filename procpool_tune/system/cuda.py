"""Asks NVIDIA's driver what this process has done with it. No call here starts it."""

import contextlib
import os
from pathlib import Path
from typing import Any

_ERROR_NOT_INITIALIZED = 3


def gpu_driver_started() -> bool:
    """Whether this process has initialised CUDA or ROCm, after which its forks cannot."""
    return device_count() is not None or _uses_rocm()


def has_gpu_context() -> bool:
    """Whether this process has a context on some GPU, and so holds memory there."""
    import ctypes

    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    for device in range(device_count() or 0):
        state = ctypes.byref(flags), ctypes.byref(is_active)
        if _driver().cuDevicePrimaryCtxGetState(device, *state) == 0 and is_active.value:
            return True
    return _uses_rocm()


def _driver() -> Any:
    """Raises OSError unless something else has loaded it."""
    import ctypes

    return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)


def device_count() -> int | None:
    """How many GPUs this process can use, or None if the driver has not been started."""
    import ctypes

    count = ctypes.c_int()
    with contextlib.suppress(OSError, AttributeError):
        if _driver().cuDeviceGetCount(ctypes.byref(count)) != _ERROR_NOT_INITIALIZED:
            return count.value
    return None


def _uses_rocm() -> bool:
    descriptors = Path("/proc/self/fd").glob("*")
    return os.path.exists("/dev/kfd") and any(map(_leads_to_rocm, descriptors))


def _leads_to_rocm(descriptor: Path) -> bool:
    return os.path.realpath(descriptor) == "/dev/kfd"
