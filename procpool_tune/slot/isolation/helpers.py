"""Tells the threads and processes that a library keeps for later use from a trial's leftovers."""

import contextlib
import sys
import threading
import traceback
from typing import TYPE_CHECKING

from ...system import internals

if TYPE_CHECKING:
    import psutil

# Each starts its helpers once for a process, and they idle between uses.
_PACKAGES = ("tqdm.", "loky.", "joblib.externals.loky.", "torch._inductor.")
_PROGRAMS = ("loky.backend.popen_loky", "torch/_inductor/compile_worker")


def is_helper_thread(thread: threading.Thread) -> bool:
    if internals.is_stand_in_for_native_thread(thread):
        return True
    # A process pool's manager has this, and unfinished tasks would run into the next trial.
    if getattr(thread, "pending_work_items", None):
        return False
    if (innermost := sys._current_frames().get(thread.ident or 0)) is None:
        return False
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(innermost)]
    doing = [name for name in reversed(modules) if name != "threading"]
    # An executor's thread that waits for work runs nothing, whoever made it.
    if (
        doing == ["concurrent.futures.thread"]
        and innermost.f_code.co_name == internals.IDLE_IN_POOL
    ):
        return True
    return bool(doing) and doing[0].startswith(_PACKAGES)


def is_helper_process(process: "psutil.Process", worker: int) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        ancestor: psutil.Process | None = process
        while ancestor is not None and ancestor.pid != worker:
            if any(name in part for part in ancestor.cmdline() for name in _PROGRAMS):
                return True
            ancestor = ancestor.parent()
    return False
