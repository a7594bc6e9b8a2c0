"""How much memory, and how many descriptors, processes hold.

How many CPUs this process may use, and how to tell libraries.

Finds the control groups that this process is in.
"""

import contextlib
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

MEMBERSHIP = Path("/proc/self/cgroup")
ROOT = Path("/sys/fs/cgroup")

_POOL_VARIABLES = ("LOKY_MAX_CPU_COUNT", "TORCHINDUCTOR_COMPILE_THREADS")
"""For joblib, which LightGBM's estimators ask too, and for torch.compile."""
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    *_POOL_VARIABLES,
)

if TYPE_CHECKING:
    import psutil

_PAGE = os.sysconf("SC_PAGE_SIZE")


def folders(controller: str) -> list[Path]:
    """The folders whose limits apply, innermost first, for cgroup versions 1 and 2."""
    try:
        lines = MEMBERSHIP.read_text().splitlines()
    except OSError:
        return []
    found = []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = ROOT / controller if controllers else ROOT
            inner = Path(path.lstrip("/"))
            # A container sees the host's path, and has only its end mounted.
            found += [mount / part for part in (inner, *inner.parents) if (mount / part).is_dir()]
    return found


def allowance() -> tuple[int, str]:
    """The number of usable CPUs, and what sets it."""
    bounds = [(os.cpu_count() or 1, "the machine's CPUs")]
    if hasattr(os, "sched_getaffinity"):
        bounds.append((len(os.sched_getaffinity(0)), "the CPU affinity"))
    for folder in folders("cpu"):
        if quota := _quota(folder):
            bounds.append((max(1, math.floor(quota)), f"a quota of {quota:g} in {folder}"))
    return min(bounds, key=lambda bound: bound[0])


def _quota(folder: Path) -> float | None:
    try:
        if (folder / "cpu.max").exists():
            quota, period = (folder / "cpu.max").read_text().split()
        else:
            quota = (folder / "cpu.cfs_quota_us").read_text()
            period = (folder / "cpu.cfs_period_us").read_text()
    except OSError:
        return None
    return None if quota.strip() in ("max", "-1") else int(quota) / int(period)


def thread_env(share: int, asked: float | None, inherited: Mapping[str, str]) -> dict[str, str]:
    """A worker's thread counts: `cpus_per_trial`, else the user's variables, else its share."""
    if asked is not None:
        return dict.fromkeys(THREAD_VARIABLES, str(max(1, int(asked))))
    # Libraries prefer their own variable to OpenMP's, so ours must not undercut the user's.
    general = inherited.get("OMP_NUM_THREADS", "").partition(",")[0]
    count = general if general.isdigit() else str(max(1, share))
    # People set OMP_NUM_THREADS=1 so that a pool of processes can have the CPUs.
    counts = dict.fromkeys(THREAD_VARIABLES, count) | dict.fromkeys(
        _POOL_VARIABLES, str(share or 1)
    )
    return {name: count for name, count in counts.items() if not inherited.get(name)}


class BatchPriority:
    """While inside, this process does not push the one that wakes it off its CPU.

    Linux otherwise runs a worker in the supervisor's place, and the other workers wait for both.
    """

    def __init__(self) -> None:
        self._usable = hasattr(os, "SCHED_BATCH") and os.sched_getscheduler(0) == os.SCHED_OTHER
        self._no_priority = os.sched_param(0) if self._usable else None

    def __enter__(self) -> None:
        if self._usable:
            self._set(os.SCHED_BATCH)

    def __exit__(self, *exception: object) -> None:
        if self._usable:
            self._set(os.SCHED_OTHER)

    def _set(self, policy: int) -> None:
        try:
            os.sched_setscheduler(0, policy, self._no_priority)  # type: ignore[arg-type]
        except OSError:
            # Some sandboxes forbid the call.
            self._usable = False


def own_usage() -> tuple[int, int, int]:
    """This process's private resident bytes, open descriptors and native threads."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            _, resident, shared, *_ = file.read().split()
        return (
            (int(resident) - int(shared)) * _PAGE,
            len(os.listdir("/proc/self/fd")),
            len(os.listdir("/proc/self/task")),
        )
    except FileNotFoundError:
        import psutil

        process = psutil.Process()
        return process.memory_info().rss, process.num_fds(), process.num_threads()


def tree_usage(processes: Sequence["psutil.Process"], precise_above: float) -> int:
    """The bytes that these processes hold between them."""
    import psutil

    def total(precise: bool) -> int:
        used = 0
        for process in processes:
            with contextlib.suppress(psutil.Error):
                info = process.memory_full_info() if precise else process.memory_info()
                used += getattr(info, "pss", info.rss)
        return used

    # Resident sizes are quick to read, but count pages that forked children share many times.
    quick = total(precise=False)
    return total(precise=True) if quick > precise_above else quick


def kernel_kills() -> int:
    """A count that rises when the kernel kills a process for lack of memory."""
    sources = [folder / "memory.events" for folder in folders("memory")[:1]]
    for source in [*sources, Path("/proc/vmstat")]:
        with contextlib.suppress(OSError):
            if match := re.search(r"^oom_kill (\d+)", source.read_text(), re.MULTILINE):
                return int(match[1])
    return 0


def volunteer_for_kernel_kill() -> None:
    """When the machine runs out of memory, a trial should go before the supervisor does."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500")
