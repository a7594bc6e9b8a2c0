"""The state of one trial, as the sum of its records.

A trial may take several attempts, and a later one goes back to the last checkpoint and does the
steps after it again. The state must then show what an uninterrupted run would have. Each checkpoint
therefore remembers the metrics as they were when it was saved, and a new attempt restores them. The
reports themselves stay in the journal, so the state does not grow with the number of steps.

The attributes' names are stored in users' pickles and in `.status.json`, so they must not change.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ..space.space import Params, Point
from ..space.values import decode, encode
from . import layout, records
from .causes import Cause, stored_cause
from .metrics import ABSENT, RETURNED, STEP, value_at
from .objective import Objective
from .progress import NO_PROGRESS, Progress
from .records import Metrics, RetryReason, StopDecision
from .status import FINISHED, SUCCEEDED, Status

_EMPTY: Metrics = {}
"""The default that all trials share for their dicts. It must never be changed in place."""
WHOLE_CONFIG = ""
"""The name of a space's root, under which `given` can replace the whole config."""
_ONE_EVALUATION = Progress(value=1, evaluations=1)
Lineage = tuple[tuple[int, int], ...]
"""The step and the parent's id, for each time that a trial took over another's checkpoint."""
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
    """A checkpoint that a trial has reported, with the trial's metrics at that step."""

    path: str
    """The path is relative to the sweep's folder."""
    step: int
    metrics: Metrics
    size: int
    earlier_best: Metrics | None = None
    progress: Progress = NO_PROGRESS


