"""Training a sweep's leaders again, with new seeds.

The plain-valued arguments of `run`, checked.
"""

import math
import numbers
import re
from collections.abc import Sequence
from datetime import timedelta
from enum import Enum, auto
from typing import Any, NamedTuple

from ..public import public

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_TIME_UNITS = {"": 1, "s": 1, "m": 60, "h": 3_600, "d": 86_400}


class Limits(NamedTuple):
    """What bounds an attempt and a worker. Infinity stands for no limit."""

    timeout: float = math.inf
    stall_timeout: float = math.inf
    startup_timeout: float = 300.0
    memory_limit: float = math.inf


class StartMode(Enum):
    """How a slot makes its workers. It moves to a slower mode if a fork proves to be unsafe."""

    TEMPLATE = auto()
    """Fork a template that has done all the imports and has loaded `fn`."""
    LIBRARIES = auto()
    """Fork a template that has imported only the libraries. Each worker imports the rest."""
    FORKED_SCRIPT = auto()
    """For a program: fork a template of its libraries, and run the script in a fork of that."""
    COLD = auto()
    """Each worker does all its own imports, and a program starts as a new interpreter."""


class WarmStart(NamedTuple):
    """The `warm_start` argument, checked."""

    mode: StartMode = StartMode.COLD
    """The mode that each slot tries first."""
    preload: tuple[str, ...] = ()
    """Modules for a template to import, besides those that the script did."""
    is_requested: bool = False
    """Whether the user asked for it, and so is told when a slot moves to a slower mode."""


class Reuse(Enum):
    """When a worker runs another trial after its first."""

    NEVER = auto()
    AUTOMATIC = auto()
    """Only if a trial called a `per_worker` function, or nothing in it could keep state."""
    ALWAYS = auto()


class Policy(NamedTuple):
    """What the core needs to know of `run`'s arguments."""

    limits: Limits = Limits()
    time_budget: float = math.inf
    max_retries: int = 0
    max_trials_per_worker: float = math.inf
    checkpoints_per_trial: int = 1
    checkpoint_budget: float = math.inf
    confirm_top: int = 0
    confirm_seeds: int = 0
    reuse: Reuse = Reuse.ALWAYS


class Resources(NamedTuple):
    """What was asked of the machine. None stands for "work it out"."""

    max_workers: int | None = None
    gpus_per_trial: float | None = None
    gpus: tuple[str, ...] | None = None
    cpus_per_trial: float | None = None
    packs: bool = False
    """For `gpus_per_trial="auto"`."""
    take_turns: bool = False


def whole(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def trials_per_worker(value: Any, is_program: bool) -> tuple[float, Reuse]:
    """The most trials that one worker may run, and when it runs more than one."""
    if value is None:
        # A program is a new process already, and its worker runs none of the user's code.
        return math.inf, Reuse.ALWAYS if is_program else Reuse.AUTOMATIC
    most = math.inf if value == math.inf else whole("max_trials_per_worker", value, 1)
    return most, Reuse.NEVER if most == 1 else Reuse.ALWAYS


def number(name: str, value: Any, what: str = "a number") -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be {what}, not {value!r}")
    if math.isnan(value):
        raise ValueError(f"{name} must be {what}, not NaN")
    return float(value)


def positive(name: str, value: Any, what: str = "a number") -> float:
    checked = number(name, value, what)
    if checked <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return checked


def seconds(name: str, value: Any) -> float:
    if value is None:
        return math.inf
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return positive(name, value, "seconds or a timedelta")


def duration(text: str) -> float:
    """Seconds, from what people type."""
    if not (found := re.fullmatch(r"([0-9]+\.?[0-9]*) *([smhd]?)", text.strip().lower())):
        raise ValueError("give seconds, or a number with a unit, such as 90m or 8h")
    return float(found[1]) * _TIME_UNITS[found[2]]


def size(name: str, value: Any) -> float:
    if value is None:
        return math.inf
    if isinstance(value, str):
        match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", value.strip().lower())
        if match is None:
            raise ValueError(f'{name} must be bytes or a size such as "8GB", not {value!r}')
        value = float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2] or ""]
    return positive(name, value, 'bytes or a size such as "8GB"')


