"""Where a trial stands."""

import signal
from enum import StrEnum

from ..public import public


@public
class Status(StrEnum):
    """A trial's status. Each member equals its name in lower case."""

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

JOB_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
"""The signals that end a whole job. A trial that they end is `interrupted`."""


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    known = -code in set(signal.Signals)
    return f"was killed by {signal.Signals(-code).name if known else f'signal {-code}'}"
