"""The read-only view of a trial that users, schedulers and callbacks get.

A `Trial` holds no data of its own. It reads the sweep's state, so it stays up to date while the
sweep runs, and it goes to the files for what is too large to keep in memory, such as histories and
logs.
"""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, overload

from ..public import public
from . import layout, records
from .confirmation import Confirmation
from .metrics import STEP, with_step
from .objective import Objective
from .progress import Progress
from .records import Metrics
from .state import SweepState
from .status import Status
from .trial_state import Checkpoint, TrialState


class Files(Protocol):
    """The parts of a sweep that stay on disk until they are asked for."""

    path: Path

    def reports(self, trial_id: int) -> list[Metrics]: ...
    def stored_reports(self, trial_id: int) -> list[tuple[int, Metrics]]: ...
    def log(self, trial_id: int, folder: Path | None = None) -> str: ...
    def folder_of(self, origin: records.Origin, carried_at: float) -> Path | None: ...
    def directory(self, trial_id: int) -> Path: ...
    def checkpoint(self, path: str) -> Path | None: ...


class Origin(NamedTuple):
    """The path of the sweep that ran a trial, and the trial's id there."""

    path: Path
    id: int


@public
class Trial:
    """One config, and what came of running it.

    You get trials from `Results`, and as an argument in a scheduler, a callback or a `stop`
    function. You do not make one yourself, and you cannot change one.

    Examples:
        ```python
        def train(config):
            for epoch in range(1, 4):
                pt.report(loss=config["x"] / epoch)

        trial = pt.run(train, {"x": pt.uniform(0, 1)}, num_samples=4).best
        print(trial.id, trial.status, trial.config, trial.metrics)
        print([report["loss"] for report in trial.history])
        ```
    """

    __slots__ = ("_files", "_state", "_sweep")

    def __init__(self, state: TrialState, sweep: SweepState, files: Files) -> None:
        self._state = state
        self._sweep = sweep
        self._files = files

    @property
    def id(self) -> int:
        """The trial's number in the sweep, counting from 0."""
        return self._state.id

    @property
    def config(self) -> Any:
        """A copy of the config that the function last received."""
        return self._sweep.space.config(self._sweep.point(self._state))

    @property
    def status(self) -> Status:
        """Whether the trial is waiting or running, or how it ended. See `Status`."""
        return self._state.status

    @property
    def step(self) -> int:
        """How many reports the trial has made. This is its last `training_iteration`."""
        return self._state.step

    @property
    def progress(self) -> float:
        """How far the trial has trained.

        By default, this is the number of its reports that had the objective. If the sweep has
        `step_by`, it is the value of that counter.
        """
        return self._state.trained(self._sweep.objective)

    @property
    def _progress(self) -> Progress:
        return self._state.progress

    @property
    def metrics(self) -> Metrics:
        """The trial's last report, as a dict. It is empty before the first report.

        Whatever the function returned is merged in. So is the objective's last value, if the last
        report lacks it.
        """
        return with_step(self._state.metrics, self.step) if self.step else {}

    @property
    def history(self) -> list[Metrics]:
        """All of the trial's reports, in order. A step that a retry repeated appears once."""
        if self._state.only_returned:
            return [self.metrics]
        return self._files.reports(self.id)[: self.step] if self.step else []

    @property
    def best_metrics(self) -> Metrics | None:
        """The report with the best finite value of the objective, or None if there is none.

        With several objectives, the first one decides.
        """
        return self._best()[0]

    @property
    def error(self) -> str | None:
        """Why the trial failed or was killed, or None if it was not.

        The first line gives the cause. The traceback follows, or the stack of each thread.
        """
        return self._state.error

    @property
    def log(self) -> str:
        """All the text that the trial and its child processes wrote to stdout and stderr."""
        if origin := self._state.origin:
            return self._files.log(origin["trial"], home) if (home := self._home) else ""
        return self._files.log(self.id)

    @property
    def duration(self) -> float:
        """The seconds spent in the function, including retries. A run in progress is left out."""
        return self._state.duration

    @property
    def checkpoint(self) -> Path | None:
        """The folder of the trial's latest checkpoint, or None if none was saved or kept."""
        if origin := self._state.origin:
            return _if_still_there(origin["checkpoint"]) if self._home else None
        return self._path(self._state.checkpoints[-1] if self._state.checkpoints else None)

    @property
    def best_checkpoint(self) -> Path | None:
        """The folder of the checkpoint that was reported with `best_metrics`.

        It is None if that report had no checkpoint, or if the checkpoint was not kept.
        """
        if origin := self._state.origin:
            return _if_still_there(origin["best_checkpoint"]) if self._home else None
        return self._path(self._best()[1]) if self._state.checkpoints else None

    @property
    def seed(self) -> int:
        """The seed that `random`, numpy and torch were given for this trial."""
        return self._state.seed

    @property
    def directory(self) -> Path | None:
        """The trial's own folder. It exists only once something has used it.

        If `learn_from` copied the trial, its folder is in the sweep that ran it. This is None only
        if that sweep has gone.
        """
        if origin := self._state.origin:
            return home / layout.trial(int(origin["trial"])) if (home := self._home) else None
        return self._files.directory(self.id)

    @property
    def _home(self) -> Path | None:
        """The folder of the sweep that ran a carried trial, unless it has gone or been replaced."""
        assert self._state.origin is not None
        return self._files.folder_of(self._state.origin, self._sweep.header["time"])

    @property
    def attempts(self) -> int:
        """How many times the function was started for this trial, as after a retry or a pause."""
        return self._state.attempts

    @property
    def gpus(self) -> list[str]:
        """The GPUs that the trial last ran on, as entries of `CUDA_VISIBLE_DEVICES`."""
        return list(self._state.gpus)

    @property
    def peak_gpu_memory(self) -> int | None:
        """The most bytes that torch held on the trial's GPUs, or None if that is not known."""
        return self._state.peak_gpu_memory

    @property
    def parent(self) -> int | None:
        """Under PBT, the id of the trial whose checkpoint this one last took over, or None."""
        return self._state.lineage[-1][1] if self._state.lineage else None

    @property
    def lineage(self) -> list[tuple[int, int]]:
        """Under PBT, a `(step, parent)` pair for each checkpoint that the trial took over."""
        return list(self._state.lineage)

    @property
    def origin(self) -> Origin | None:
        """Where the trial came from, if `learn_from` copied it. Otherwise None.

        `origin.path` is the folder of the sweep that ran it, and `origin.id` is its id there.
        """
        origin = self._state.origin
        return Origin(Path(origin["path"]), origin["trial"]) if origin else None

    @property
    def confirmation(self) -> Confirmation | None:
        """The trial's results with new seeds, if `confirm` trained it again. Otherwise None.

        `confirmation.values` lists the objective's value for each seed. `confirmation.mean` and
        `confirmation.standard_error` summarise them.
        """
        stats = self._sweep.stats
        return stats.confirmation(self.id) if self.id in stats.confirming else None

    @property
    def confirms(self) -> int | None:
        """If `confirm` added this trial, the id of the trial that it repeats. Otherwise None."""
        return self._state.confirms

    def _best(self) -> tuple[Metrics | None, Checkpoint | None]:
        """Return the best report and its checkpoint. Among ties, one with a checkpoint wins."""
        reports = self.history
        lowest = min(map(self._loss, reports), default=math.inf)
        if self._loss(self.metrics) < lowest:
            # The best value is one that the function returned, and so is in no report.
            reports, lowest = [self.metrics], self._loss(self.metrics)
        if lowest == math.inf:
            return None, None
        saved = {c.step: c for c in self._state.checkpoints if self._loss(c.metrics) == lowest}
        for report in reports:
            if report.keys() == {STEP} and report[STEP] in saved:
                # A report of nothing but a checkpoint goes with the one before it.
                saved.setdefault(report[STEP] - 1, saved[report[STEP]])
        tied = [report for report in reports if self._loss(report) == lowest]
        best = next((report for report in tied if report[STEP] in saved), tied[0])
        return best, saved.get(best[STEP])

    def _loss(self, metrics: Metrics) -> float:
        loss = self._sweep.objective.loss(metrics)
        return math.inf if loss is None else loss

    def _path(self, checkpoint: Checkpoint | None) -> Path | None:
        return self._files.checkpoint(checkpoint.path) if checkpoint else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trial) and other._sweep is self._sweep and other.id == self.id

    def __hash__(self) -> int:
        return hash((id(self._sweep), self.id))

    def __repr__(self) -> str:
        fields = f"status={self.status.value!r}, config={self.config!r}, metrics={self.metrics!r}"
        return f"Trial(id={self.id}, {fields})"


