"""Every cause of a failed attempt, and what follows from each.

The process that sees a failure names its cause: the worker for an exception, the program's runner
for an exit code, and the keeper for a limit. The cause then travels as data, to the core and into
the journal's `end` record, so that nothing has to read it back out of an error's text.

To add a cause, give it a member of `Cause` and a row in `CAUSES`, and name it where it is detected.
A limit that kills a worker is detected in worker/keeper/limits.py. docs/details/journal.md lists
the values.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from .checks import format_size
from .options import Limits
from .status import Status


class Cause(StrEnum):
    """Why an attempt failed. The values are stored in journals, so they must not change."""

    ERROR = "error"
    """The function raised, or the program exited with a code other than 0."""
    CRASH = "crash"
    """The process died of a signal, or exited in the middle of the function."""
    GPU_MEMORY = "gpu_memory"
    """An allocation on the GPU failed."""
    HOST_MEMORY = "host_memory"
    """An allocation in the machine's own memory failed."""
    KERNEL = "kernel"
    """The kernel killed the process, because the machine or its cgroup was out of memory."""
    TIMEOUT = "timeout"
    """The keeper killed it for running longer than `timeout`."""
    STALL_TIMEOUT = "stall_timeout"
    """The keeper killed it for making no report within `stall_timeout`."""
    STARTUP_TIMEOUT = "startup_timeout"
    """The keeper killed it in a `per_worker` function that ran longer than `startup_timeout`."""
    MEMORY_LIMIT = "memory_limit"
    """The keeper killed it for holding more memory than `memory_limit`."""
    OUTSIDE_THE_TRIAL = "outside the trial"
    """The worker hung while loading the function, or while cleaning up after it."""
    LOST = "lost"
    """The trial's machine or GPU went away in so many attempts that the trial must be at fault."""


class CauseInfo(NamedTuple):
    """What follows from one cause."""

    status: Status
    """The trial's status, unless it is to run again."""
    headline: Callable[[Limits], str] | None = None
    """Makes the error's first line, for a worker that was killed and so could not write one."""
    group: str | None = None
    """The name under which summaries count such trials. Without one, they group them by error."""
    gpu_suspected: bool = False
    """Whether a failing GPU can end a trial so. The error must also be one that a device gives."""


_KILLED = "its process tree was killed with SIGKILL"

CAUSES = {
    Cause.ERROR: CauseInfo(Status.FAILED, gpu_suspected=True),
    Cause.CRASH: CauseInfo(Status.CRASHED, gpu_suspected=True),
    Cause.GPU_MEMORY: CauseInfo(Status.OUT_OF_MEMORY, group="out_of_memory (GPU)"),
    Cause.HOST_MEMORY: CauseInfo(Status.OUT_OF_MEMORY, group="out_of_memory"),
    Cause.KERNEL: CauseInfo(
        Status.OUT_OF_MEMORY,
        lambda _: (
            "out of memory: the kernel killed it with SIGKILL; set memory_limit to act sooner"
        ),
        group="out_of_memory",
    ),
    Cause.TIMEOUT: CauseInfo(
        Status.TIMED_OUT,
        lambda limits: f"timed out: still running after timeout={limits.timeout:g} s; {_KILLED}",
        group="timed_out",
    ),
    Cause.STALL_TIMEOUT: CauseInfo(
        Status.TIMED_OUT,
        lambda limits: (
            f"timed out: no report for stall_timeout={limits.stall_timeout:g} s; {_KILLED}"
        ),
        group="timed_out",
    ),
    Cause.STARTUP_TIMEOUT: CauseInfo(
        Status.TIMED_OUT,
        lambda limits: (
            "timed out: a @per_worker function was still running after "
            f"startup_timeout={limits.startup_timeout:g} s; {_KILLED}"
        ),
        group="timed_out",
    ),
    Cause.MEMORY_LIMIT: CauseInfo(
        Status.OUT_OF_MEMORY,
        lambda limits: (
            f"out of memory: over memory_limit={format_size(limits.memory_limit)}; {_KILLED}"
        ),
        group="out_of_memory",
    ),
    Cause.OUTSIDE_THE_TRIAL: CauseInfo(
        Status.CRASHED,
        lambda _: f"the worker hung while loading the function or cleaning up after it; {_KILLED}",
        gpu_suspected=True,
    ),
    Cause.LOST: CauseInfo(Status.CRASHED),
}


def stored_cause(value: str | None) -> Cause | None:
    """Return the cause that a journal names, or None if it names none or one of a later release."""
    return next((cause for cause in Cause if cause == value), None)
