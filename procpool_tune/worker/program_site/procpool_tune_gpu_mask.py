"""Keeps a trial on its slot's GPUs, whatever it writes to the GPU mask.

CUDA's mask does not nest. A script that sets `CUDA_VISIBLE_DEVICES="0"` gets the machine's GPU 0,
even if it was started with the mask "3", so every trial would run on one GPU. This makes it nest:
what a process writes to `os.environ`, or was started with, is translated into the slot's own GPUs.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
"""Importing `typing` for this would add milliseconds to each program's start."""
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

MASKS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
ORDER = "CUDA_DEVICE_ORDER"
"""This variable decides which GPU an index means, so a trial cannot change it either."""
SLOT_PREFIX = "PROCPOOL_TUNE_SLOT_"
"""With this before its name, a variable holds the slot's own value."""


def nested(written: str, own: str) -> str:
    """Return the mask that takes the place of `written`, in a slot whose mask is `own`."""
    gpus = own.split(",") if own else []
    entries = [entry.strip() for entry in written.split(",")]
    if not (entries[0].isdigit() or entries[0].startswith(("GPU-", "MIG-"))):
        # A mask such as "" or "-1" hides every GPU, in a slot as anywhere.
        return written
    if all(entry in gpus for entry in entries):
        return ",".join(entries)
    if all(entry.isdecimal() and int(entry) < len(gpus) for entry in entries):
        return ",".join(gpus[int(entry)] for entry in entries)
    # The mask names GPUs that the slot lacks, as a script written for a larger machine does.
    return own


def slot_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that let `keep_to_slot` work in a slot and in its children."""
    added = {SLOT_PREFIX + name: env[name] for name in (*MASKS, ORDER) if name in env}
    return {**added, "PYTHONPATH": with_this_folder(env.get("PYTHONPATH", ""))}


def with_this_folder(python_path: str) -> str:
    """Return a PYTHONPATH under which Python runs our sitecustomize.py as it starts."""
    folder = os.path.dirname(os.path.abspath(__file__))
    others = [entry for entry in python_path.split(os.pathsep) if entry != folder]
    # An empty entry means the working directory, but an empty variable does not.
    return os.pathsep.join([folder, *others]) if python_path else folder


def keep_to_slot() -> None:
    """Translate the masks that this process has now, and all that it writes later."""
    masks = {
        name: os.environ[SLOT_PREFIX + name] for name in MASKS if SLOT_PREFIX + name in os.environ
    }
    order = os.environ.get(SLOT_PREFIX + ORDER, "FASTEST_FIRST")
    # Python has no hook for writes to the environment, so this patches the class of `os.environ`.
    environ: Any = type(os.environ)
    if not masks or hasattr(environ, "keeps_to_slot"):
        return
    assign, delete, putenv = environ.__setitem__, environ.__delitem__, os.putenv

    def translated(key: object, value: object) -> Any:
        name = os.fsdecode(key) if isinstance(key, (str, bytes)) else None
        if name not in (*masks, ORDER) or not isinstance(value, (str, bytes)):
            return value
        text = order if name == ORDER else nested(os.fsdecode(value), masks[str(name)])
        return os.fsencode(text) if isinstance(value, bytes) else text

    def delete_unless_a_mask(self: object, key: str | bytes) -> None:
        delete(self, key)
        name = os.fsdecode(key)
        # With no mask, CUDA would show every GPU. Python's own copy may go, or `clear` would loop.
        if name in masks or name == ORDER:
            putenv(name, masks.get(name, order))

    environ.__setitem__ = lambda self, key, value: assign(self, key, translated(key, value))
    environ.__delitem__ = delete_unless_a_mask
    environ.keeps_to_slot = True
    os.putenv = lambda key, value: putenv(key, translated(key, value))
    for name, own in masks.items():
        os.environ[name] = os.environ.get(name, own)
    if os.environ.get(ORDER, "FASTEST_FIRST") != order:
        os.environ[ORDER] = order
