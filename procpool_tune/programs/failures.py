"""Names what happened to a program, from its exit code and the end of its output."""

import re
import signal

from .. import limits
from ..model.causes import Cause
from ..model.errors import ProgramFailed
from ..model.status import JOB_SIGNALS, describe_exit
from ..worker.failures import memory_lacking
from .output_metrics import shown

_EXCEPTION = re.compile(
    r"(\[rank\d+\]: )?([\w.]*(?:Error|Exception|Interrupt)\b(?:: .*\S|$))", re.ASCII
)
_AT_EXIT = re.compile(r"(\[rank\d+\]: )?Exception ignored ")
_LAST_WORDS = 20
_LINES_SHOWN = 60


def last_lines(tail: bytes, count: int = _LINES_SHOWN) -> list[str]:
    """As a terminal would leave them."""
    lines = (line.rstrip().rpartition("\r")[2] for line in shown(tail).split("\n"))
    return [limits.shorten(line, 1_000) for line in lines if line][-count:]


def failure(code: int, tail: bytes, killed_by_kernel: bool) -> ProgramFailed:
    lines = last_lines(tail, 500)
    reason, last_words = _reason(lines)
    headline = f"the program {describe_exit(code)}"
    if code - 128 in JOB_SIGNALS:
        headline += f" ({signal.Signals(code - 128).name})"
    if code >= 0 and reason:
        headline += f": {limits.shorten(reason.strip(), 400)}"
    cause = memory_lacking("\n".join(last_words)) or (Cause.CRASH if code < 0 else Cause.ERROR)
    if killed_by_kernel and code in (-signal.SIGKILL, 128 + signal.SIGKILL):
        headline = "out of memory: the kernel killed the program; set memory_limit to act sooner"
        cause = Cause.KERNEL
    text = "\n".join([headline, *["End of its output:"] * bool(lines), *lines[-_LINES_SHOWN:]])
    return ProgramFailed(limits.shorten(text, limits.ERROR_CHARACTERS), cause)


def _reason(lines: list[str]) -> tuple[str, list[str]]:
    """One line that says why it failed, and the lines that may say more."""
    from_launcher = any("ChildFailedError" in line for line in lines)
    # What `__del__` and exit handlers raise comes afterwards, and is only a consequence.
    end = next((n for n in range(len(lines))[-100:] if _AT_EXIT.match(lines[n])), len(lines))
    is_after_one = any(map(_EXCEPTION.match, lines[:end][-_LAST_WORDS:]))
    lines = lines if from_launcher else (lines[:end] if is_after_one else lines)[-_LAST_WORDS:]
    raised = [(n, match[2]) for n, line in enumerate(lines) if (match := _EXCEPTION.match(line))]
    if not raised:
        return "".join(lines[-1:]), lines[-_LAST_WORDS:]
    # Once one rank has died, the others fail for want of it.
    at, reason = raised[0 if from_launcher else -1]
    return reason, lines[at:]
