"""Compiles the simulated CUDA library, once for each version of its sources."""

import fcntl
import functools
import hashlib
import importlib.metadata
import subprocess
import sysconfig
from pathlib import Path

HERE = Path(__file__).parent
# NVIDIA's headers fix each function's parameters, and a simulated function ignores most of them.
FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-O1", "-Wall", "-Wextra", "-Wno-unused-parameter"]
# The library's calls to its own functions must never reach NVIDIA's.
LINKING = ["-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic", "-Wl,-soname,libcuda.so.1", "-ldl"]


def compile_library(output, *more_flags):
    packages = Path(sysconfig.get_path("purelib"))
    # The runtime's headers include some from crt/, which only triton's package brings.
    headers = [packages / "nvidia/cu13/include", packages / "triton/backends/nvidia/include"]
    if missing := [str(folder) for folder in headers if not folder.is_dir()]:
        raise RuntimeError(
            "The simulated GPUs need torch's build for CUDA 13, which `pip install torch` gives "
            f"on Linux. These headers are missing: {', '.join(missing)}"
        )
    includes = [f"-isystem{folder}" for folder in headers]
    sources = sorted(HERE.glob("*.c"))
    command = ["cc", *FLAGS, *more_flags, *includes, "-o", output, *sources, *LINKING]
    subprocess.run(command, check=True)


@functools.cache
def build():
    """Return the library's path, compiling it first if no process has done so yet."""
    # The version of torch stands for that of the headers, which are installed with it.
    digest = hashlib.sha256(importlib.metadata.version("torch").encode())
    for path in [Path(__file__), *sorted(HERE.glob("*.[ch]"))]:
        digest.update(path.read_bytes())
    folder = HERE / "build" / digest.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / "libcuda.so.1"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            compile_library(folder / "draft")
            nvml = folder / "libnvidia-ml.so.1"
            nvml.unlink(missing_ok=True)
            nvml.symlink_to(library.name)
            # The library gets its name last, so that an interrupted build is done again.
            (folder / "draft").replace(library)
    return library
