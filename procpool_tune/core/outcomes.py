"""Names what happened to an attempt."""

import re
import signal
from typing import Any, NamedTuple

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
"""Many releases of torch mention "device-side assertions" in every error, which means nothing."""
_SIGNAL_CONFIRMATION_SECONDS = 2.0
_KILL_CONFIRMATION_SECONDS = 0.5


class Outcome(NamedTuple):
    status: Status
    duration: float
    result: Any = None
    error: str | None = None
    peak_gpu_memory: int | None = None
    cause: Cause | None = None
    confirm_after: float = 0.0
    """How long to wait before believing it, in case the whole job is being ended."""


def of_finish(event: Finished) -> Outcome:
    suspect = event.signalled or (
        event.error is not None and _MENTIONS_JOB_SIGNAL.search(event.error.partition("\n")[0])
    )
    return Outcome(
        status=Status(event.status),
        duration=event.duration,
        result=event.result,
        error=event.error,
        peak_gpu_memory=event.peak_gpu_memory,
        cause=event.cause and Cause(event.cause),
        confirm_after=_SIGNAL_CONFIRMATION_SECONDS if suspect else 0.0,
    )


def of_exit(event: Exited, bounds: Limits) -> Outcome:
    cause, wait = event.kill_reason or Cause.CRASH, 0.0
    if describe := CAUSES[cause].headline:
        headline = describe(bounds)
    else:
        headline = f"the worker {describe_exit(event.code)}"
        if -event.code in JOB_SIGNALS or event.code - 128 in JOB_SIGNALS:
            wait = _SIGNAL_CONFIRMATION_SECONDS
        elif event.code == -signal.SIGKILL:
            wait = _KILL_CONFIRMATION_SECONDS
    return Outcome(
        status=CAUSES[cause].status,
        duration=event.duration,
        error=with_evidence(headline, event),
        cause=cause,
        peak_gpu_memory=event.peak_gpu_memory,
        confirm_after=wait,
    )


def blames_device(error: str) -> bool:
    """Whether a failing GPU could have caused the error."""
    return _DEVICE_ERROR.search(error) is not None and _CODE_ERROR.search(error) is None


def with_evidence(headline: str, event: Exited) -> str:
    parts = [headline, limits.shorten(event.stacks, limits.ERROR_CHARACTERS * 3 // 4)]
    if event.output.strip():
        parts.append(f"End of its output:\n{event.output.rstrip()}")
    return "\n".join(filter(None, parts))
