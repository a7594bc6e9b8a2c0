"""The events that tell the core what has happened.

The core does no I/O and reads no clock, so all that it learns arrives as one of these values. Most
come from workers, by way of the backend. Others come from the GPU monitor, the lease client, the
searcher and the store. A control request, which a user sends to a live sweep, is an event too.
core/sweep.py has a diagram of the whole flow, and the table that says what handles each event.

A worker sends these same classes, as JSON (see worker/wire.py). An enum in a field may therefore
arrive as its plain text, so compare it with `==`.
"""

import math
from typing import Any, NamedTuple

from ..space.space import Params, Point
from .causes import Cause
from .records import Metrics, Override
from .status import Status

NO_ATTEMPT = -1
"""The serial number that stands for no attempt, when a worker has not begun one."""

NEW_PROCESS = "each trial has a new process"
"""The `recycle` reason of a healthy worker, which exits only because workers are not reused."""

Gpus = tuple[str, ...]
"""The GPUs of one slot, as `CUDA_VISIBLE_DEVICES` names them."""


class SlotSpec(NamedTuple):
    """Describes a slot, which is a place for one worker at a time."""

    env: dict[str, str]
    gpus: Gpus = ()
    node: str = ""
    shared: bool = False
    """Whether other slots have the same GPU."""
    watched: tuple[int, ...] = ()
    """NVML's numbers for the slot's GPUs, if known. `Released` then follows each `Exited`."""
    leases: tuple[str, ...] = ()
    """The machine-wide names of the slot's GPUs, if it must wait for `Granted` to use them."""
    packed: bool = False
    """Whether the core decides how many of this GPU's slots to use, going by `GpuMemory`."""


class Assignment(NamedTuple):
    """Everything that a worker needs to run one attempt at a trial."""

    serial: int
    """A number that is unique in this run, so that a death is blamed on the right attempt."""
    trial_id: int
    attempt: int
    seed: int
    params: Params
    given: Any
    """The point's `given` values, or None. The core puts a dict here, and a backend its pickle."""
    step: int
    """The step that the attempt continues from."""
    checkpoint: str | None
    next_decision: float
    """The first step whose report must wait for an answer."""
    is_prefetched: bool = False
    """Whether it was sent to a busy worker, which must claim it before it begins."""


# Events about slots, workers and attempts.


class SlotAdded(NamedTuple):
    """The backend has a new, empty slot."""

    slot: int
    spec: SlotSpec


class SlotLost(NamedTuple):
    """A slot's GPU or machine is gone, through no fault of its trial."""

    slot: int
    reason: str
    fatal_if_last: bool = True
    """Whether the sweep fails if it has no slot left, rather than wait for a new one."""


class Withdrawn(NamedTuple):
    """The pool must give up a slot once its trial has ended. The core then sends `RemoveSlot`."""

    slot: int


class Ready(NamedTuple):
    """A worker has started, and can take an attempt."""

    slot: int
    pid: int


class Reported(NamedTuple):
    """A trial has called `report`."""

    slot: int
    step: int
    metrics: Metrics
    checkpoint: tuple[str, int] | None
    """The path and the size in bytes of the checkpoint that came with the report."""
    waits: bool
    """Whether the trial is blocked until it gets an `Answer`."""
    charged: float = math.inf
    """An upper bound on the seconds that count towards the attempt's timeout so far."""
    is_durable: bool = True
    """Whether the checkpoint would outlast a power cut. If not, `Sync` makes it so."""
    is_resumable: bool = False
    """Whether the trial has asked for a checkpoint to continue from, as one that can does."""


class Saving(NamedTuple):
    """A trial's checkpoint is being copied, so its clock stands still until its next report."""

    slot: int


class TrainingStopped(NamedTuple):
    """A trial that was told to stop has left its training, and goes on to what follows it."""

    slot: int


class ClockSwitched(NamedTuple):
    """A trial's clock has stopped for a `per_worker` function, or is running again after it."""

    slot: int
    running: bool


class Queried(NamedTuple):
    """A trial has put a query to an `InteractiveSearcher`, and waits for the reply."""

    slot: int
    number: int
    """The reply repeats this number, so that one meant for a killed child can be told apart."""
    query: object
    stops_clock: bool
    """Whether the trial's main thread is the one that waits. Otherwise the trial runs on."""
    charged: float
    """An upper bound on the seconds that count towards the attempt's timeout so far."""


class Replied(NamedTuple):
    """The searcher has its reply to a `Query`."""

    slot: int
    serial: int
    number: int
    reply: bytes
    drawn: dict[str, object]
    """The parameters that the query has added to the trial's config, in their JSON form."""


class Finished(NamedTuple):
    """The function returned or raised. The worker is ready again, unless `recycle` is set."""

    slot: int
    status: Status
    duration: float
    result: object = None
    error: str | None = None
    recycle: str | None = None
    """Why the worker must be replaced, if it must."""
    signalled: bool = False
    """Whether the worker got one of the signals that end a whole job."""
    cause: Cause | None = None
    """Why the attempt failed. There is a cause whenever there is an `error`."""
    peak_gpu_memory: int | None = None
    begins_prefetched: bool = False
    """Whether the worker will begin a prefetched attempt that it has or gets, or else drop it."""
    is_last: bool = False
    """Whether the trial's process has exited, so that the next trial gets a new one."""
    import_seconds: float = 0.0
    """The part of `duration` that went on imports."""
    exit_seconds: float = 0.0
    """The time from the function's return until its process had gone and, if the next was forked,
    until that was ready. The backend measures it.
    """


