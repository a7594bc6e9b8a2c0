"""The actions that the core asks the supervisor to carry out.

The core does no I/O, so whatever it wants done leaves it as one of these values. The supervisor
hands each to the backend, the lease client, the searcher or the store. If an action has a result,
that comes back later as an event from events.py. core/sweep.py has a diagram of the whole flow.
"""

import math
from typing import NamedTuple

from ..space.space import Point
from .events import Assignment, Gpus
from .objective import Observation


class StartWorker(NamedTuple):
    """Starts a worker in an empty slot. `Ready` follows, or `Exited` if the start fails."""

    slot: int


class Assign(NamedTuple):
    """Gives an idle worker an attempt to run."""

    slot: int
    assignment: Assignment


class Prefetch(NamedTuple):
    """Gives a busy worker its next attempt, to begin as soon as its present one completes."""

    slot: int
    assignment: Assignment


class CancelPrefetch(NamedTuple):
    """Tries to take a prefetched attempt back. `PrefetchCancelled` follows only if it works."""

    slot: int


class Answer(NamedTuple):
    """Replies to a report or a query that its trial is waiting on."""

    slot: int
    serial: int
    step: int
    stop: bool
    next_decision: float
    """The next step whose report must wait for an answer."""
    reply: tuple[int, bytes] | None = None
    """For a query, its number and the reply. The three fields before this then mean nothing."""


class Retire(NamedTuple):
    """Asks an idle worker to exit in good order. `Exited` follows."""

    slot: int


class Kill(NamedTuple):
    """Asks for a worker and its descendants to be killed. The slot is not free until `Exited`."""

    slot: int


class RemoveSlot(NamedTuple):
    """Tells the backend that a withdrawn slot is now empty, and can be removed."""

    slot: int


class WantGpus(NamedTuple):
    """Tells the lease client how many GPUs the sweep could use. It replaces any earlier one."""

    most: int = 0
    """How many slots' worth of GPUs the sweep could keep busy, counting a shared one once."""
    avoiding: frozenset[Gpus] = frozenset()
    """The GPUs that the sweep does not want, such as those that may be faulty."""
    turn_is_over: bool = False
    """Whether the sweep has held GPUs long enough to give even its last to one that has none."""


class GiveBack(NamedTuple):
    """Releases the lease on GPUs that no process of the sweep uses any more."""

    gpus: Gpus


class Ask(NamedTuple):
    """Asks the searcher for a trial's config. `Suggested` follows."""

    trial_id: int
    plan_length: float = math.inf
    """How many trials the plan has. `set` can change this while the sweep runs."""
    added: Point | None = None
    """A whole or partial point that the user has added, from outside the plan."""
    trials_left: float = math.inf
    """About how many more trials `time_budget` and the stop rules leave room for."""


class Query(NamedTuple):
    """Passes a running trial's query to the searcher. `Replied` follows."""

    slot: int
    serial: int
    number: int
    trial_id: int
    query: object


class Forget(NamedTuple):
    """Tells the searcher to forget the outcomes of trials that are discarded, or to be rerun."""

    trial_ids: frozenset[int]


class Tell(NamedTuple):
    """Gives the searcher a trial's outcome, or the progress of one that is still running."""

    observation: Observation
    is_running: bool = False


class Delete(NamedTuple):
    """Deletes a checkpoint, which the journal has already dropped."""

    checkpoint: str


class Sync(NamedTuple):
    """Flushes a checkpoint to the disk. `Synced` follows."""

    checkpoint: str


class DeleteStrayCheckpoints(NamedTuple):
    """Deletes what a dead attempt left among a trial's checkpoints, and never reported."""

    trial_id: int


class Warn(NamedTuple):
    """Shows the user a warning."""

    text: str


WorkerAction = (
    StartWorker | Assign | Prefetch | CancelPrefetch | Answer | Retire | Kill | RemoveSlot
)
LeaseAction = WantGpus | GiveBack
SearcherAction = Ask | Query | Tell | Forget
Action = WorkerAction | LeaseAction | SearcherAction | Delete | Sync | DeleteStrayCheckpoints | Warn
