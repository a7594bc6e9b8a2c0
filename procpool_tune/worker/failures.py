"""Names the cause of a trial's failure, and describes it as text.

A function fails with an exception, which `classify` and `describe` read. A program leaves only an
exit code and its output, which `program_failure` reads. Both use the same patterns to recognise a
lack of memory.

The process may be broken by then: out of memory or of descriptors, or with CUDA in an error state.
So nothing here calls CUDA, and `import_in_advance` leaves nothing to be imported.
"""

import contextlib
import os
import re
import signal
import traceback
from collections.abc import Sequence

from .. import limits
from ..model.causes import Cause
from ..model.errors import FOR_AN_OPTUNA_OBJECTIVE, ProgramFailed
from ..model.status import JOB_SIGNALS, describe_exit

_THIS_FOLDER = os.path.dirname(__file__) + os.sep
# The first is torch's and CuPy's, and the second TensorFlow's. Matching by name imports none.
_GPU_TYPES = {"OutOfMemoryError", "ResourceExhaustedError"}
_GPU_TEXT = re.compile(
    r"(CUDA|\bHIP)(\W.{0,60}|_ERROR_)?out.of.memory|(CU|HIP|ROC)[A-Z]+_(STATUS_)?ALLOC_FAILED"
    r"|_DEVICE_ALLOCATION_FAILED|cudaErrorMemoryAllocation|Dst tensor is not initialized"
    r"|RESOURCE_EXHAUSTED.*(memory|OOM|allocat)|OOM when allocating",
    re.IGNORECASE,
)
_HOST_TEXT = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|_HOST_ALLOCATION_FAILED"
)
_GPU_TYPE_NAMES = re.compile(r"(torch|cupy)[\w.]*\.OutOfMemoryError|ResourceExhaustedError")
_NO_SUCH_GPU = re.compile(
    r"invalid device ordinal|Invalid device id|deserialize object on CUDA device \d"
    r"|You requested gpu: |device >= 0 && device < num_gpus"
)
_NO_GPU = re.compile(
    r"No (CUDA|HIP) GPUs are available|no CUDA-capable device|Found no NVIDIA driver"
    r"|deserialize object on a CUDA device|No supported gpu backend found"
)
_GPU_TAKEN = re.compile(r"busy or unavailable")
_HOST_OUTPUT = re.compile(
    r"MemoryError\b|std::bad_alloc|[Cc]annot allocate (memory|vector)|\b[Oo]ut of memory"
    r"|memory allocation of \d+ bytes failed"
)
_EXCEPTION = re.compile(
    r"(\[rank\d+\]: )?([\w.]*(?:Error|Exception|Interrupt)\b(?:: .*\S|$))", re.ASCII
)
_AT_EXIT = re.compile(r"(\[rank\d+\]: )?Exception ignored ")
_TRACEBACK = "Traceback (most recent call last)"
_CHILD_FAILED = re.compile(r"(subprocess\.)?CalledProcessError: ")
_BOX_TOPS, _BOX_BOTTOMS = tuple("╭┌┏╔"), tuple("╰└┗╚")
_BOX_LINES = re.compile(r"[\u2500-\u257f]")
_LINES_SEARCHED = 20
"""How many of a program's last lines are searched for the reason that it failed."""
_LINES_SHOWN = 60


def import_in_advance() -> None:
    """Have `traceback` do the imports that it puts off until it first formats an error."""
    import tokenize  # noqa: F401
    import unicodedata  # noqa: F401

    with contextlib.suppress(Exception):
        try:
            os.path.no_such_name  # type: ignore[attr-defined]  # noqa: B018
        except AttributeError as error:
            describe(error)


def gpu_hint(error: str, gpus: Sequence[str]) -> str:
    """Return advice to append to an error that comes from which GPUs the trial has, or else ""."""
    if _GPU_TAKEN.search(error):
        return (
            "\nIn exclusive compute mode a GPU serves one process at a time. If this script has "
            "used the GPU before calling run, it is that process: keep its tensors on the CPU."
        )
    if not gpus and _NO_GPU.search(error) and os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return (
            "\nThis trial has no GPU, as with gpus_per_trial=0. Give it one, and it is cuda:0, "
            "since a trial's GPUs count from 0; or keep the model and the data on the CPU."
        )
    if gpus and _NO_SUCH_GPU.search(error):
        return (
            f"\nA trial's GPUs count from 0, and this one has {len(gpus)}: the machine's GPU "
            f'{gpus[0]} is its cuda:0. Write "cuda" in fn, keep the script\'s own tensors on the '
            "CPU, or raise gpus_per_trial."
        )
    return ""


