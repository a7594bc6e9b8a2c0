"""Looks for evidence that a reused worker should not run another trial.

Some of what a trial leaves behind cannot be put back: a running thread or child, memory,
descriptors, or memory on the GPU. It would slow the next trial or count against its limits, so the
worker is replaced. What imports and `per_worker` functions take belongs to the worker, and is no
leak. Neither are the idle threads and processes that some libraries keep for later use.
"""

import contextlib
import gc
import operator
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

from ...model.checks import format_size
from ...system import internals, resources, tree

if TYPE_CHECKING:
    import psutil

# These libraries start threads or processes once for a process, which idle between uses.
_PACKAGES = ("tqdm.", "loky.", "joblib.externals.loky.", "torch._inductor.")
_PROGRAMS = ("loky.backend.popen_loky", "torch/_inductor/compile_worker")

MEMORY_GROWTH = 256 * 2**20
GPU_MEMORY_GROWTH = 256 * 2**20
DESCRIPTOR_GROWTH = 64
NATIVE_THREAD_GROWTH = 64
OLDEST_SECONDS = 6 * 3600
# Trials that are too short to allocate much share one check, which would be most of their cost.
_LOOK_EVERY_SECONDS, _LOOK_EVERY_TRIALS = 0.002, 32
_LINGER_SECONDS = 0.2
_COLLECT_SECONDS = 3.0


def is_helper_thread(thread: threading.Thread) -> bool:
    """Returns whether this is an idle thread that a library keeps, and no leftover of a trial."""
    if internals.is_stand_in_for_native_thread(thread):
        return True
    # This is a process pool's manager with unfinished tasks, which would run into the next trial.
    if getattr(thread, "pending_work_items", None):
        return False
    # Python documents `_current_frames`, and has no other way to see what a thread is doing.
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
    """Returns whether a descendant of the worker belongs to a pool that a library keeps."""
    import psutil

    with contextlib.suppress(psutil.Error):
        ancestor: psutil.Process | None = process
        while ancestor is not None and ancestor.pid != worker:
            if any(name in part for part in ancestor.cmdline() for name in _PROGRAMS):
                return True
            ancestor = ancestor.parent()
    return False


