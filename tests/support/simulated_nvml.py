"""Stands in for the driver behind `pynvml`. No test that uses it touches a real GPU.

`simulated_cuda` also simulates NVML, and is the one to use when a trial calls CUDA. This one stays
because that library must be preloaded and cannot be unloaded, while the tests of discovery need a
different machine for each test in one pytest process: no driver, MIG, unlike GPUs, a refused call,
or one that hangs. The two give the same meaning to the files gpu-n-<pid>, display-n and lose-gpu-n.
"""

import contextlib
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import pynvml

from procpool_tune.gpus import devices, nvml

from .waiting import is_alive

GB = 2**30
KINDS = ["bare", "like_wsl2", "like_wsl2_with_no_list", "like_a_container", "like_shared_memory"]
"""The methods of `SimulatedNvml` that each turn it into one kind of machine."""


def error(name):
    return getattr(pynvml, f"NVMLError_{name}")()


def allocate(size=2 * GB):
    """Make the calling trial hold `size` bytes on its GPU."""
    Path(f"gpu-{os.environ[devices.CUDA]}-{os.getpid()}").write_text(str(size))


class SimulatedGpu:
    """One simulated GPU. Tests set its attributes to make it misbehave."""

    def __init__(self, position):
        self.position = position
        self.uuid = f"GPU-{position}{position}aa-bbbb"
        self.name = "Simulated 24GB"
        self.used_by_others = 0
        """Bytes that count in the total but are in no list of processes, such as a display's."""
        self.mode = pynvml.NVML_COMPUTEMODE_DEFAULT
        self.mig = []
        self.error = None
        """The name of the NVML error that every call for this GPU raises, if any."""
        self.answers = threading.Event()
        """While this event is clear, calls for this GPU hang."""
        self.answers.set()
        self.is_asked = False
        """Whether a call for this GPU is hanging now."""
        self.keeps_dead_memory = False
        """Whether the memory of a process that has died still counts as used."""


class SimulatedNvml:
    """A machine with `count` GPUs of 24 GB, which replaces `pynvml`'s calls in this process.

    Trials run in other processes, so they change the machine through files in the test's folder. A
    trial holds memory on GPU n by writing a byte count to gpu-n-<its pid>. Likewise display-n holds
    a display's bytes, and lose-gpu-n the name of an error.
    """

    def __init__(self, monkeypatch, count=4):
        self.gpus = [SimulatedGpu(position) for position in range(count)]
        self.pid_offset = 0
        self.has_sizes = True
        self._folder = Path.cwd()
        self._patch = monkeypatch.setattr
        for name in (devices.CUDA, devices.HIP, devices.ROCR, devices.ORDER):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(nvml, "DEVICE_FILE", str(self._folder / "nvidiactl"))
        monkeypatch.setattr(devices, "ROCM_DEVICE_FILE", self._folder / "kfd")
        calls = {
            "nvmlInit": lambda: None,
            "nvmlShutdown": lambda: None,
            "nvmlDeviceGetCount": lambda: len(self.gpus),
            "nvmlDeviceGetHandleByIndex": self._handle,
            "nvmlDeviceGetUUID": lambda gpu: gpu.uuid,
            "nvmlDeviceGetName": lambda gpu: gpu.name,
            "nvmlDeviceGetComputeMode": lambda gpu: gpu.mode,
            "nvmlDeviceGetMigMode": lambda gpu: [int(bool(gpu.mig))] * 2,
            "nvmlDeviceGetMaxMigDeviceCount": lambda gpu: 7,
            "nvmlDeviceGetMigDeviceHandleByIndex": self._instance,
            "nvmlDeviceGetMemoryInfo": self._memory,
            "nvmlDeviceGetComputeRunningProcesses": self._processes,
        }
        for name, call in calls.items():
            monkeypatch.setattr(pynvml, name, call)

    def refuse(self, call, reason="NotSupported"):
        """Make one of `pynvml`'s functions raise the error named `reason`."""

        def refusing(*_):
            raise error(reason)

        self._patch(pynvml, call, refusing)
        return self

    def fail_to_start(self, reason):
        return self.refuse("nvmlInit", reason)

    def bare(self):
        return self

    def like_wsl2(self):
        self.has_sizes = False
        return self.refuse("nvmlDeviceGetMigMode")

    def like_wsl2_with_no_list(self):
        return self.like_wsl2().refuse("nvmlDeviceGetComputeRunningProcesses")

    def like_a_container(self):
        self.pid_offset, self.has_sizes = 10**7, False
        return self

    def like_shared_memory(self):
        self.has_sizes = False
        return self.refuse("nvmlDeviceGetMemoryInfo")

    def _handle(self, position):
        gpu = self.gpus[position]
        gpu.is_asked = not gpu.answers.is_set()
        gpu.answers.wait()
        if name := gpu.error or self._text(f"lose-gpu-{position}"):
            raise error(name)
        return gpu

    def _text(self, name):
        path = self._folder / name
        return path.read_text() if path.exists() else ""

    def _instance(self, gpu, index):
        if index >= len(gpu.mig):
            raise error("NotFound")
        return SimpleNamespace(uuid=gpu.mig[index])

    def _held(self, gpu):
        held = {}
        for path in self._folder.glob(f"gpu-{gpu.position}-*"):
            pid = int(path.name.rpartition("-")[2])
            with contextlib.suppress(ValueError):
                if gpu.keeps_dead_memory or is_alive(pid):
                    held[pid] = int(path.read_text())
        return held

    def _memory(self, gpu):
        display = gpu.used_by_others + int(self._text(f"display-{gpu.position}") or 0)
        used = display + sum(self._held(gpu).values())
        return SimpleNamespace(total=24 * GB, used=used)

    def _processes(self, gpu):
        return [
            SimpleNamespace(pid=pid + self.pid_offset, usedGpuMemory=n if self.has_sizes else None)
            for pid, n in self._held(gpu).items()
        ]