def _if_still_there(checkpoint: str | None) -> Path | None:
    return Path(checkpoint) if checkpoint and os.path.isdir(checkpoint) else None


def internal_state(trial: Trial) -> tuple[TrialState, Objective]:
    """Return what is behind a trial, for our own schedulers and views, which need more of it."""
    return trial._state, trial._sweep.objective


def progress_of(trial: Trial) -> Progress:
    """Return all of a trial's progress. Ray's `time_attr` gives our schedulers another."""
    return trial._progress


def sweep_of(trials: "Trial | Trials") -> SweepState:
    return trials._sweep if isinstance(trials, Trial) else trials._state


def reported_losses(trial: Trial) -> tuple[float, ...] | None:
    """Return each objective's latest loss, if all have one and the last report gave any."""
    objective, state = trial._sweep.objective, trial._state
    indices = range(len(objective.modes))
    if all(objective.loss(state.last, index) is None for index in indices):
        return None
    losses = [x for index in indices if (x := objective.loss(state.metrics, index)) is not None]
    if math.inf in losses:
        return (math.inf,) * len(indices)
    return tuple(losses) if len(losses) == len(indices) else None


class Trials(Sequence[Trial]):
    """A read-only sequence of a sweep's trials, in the order of their ids."""

    def __init__(self, state: SweepState, files: Files) -> None:
        self._state = state
        self._files = files

    def __len__(self) -> int:
        return len(self._state.trials)

    @overload
    def __getitem__(self, index: int) -> Trial: ...
    @overload
    def __getitem__(self, index: slice) -> list[Trial]: ...
    def __getitem__(self, index: int | slice) -> Trial | list[Trial]:
        if isinstance(index, slice):
            return [self[trial_id] for trial_id in range(len(self))[index]]
        return Trial(self._state.trials[index], self._state, self._files)
