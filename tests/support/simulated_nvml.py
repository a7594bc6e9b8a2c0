"""Stands in for the driver behind `pynvml`. No test that uses it touches a real GPU."""

import contextlib
from pathlib import Path
from types import SimpleNamespace

import pynvml

from procpool_tune.gpus import devices, nvml

from .waiting import is_alive

GB = 2**30


def error(name):
    return getattr(pynvml, f"NVMLError_{name}")()


class SimulatedGpu:
    def __init__(self, position):
        self.position = position
        self.uuid = f"GPU-{position}{position}aa-bbbb"
        self.name = "Simulated 24GB"
        self.used_by_others = 0
        self.mode = pynvml.NVML_COMPUTEMODE_DEFAULT
        self.mig = []
        self.lost = False
        self.keeps_dead_memory = False


class SimulatedNvml:
    """A trial holds memory on GPU n by writing a byte count to the file gpu-n-<its pid>."""

    def __init__(self, monkeypatch, count=4):
        self.gpus = [SimulatedGpu(position) for position in range(count)]
        self.pid_offset = 0
        self._folder = Path.cwd()
        self._patch = monkeypatch.setattr
        for name in (devices.CUDA, devices.HIP, devices.ROCR, devices.ORDER):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(nvml, "DEVICE_FILE", str(self._folder / "nvidiactl"))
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
        def refusing(*_):
            raise error(reason)

        self._patch(pynvml, call, refusing)
        return self

    def fail_to_start(self, reason):
        return self.refuse("nvmlInit", reason)

    def like_wsl2(self):
        self.refuse("nvmlDeviceGetMigMode")
        return self.refuse("nvmlDeviceGetComputeRunningProcesses")

    def like_a_container(self):
        self.pid_offset = 10**7
        return self

    def _handle(self, position):
        if self.gpus[position].lost or (self._folder / f"lose-gpu-{position}").exists():
            raise error("GpuIsLost")
        return self.gpus[position]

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
        used = gpu.used_by_others + sum(self._held(gpu).values())
        return SimpleNamespace(total=24 * GB, used=used)

    def _processes(self, gpu):
        return [
            SimpleNamespace(pid=pid + self.pid_offset, usedGpuMemory=None if self.pid_offset else n)
            for pid, n in self._held(gpu).items()
        ]
