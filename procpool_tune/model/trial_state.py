"""What the journal's records say of one trial."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..space.space import Point
from ..space.values import decode
from . import layout, records
from .causes import Cause, stored_cause
from .metrics import ABSENT, RETURNED, STEP, value_at
from .objective import Objective
from .records import Metrics, RetryReason, StopDecision
from .status import FINISHED, SUCCEEDED, Status

NOTHING: dict[str, Any] = {}
Lineage = tuple[tuple[int, int], ...]
_KEPT_BY_A_RERUN = (
    "id",
    "params",
    "given",
    "seed",
    "status",
    "attempts",
    "place",
    "tries",
    "confirms",
)


class Checkpoint(NamedTuple):
    """A published checkpoint. `path` is relative to the sweep's folder."""

    path: str
    step: int
    metrics: Metrics
    size: int
    earlier_best: Metrics | None = None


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
    earlier_best: Metrics | None = None
    """What `metrics` was earlier, with its step, if that was better."""
    only_returned = False
    error: str | None = None
    cause: Cause | None = None
    duration = 0.0
    started = 0.0
    reported = 0.0
    slot = -1
    gpus: tuple[str, ...] = ()
    peak_gpu_memory: int | None = None
    cut_short = False
    alone = False
    was_paused = False
    halt: StopDecision | None = None
    """What its attempt has been told to stop for, until that attempt's end is recorded."""
    place_in_queue = 0
    """Among the trials that wait to run again. A new one goes first."""
    checkpoints: tuple[Checkpoint, ...] = ()
    abandoned: tuple[Checkpoint, ...] = ()
    """Those of steps that have since been done again. They are only waiting to be deleted."""
    resume_from: Checkpoint | None = None
    lineage: Lineage = ()
    untried_since: tuple[dict[str, Any], Mapping[str, Any], Lineage] | None = None
    """What it had before a restart that has yet to report: params, given and lineage."""
    place: int | None = None
    """In the plan, where that is not its id. It is negative for one from outside the plan."""
    tries = 0
    origin: records.Origin | None = None
    confirms: int | None = None
    replaces: records.Origin | None = None
    """The origin that it had before a rerun."""

    def __init__(self, id: int, params: dict[str, Any], seed: int) -> None:
        self.id = id
        self.params = params
        self.seed = seed

    @property
    def point(self) -> Point:
        return Point(self.params, {name: decode(value) for name, value in self.given.items()})

    @property
    def on_disk(self) -> tuple[Checkpoint, ...]:
        return self.abandoned + self.checkpoints

    def ranked(self, objective: Objective) -> Metrics:
        """The metrics that it is worth."""
        return (objective.ranks_by_best and self.earlier_best) or self.metrics

    def score(self, objective: Objective) -> tuple[float, ...] | None:
        """Its losses, if it can be the best or on the front."""
        metrics = self.ranked(objective)
        competes = self.status in SUCCEEDED and self.confirms is None and objective.allows(metrics)
        return objective.losses(metrics) if competes else None

    def rerun(self) -> None:
        kept = {name: value for name, value in vars(self).items() if name in _KEPT_BY_A_RERUN}
        self.__dict__ = {
            **kept,
            "abandoned": self.on_disk,
            "replaces": self.origin or self.replaces,
        }

    def start(self, record: records.Start) -> None:
        if self.attempts:
            # What came after the checkpoint is done again.
            checkpoint = self.resume_from
            self.step = checkpoint.step if checkpoint else 0
            self.metrics = self.last = checkpoint.metrics if checkpoint else NOTHING
            self.earlier_best = checkpoint.earlier_best if checkpoint else None
            self.error = self.cause = self.halt = None
            self._go_back_to(self.step)
        self.attempts += 1
        self.slot = record["slot"]
        self.started = record["time"]
        if self.gpus or "gpus" in record:
            self.gpus = tuple(record.get("gpus", ()))

    def report(self, record: records.Report, objective: Objective) -> None:
        if record["step"] <= self.step:
            # It has begun again, without its checkpoint.
            self.metrics, self.earlier_best, self.resume_from = NOTHING, None, None
            self._go_back_to(record["step"] - 1)
        self.last = NOTHING
        if self.untried_since:
            # What came before is not this config's.
            self.earlier_best = None
        elif self.metrics and not self.earlier_best:
            self.earlier_best = {**self.metrics, STEP: self.step}
        self.step, self.reported = record["step"], record["time"]
        self._merge(record["metrics"], objective)
        if "checkpoint" in record:
            path, size = record["checkpoint"]
            if layout.is_checkpoint(path, self.id):
                self.resume_from = Checkpoint(
                    path, self.step, self.metrics, int(size), self.earlier_best
                )
                self.checkpoints += (self.resume_from,)
        if "halt" in record:
            self.halt = StopDecision(record["halt"])

    def end(self, record: records.End, objective: Objective) -> Status:
        """Returns its new status."""
        status = Status(record["status"])
        self.duration += record["duration"]
        if "result" in record:
            self._take_result(record["result"], objective)
        if "error" in record:
            self.error, self.cause = record["error"], stored_cause(record.get("cause"))
        if "peak_gpu_memory" in record:
            self.peak_gpu_memory = max(self.peak_gpu_memory or 0, record["peak_gpu_memory"])
        if "cut_short" in record:
            self.cut_short = True
        if self.halt:
            self.halt = None
        if self.untried_since and status in SUCCEEDED:
            # It had no step left to run, so its metrics are still those of its earlier config.
            (self.params, self.given, self.lineage) = self.untried_since
            self.untried_since = None
        if "again" not in record:
            return status
        self.retries += record["again"] == RetryReason.RETRY
        self.alone |= record["again"] == RetryReason.ALONE
        self.attempts -= record["again"] == RetryReason.UNSTARTED
        return Status.PENDING

    def resume(self, record: records.Resume, inherited: Checkpoint | None) -> None:
        self.was_paused = True
        if "params" in record:
            self.untried_since = self.untried_since or (self.params, self.given, self.lineage)
            self.params, self.given = record["params"], record.get("given", NOTHING)
        if "parent" in record:
            assert inherited is not None
            self.resume_from = inherited._replace(
                step=self.step, metrics=self.metrics, earlier_best=None
            )
            self.lineage += ((self.step, record["parent"]),)

    def drop(self, path: str) -> None:
        self.checkpoints = tuple(c for c in self.checkpoints if c.path != path)
        if self.abandoned:
            self.abandoned = tuple(c for c in self.abandoned if c.path != path)
        if self.resume_from is not None and self.resume_from.path == path:
            # One from before it took over another trial's is not of the model that it now has.
            since = self.lineage[-1][0] if self.lineage else 0
            usable = [c for c in self.checkpoints if c.step > since]
            self.resume_from = usable[-1] if usable and self.status not in FINISHED else None

    def _go_back_to(self, step: int) -> None:
        if later := tuple(c for c in self.checkpoints if c.step > step):
            self.abandoned += later
            self.checkpoints = tuple(c for c in self.checkpoints if c.step <= step)
        if self.lineage and not step:
            self.lineage = ()

    def _take_result(self, result: Any, objective: Objective) -> None:
        if self.step == 0:
            self.step, self.only_returned = 1, True
        if type(result) is dict:
            before = self.metrics
            self._merge(result, objective)
            if not self.earlier_best and _merit(before, objective) < _merit(
                self.metrics, objective
            ):
                self.earlier_best = {**before, STEP: self.step}
        elif self.only_returned and len(objective.named) == 1:
            self._merge({RETURNED: result, objective.named[0]: result}, objective, True)
        else:
            self._merge({RETURNED: result}, objective, True)

    def _merge(self, metrics: Metrics, objective: Objective, returned_number: bool = False) -> None:
        objective.notice(metrics, returned_number)
        if self.untried_since:
            self.untried_since = None
        earlier = self.metrics
        self.metrics = self.last = {**self.last, **metrics} if self.last else metrics
        # Training and validation metrics often come in separate reports, so what is judged is
        # carried over. Other names are not: a trial may make up a new one at every step.
        for name in reversed(objective.metrics + objective.constrained) if earlier else ():
            lacks_it = value_at(self.last, name, ABSENT) is ABSENT
            if lacks_it and (value := value_at(earlier, name, ABSENT)) is not ABSENT:
                self.metrics = {name: value, **self.metrics}
        # Such as a latency that is measured after training.
        for name in objective.constrained:
            best, value = self.earlier_best, value_at(self.metrics, name, ABSENT)
            if best and value is not ABSENT and value_at(best, name, ABSENT) is ABSENT:
                self.earlier_best = {**best, name: value}
        if self.earlier_best and _merit(self.metrics, objective) <= _merit(
            self.earlier_best, objective
        ):
            self.earlier_best = None


def _merit(metrics: Metrics, objective: Objective) -> tuple[float, bool]:
    loss = objective.loss(metrics)
    return math.inf if loss is None else loss, not objective.allows(metrics)
