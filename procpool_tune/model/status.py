"""A trial's statuses, and the changes between them that are allowed."""

import signal
from enum import StrEnum

from ..public import public


@public
class Status(StrEnum):
    """Whether a trial is waiting or running, or how it ended.

    Each member is a string, and equals its name in lower case.

    Attributes:
        PENDING: The trial is waiting for a worker.
        RUNNING: The trial is running.
        PAUSED: A scheduler has paused the trial at a checkpoint, and may continue it.
        COMPLETED: The function returned.
        STOPPED: A scheduler, a `stop` rule or `procpool-tune kill` ended the trial early.
        FAILED: The function raised an exception, or the program exited with an error.
        CRASHED: The trial's process died, as it does after a segmentation fault.
        TIMED_OUT: The trial was killed for exceeding a time limit, such as `timeout`.
        OUT_OF_MEMORY: The trial exceeded `memory_limit`, or ran out of host or GPU memory.
        INTERRUPTED: The sweep ended while the trial ran. Resuming the sweep runs it again.

    Examples:
        ```python
        assert pt.Status.TIMED_OUT == "timed_out"
        ```
    """

    PENDING = "pending"
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    STOPPED = "stopped"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    OUT_OF_MEMORY = "out_of_memory"
    INTERRUPTED = "interrupted"


SUCCEEDED = frozenset({Status.COMPLETED, Status.STOPPED})
FAILURES = frozenset({Status.FAILED, Status.CRASHED, Status.TIMED_OUT, Status.OUT_OF_MEMORY})
FINISHED = SUCCEEDED | FAILURES

TRANSITIONS = {
    Status.PENDING: {Status.RUNNING, Status.STOPPED},
    Status.RUNNING: {Status.PENDING, Status.PAUSED, Status.INTERRUPTED, *FINISHED},
    Status.PAUSED: {Status.PENDING, Status.STOPPED},
    Status.INTERRUPTED: {Status.RUNNING, Status.PAUSED, Status.STOPPED},
    **{status: {Status.PENDING} for status in FINISHED},
}
"""The statuses to which a trial can go from each status.

A running trial goes back to pending for a retry, a paused one when its scheduler lets it continue,
and a finished one only for a rerun. A trial that waits can be stopped without running. An
interrupted trial runs again when the sweep is resumed, unless it had already been told to pause or
to stop.

The core asserts this table as it records each change. Readers do not, since a journal may be
edited.
"""

JOB_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
"""The signals that end a whole job. A trial that they end is `interrupted`."""


def describe_exit(code: int) -> str:
    """Return a phrase for an exit code, such as "was killed by SIGSEGV" for -11."""
    if code >= 0:
        return f"exited with code {code}"
    known = -code in set(signal.Signals)
    return f"was killed by {signal.Signals(-code).name if known else f'signal {-code}'}"
