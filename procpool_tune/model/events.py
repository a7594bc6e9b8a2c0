"""What the core is told.

Requests to a live sweep, as the core gets them. Each has an id, which its answer repeats.
"""

import math
from typing import Any, NamedTuple

from ..space.space import Point
from .causes import Cause
from .records import Metrics, Override
from .status import Status

NO_ATTEMPT = -1
"""In place of a serial number, for a worker that has begun no attempt."""

NEW_PROCESS = "each trial has a new process"
"""The `recycle` reason of a worker that has done nothing wrong."""

Gpus = tuple[str, ...]
"""Those of one slot, as the mask names them."""


class Add(NamedTuple):
    request: str
    point: Point


class KillTrial(NamedTuple):
    request: str
    trial_id: int


class RerunTrials(NamedTuple):
    request: str
    which: list[int | str]


class Set(NamedTuple):
    """The backend has been resized already."""

    request: str
    settings: dict[str, Override]
    places: float
    """The plan's length."""
    text: str


class Refused(NamedTuple):
    request: str
    why: str


ControlRequest = Add | KillTrial | RerunTrials | Set | Refused


class SlotSpec(NamedTuple):
    """A place for one worker."""

    env: dict[str, str]
    gpus: Gpus = ()
    node: str = ""
    shared: bool = False
    """Whether other slots have the same GPU."""
    watched: tuple[int, ...] = ()
    """NVML's numbers for its GPUs, where known. `Released` then follows each `Exited`."""
    leases: tuple[str, ...] = ()
    """The machine-wide names of its GPUs, if it must wait for `Granted`."""
    packed: bool = False
    """Whether the core decides how many of its GPU's slots are used. `GpuMemory` then comes."""


class Assignment(NamedTuple):
    """One attempt at a trial."""

    serial: int
    """Unique in the sweep's run, so that a death is blamed on the right attempt."""
    trial_id: int
    attempt: int
    seed: int
    params: dict[str, Any]
    given: Any
    """A point's `given`: a dict from the core, which a backend pickles."""
    step: int
    checkpoint: str | None
    next_decision: float
    """The first step whose report must wait for an answer."""
    is_prefetched: bool = False
    """Whether it was sent to a busy worker, which must claim it before it begins."""


class SlotAdded(NamedTuple):
    slot: int
    spec: SlotSpec


class SlotLost(NamedTuple):
    """Its GPU or its machine is gone, through no fault of a trial's."""

    slot: int
    reason: str
    fatal_if_last: bool = True


class Withdrawn(NamedTuple):
    """The pool is to do without it, once its trial has ended. `Dismiss` then follows."""

    slot: int


class Ready(NamedTuple):
    slot: int
    pid: int


class Reported(NamedTuple):
    slot: int
    step: int
    metrics: Metrics
    checkpoint: tuple[str, int] | None
    waits: bool
    charged: float = math.inf
    """The seconds on the trial's own clock, at most."""
    is_durable: bool = True
    """Whether its checkpoint would outlast a power cut. If not, `Sync` makes it so."""


class Synced(NamedTuple):
    checkpoint: str


class Saving(NamedTuple):
    """A trial's clock stands still until its next report, while its checkpoint is copied."""

    slot: int


class TrainingStopped(NamedTuple):
    """A trial that was told to stop has left its training, and goes on to what follows it."""

    slot: int


class SupervisorStalled(NamedTuple):
    """The supervisor was suspended or busy for that long, and could hear and answer nobody."""

    seconds: float


class ClockSwitched(NamedTuple):
    """A trial's clock stands still while its worker is in a `per_worker` function."""

    slot: int
    running: bool


class Finished(NamedTuple):
    """The function returned or raised. Unless there is a `recycle` reason, a worker is ready."""

    slot: int
    status: Status
    duration: float
    result: Any = None
    error: str | None = None
    recycle: str | None = None
    signalled: bool = False
    cause: Cause | None = None
    """Why it failed. There is one whenever there is an `error`."""
    peak_gpu_memory: int | None = None
    goes_on: bool = False
    """Whether it begins its standby by itself, if it has or gets one. Otherwise it drops it."""
    is_last: bool = False
    """Whether the trial's process has exited, so that the next trial gets a new one."""
    import_seconds: float = 0.0
    """The part of `duration` that went on imports."""
    exit_seconds: float = 0.0
    """From the function's return until its process had gone and, if one was forked, the next was
    ready. The backend measures it."""


class PrefetchCancelled(NamedTuple):
    """Its standby has been taken back."""

    slot: int


class Exited(NamedTuple):
    """The worker and all its descendants are gone."""

    slot: int
    code: int
    serial: int | None = None
    """The attempt that it had last begun, or that `verdict` is about. None if unknown."""
    duration: float = 0.0
    kill_reason: Cause | None = None
    stacks: str = ""
    output: str = ""
    load_error: str | None = None
    peak_gpu_memory: int | None = None


class Released(NamedTuple):
    """The GPU memory of a slot's last worker is free again."""

    slot: int


class GpuMemory(NamedTuple):
    gpus: Gpus
    room: int
    """The bytes that other programs leave."""
    held: dict[int, int]
    """The bytes of each slot's worker."""


class GpuRoom(NamedTuple):
    """Sent when it has changed much. For several GPUs, it is that of the one with the least."""

    slot: int
    room: int
    """The bytes that other programs leave."""
    total: int
    held_by_caller: int = 0
    """How much of the rest belongs to the process that called `run`."""


class Granted(NamedTuple):
    """These are the sweep's, until it gives them back."""

    gpus: Gpus


class Recalled(NamedTuple):
    """What the sweep is to give back, as its trials end. It replaces any earlier recall."""

    one_of_each: tuple[tuple[Gpus, ...], ...]


class Waiting(NamedTuple):
    text: str
    """Which GPUs the sweep would use and who has them, or nothing."""


class CodeChecksums(NamedTuple):
    digests: dict[str, str]


class Notice(NamedTuple):
    text: str
    topic: str | None = None


class Suggested(NamedTuple):
    trial_id: int
    point: Point | None
    """None when there is nothing more to try, or what was to be added cannot be."""
    place: int | None = None
    """In the plan."""
    tries: int = 0
    problem: str = ""


_OfSlots = SlotAdded | SlotLost | Withdrawn | Ready | Exited | Released | CodeChecksums
_OfTrials = Reported | Saving | TrainingStopped | ClockSwitched | Finished | PrefetchCancelled
_OfGpus = GpuMemory | GpuRoom | Granted | Recalled | Waiting
Event = (
    _OfSlots
    | _OfTrials
    | _OfGpus
    | SupervisorStalled
    | Notice
    | Suggested
    | Synced
    | ControlRequest
)