class LeakCheck:
    """Compares the process with how it was when its imports were done."""

    def __init__(self, memory_limit: float) -> None:
        self.born = time.monotonic()
        self._at_start: tuple[int, ...] = resources.own_usage()
        """The memory, descriptors and native threads in use before the first trial."""
        self._usual = self._at_start
        """The same after the first trial, once `_settled` is true. Growth is measured from it."""
        self._settled = False
        self._unchecked_trials, self._unchecked_seconds = 0, 0.0
        self._memory_limit = memory_limit
        self._threads = set(threading.enumerate())
        self._children = _children()
        self._gpu_at_start = _gpu_in_use()

    @contextlib.contextmanager
    def adopting_threads(self) -> Iterator[None]:
        """Counts the threads that the block starts, as an import may, as the worker's own."""
        before = set(threading.enumerate())
        yield
        self._threads |= set(threading.enumerate()) - before

    @contextlib.contextmanager
    def adopting_everything(self) -> Iterator[None]:
        """Counts all that the block starts or allocates as the worker's own, and so as no leak."""
        children, usage, on_gpu = _children(), resources.own_usage(), _gpu_in_use()
        with self.adopting_threads():
            yield
        self._children |= _children() - children
        self._gpu_at_start += max(_gpu_in_use() - on_gpu, 0)
        grown = [max(new - old, 0) for old, new in zip(usage, resources.own_usage(), strict=True)]
        self._at_start = tuple(map(operator.add, self._at_start, grown))
        self._usual = tuple(map(operator.add, self._usual, grown))

    def recycle_reason(self, began: float) -> str | None:
        """Returns a reason to replace this worker, if any. `began` is when it took its trial."""
        if (threading.active_count() > 1 or tree.has_children()) and self._leftover():
            # A DataLoader's workers go when it is collected, and not at once.
            _collect()
            deadline = time.monotonic() + _LINGER_SECONDS
            while leftover := self._leftover():
                if time.monotonic() > deadline:
                    return leftover
                time.sleep(0.005)
        self._unchecked_trials += 1
        self._unchecked_seconds += time.monotonic() - began
        brief = self._unchecked_seconds < _LOOK_EVERY_SECONDS
        if brief and self._unchecked_trials < _LOOK_EVERY_TRIALS and self._settled:
            return None
        self._unchecked_trials, self._unchecked_seconds = 0, 0.0
        if time.monotonic() - self.born > OLDEST_SECONDS:
            return "it reached its age limit"
        if self._growth():
            _collect()
            if growth := self._growth():
                return growth
        if not self._settled:
            # A first trial fills caches and does lazy imports, which is no leak.
            self._usual, self._settled = resources.own_usage(), True
        return None

    def release_gpu(self) -> str | None:
        """Frees torch's cached GPU memory. Returns a reason to replace the worker if much stays."""
        if (cuda := _cuda()) is None:
            return None
        try:
            _collect()
            cuda.empty_cache()
            _gpu_total("reset_peak_memory_stats")
            kept = _gpu_in_use() - self._gpu_at_start
        except Exception as error:
            return f"CUDA is in an error state: {error}"[:200]
        return f"it kept {format_size(kept)} of GPU memory" if kept > GPU_MEMORY_GROWTH else None

    def _leftover(self) -> str | None:
        """Describes a thread or a child that a trial left running, if there is one."""
        for thread in threading.enumerate():
            if thread not in self._threads and not is_helper_thread(thread):
                return f"a trial left the thread {thread.name!r} running"
        for child in tree.descendants() if tree.has_children() else ():
            if not tree.is_alive(child):
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(child.pid, os.WNOHANG)
            elif child.pid not in self._children:
                if not (tree.is_resource_tracker(child) or is_helper_process(child, os.getpid())):
                    return "a trial left a child process running"
                self._children.add(child.pid)
        return None

    def _growth(self) -> str | None:
        """Describes a resource of which the worker holds too much, if there is one."""
        try:
            used, descriptors, threads = resources.own_usage()
        except OSError:
            return "it has no descriptor left"
        # Whatever a worker keeps counts against its next trial's limit.
        room = (self._memory_limit - self._at_start[0]) / 4
        if used > self._at_start[0] + max(room, 2**20):
            return f"it holds {format_size(used)} between trials, which crowds memory_limit"
        if not self._settled:
            leaked = descriptors - self._at_start[1] > 4 * DESCRIPTOR_GROWTH
            return f"it has {descriptors} descriptors open" if leaked else None
        if used - self._usual[0] > MEMORY_GROWTH:
            return f"its memory grew by {format_size(used - self._usual[0])}"
        if descriptors - self._usual[1] > DESCRIPTOR_GROWTH:
            return f"its open descriptors grew to {descriptors}"
        if threads - self._usual[2] > NATIVE_THREAD_GROWTH:
            return f"its threads grew to {threads}"
        return None


def _children() -> set[int]:
    return {process.pid for process in tree.descendants()} if tree.has_children() else set()


def _gpu_in_use() -> int:
    return _gpu_total("memory_allocated") or 0


def _collect() -> None:
    """Collects garbage, and breaks off any `__del__` that blocks."""

    def give_up(*_: object) -> None:
        raise TimeoutError("this was left by a trial, and blocks")

    handler = signal.signal(signal.SIGALRM, give_up)
    try:
        # The alarm may also land here, if the collection itself is what takes long.
        with contextlib.suppress(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, _COLLECT_SECONDS)
            gc.collect()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)


def peak_gpu_memory() -> int | None:
    """Returns the most bytes that torch has reserved on GPUs, or None if that is not known."""
    try:
        return _gpu_total("max_memory_reserved")
    except Exception:
        return None


def _cuda() -> ModuleType | None:
    """Returns `torch.cuda`, if a trial has used it."""
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda is not None and cuda.is_initialized() else None


def _gpu_total(statistic: str) -> int | None:
    if (cuda := _cuda()) is None:
        return None
    return sum(getattr(cuda, statistic)(device) or 0 for device in range(cuda.device_count()))
