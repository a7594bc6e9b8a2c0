"""How many CPUs this process may use, and how to tell libraries."""

import math
import os
from collections.abc import Mapping
from pathlib import Path

from . import cgroups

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


def allowance() -> tuple[int, str]:
    """The number of usable CPUs, and what sets it."""
    bounds = [(os.cpu_count() or 1, "the machine's CPUs")]
    if hasattr(os, "sched_getaffinity"):
        bounds.append((len(os.sched_getaffinity(0)), "the CPU affinity"))
    for folder in cgroups.folders("cpu"):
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
