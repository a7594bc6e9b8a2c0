"""Every record of the journal. docs/journal.md describes them for users.

They are dicts, so a record is the same in memory and on disk. An enum that was read from disk is
its plain text, so compare with `==`. Readers ignore events and fields that they do not know.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Literal, NotRequired, TypedDict

from ..space.describe import Description
from ..space.space import StoredPoint
from .causes import Cause
from .status import Status

FORMAT = 2

Metrics = dict[str, Any]


class RetryReason(StrEnum):
    """Why a trial is to run again after an attempt."""

    RETRY = "retry"
    ALONE = "alone"
    """It ran out of memory on a shared GPU."""
    LOST = "lost"
    """Its machine or its GPU went away."""
    ELSEWHERE = "elsewhere"
    """It failed with an error that its GPU may have caused."""
    UNSTARTED = "unstarted"
    """Its worker died before it began."""


class WorkerChange(StrEnum):
    """What happened to a slot's worker."""

    STARTING = "starting"
    READY = "ready"
    RECYCLED = "recycled"
    KILLED = "killed"
    DIED = "died"
    CLOSED = "closed"
    """The slot is out of use for now."""
    LOST = "lost"


class StopDecision(StrEnum):
    """The decision that a trial was told to stop for. Each is named as its `Decision` is."""

    PAUSE = "pause"
    STOP = "stop"
    FINISH = "finish"
    END_SWEEP = "end_sweep"


class StopReason(StrEnum):
    """Why a call of `run` ended."""

    FINISHED = "finished"
    TARGET_REACHED = "target reached"
    NO_PROGRESS = "no progress"
    TIME_BUDGET = "time_budget"
    STOPPED_ON_REQUEST = "stopped on request"
    INTERRUPTED = "interrupted"
    ERROR = "error"


class Learnt(TypedDict):
    """What came of `learn_from`."""

    sweeps: list[str]
    carried: int
    lessons: int
    unused: int


class Override(TypedDict):
    """One of `run`'s arguments, as `set` has changed it."""

    value: Any
    instead_of: Any
    """It holds for as long as the script passes this."""


class Origin(TypedDict):
    """Where a trial was run. The paths are absolute."""

    path: str
    trial: int
    checkpoint: str | None
    best_checkpoint: str | None


class Header(TypedDict):
    """The first line."""

    event: Literal["sweep"]
    format: int
    name: str
    time: float
    seed: int
    metrics: list[str]
    modes: list[str]
    points: list[StoredPoint]
    space: Description
    rank_by: NotRequired[str]
    constraints: NotRequired[list[str]]
    learnt: NotRequired[Learnt]


class _Stamped(TypedDict):
    time: NotRequired[float]
    """Every record has it once it has been applied."""
    more: NotRequired[bool]
    """It counts only together with the next record."""


class RunStarted(_Stamped):
    """A call of `run`."""

    event: Literal["session"]
    total: int | None
    time_budget: float | None
    finished: int
    timeout: NotRequired[float]
    stall_timeout: NotRequired[float]
    startup_timeout: NotRequired[float]
    memory_limit: NotRequired[float]
    settings: NotRequired[dict[str, Override]]


class NewTrial(_Stamped, StoredPoint):
    event: Literal["trial"]
    trial: int
    seed: int
    place: NotRequired[int]
    """In the plan, if some places before it were passed over."""
    tries: NotRequired[int]
    """How many draws were rejected before it."""
    added: NotRequired[bool]
    origin: NotRequired[Origin]
    confirms: NotRequired[int]


class PriorObservation(_Stamped):
    """An earlier sweep's trial that does not fit the space, for the searcher alone."""

    event: Literal["lesson"]
    origin: Origin
    config: Any
    params: dict[str, Any]
    losses: Sequence[float] | None
    metrics: Metrics
    """Those that it was ranked by."""
    step: int
    cut_short: bool


class Rerun(_Stamped):
    """Finished trials are to run again from the start."""

    event: Literal["rerun"]
    trials: list[int]


class Killed(_Stamped):
    """A running trial is to end as cut short."""

    event: Literal["kill"]
    trial: int


class Total(_Stamped):
    event: Literal["total"]
    total: int | None


class Answered(_Stamped):
    """What came of a request to a live sweep."""

    event: Literal["request"]
    id: str
    done: bool
    text: str
    settings: NotRequired[dict[str, Override]]


class Start(_Stamped):
    event: Literal["start"]
    trial: int
    slot: int
    gpus: NotRequired[Sequence[str]]


class Report(_Stamped):
    event: Literal["report"]
    trial: int
    step: int
    metrics: Metrics
    checkpoint: NotRequired[tuple[str, int]]
    """Its path in the sweep's folder, and its bytes."""
    unsynced: NotRequired[str]
    """The boot in which its checkpoint was written. Until `synced`, another may find it torn."""
    halt: NotRequired[StopDecision]


class EndDetails(TypedDict, total=False):
    result: Any
    peak_gpu_memory: int
    cut_short: bool
    error: str
    cause: Cause
    """It comes with `error`, except in journals that were written before causes were stored."""
    again: RetryReason
    ends_sweep: bool


class End(_Stamped, EndDetails):
    event: Literal["end"]
    trial: int
    status: Status
    duration: float


class Resume(_Stamped):
    """A paused trial goes on, perhaps with another's checkpoint and a new point."""

    event: Literal["resume"]
    trial: int
    parent: NotRequired[int]
    params: NotRequired[dict[str, Any]]
    given: NotRequired[dict[str, Any]]


class OfCheckpoint(_Stamped):
    """A checkpoint was deleted, or has reached the disk."""

    event: Literal["drop", "synced"]
    trial: int
    path: str


class Worker(_Stamped):
    event: Literal["worker"]
    slot: int
    change: WorkerChange
    gpus: NotRequired[Sequence[str]]
    reason: NotRequired[str]
    pid: NotRequired[int]


class Packing(_Stamped):
    """Under `gpus_per_trial="auto"`, a GPU is to run that many trials at once."""

    event: Literal["packing"]
    gpus: Sequence[str]
    trials: int
    reason: str


class WaitingRecord(_Stamped):
    event: Literal["waiting"]
    text: str
    """Empty when the wait is over."""


class Code(_Stamped):
    event: Literal["code"]
    digests: dict[str, str]


class WarningRecord(_Stamped):
    event: Literal["warning"]
    text: str


class Close(_Stamped):
    event: Literal["close"]
    reason: StopReason


OfTrial = NewTrial | Start | Report | End | Resume | OfCheckpoint | Killed
ControlRecord = PriorObservation | Rerun | Total | Answered
Record = (
    OfTrial
    | ControlRecord
    | RunStarted
    | Worker
    | Packing
    | WaitingRecord
    | Code
    | WarningRecord
    | Close
)
"""Any line after the first."""