class PrefetchCancelled(NamedTuple):
    """A prefetched attempt was taken back before its worker began it."""

    slot: int


class Exited(NamedTuple):
    """The worker and all its descendants are gone."""

    slot: int
    code: int
    serial: int | None = None
    """The attempt that the worker last began, or that `kill_reason` is about. None if unknown."""
    duration: float = 0.0
    kill_reason: Cause | None = None
    """Why the keeper or the kernel killed the worker, if one of them did."""
    stacks: str = ""
    output: str = ""
    """The end of what the worker printed."""
    load_error: str | None = None
    """Why the worker could not load the function, if it could not."""
    peak_gpu_memory: int | None = None


class Released(NamedTuple):
    """The GPU memory of a slot's last worker is free again."""

    slot: int


# Events about GPUs.


class GpuMemory(NamedTuple):
    """A reading of the memory of a GPU that `gpus_per_trial="auto"` shares out."""

    gpus: Gpus
    room: int
    """The bytes that other programs leave for this sweep."""
    held: dict[int, int]
    """The bytes that each slot's worker holds, by slot."""


class GpuRoom(NamedTuple):
    """The memory that a slot can use has changed much. Of several GPUs, the fullest counts."""

    slot: int
    room: int
    """The bytes that other programs leave for this sweep."""
    total: int
    held_by_caller: int = 0
    """How many of the other bytes belong to the process that called `run`."""


class Granted(NamedTuple):
    """The sweep holds the lease on these GPUs, until it gives them back."""

    gpus: Gpus


class Recalled(NamedTuple):
    """Other sweeps want GPUs back, as trials end. This replaces any earlier recall."""

    one_of_each: tuple[tuple[Gpus, ...], ...]
    """Each entry lists some of the sweep's GPUs, of which it must give back one."""


class Waiting(NamedTuple):
    """The sweep has begun or has ceased to wait for GPUs that others hold."""

    text: str
    """Which GPUs the sweep would use and who has them. It is empty when the wait is over."""


# Events about the sweep as a whole.


class CodeChecksums(NamedTuple):
    """The caller or a worker has loaded some of the user's code, which has these checksums."""

    checksums: dict[str, str]


class Synced(NamedTuple):
    """A checkpoint has reached the disk."""

    checkpoint: str


class SupervisorStalled(NamedTuple):
    """The supervisor was suspended or busy for this long, and could answer no worker."""

    seconds: float


class Notice(NamedTuple):
    """Something has happened that the user should be warned of."""

    text: str
    topic: str | None = None
    """Only the first notice on each topic is shown. The default topic is the text."""


class Suggested(NamedTuple):
    """The searcher's answer to an `Ask`."""

    trial_id: int
    point: Point | None
    """The trial's point. None if there is nothing more to try, or an added point is rejected."""
    plan_index: int | None = None
    """The point's index in the plan, unless it was added."""
    tries: int = 0
    """How many draws were rejected before this one."""
    problem: str = ""
    """Why an added point was rejected."""


# Control requests.


class Add(NamedTuple):
    """Asks for a trial from outside the plan. The searcher completes a partial point."""

    request: str
    point: Point


class KillTrial(NamedTuple):
    """Asks for one trial to be stopped, whether it is running or waiting."""

    request: str
    trial_id: int


class RerunTrials(NamedTuple):
    """Asks for finished trials to run again from the start."""

    request: str
    which: list[int | str]
    """Ids of trials, and statuses that stand for every trial that has them."""


class DiscardTrials(NamedTuple):
    """Asks for finished trials to count for nothing."""

    request: str
    trial_ids: list[int]


class Set(NamedTuple):
    """Overrides some of `run`'s arguments. The supervisor has already resized the backend."""

    request: str
    settings: dict[str, Override]
    plan_length: float
    """How many trials the plan now has."""
    text: str
    """The answer to give to the user."""


class Refused(NamedTuple):
    """Stands for a request that the supervisor has rejected, so that the core records why."""

    request: str
    why: str


ControlRequest = Add | KillTrial | RerunTrials | DiscardTrials | Set | Refused
"""A user's request to a live sweep. Its `request` is an id, which the answer repeats."""


_SlotEvent = SlotAdded | SlotLost | Withdrawn | Ready | Exited | Released | CodeChecksums
_AttemptEvent = (
    Reported
    | Saving
    | TrainingStopped
    | ClockSwitched
    | Queried
    | Replied
    | Finished
    | PrefetchCancelled
)
_GpuEvent = GpuMemory | GpuRoom | Granted | Recalled | Waiting
Event = (
    _SlotEvent
    | _AttemptEvent
    | _GpuEvent
    | SupervisorStalled
    | Notice
    | Suggested
    | Synced
    | ControlRequest
)
