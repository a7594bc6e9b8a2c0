"""Checks the plain values that users pass, and converts times and sizes from and to text.

Each check takes the argument's name and its value. It returns the value in the one form that the
rest of the code uses, or raises a TypeError or ValueError whose message starts with that name. A
sweep file relies on that first word to point at the line that is at fault.
"""

import math
import numbers
import os
import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Literal, TypeGuard

_SIZE_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3_600, "d": 86_400}


def boolean(name: str, value: object) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def whole(name: str, value: object, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def number(name: str, value: object, what: str = "a number") -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be {what}, not {value!r}")
    if math.isnan(value):
        raise ValueError(f"{name} must be {what}, not NaN")
    return float(value)


def positive(name: str, value: object, what: str = "a number") -> float:
    checked = number(name, value, what)
    if checked <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return checked


def seconds(name: str, value: object) -> float:
    """Check a time limit. None means no limit, and becomes infinity."""
    if value is None:
        return math.inf
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return positive(name, value, "seconds or a timedelta")


def size(name: str, value: object) -> float:
    """Check a limit in bytes, which may be text with a unit. None becomes infinity."""
    if value is None:
        return math.inf
    if isinstance(value, str):
        match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", value.strip().lower())
        if match is None:
            raise ValueError(f'{name} must be bytes or a size such as "8GB", not {value!r}')
        value = float(match[1]) * (1024 if match[3] else 1000) ** _SIZE_POWERS[match[2] or ""]
    return positive(name, value, 'bytes or a size such as "8GB"')


def folder(name: str, value: object) -> Path:
    """Check a local folder's path, and make it absolute, since the caller may change directory."""
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a folder's path, not {value!r}")
    if not os.fspath(value) or "\0" in os.fspath(value) or "://" in os.fspath(value):
        raise ValueError(f"{name} must name a local folder, not {value!r}")
    return Path(value).expanduser().absolute()


def cpu_share(name: str, value: object) -> float:
    share = positive(name, value)
    if math.isinf(share):
        raise ValueError(f"{name} must be finite")
    return share


def gpu_share(name: str, value: object) -> float | Literal["auto"]:
    if isinstance(value, str) and value == "auto":
        return "auto"
    share = number(name, value, 'a number or "auto"')
    if not (share >= 0 and (share < 1 or share.is_integer())):
        raise ValueError(
            f"{name} must be 0, a fraction of one GPU or a whole number, not {share:g}"
        )
    if 0 < share < 0.01:
        raise ValueError(f"{name} must be at least 0.01, or 0 for no GPU")
    return share


def devices(name: str, value: object) -> tuple[str, ...]:
    """Check a list of GPUs, or the same as text with commas. Each is an index or a UUID."""
    entries = value.split(",") if isinstance(value, str) else value
    if not _is_list(entries):
        raise TypeError(f"{name} must be a list of indices or UUIDs, such as [0, 2], not {value!r}")
    listed = tuple(str(entry).strip() for entry in entries)
    if not listed:
        raise ValueError(f"{name} is empty; pass gpus_per_trial=0 to run without a GPU")
    for device in listed:
        if not re.fullmatch(r"[0-9]+|(GPU|MIG)-[\w/-]+", device):
            raise ValueError(f"{name}: {device!r} is neither an index nor a GPU- or MIG- id")
        if listed.count(device) > 1:
            raise ValueError(f"{name} lists {device} twice; share a GPU with gpus_per_trial=0.5")
    return listed


def objectives(metric: object, mode: object) -> tuple[list[str], list[str]]:
    """Return the objectives' names, and a mode for each.

    Without `metric` there are no names and one mode, and the objective is inferred later.
    """
    given = [] if metric is None else list(metric) if _is_list(metric) else [metric]
    metrics = [name for name in given if isinstance(name, str) and name]
    if len(metrics) < len(given):
        raise TypeError(f"metric must be a name or a list of names, not {metric!r}")
    if len(set(metrics)) < len(metrics):
        raise ValueError(f"metric names an objective twice: {metric!r}")
    count = max(len(metrics), 1)
    modes = list(mode) if _is_list(mode) else [mode] * count
    if any(one not in ("min", "max") for one in modes):
        raise ValueError(f'mode must be "min" or "max", not {mode!r}')
    if len(modes) != count:
        raise ValueError(f"mode has {len(modes)} entries for {len(metrics)} in metric")
    return metrics, ["min" if one == "min" else "max" for one in modes]


def duration(text: str) -> float:
    """Return the seconds in a time as people type it, such as `3600`, `90m` or `8h`."""
    if not (found := re.fullmatch(r"([0-9]+\.?[0-9]*) *([smhd]?)", text.strip().lower())):
        raise ValueError("give seconds, or a number with a unit, such as 90m or 8h")
    return float(found[1]) * _SECONDS_IN[found[2]]


def format_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def _is_list(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)
