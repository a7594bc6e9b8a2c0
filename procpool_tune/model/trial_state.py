"""What the journal's records say of one trial."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..space.space import Point
from ..space.values import decode
from .records import Metrics
from .status import Status

NOTHING: dict[str, Any] = {}


class Checkpoint(NamedTuple):
    """A published checkpoint. `path` is relative to the sweep's folder."""

    path: str
    step: int
    metrics: Metrics
    size: int


class TrialState:
    """One trial. Defaults sit on the class, which keeps 100,000 of these small."""

    given: Mapping[str, Any] = NOTHING
    status = Status.PENDING
    attempts = 0
    retries = 0
    step = 0
    metrics: Metrics = NOTHING
    """The last value of every metric, as JSON."""
    last: Metrics = NOTHING
    """The last report, with what the function returned after it."""
    only_returned = False
    error: str | None = None
    duration = 0.0
    started = 0.0
    reported = 0.0
    slot = -1
    gpus: tuple[str, ...] = ()
    peak_gpu_memory: int | None = None
    cut_short = False
    alone = False
    was_paused = False
    checkpoints: tuple[Checkpoint, ...] = ()
    resume_from: Checkpoint | None = None
    lineage: tuple[tuple[int, int], ...] = ()
    untried_since: tuple[dict[str, Any], Mapping[str, Any], tuple[tuple[int, int], ...]] | None = (
        None
    )
    """What it had before a restart that has yet to report: params, given and lineage."""

    def __init__(self, id: int, params: dict[str, Any], seed: int) -> None:
        self.id = id
        self.params = params
        self.seed = seed

    @property
    def point(self) -> Point:
        return Point(self.params, {name: decode(value) for name, value in self.given.items()})
