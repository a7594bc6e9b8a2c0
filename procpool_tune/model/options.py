"""The parts of `run`'s options that the lower layers need, as small immutable values.

The core, the workers and the GPU planner cannot import the full description of the options in the
top-level options.py, which knows about searchers and backends. Each gets one of these instead.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

from . import checks


class Limits(NamedTuple):
    """The limits that a keeper enforces. Infinity stands for no limit.

    Each field is filled from the option of the same name.
    """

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
    """The options that the core acts on. A field named after an option is filled from it."""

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
    """The CPUs and GPUs that were asked for. The planner works out any field that is None."""

    max_workers: int | None = None
    gpus_per_trial: float | None = None
    gpus: tuple[str, ...] | None = None
    cpus_per_trial: float | None = None
    packs: bool = False
    """Whether `gpus_per_trial` is "auto", in which case the field above is None."""
    take_turns: bool = False


def resources(
    max_workers: object, gpus_per_trial: object, gpus: object, cpus_per_trial: object
) -> Resources:
    """Check the four options that size the pool, alone and against each other."""
    share = None if gpus_per_trial is None else checks.gpu_share("gpus_per_trial", gpus_per_trial)
    if gpus is not None and share == 0:
        raise ValueError("gpus names devices, but gpus_per_trial=0 hides them; drop one")
    return Resources(
        None if max_workers is None else checks.whole("max_workers", max_workers, 1),
        None if share == "auto" else share,
        None if gpus is None else checks.devices("gpus", gpus),
        None if cpus_per_trial is None else checks.cpu_share("cpus_per_trial", cpus_per_trial),
        packs=share == "auto",
    )
