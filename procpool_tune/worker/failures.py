"""Describes a trial's exception as text.

The process may be broken by then: out of memory or of descriptors, or with CUDA in an error state.
So nothing here calls CUDA, and `import_in_advance` leaves nothing to be imported.
"""

import contextlib
import os
import re
import traceback
from collections.abc import Sequence

from .. import limits
from ..model.causes import Cause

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
_NO_SUCH_GPU = re.compile(
    r"invalid device ordinal|Invalid device id|deserialize object on CUDA device \d"
    r"|You requested gpu: |device >= 0 && device < num_gpus"
)
_NO_GPU = re.compile(
    r"No (CUDA|HIP) GPUs are available|no CUDA-capable device|Found no NVIDIA driver"
    r"|deserialize object on a CUDA device|No supported gpu backend found"
)
_GPU_TAKEN = re.compile(r"busy or unavailable")
_HOST_LAST_WORDS = re.compile(
    r"MemoryError\b|std::bad_alloc|[Cc]annot allocate (memory|vector)|\b[Oo]ut of memory"
    r"|memory allocation of \d+ bytes failed"
)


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
    """A line to add to an error that comes from which GPUs a trial has, or else nothing."""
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


def classify(error: BaseException) -> Cause:
    """Return the cause of a failure, judging by the exception and those that it was raised from."""
    link: BaseException | None = error
    for _ in range(10):
        if link is None:
            break
        text = _message(link)[-5_000:]
        named = any(kind.__name__ in _GPU_TYPES for kind in type(link).__mro__)
        if named or _GPU_TEXT.search(text):
            return Cause.GPU_MEMORY
        if isinstance(link, MemoryError) or _HOST_TEXT.search(text):
            return Cause.HOST_MEMORY
        link = link.__cause__
    return Cause.ERROR


def memory_lacking(last_words: str) -> Cause | None:
    """Return which memory a program in any language ran out of, by what it printed as it failed."""
    if _GPU_TEXT.search(last_words) or _GPU_TYPE_NAMES.search(last_words):
        return Cause.GPU_MEMORY
    if _HOST_TEXT.search(last_words) or _HOST_LAST_WORDS.search(last_words):
        return Cause.HOST_MEMORY
    return None


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<its message cannot be shown>"
