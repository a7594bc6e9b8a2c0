"""The type of every record in the journal. docs/details/journal.md describes them for users.

The journal is the only durable account of a sweep: its state is whatever these records add up to.
They are dicts, so that a record is the same in memory and on disk. An enum that was read from disk
is its plain text, so compare it with `==`. Readers ignore events and fields that they do not know,
so a new one may be added, but a stored name must never change.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Literal, NotRequired, TypedDict

from ..space.describe import Description
from ..space.space import Params, StoredPoint
from .causes import Cause
from .status import Status

FORMAT = 3

Metrics = dict[str, Any]
"""The values of one report, by name. They are whatever the user's function gave."""

RankBy = str | dict[str, int]
"""The `rank_by` option, as it is stored: "last", "best" or `{"mean_of_last": n}`."""


class RetryReason(StrEnum):
    """Why a trial is to run again after an attempt."""

    RETRY = "retry"
    """The attempt failed, and `max_retries` allows another. No other reason counts against it."""
    ALONE = "alone"
    """The trial ran out of memory on a shared GPU, and is to have one to itself."""
    LOST = "lost"
    """The trial's machine or GPU went away."""
    ELSEWHERE = "elsewhere"
    """The trial's GPU may be faulty, or has less free memory than another."""
    UNSTARTED = "unstarted"
    """The worker died before it began the attempt."""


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
    """The decision for which a trial was told to stop. Each has the name of a `Decision`."""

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
    """A summary of what `learn_from` took from earlier sweeps."""

    sweeps: list[str]
    hints: NotRequired[list[str]]
    """Those of `sweeps` that were given as `Hints`."""
    carried: int
    """How many trials were copied into this sweep."""
    lessons: int
    """How many were shown to the searcher alone, as `PriorObservation` records."""
    unused: int


class Override(TypedDict):
    """One of `run`'s arguments, as `set` has changed it."""

    value: Any
    instead_of: object
    """The script's own value when `set` overrode it. A resume drops the override if the script now
    passes another.
    """


class Origin(TypedDict):
    """The earlier sweep in which a copied trial was run. The paths are absolute."""

    path: str
    trial: int
    checkpoint: str | None
    best_checkpoint: str | None
    began: NotRequired[float]
    """The time in that sweep's header, which tells it from a later sweep at the same path."""


class Header(TypedDict):
    """The journal's first line, which says what the sweep searches and optimises."""

    event: Literal["sweep"]
    format: int
    name: str
    time: float
    seed: int
    metrics: list[str]
    modes: list[str]
    points: list[StoredPoint]
    space: Description
    rank_by: NotRequired[RankBy]
    step_by: NotRequired[str | None]
    constraints: NotRequired[list[str]]
    learnt: NotRequired[Learnt]
    command_line: NotRequired[bool]
    """Whether `procpool-tune run` began the sweep, so that advice should name its flags."""
    tuner: NotRequired[str]
    """The other tuner, such as "Optuna", that chose the trials. Advice then omits `resume`."""


class _Stamped(TypedDict):
    """The fields that any record after the header may have."""

    time: NotRequired[float]
    """Every record has this once it has been applied."""
    more: NotRequired[bool]
    """If this is set, the record counts only if the next one was written too."""


class RunStarted(_Stamped):
    """A call of `run` has begun, or has resumed the sweep."""

    event: Literal["session"]
    total: int | None
    time_budget: float | None
    finished: int
    timeout: NotRequired[float]
    stall_timeout: NotRequired[float]
    startup_timeout: NotRequired[float]
    memory_limit: NotRequired[float]
    settings: NotRequired[dict[str, Override]]
    searcher_learns: NotRequired[bool]
    """Whether this call's searcher chooses configs from the results so far."""


StoredWord = str | list[str | dict[str, str]]
"""One argument of a program: a macro's name, or its parts. A part is text, a placeholder's `name`
and `form`, or the name of the environment `variable` whose value stood there."""


class StoredProgram(TypedDict):
    """The command line of a sweep's program, with its placeholders."""

    words: list[StoredWord]
    env: dict[str, StoredWord]
    directory: str


class Launch(TypedDict):
    """A command of ours that starts a sweep, taken apart so that `resume` can change its flags."""

    name: str
    """The command's name, such as "run" or "from-ray"."""
    flags: dict[str, Any]
    """The flags that were given, by their options' names, with their values as they were typed."""
    arguments: list[str]
    given_to_resume: NotRequired[list[str]]
    """The names of the flags that were typed on `resume`. They replace values from `set`."""
    sweep_file: NotRequired[str]
    """The text of the file that `run` has read."""


class GitState(TypedDict):
    """The repository that holds the user's code."""

    folder: str
    commit: str | None
    dirty: bool | None
    """Whether a tracked file had changes. This and `commit` are None if git did not say in time."""


class Provenance(_Stamped):
    """How the latest call of `run` was started."""

    event: Literal["provenance"]
    command: list[str] | None
    """The command line, or None for a notebook or a prompt."""
    directory: str
    versions: dict[str, str]
    launch: NotRequired[Launch]
    program: NotRequired[StoredProgram]
    git: NotRequired[GitState]
    """This comes later, in a `git` record, and the state puts it here."""


