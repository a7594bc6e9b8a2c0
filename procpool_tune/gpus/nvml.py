"""Asks NVML, the NVIDIA driver's management library, about the machine's GPUs.

NVML answers without starting CUDA, so it takes no GPU memory and leaves the process safe to fork.
It needs no /proc/driver/nvidia either. Drivers, containers and WSL2 each lack some of its calls, so
nearly every fact here is optional, and an error is returned as a text that names the fix.
"""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NamedTuple, TypeVar

T = TypeVar("T")

WSL_LIBRARY = "/usr/lib/wsl/lib/libnvidia-ml.so.1"
DEVICE_FILE = "/dev/nvidiactl"

# NVML's own return codes and compute modes, from nvml.h.
_DRIVER_NOT_LOADED, _LIBRARY_NOT_FOUND = 9, 12
# A GPU that has dropped off the bus commonly gives 999, "Unknown Error".
_LOST = (15, 16, 999)
_FIXES = {
    4: "give this user access to /dev/nvidia* (in Docker, run with --gpus all)",
    15: "the GPU has fallen off the bus; reboot the machine",
    18: "the driver was updated since the machine started; reboot it",
    999: "the GPU may have fallen off the bus; see `dmesg`, and reboot or restart the container",
}
_EXCLUSIVE, _PROHIBITED = (1, 3), 2


class Gpu(NamedTuple):
    """What NVML says of one physical GPU. `position` counts in PCI order, whatever the mask."""

    position: int
    uuid: str | None = None
    name: str = "unknown GPU"
    memory: int | None = None
    used: int | None = None
    exclusive: bool = False
    """Whether only one process at a time can use the GPU."""
    mig: tuple[str, ...] = ()
    """The UUIDs of its MIG instances."""
    problem: str | None = None
    """Why the GPU cannot be used, if it cannot."""
    held_by_caller: int | None = None
    """The bytes that this very process holds there: 0 if unknown, and None if it is not listed."""


class NvmlDevices(NamedTuple):
    """NVML's list of GPUs. If NVML failed, `problem` says why, and `gpus` is empty."""

    gpus: tuple[Gpu, ...] = ()
    problem: str | None = None
    has_driver: bool = True


class GpuLostError(Exception):
    """The GPU does not answer any more."""


@contextlib.contextmanager
def opened() -> Iterator[ModuleType]:
    """Give the `pynvml` module, initialised for as long as the block runs."""
    import pynvml

    if os.path.exists(WSL_LIBRARY):
        # Once it is loaded, the loader finds it by name even where it is on no search path.
        with contextlib.suppress(OSError):
            ctypes.CDLL(WSL_LIBRARY)
    pynvml.nvmlInit()
    try:
        yield pynvml
    finally:
        _optional(lambda: pynvml.nvmlShutdown())


def list_devices() -> NvmlDevices:
    """List the machine's GPUs. This never raises, but a wedged driver can block it for ever."""
    try:
        with opened() as nvml:
            return NvmlDevices(
                tuple(_gpu(nvml, index) for index in range(nvml.nvmlDeviceGetCount()))
            )
    except Exception as error:
        code = getattr(error, "value", None)
        absent = isinstance(error, ImportError) or code in (_DRIVER_NOT_LOADED, _LIBRARY_NOT_FOUND)
        return NvmlDevices(
            problem=_explain(error), has_driver=not absent or os.path.exists(DEVICE_FILE)
        )


def memory(nvml: ModuleType, position: int) -> tuple[int, int] | tuple[None, None]:
    """Return a GPU's used and total bytes, if NVML can tell. Raise GpuLostError if it is gone."""
    try:
        figures = nvml.nvmlDeviceGetMemoryInfo(nvml.nvmlDeviceGetHandleByIndex(position))
        return int(figures.used), int(figures.total)
    except Exception as error:
        if getattr(error, "value", None) in _LOST:
            raise GpuLostError(_explain(error)) from None
        return None, None


def processes(nvml: ModuleType, position: int) -> dict[int, int | None] | None:
    """Return each process's bytes on a GPU. In a container the pids may be the host's."""
    found = _optional(
        lambda: nvml.nvmlDeviceGetComputeRunningProcesses(nvml.nvmlDeviceGetHandleByIndex(position))
    )
    return None if found is None else {entry.pid: entry.usedGpuMemory for entry in found}


def _gpu(nvml: ModuleType, position: int) -> Gpu:
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(position)
        used, total = memory(nvml, position)
    except Exception as error:
        return Gpu(position, problem=_explain(error))
    mode = _optional(lambda: nvml.nvmlDeviceGetComputeMode(handle))
    listed = processes(nvml, position) or {}
    instances = []
    problem = "its compute mode is 'prohibited'" if mode == _PROHIBITED else None
    if _optional(lambda: nvml.nvmlDeviceGetMigMode(handle)[0]):
        for index in range(_optional(lambda: nvml.nvmlDeviceGetMaxMigDeviceCount(handle)) or 0):
            with contextlib.suppress(Exception):
                instance = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
                instances.append(nvml.nvmlDeviceGetUUID(instance))
        problem = None if instances else "MIG is on, and it has no instance"
    return Gpu(
        position,
        uuid=_optional(lambda: nvml.nvmlDeviceGetUUID(handle)),
        name=_optional(lambda: nvml.nvmlDeviceGetName(handle)) or "unknown GPU",
        memory=total,
        used=used,
        exclusive=mode in _EXCLUSIVE and not _is_mps_running(),
        held_by_caller=(listed[os.getpid()] or 0) if os.getpid() in listed else None,
        mig=tuple(instances),
        problem=problem,
    )


def _is_mps_running() -> bool:
    """Return whether NVIDIA's Multi-Process Service runs, which can share even an exclusive GPU.

    CUDA looks for the service's daemon at this same socket.
    """
    folder = os.environ.get("CUDA_MPS_PIPE_DIRECTORY") or "/tmp/nvidia-mps"
    return os.path.exists(os.path.join(folder, "control"))


def _optional(call: Callable[[], T]) -> T | None:
    """Return the result of a call, or None if this driver or platform does not support it."""
    try:
        return call()
    except Exception:
        return None


def _explain(error: Exception) -> str:
    fix = _FIXES.get(getattr(error, "value", 0))
    return f"{error} ({fix})" if fix else str(error) or type(error).__name__
