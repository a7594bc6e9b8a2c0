"""Simulated GPUs, on which the CUDA build of torch runs. machine.h says what is simulated.

To run any command on them:

    PYTHONPATH=tests python -m support.simulated_cuda COMMAND [ARGUMENT...]

A test can instead make a `Machine`, and start a process with `machine.environment()`. The library
must be preloaded, so it cannot be given to a process that is already running.

Each setting is a whole number. The variable SIMULATED_CUDA_<NAME> sets it for the processes that
have the variable. Otherwise the file <name> in the machine's folder sets it for all, at once.

    gpus               how many GPUs there are (2)
    memory_mb          the size of each (24576)
    exclusive          1 for exclusive compute mode, in which a GPU takes one process at a time
    failing_gpu        the GPU on which every kernel ends in "unspecified launch failure"
    next_kernel_error  the code with which the next kernel fails, such as DEVICE_SIDE_ASSERT
    pid_offset         what NVML adds to each pid, as when it shows a container the host's pids
    no_process_sizes   1 if NVML lists processes without their sizes, as on WSL2

The folder also has three logs, which `Machine` reads. GPUs count as NVML counts them.

    contexts           a line "gpu pid parent" for each context that was opened
    driver_starts      a line "pid parent" for each process that started the driver
    forks_after_start  a line "pid parent" for each fork of a process that had started it

Its other files mean the same as they do to `simulated_nvml`:

    gpu-<n>-<pid>      the bytes that a process holds on GPU n, for as long as it lives
    display-<n>        bytes that are in use on GPU n, and belong to no listed process
    lose-gpu-<n>       the error that NVML gives for GPU n: GpuIsLost, ResetRequired or Unknown
"""

import os
from pathlib import Path
from typing import NamedTuple

from .building import build

FOLDER = "SIMULATED_CUDA_FOLDER"
SETTINGS = (
    "gpus",
    "memory_mb",
    "exclusive",
    "failing_gpu",
    "next_kernel_error",
    "pid_offset",
    "no_process_sizes",
)
ILLEGAL_ADDRESS, DEVICE_SIDE_ASSERT = 700, 710


class Context(NamedTuple):
    gpu: int
    pid: int
    parent: int


class Process(NamedTuple):
    pid: int
    parent: int


class Machine:
    """The simulated GPUs that all processes with the same folder share."""

    def __init__(self, folder, **settings):
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.set(**settings)

    def set(self, **settings):
        """Change settings, also for the processes that are already running."""
        for name, value in settings.items():
            if name not in SETTINGS:
                raise TypeError(f"{name} is not one of the settings: {', '.join(SETTINGS)}")
            draft = self.folder / f"draft-{name}"
            draft.write_text(str(int(value)))
            draft.replace(self.folder / name)

    def environment(self):
        """This process's environment, changed so that a new process sees this machine's GPUs."""
        library = build()
        env = dict(os.environ)
        # An inherited mask was written for the host's GPUs.
        env.pop("CUDA_VISIBLE_DEVICES", None)
        for name, path in [("LD_PRELOAD", library), ("LD_LIBRARY_PATH", library.parent)]:
            env[name] = os.pathsep.join(filter(None, [str(path), env.get(name)]))
        # Sweeps on simulated GPUs must not wait for those of another simulated machine.
        return env | {FOLDER: str(self.folder), "PROCPOOL_TUNE_LEASES": str(self.folder / "leases")}

    def contexts(self):
        return self._read_log("contexts", Context)

    def driver_starts(self):
        return self._read_log("driver_starts", Process)

    def forks_after_start(self):
        """The forks that cannot use CUDA. A DataLoader's workers are among them, and do no harm."""
        return self._read_log("forks_after_start", Process)

    def _read_log(self, name, record):
        path = self.folder / name
        lines = path.read_text().splitlines() if path.exists() else []
        return [record(*map(int, line.split())) for line in lines]


def is_active():
    """Whether this process runs on simulated GPUs."""
    return FOLDER in os.environ


def current_machine():
    """The machine that this process runs on."""
    return Machine(os.environ[FOLDER])


def fail_next_kernel(code=DEVICE_SIDE_ASSERT):
    """Make this process's next kernel fail. On hardware, this has no effect."""
    os.environ["SIMULATED_CUDA_NEXT_KERNEL_ERROR"] = str(code)
