"""The state of a sweep, as the sum of its journal's records.

A live supervisor, a resumed one and every reader build it through this same code.
"""

from collections.abc import Callable
from operator import le
from typing import Any

from ..space.space import Point, Space
from ..space.values import decode, is_plain
from . import records
from .objective import RETURNED, STEP, Objective
from .records import Again, Metrics
from .status import FAILURES, FINISHED, SUCCEEDED, Status
from .trial_state import NOTHING, Checkpoint, TrialState


class SweepState:
    """Every trial, and running totals that make a summary cheap."""

    def __init__(self, header: records.Header, space: Space | None = None) -> None:
        self.header = header
        self.space = space or Space(header["space"])
        self.objective = Objective(header["metrics"], header["modes"])
        self.trials: list[TrialState] = []
        self.counts = dict.fromkeys(Status, 0)
        self.running: dict[int, TrialState] = {}
        self.first_failures: dict[str, tuple[int, str]] = {}
        """For each cause, the first trial to fail so, and its error."""
        self.session: records.Session | None = None
        self.closed: records.Close | None = None
        self.workers: dict[int, records.Worker] = {}
        """The latest `worker` record of each slot in this session."""
        self.code: dict[str, str] = {}
        self.warnings: list[str] = []
        self.objects: dict[int, dict[str, Any]] = {}
        """Computed values that JSON cannot hold, by trial. Only their maker has them."""
        self._ranked_by = self.objective.metrics
        self._best: tuple[bool, float, int] | None = None
        self._handlers: dict[str, Callable[[Any], None]] = {
            "session": self._session,
            "trial": self._trial,
            "start": self._start,
            "report": self._report,
            "end": self._end,
            "resume": self._resume,
            "drop": self._drop,
            "worker": lambda record: self.workers.update({record["slot"]: record}),
            "code": lambda record: self.code.update(record["digests"]),
            "warning": lambda record: self.warnings.append(record["text"]),
            "close": self._close,
        }

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_handlers"}

    def apply(self, record: records.Record) -> None:
        handler = self._handlers.get(record["event"])
        if handler is not None:
            handler(record)

    @property
    def finished(self) -> int:
        return sum(self.counts[status] for status in FINISHED)

    @property
    def best(self) -> TrialState | None:
        """The best trial by the first objective, if any has a finite value."""
        if self._ranked_by != self.objective.metrics:
            self._ranked_by, self._best = self.objective.metrics, None
            for trial in self.trials:
                self._rank(trial)
        return self.trials[self._best[2]] if self._best else None

    def pareto_front(self) -> list[TrialState]:
        """The trials that no other beats on every objective, by the first objective."""
        ranked = [
            (trial.cut_short, losses, trial.id)
            for trial in self.trials
            if trial.status in SUCCEEDED and (losses := self.objective.losses(trial.metrics))
        ]
        ranked.sort()
        front: list[tuple[tuple[float, ...], int]] = []
        for cut_short, losses, trial_id in ranked:
            if cut_short != ranked[0][0]:
                break
            # In this order only an earlier trial can dominate, and the latest is the likeliest.
            if not any(o != losses and all(map(le, o, losses)) for o, _ in reversed(front)):
                front.append((losses, trial_id))
        return [self.trials[trial_id] for _, trial_id in front]

    def point(self, trial: TrialState) -> Point:
        """A trial's point, with real objects in place of labels where they are at hand."""
        point = trial.point
        point.given.update(self.objects.get(trial.id, NOTHING))
        return point

    def keep_objects(self, trial_id: int, point: Point) -> None:
        """Hold on to those of a trial's values that the journal has only labels for."""
        if point.given:
            self.objects.pop(trial_id, None)
            if objects := {k: v for k, v in point.given.items() if not is_plain(v)}:
                self.objects[trial_id] = objects

    def interrupt_running(self) -> None:
        """Account for a supervisor that died without writing its trials' ends."""
        for trial in list(self.running.values()):
            self._set_status(trial, Status.INTERRUPTED)

    def _set_status(self, trial: TrialState, status: Status) -> None:
        self.counts[trial.status] -= 1
        self.counts[status] += 1
        trial.status = status
        if status is Status.RUNNING:
            self.running[trial.id] = trial
        else:
            self.running.pop(trial.id, None)

    def _rank(self, trial: TrialState) -> None:
        losses = self.objective.losses(trial.metrics) if trial.status in SUCCEEDED else None
        if losses is not None:
            rank = (trial.cut_short, losses[0], trial.id)
            if self._best is None or rank < self._best:
                self._best = rank

    def _session(self, record: records.Session) -> None:
        self.interrupt_running()
        self.session, self.closed, self.workers = record, None, {}

    def _close(self, record: records.Close) -> None:
        self.interrupt_running()
        self.closed = record

    def _trial(self, record: records.NewTrial) -> None:
        if record["trial"] != len(self.trials):
            raise ValueError(f"trial {record['trial']} is out of order")
        trial = TrialState(record["trial"], record["params"], record["seed"])
        if "given" in record:
            trial.given = record["given"]
        self.trials.append(trial)
        self.counts[Status.PENDING] += 1

    def _start(self, record: records.Start) -> None:
        trial = self.trials[record["trial"]]
        if trial.attempts:
            # What came after the checkpoint is done again.
            checkpoint = trial.resume_from
            trial.step = checkpoint.step if checkpoint else 0
            trial.metrics = trial.last = checkpoint.metrics if checkpoint else NOTHING
            trial.error = None
        trial.attempts += 1
        trial.slot = record["slot"]
        trial.started = record["time"]
        if trial.gpus or "gpus" in record:
            trial.gpus = tuple(record.get("gpus", ()))
        self._set_status(trial, Status.RUNNING)

    def _report(self, record: records.Report) -> None:
        trial = self.trials[record["trial"]]
        trial.step, trial.reported = record["step"], record["time"]
        trial.last = NOTHING
        self._merge(trial, record["metrics"])
        if "checkpoint" in record:
            path, size = record["checkpoint"]
            trial.resume_from = Checkpoint(path, trial.step, trial.metrics, size)
            trial.checkpoints += (trial.resume_from,)

    def _merge(self, trial: TrialState, metrics: Metrics, returned_number: bool = False) -> None:
        self.objective.notice(metrics, returned_number)
        if trial.untried_since:
            trial.untried_since = None
        trial.last = {**trial.last, **metrics} if trial.last else metrics
        # Training and validation metrics often come in separate reports, so the objective is
        # carried over. Other names are not: a trial may make up a new one at every step.
        lacking = [name for name in self.objective.metrics if name not in trial.last]
        carried = {name: trial.metrics[name] for name in lacking if name in trial.metrics}
        trial.metrics = {**carried, **trial.last} if carried else trial.last

    def _end(self, record: records.End) -> None:
        trial = self.trials[record["trial"]]
        status = Status(record["status"])
        trial.duration += record["duration"]
        if "result" in record:
            self._take_result(trial, record["result"])
        if "error" in record:
            trial.error = record["error"]
            if status in FAILURES and len(self.first_failures) < 100:
                self.first_failures.setdefault(cause(status, trial.error), (trial.id, trial.error))
        if "peak_gpu_memory" in record:
            trial.peak_gpu_memory = max(trial.peak_gpu_memory or 0, record["peak_gpu_memory"])
        if "cut_short" in record:
            trial.cut_short = True
        if trial.untried_since and status in SUCCEEDED:
            # It had no step left to run, so its metrics are still those of its earlier config.
            (trial.params, trial.given, trial.lineage) = trial.untried_since
            trial.untried_since = None
        if "again" in record:
            trial.retries += record["again"] == Again.RETRY
            trial.alone |= record["again"] == Again.ALONE
            trial.attempts -= record["again"] == Again.UNSTARTED
            status = Status.PENDING
        self._set_status(trial, status)
        self._rank(trial)

    def _take_result(self, trial: TrialState, result: Any) -> None:
        if trial.step == 0:
            trial.step, trial.only_returned = 1, True
        if type(result) is dict:
            self._merge(trial, result)
        elif trial.only_returned and len(self.objective.named) == 1:
            self._merge(trial, {RETURNED: result, self.objective.named[0]: result}, True)
        else:
            self._merge(trial, {RETURNED: result}, True)

    def _resume(self, record: records.Resume) -> None:
        trial = self.trials[record["trial"]]
        trial.was_paused = True
        if "params" in record:
            trial.untried_since = trial.untried_since or (trial.params, trial.given, trial.lineage)
            trial.params, trial.given = record["params"], record.get("given", NOTHING)
        if "parent" in record:
            parent = self.trials[record["parent"]]
            assert parent.resume_from is not None
            trial.resume_from = parent.resume_from._replace(step=trial.step, metrics=trial.metrics)
            trial.lineage += ((trial.step, parent.id),)
        self._set_status(trial, Status.PENDING)

    def _drop(self, record: records.Drop) -> None:
        trial = self.trials[record["trial"]]
        trial.checkpoints = tuple(c for c in trial.checkpoints if c.path != record["path"])
        if trial.resume_from is not None and trial.resume_from.path == record["path"]:
            trial.resume_from = None


def with_step(metrics: Metrics, step: int) -> Metrics:
    """Stored metrics as users see them."""
    return {**{name: decode(value) for name, value in metrics.items()}, STEP: step}


def cause(status: str, error: str) -> str:
    """What failures of one kind have in common: the status, and the exception's type or signal."""
    if status in (Status.TIMED_OUT, Status.OUT_OF_MEMORY):
        return str(status)
    headline = error.partition("\n")[0]
    return f"{status}: {headline.partition(':')[0][:100]}"
