"""Samples the use of this machine's GPUs, which the journal does not record."""

import contextlib
import threading
import time
from types import ModuleType

from ..gpus import nvml

_SAMPLE_SECONDS = 0.5
_IDLE_SECONDS = 10.0
"""How long after the last question NVML is closed."""
_STALE_SECONDS = 5.0


class GpuUse:
    """Asks NVML on a thread of its own, since a wedged driver blocks its calls for ever."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._asked = self._sampled = 0.0
        self._sample: list[dict[str, object]] = []

    def latest(self) -> list[dict[str, object]]:
        """Return the last sample at once, and have more taken. It is empty with no GPU."""
        self._asked = time.monotonic()
        if not (self._thread and self._thread.is_alive()):
            self._sample = []
            self._thread = threading.Thread(target=self._keep_sampling, daemon=True)
            self._thread.start()
        if self._asked - self._sampled > _STALE_SECONDS:
            return [gpu | {"problem": "the driver does not answer"} for gpu in self._sample]
        return self._sample

    def _keep_sampling(self) -> None:
        gpus = nvml.list_devices().gpus
        with contextlib.ExitStack() as stack:
            library = stack.enter_context(nvml.opened()) if gpus else None
            while time.monotonic() - self._asked < _IDLE_SECONDS:
                if library:
                    self._sample = [_use_of(library, gpu) for gpu in gpus]
                    self._sampled = time.monotonic()
                time.sleep(_SAMPLE_SECONDS)


def _use_of(library: ModuleType, gpu: nvml.Gpu) -> dict[str, object]:
    use = {"position": gpu.position, "name": gpu.name, "uuids": [gpu.uuid or "", *gpu.mig]}
    try:
        use["used"], use["memory"] = nvml.memory(library, gpu.position)
    except nvml.GpuLostError as error:
        return use | {"problem": str(error)}
    # MIG and some drivers cannot tell how busy a GPU is.
    with contextlib.suppress(library.NVMLError):
        handle = library.nvmlDeviceGetHandleByIndex(gpu.position)
        use["busy"] = library.nvmlDeviceGetUtilizationRates(handle).gpu
    return use