def format_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def objectives(metric: Any, mode: Any) -> tuple[list[str], list[str]]:
    """The metrics' names, none if they are to be inferred, and a mode for each objective."""
    metrics = [] if metric is None else list(metric) if _is_list(metric) else [metric]
    if not all(isinstance(name, str) and name for name in metrics):
        raise TypeError(f"metric must be a name or a list of names, not {metric!r}")
    if len(set(metrics)) < len(metrics):
        raise ValueError(f"metric names an objective twice: {metric!r}")
    count = max(len(metrics), 1)
    modes = list(mode) if _is_list(mode) else [mode] * count
    if any(one not in ("min", "max") for one in modes):
        raise ValueError(f'mode must be "min" or "max", not {mode!r}')
    if len(modes) != count:
        raise ValueError(f"mode has {len(modes)} entries for {len(metrics)} in metric")
    return metrics, modes


def resources(max_workers: Any, gpus_per_trial: Any, gpus: Any, cpus_per_trial: Any) -> Resources:
    if max_workers is not None:
        max_workers = whole("max_workers", max_workers, 1)
    if cpus_per_trial is not None:
        cpus_per_trial = positive("cpus_per_trial", cpus_per_trial)
        if math.isinf(cpus_per_trial):
            raise ValueError("cpus_per_trial must be finite")
    if packs := isinstance(gpus_per_trial, str) and gpus_per_trial == "auto":
        gpus_per_trial = None
    if gpus_per_trial is not None:
        gpus_per_trial = number("gpus_per_trial", gpus_per_trial, 'a number or "auto"')
        if not (gpus_per_trial >= 0 and (gpus_per_trial < 1 or gpus_per_trial.is_integer())):
            raise ValueError(
                f"gpus_per_trial must be 0, a fraction of one GPU or a whole number, "
                f"not {gpus_per_trial:g}"
            )
        if 0 < gpus_per_trial < 0.01:
            raise ValueError("gpus_per_trial must be at least 0.01, or 0 for no GPU")
    if gpus is not None:
        gpus = _devices(gpus)
        if gpus_per_trial == 0:
            raise ValueError("gpus names devices, but gpus_per_trial=0 hides them; drop one")
    return Resources(max_workers, gpus_per_trial, gpus, cpus_per_trial, packs)


def _devices(gpus: Any) -> tuple[str, ...]:
    entries = gpus.split(",") if isinstance(gpus, str) else gpus
    if not _is_list(entries):
        raise TypeError(f"gpus must be a list of indices or UUIDs, such as [0, 2], not {gpus!r}")
    devices = tuple(str(entry).strip() for entry in entries)
    if not devices:
        raise ValueError("gpus is empty; pass gpus_per_trial=0 to run without a GPU")
    for device in devices:
        if not re.fullmatch(r"[0-9]+|(GPU|MIG)-[\w/-]+", device):
            raise ValueError(f"gpus: {device!r} is neither an index nor a GPU- or MIG- id")
        if devices.count(device) > 1:
            raise ValueError(f"gpus lists {device} twice; share a GPU with gpus_per_trial=0.5")
    return devices


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


@public
class Confirm:
    """After the search, trains its `top` trials in full with `seeds` new seeds each.

    `best` is then the one with the best mean.
    """

    def __init__(self, top: int = 3, seeds: int = 5) -> None:
        self.top = whole("Confirm's top", top, 1)
        self.seeds = whole("Confirm's seeds", seeds, 2)
        if self.top * self.seeds > 10_000:
            raise ValueError("Confirm's top times its seeds must be at most 10,000")

    def __repr__(self) -> str:
        return f"Confirm(top={self.top}, seeds={self.seeds})"


class Confirmation(NamedTuple):
    """What a leader's further runs gave. Its first is left out, since that was picked for luck."""

    values: list[float]
    mean: float
    standard_error: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Confirmation":
        count = len(values)
        mean = sum(value / count for value in values) if count else math.nan
        spread = math.hypot(*(value - mean for value in values))
        error = spread / math.sqrt(count * (count - 1)) if count > 1 else math.nan
        return cls(list(values), mean, error)


def differ(a: Confirmation, b: Confirmation) -> bool:
    """By a two-sided t-test at 5%."""
    freedom = max(len(a.values) + len(b.values) - 2, 1)
    # Within 1% of Student's quantile from 2 degrees of freedom on.
    quantile = 1.96 + 2.37 / freedom + 2.8 / freedom**2 + 3.6 / freedom**3
    return abs(a.mean - b.mean) > quantile * math.hypot(a.standard_error, b.standard_error)
