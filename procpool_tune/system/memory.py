"""How much memory, and how many descriptors, processes hold."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from . import cgroups

if TYPE_CHECKING:
    import psutil

_PAGE = os.sysconf("SC_PAGE_SIZE")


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
    sources = [folder / "memory.events" for folder in cgroups.folders("memory")[:1]]
    for source in [*sources, Path("/proc/vmstat")]:
        with contextlib.suppress(OSError):
            if match := re.search(r"^oom_kill (\d+)", source.read_text(), re.MULTILINE):
                return int(match[1])
    return 0


def volunteer_for_kernel_kill() -> None:
    """When the machine runs out of memory, a trial should go before the supervisor does."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500")
