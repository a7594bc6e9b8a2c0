"""Describes a trial's exception as text."""

import os
import re
import traceback
from typing import Literal

from ... import limits
from ...model.status import Status

_OURS = os.path.dirname(__file__) + os.sep
# torch and CuPy; TensorFlow. Matching names spares importing any of them.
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
_HOST_LAST_WORDS = re.compile(
    r"MemoryError\b|std::bad_alloc|[Cc]annot allocate (memory|vector)|\b[Oo]ut of memory"
    r"|memory allocation of \d+ bytes failed"
)


def describe(error: BaseException) -> str:
    """One line that names the exception, then its traceback from the user's first frame."""
    if isinstance(error, SystemExit):
        headline = f"SystemExit: the trial called sys.exit({_message(error)})"
    else:
        headline = f"{type(error).__qualname__}: {_message(error)}".removesuffix(": ")
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_OURS):
        frames = frames.tb_next
    try:
        parts = traceback.format_exception(type(error), error, frames)
    except Exception:
        parts = traceback.format_tb(frames)
    details = "".join(limits.shorten(part, limits.ERROR_CHARACTERS // 4) for part in parts)
    headline = limits.shorten(headline.strip().partition("\n")[0], 500)
    return limits.shorten(f"{headline}\n{details}".rstrip(), limits.ERROR_CHARACTERS)


def classify(error: BaseException) -> tuple[Status, bool]:
    """The status for an exception, and whether it is the GPU that ran out of memory."""
    cause: BaseException | None = error
    for _ in range(10):
        if cause is None:
            break
        text = _message(cause)[-5_000:]
        named = any(kind.__name__ in _GPU_TYPES for kind in type(cause).__mro__)
        if named or _GPU_TEXT.search(text):
            return Status.OUT_OF_MEMORY, True
        if isinstance(cause, MemoryError) or _HOST_TEXT.search(text):
            return Status.OUT_OF_MEMORY, False
        cause = cause.__cause__
    return Status.FAILED, False


def memory_lacking(last_words: str) -> Literal["gpu", "host"] | None:
    """For a program in any language, by what it printed as it failed."""
    if _GPU_TEXT.search(last_words) or _GPU_TYPE_NAMES.search(last_words):
        return "gpu"
    return "host" if _HOST_TEXT.search(last_words) or _HOST_LAST_WORDS.search(last_words) else None


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<its message cannot be shown>"