def describe(error: BaseException) -> str:
    """Return one line that names the exception, then its traceback from the user's first frame."""
    if isinstance(error, SystemExit):
        headline = f"SystemExit: the trial called sys.exit({_message(error)})"
    else:
        headline = f"{type(error).__qualname__}: {_message(error)}".removesuffix(": ")
        if (
            isinstance(error, AttributeError)
            and "'dict' object has no attribute 'suggest_" in headline
        ):
            headline += f". This is an Optuna objective. {FOR_AN_OPTUNA_OBJECTIVE}"
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_THIS_FOLDER):
        frames = frames.tb_next
    try:
        parts = traceback.format_exception(type(error), error, frames)
    except Exception:
        parts = traceback.format_tb(frames)
    details = "".join(limits.shorten(part, limits.ERROR_CHARACTERS // 4) for part in parts)
    headline = limits.shorten(headline.strip().partition("\n")[0], 500)
    return limits.shorten(f"{headline}\n{details}".rstrip(), limits.ERROR_CHARACTERS)


def classify(error: BaseException) -> Cause:
    """Return the cause of a failure, judging by the exception and those that it was raised from."""
    current: BaseException | None = error
    for _ in range(10):
        if current is None:
            break
        text = _message(current)[-5_000:]
        named = any(kind.__name__ in _GPU_TYPES for kind in type(current).__mro__)
        if named or _GPU_TEXT.search(text):
            return Cause.GPU_MEMORY
        if isinstance(current, MemoryError) or _HOST_TEXT.search(text):
            return Cause.HOST_MEMORY
        current = current.__cause__
    return Cause.ERROR


def _memory_cause(details: str) -> Cause | None:
    """Return which memory a program in any language ran out of, by what it printed as it failed."""
    if _GPU_TEXT.search(details) or _GPU_TYPE_NAMES.search(details):
        return Cause.GPU_MEMORY
    if _HOST_TEXT.search(details) or _HOST_OUTPUT.search(details):
        return Cause.HOST_MEMORY
    return None


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<its message cannot be shown>"


def last_lines(output: str, count: int = _LINES_SHOWN) -> list[str]:
    """Return the last lines of a program's output, as a terminal would leave them."""
    lines = (line.rstrip().rpartition("\r")[2] for line in output.split("\n"))
    return [limits.shorten(line, 1_000) for line in lines if line][-count:]


def program_failure(code: int, output: str, killed_by_kernel: bool) -> ProgramFailed:
    """Return the error for a program that ended with this exit code and this output.

    `killed_by_kernel` says whether the kernel killed any process for its memory while the program
    ran.
    """
    lines = last_lines(output, 500)
    reason, details = _find_reason(lines)
    headline = f"the program {describe_exit(code)}"
    if code - 128 in JOB_SIGNALS:
        headline += f" ({signal.Signals(code - 128).name})"
    if code >= 0 and reason:
        headline += f": {limits.shorten(reason.strip(), 400)}"
    cause = _memory_cause("\n".join(details)) or (Cause.CRASH if code < 0 else Cause.ERROR)
    if killed_by_kernel and code in (-signal.SIGKILL, 128 + signal.SIGKILL):
        headline = "out of memory: the kernel killed the program; set memory_limit to act sooner"
        cause = Cause.KERNEL
    if any("EADDRINUSE" in line for line in lines):
        headline += (
            "\nIts port was in use, perhaps by another trial. Have each choose a free one, as with "
            "`accelerate launch --main_process_port 0`."
        )
    text = "\n".join([headline, *["End of its output:"] * bool(lines), *lines[-_LINES_SHOWN:]])
    return ProgramFailed(limits.shorten(text, limits.ERROR_CHARACTERS), cause)


def _find_reason(lines: list[str]) -> tuple[str, list[str]]:
    """Return the one line that best says why a program failed, and the lines that may say more."""
    lines = _without_launchers_traceback(lines)
    from_torchrun = any("ChildFailedError" in line for line in lines)
    # What `__del__` and exit handlers raise comes afterwards, and is only a consequence.
    end = next((n for n in range(len(lines))[-100:] if _AT_EXIT.match(lines[n])), len(lines))
    follows_exception = any(map(_EXCEPTION.match, lines[:end][-_LINES_SEARCHED:]))
    searched = (
        lines if from_torchrun else (lines[:end] if follows_exception else lines)[-_LINES_SEARCHED:]
    )
    raised = [(n, match[2]) for n, line in enumerate(searched) if (match := _EXCEPTION.match(line))]
    if not raised:
        return _boxed_text(lines) or "".join(lines[-1:]), lines[-_LINES_SEARCHED:]
    # Once one rank has died, the others fail for want of it.
    at, reason = raised[0 if from_torchrun else -1]
    if reason.endswith(":"):
        reason = " ".join([reason, *searched[at + 1 : at + 2]])
    return reason, searched[at:]


def _without_launchers_traceback(lines: list[str]) -> list[str]:
    """Drop the traceback of a process that says only that its child has failed, if any."""
    while any(_CHILD_FAILED.match(line) for line in lines[-_LINES_SEARCHED:]):
        starts = [n for n, line in enumerate(lines) if _TRACEBACK in line]
        if not starts or starts[-1] == 0:
            break
        lines = lines[: starts[-1]]
    return lines


def _boxed_text(lines: list[str]) -> str:
    """Return the start of the message, if the output ends with one in a box, as typer's does."""
    tops = [n for n, line in enumerate(lines) if line.lstrip().startswith(_BOX_TOPS)]
    if not (tops and lines[-1].lstrip().startswith(_BOX_BOTTOMS)):
        return ""
    inside = (_BOX_LINES.sub(" ", line).split() for line in lines[tops[-1] + 1 :])
    return " ".join(word for words in inside for word in words)
