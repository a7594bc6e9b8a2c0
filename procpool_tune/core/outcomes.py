"""Turns what a backend says of an attempt's end into one outcome: a status, a cause and an error.

A worker that survives its trial describes the end itself, in `Finished`. One that dies cannot, so
its error is written here, from the cause or the exit code, with whatever stacks and output were
saved.
"""

import re
import signal
from typing import NamedTuple

from .. import limits
from ..model.causes import CAUSES, Cause
from ..model.events import Exited, Finished
from ..model.options import Limits
from ..model.status import JOB_SIGNALS, Status, describe_exit

_MENTIONS_JOB_SIGNAL = re.compile(
    r"KeyboardInterrupt|SIG(TERM|INT|HUP)|signal: (Terminated|Interrupt|Hangup)|BrokenProcessPool"
)
_DEVICE_ERROR = re.compile(
    r"\b(CUDA|HIP|NCCL|cuDNN|cuBLAS)\b[ \w]{0,30}(error|fail)|\b(CUDA|HIP)_ERROR_|cudaError[A-Z]"
    r"|CU[A-Z]+_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR|EXECUTION_FAILED)|Error \[CUDA\]"
    r"|No (CUDA|HIP) GPUs are available|no CUDA-capable device|from cudaGetDeviceCount",
    re.IGNORECASE,
)
_CODE_ERROR = re.compile("device-side assert triggered|invalid device ordinal")
"""Matches device errors for which the trial's code is to blame. It must be exact, since many
releases of torch mention "device-side assertions" in every CUDA error.
"""
_SIGNAL_HOLD_SECONDS = 2.0
_KILL_HOLD_SECONDS = 0.5


class Outcome(NamedTuple):
    """How an attempt ended, before it is decided whether the trial runs again."""

    status: Status
    duration: float
    result: object = None
    error: str | None = None
    peak_gpu_memory: int | None = None
    cause: Cause | None = None
    hold_seconds: float = 0.0
    """How long to wait before recording the outcome, in case the whole job is being ended."""


def of_finish(event: Finished) -> Outcome:
    """Return the outcome of an attempt whose function returned or raised."""
    may_be_job_signal = event.signalled or (
        event.error is not None and _MENTIONS_JOB_SIGNAL.search(event.error.partition("\n")[0])
    )
    return Outcome(
        status=Status(event.status),
        duration=event.duration,
        result=event.result,
        error=event.error,
        peak_gpu_memory=event.peak_gpu_memory,
        cause=event.cause and Cause(event.cause),
        hold_seconds=_SIGNAL_HOLD_SECONDS if may_be_job_signal else 0.0,
    )


def of_exit(event: Exited, bounds: Limits) -> Outcome:
    """Return the outcome of an attempt whose worker died or was killed."""
    cause, hold_seconds = event.kill_reason or Cause.CRASH, 0.0
    if describe := CAUSES[cause].headline:
        headline = describe(bounds)
    else:
        headline = f"the worker {describe_exit(event.code)}"
        if -event.code in JOB_SIGNALS or event.code - 128 in JOB_SIGNALS:
            hold_seconds = _SIGNAL_HOLD_SECONDS
        elif event.code == -signal.SIGKILL:
            hold_seconds = _KILL_HOLD_SECONDS
    return Outcome(
        status=CAUSES[cause].status,
        duration=event.duration,
        error=with_evidence(headline, event),
        cause=cause,
        peak_gpu_memory=event.peak_gpu_memory,
        hold_seconds=hold_seconds,
    )


def blames_device(error: str) -> bool:
    """Return whether a failing GPU could have caused the error."""
    return _DEVICE_ERROR.search(error) is not None and _CODE_ERROR.search(error) is None


def with_evidence(headline: str, event: Exited) -> str:
    """Return an error's first line, followed by the dead worker's stacks and last output."""
    parts = [headline, limits.shorten(event.stacks, limits.ERROR_CHARACTERS * 3 // 4)]
    if event.output.strip():
        parts.append(f"End of its output:\n{event.output.rstrip()}")
    return "\n".join(filter(None, parts))