class TrialState:
    """What is known of one trial. Defaults sit on the class, which keeps 100,000 of these small."""

    given: Mapping[str, object] = _EMPTY
    status = Status.PENDING
    attempts = 0
    retries = 0
    """How many of the attempts count against `max_retries`."""
    step = 0
    """How many times the trial has reported."""
    progress = NO_PROGRESS
    metrics: Metrics = _EMPTY
    """The last report as JSON, with the latest value of each objective and constrained metric."""
    last: Metrics = _EMPTY
    """The last report, with what the function returned after it."""
    earlier_best: Metrics | None = None
    """What `metrics` was at its best, with that step, if it was better then than now."""
    only_returned = False
    """Whether the function returned a result without ever reporting."""
    error: str | None = None
    cause: Cause | None = None
    duration = 0.0
    started = 0.0
    reported = 0.0
    slot = -1
    gpus: tuple[str, ...] = ()
    peak_gpu_memory: int | None = None
    cut_short = False
    """Whether a scheduler or the user stopped the trial before it had trained enough."""
    alone = False
    """Whether the trial needs a GPU to itself, having run out of memory on a shared one."""
    is_resumable = False
    """Whether the trial has saved a checkpoint, and looks for one when it begins."""
    was_paused = False
    halt: StopDecision | None = None
    """Why the present attempt has been told to stop. This is cleared when its end is recorded."""
    place_in_queue = 0
    """The order in which trials became pending again. A new trial has 0, and so sorts first."""
    checkpoints: tuple[Checkpoint, ...] = ()
    abandoned: tuple[Checkpoint, ...] = ()
    """The checkpoints of steps that have since been done again, which wait to be deleted."""
    resume_from: Checkpoint | None = None
    """The checkpoint that the next attempt starts from, which may be another trial's."""
    lineage: Lineage = ()
    untried_since: tuple[Params, Mapping[str, object], Lineage] | None = None
    """The `params`, `given` and `lineage` from before a restart that has yet to report."""
    place: int | None = None
    """The index in the plan, if that is not the id. It is negative for a trial from outside it."""
    tries = 0
    origin: records.Origin | None = None
    confirms: int | None = None
    replaces: records.Origin | None = None
    """The `origin` that the trial had before it was rerun."""
    is_discarded = False
    """Whether the user has said that the trial's outcome is to count for nothing."""

    def __init__(self, id: int, params: Params, seed: int) -> None:
        self.id = id
        self.params = params
        self.seed = seed

    @property
    def point(self) -> Point:
        return Point(self.params, {name: decode(value) for name, value in self.given.items()})

    @property
    def on_disk(self) -> tuple[Checkpoint, ...]:
        return self.abandoned + self.checkpoints

    @property
    def has_result(self) -> bool:
        """Whether the trial ended well, and has not been discarded since."""
        return self.status in SUCCEEDED and not self.is_discarded

    def ranked(self, objective: Objective) -> Metrics:
        """Return the metrics by which the trial is ranked, according to `rank_by`."""
        progress = self.progress
        if objective.mean_of_last and (progress.window_metric,) == objective.metrics:
            return {**self.metrics, progress.window_metric: progress.mean, STEP: self.step}
        return (objective.ranks_by_best and self.earlier_best) or self.metrics

    def trained(self, objective: Objective) -> float:
        """Return how far the trial has trained, on the scale that `step_by` sets."""
        return self.step if objective.step_by == STEP else self.progress.value

    def score(self, objective: Objective) -> tuple[float, ...] | None:
        """Return the trial's losses, or None if it cannot be the best or on the front."""
        metrics = self.ranked(objective)
        competes = self.has_result and self.confirms is None and objective.allows(metrics)
        return objective.losses(metrics) if competes else None

    def rerun(self) -> None:
        """Forget the trial's results, and keep what identifies it."""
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
            self.metrics = self.last = checkpoint.metrics if checkpoint else _EMPTY
            self.earlier_best = checkpoint.earlier_best if checkpoint else None
            self.progress = checkpoint.progress if checkpoint else NO_PROGRESS
            self.error = self.cause = self.halt = None
            self._go_back_to(self.step)
        self.attempts += 1
        self.slot = record["slot"]
        self.started = record["time"]
        if self.gpus or "gpus" in record:
            self.gpus = tuple(record.get("gpus", ()))

    def draw(self, record: records.Drawn) -> None:
        """Add parameters that no space describes. They are given in place of the whole config."""
        earlier = self.given.get(WHOLE_CONFIG)
        config = {**(decode(earlier) or {}), **{k: decode(v) for k, v in record["config"].items()}}
        self.given = {WHOLE_CONFIG: encode(config)}

    def report(self, record: records.Report, objective: Objective) -> None:
        if record["step"] <= self.step:
            # The function has begun again from the start, ignoring its checkpoint.
            self.metrics, self.earlier_best, self.resume_from = _EMPTY, None, None
            self.progress = NO_PROGRESS
            self._go_back_to(record["step"] - 1)
        self.last = _EMPTY
        if self.untried_since:
            # The earlier reports were made under another config.
            self.earlier_best = None
            self.progress = self.progress._replace(window=(), window_metric="")
        elif self.metrics and not self.earlier_best:
            self.earlier_best = {**self.metrics, STEP: self.step}
        self.step, self.reported = record["step"], record["time"]
        self._merge(record["metrics"], objective)
        self.progress = self.progress.after(record["metrics"], self.step, objective)
        if "checkpoint" in record:
            path, size = record["checkpoint"]
            if layout.is_checkpoint(path, self.id):
                self.resume_from = Checkpoint(
                    path, self.step, self.metrics, int(size), self.earlier_best, self.progress
                )
                self.checkpoints += (self.resume_from,)
        if "resumable" in record:
            self.is_resumable = True
        if "halt" in record:
            self.halt = StopDecision(record["halt"])

    def end(self, record: records.End, objective: Objective) -> Status:
        """Apply an `end` record, and return the status that the trial is to have."""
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
            # The restart had no step left to run, so the metrics are still the earlier config's.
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
            self.params, self.given = record["params"], record.get("given", _EMPTY)
        if "parent" in record:
            assert inherited is not None
            progress, theirs = self.progress, inherited.progress
            if theirs.counter is not None:
                # The trial will go on counting from where its parent had got to.
                progress = progress._replace(value=theirs.value, counter=theirs.counter)
            self.resume_from = inherited._replace(
                step=self.step, metrics=self.metrics, earlier_best=None, progress=progress
            )
            self.lineage += ((self.step, record["parent"]),)

    def drop(self, path: str) -> None:
        """Forget a deleted checkpoint. If the trial was to resume from it, fall back on an earlier
        one.
        """
        self.checkpoints = tuple(c for c in self.checkpoints if c.path != path)
        if self.abandoned:
            self.abandoned = tuple(c for c in self.abandoned if c.path != path)
        if self.resume_from is not None and self.resume_from.path == path:
            # A checkpoint from before the trial took over another's holds a different model.
            since = self.lineage[-1][0] if self.lineage else 0
            usable = [c for c in self.checkpoints if c.step > since]
            self.resume_from = usable[-1] if usable and self.status not in FINISHED else None

    def _go_back_to(self, step: int) -> None:
        if later := tuple(c for c in self.checkpoints if c.step > step):
            self.abandoned += later
            self.checkpoints = tuple(c for c in self.checkpoints if c.step <= step)
        if self.lineage and not step:
            self.lineage = ()

    def _take_result(self, result: object, objective: Objective) -> None:
        if self.step == 0:
            self.step, self.only_returned = 1, True
        last_report = self.last
        if type(result) is dict:
            before, returned = self.metrics, result
            self._merge(result, objective)
            if not self.earlier_best and _rank(before, objective) < _rank(self.metrics, objective):
                self.earlier_best = {**before, STEP: self.step}
        elif self.only_returned and len(objective.named) == 1:
            self._merge(returned := {RETURNED: result, objective.named[0]: result}, objective, True)
        else:
            self._merge(returned := {RETURNED: result}, objective, True)
        if self.only_returned:
            # A single value is its own mean, and 100,000 quick trials need keep no `Progress`.
            self.progress = _ONE_EVALUATION
        elif objective.mean_of_last:
            # What is returned joins the last report, and so replaces that report's value.
            replaces_last = objective.loss(last_report) is not None
            self.progress = self.progress.with_value(returned, objective, replaces_last)

    def _merge(self, metrics: Metrics, objective: Objective, returned_number: bool = False) -> None:
        """Add a report, or what the function returned, to the metrics of the present step."""
        objective.notice(metrics, returned_number)
        if self.untried_since:
            self.untried_since = None
        earlier = self.metrics
        self.metrics = self.last = {**self.last, **metrics} if self.last else metrics
        # Training and validation metrics often come in separate reports, so objectives and
        # constrained values are carried over. Others are not, since a trial may make up a new name
        # at every step.
        for name in reversed(objective.metrics + objective.constrained) if earlier else ():
            lacks_it = value_at(self.last, name, ABSENT) is ABSENT
            if lacks_it and (value := value_at(earlier, name, ABSENT)) is not ABSENT:
                self.metrics = {name: value, **self.metrics}
        # A constrained value that comes late, such as a latency that is measured after training,
        # holds for the best report too.
        for name in objective.constrained:
            best, value = self.earlier_best, value_at(self.metrics, name, ABSENT)
            if best and value is not ABSENT and value_at(best, name, ABSENT) is ABSENT:
                self.earlier_best = {**best, name: value}
        if self.earlier_best and _rank(self.metrics, objective) <= _rank(
            self.earlier_best, objective
        ):
            self.earlier_best = None


def _rank(metrics: Metrics, objective: Objective) -> tuple[float, bool]:
    """Return a key by which better metrics sort first."""
    loss = objective.loss(metrics)
    return math.inf if loss is None else loss, not objective.allows(metrics)