class GitRecord(_Stamped):
    """Git has described the code of the latest call of `run`."""

    event: Literal["git"]
    git: GitState


class NewTrial(_Stamped, StoredPoint):
    """A trial has been created. Trials are recorded in the order of their ids, with no gaps."""

    event: Literal["trial"]
    trial: int
    seed: int
    place: NotRequired[int]
    """The trial's index in the plan, if some entries before it were skipped."""
    tries: NotRequired[int]
    """How many draws were rejected before this one."""
    added: NotRequired[bool]
    """Whether the user added the trial to the live sweep."""
    origin: NotRequired[Origin]
    adaptive: NotRequired[bool]
    """Whether the sweep that this trial was copied from had a searcher that learns."""
    confirms: NotRequired[int]
    """The id of the leader that this trial repeats with a new seed."""


class PriorObservation(_Stamped):
    """An earlier sweep's trial that does not fit the space, for the searcher alone."""

    event: Literal["lesson"]
    origin: Origin
    config: Any
    params: Params
    losses: Sequence[float] | None
    metrics: Metrics
    """The metrics by which the trial was ranked."""
    step: int
    cut_short: bool


class Rerun(_Stamped):
    """Finished trials are to run again from the start."""

    event: Literal["rerun"]
    trials: list[int]


class Discard(_Stamped):
    """Finished trials are to count for nothing, until they are rerun."""

    event: Literal["discard"]
    trials: list[int]


class Killed(_Stamped):
    """A running trial is to end as cut short."""

    event: Literal["kill"]
    trial: int


class Total(_Stamped):
    """The number of trials that the sweep is expected to have has changed."""

    event: Literal["total"]
    total: int | None


class Answered(_Stamped):
    """A control request has been carried out or refused."""

    event: Literal["request"]
    id: str
    done: bool
    text: str
    settings: NotRequired[dict[str, Override]]


class Start(_Stamped):
    """An attempt at a trial has begun."""

    event: Literal["start"]
    trial: int
    slot: int
    gpus: NotRequired[Sequence[str]]


class Drawn(_Stamped):
    """A running trial has drawn more parameters, as an Optuna objective does."""

    event: Literal["drawn"]
    trial: int
    config: dict[str, object]


class Report(_Stamped):
    """A running trial has reported a step."""

    event: Literal["report"]
    trial: int
    step: int
    metrics: Metrics
    checkpoint: NotRequired[tuple[str, int]]
    """The checkpoint's path in the sweep's folder, and its size in bytes."""
    unsynced: NotRequired[str]
    """The id of the boot in which the checkpoint was written. Until a `synced` record follows, a
    later boot may find the checkpoint torn.
    """
    resumable: NotRequired[bool]
    """Says, with a trial's first checkpoint, that the trial would continue from it."""
    halt: NotRequired[StopDecision]
    """Why the answer to this report told the trial to stop, if it did."""


class EndDetails(TypedDict, total=False):
    """The optional fields of an `end` record."""

    result: object
    peak_gpu_memory: int
    cut_short: bool
    error: str
    cause: Cause
    """The cause comes with `error`, except in journals from before causes were stored."""
    again: RetryReason
    """Why the trial is to run again. If this is present, the trial is pending, whatever `status`
    says.
    """
    ends_sweep: bool


class End(_Stamped, EndDetails):
    """An attempt has ended, or a trial was stopped while it was not running."""

    event: Literal["end"]
    trial: int
    status: Status
    duration: float


class Resume(_Stamped):
    """A paused trial goes on, perhaps with another's checkpoint and a new point."""

    event: Literal["resume"]
    trial: int
    parent: NotRequired[int]
    params: NotRequired[Params]
    given: NotRequired[dict[str, Any]]


class CheckpointRecord(_Stamped):
    """A checkpoint was deleted, or has reached the disk."""

    event: Literal["drop", "synced"]
    trial: int
    path: str


class Worker(_Stamped):
    """A slot's worker has started, become ready or gone."""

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
    """The sweep has begun or has ceased to wait for GPUs that others hold."""

    event: Literal["waiting"]
    text: str
    """Which GPUs the sweep waits for and who has them. It is empty when the wait is over."""


SHOWN = "="
"""A digest that starts with this is a number's own text, and not a checksum."""


class Code(_Stamped):
    """The sweep has first run some of the user's code, or used some values, with these digests."""

    event: Literal["code"]
    digests: dict[str, str]


class WarningRecord(_Stamped):
    """The user has been given a warning."""

    event: Literal["warning"]
    text: str


class Close(_Stamped):
    """A call of `run` has ended."""

    event: Literal["close"]
    reason: StopReason


TrialRecord = NewTrial | Start | Drawn | Report | End | Resume | CheckpointRecord | Killed
ControlRecord = PriorObservation | Rerun | Discard | Total | Answered
Record = (
    TrialRecord
    | ControlRecord
    | RunStarted
    | Provenance
    | GitRecord
    | Worker
    | Packing
    | WaitingRecord
    | Code
    | WarningRecord
    | Close
)
"""Any line of the journal after the header."""
