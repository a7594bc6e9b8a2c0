"""What this machine lets a process use, and what processes do use: CPUs, memory and ports.

In a container or a cluster's job, the machine's totals mislead. The true limits come from the CPU
affinity, and from the control groups (cgroups) that the process is in, so those are read here too.
Libraries size their thread pools for the whole machine, so each worker is told its share in
environment variables.
"""

import contextlib
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")

_POOL_VARIABLES = ("LOKY_MAX_CPU_COUNT", "TORCHINDUCTOR_COMPILE_THREADS")
"""These size the pools of joblib and torch.compile. LightGBM's estimators ask joblib too."""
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

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_PORTS = range(15_000, 29_000)
"""These lie below the range that the kernel hands out to outgoing connections."""


def _cgroup_folders(controller: str) -> list[Path]:
    """Return the cgroups whose limits apply to this process, innermost first, in v1 and v2."""
    try:
        lines = CGROUP_MEMBERSHIP.read_text().splitlines()
    except OSError:
        return []
    found = []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
            inner = Path(path.lstrip("/"))
            # A container sees the host's path, and has only its end mounted.
            found += [mount / part for part in (inner, *inner.parents) if (mount / part).is_dir()]
    return found


def allowance() -> tuple[int, str]:
    """Return the number of CPUs that this process may use, and a phrase for what limits it."""
    bounds = [(os.cpu_count() or 1, "the machine's CPUs")]
    if hasattr(os, "sched_getaffinity"):
        bounds.append((len(os.sched_getaffinity(0)), "the CPU affinity"))
    for folder in _cgroup_folders("cpu"):
        if quota := _cpu_quota(folder):
            bounds.append((max(1, math.floor(quota)), f"a quota of {quota:g} in {folder}"))
    return min(bounds, key=lambda bound: bound[0])


def _cpu_quota(folder: Path) -> float | None:
    """Return how many CPUs' worth of time a cgroup may use, or None if it has no limit."""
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
    """Return the environment variables that set a worker's thread counts.

    `asked` is the user's `cpus_per_trial`, and it overrides everything. Without it, the user's own
    variables in `inherited` are left alone, and the rest are set to the worker's `share` of CPUs.
    """
    if asked is not None:
        return dict.fromkeys(THREAD_VARIABLES, str(max(1, int(asked))))
    # Libraries prefer their own variable to OpenMP's, so ours must not undercut the user's.
    general = inherited.get("OMP_NUM_THREADS", "").partition(",")[0]
    count = general if general.isdigit() else str(max(1, share))
    counts = dict.fromkeys(THREAD_VARIABLES, count)
    # Process pools keep the whole share: people set OMP_NUM_THREADS=1 to leave the CPUs to them.
    counts |= dict.fromkeys(_POOL_VARIABLES, str(share or 1))
    return {name: count for name, count in counts.items() if not inherited.get(name)}


class BatchPriority:
    """A context in which this process, when woken, does not preempt the process that woke it.

    Linux would otherwise run a worker on the supervisor's CPU as soon as the supervisor wrote to
    it, and the other workers would wait for both.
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
    """Count this process's private resident bytes, open descriptors and native threads."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            _, resident, shared, *_ = file.read().split()
        return (
            (int(resident) - int(shared)) * _PAGE_BYTES,
            len(os.listdir("/proc/self/fd")),
            len(os.listdir("/proc/self/task")),
        )
    except FileNotFoundError:
        import psutil

        process = psutil.Process()
        return process.memory_info().rss, process.num_fds(), process.num_threads()


def tree_usage(processes: Sequence["psutil.Process"], precise_above: float) -> int:
    """Return the bytes of memory that these processes hold between them.

    A total of at most `precise_above` may be an overestimate.
    """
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
    """Return a count that rises whenever the kernel kills a process for lack of memory."""
    sources = [folder / "memory.events" for folder in _cgroup_folders("memory")[:1]]
    for source in [*sources, Path("/proc/vmstat")]:
        with contextlib.suppress(OSError):
            if match := re.search(r"^oom_kill (\d+)", source.read_text(), re.MULTILINE):
                return int(match[1])
    return 0


def volunteer_for_kernel_kill() -> None:
    """Make the kernel kill this process before the supervisor, if memory runs out."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500")


def unused_ports(count: int) -> list[int]:
    """Return TCP ports that look free, without opening any.

    The search starts at a random port, so that a clash with another sweep is unlikely.
    """
    taken = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError):
            rows = Path(table).read_text().splitlines()[1:]
            taken |= {int(row.split()[1].rpartition(":")[2], 16) for row in rows}
    start = int.from_bytes(os.urandom(4))
    candidates = (_PORTS[(start + n) % len(_PORTS)] for n in range(count + len(taken)))
    return [port for port in candidates if port not in taken][:count]
