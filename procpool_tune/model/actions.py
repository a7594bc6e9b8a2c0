"""What the core asks for."""

import math
from typing import NamedTuple

from ..space.space import Point
from .events import Assignment, Gpus
from .observation import Observation


class StartWorker(NamedTuple):
    slot: int


class Assign(NamedTuple):
    slot: int
    assignment: Assignment


class Prefetch(NamedTuple):
    """For a busy worker to begin at once, if its attempt completes."""

    slot: int
    assignment: Assignment


class CancelPrefetch(NamedTuple):
    """A request. It may be too late."""

    slot: int


class Answer(NamedTuple):
    slot: int
    serial: int
    step: int
    stop: bool
    next_decision: float


class Retire(NamedTuple):
    """Let an idle worker exit in good order."""

    slot: int


class Kill(NamedTuple):
    """A request. Only `Exited` frees the slot."""

    slot: int


class RemoveSlot(NamedTuple):
    """A withdrawn slot is empty."""

    slot: int


class WantGpus(NamedTuple):
    most: int = 0
    """How many slots' worth of GPUs the sweep could keep busy, counting a shared one once."""
    avoiding: frozenset[Gpus] = frozenset()
    turn_is_over: bool = False
    """Whether it has had them long enough to give even its last to a sweep that has none."""


class GiveBack(NamedTuple):
    """No process of the sweep's uses these any more."""

    gpus: Gpus


class Ask(NamedTuple):
    trial_id: int
    places: float = math.inf
    """How long the plan is."""
    added: Point | None = None
    """A whole or partial point from outside the plan."""


class Forget(NamedTuple):
    """These trials' outcomes no longer hold."""

    trial_ids: frozenset[int]


class Tell(NamedTuple):
    observation: Observation
    is_running: bool = False


class Delete(NamedTuple):
    checkpoint: str


class Sync(NamedTuple):
    checkpoint: str


class DeleteStrayCheckpoints(NamedTuple):
    """Remove whatever a dead attempt left among a trial's checkpoints."""

    trial_id: int


class Warn(NamedTuple):
    text: str


WorkerAction = (
    StartWorker | Assign | Prefetch | CancelPrefetch | Answer | Retire | Kill | RemoveSlot
)
LeaseAction = WantGpus | GiveBack
Action = (
    WorkerAction | LeaseAction | Ask | Tell | Forget | Delete | Sync | DeleteStrayCheckpoints | Warn
)
