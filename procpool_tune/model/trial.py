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
    """One config, and what came of running it."""

    __slots__ = ("_files", "_state", "_sweep")

    def __init__(self, state: TrialState, sweep: SweepState, files: Files) -> None:
        self._state = state
        self._sweep = sweep
        self._files = files

    @property
    def id(self) -> int:
        """Its number in the sweep, from 0."""
        return self._state.id

    @property
    def config(self) -> Any:
        """A copy of the config that the function last received."""
        return self._sweep.space.config(self._sweep.point(self._state))

    @property
    def status(self) -> Status:
        return self._state.status

    @property
    def step(self) -> int:
        """How many times it has reported: its `training_iteration`."""
        return self._state.step

    @property
    def progress(self) -> float:
        """How far it has trained: its reports that had the objective, or what `step_by` names."""
        return self._state.trained(self._sweep.objective)

    @property
    def _progress(self) -> Progress:
        return self._state.progress

    @property
    def metrics(self) -> Metrics:
        """The last report, with what the function returned and the objective's last value."""
        return with_step(self._state.metrics, self.step) if self.step else {}

    @property
    def history(self) -> list[Metrics]:
        """Every report, in order. Steps that a retry did again appear once."""
        if self._state.only_returned:
            return [self.metrics]
        return self._files.reports(self.id)[: self.step] if self.step else []

    @property
    def best_metrics(self) -> Metrics | None:
        """The report with the best finite value of the (first) objective."""
        return self._best()[0]

    @property
    def error(self) -> str | None:
        """Why it failed: one line, then the traceback or a dump of its stacks."""
        return self._state.error

    @property
    def log(self) -> str:
        """What it and its children wrote to stdout and stderr."""
        if origin := self._state.origin:
            return self._files.log(origin["trial"], home) if (home := self._home) else ""
        return self._files.log(self.id)

    @property
    def duration(self) -> float:
        """Seconds spent in the function, over the attempts that have ended."""
        return self._state.duration

    @property
    def checkpoint(self) -> Path | None:
        """Its latest checkpoint."""
        if origin := self._state.origin:
            return _if_still_there(origin["checkpoint"]) if self._home else None
        return self._path(self._state.checkpoints[-1] if self._state.checkpoints else None)

    @property
    def best_checkpoint(self) -> Path | None:
        """The checkpoint that came with `best_metrics`. None if that had none, or it is gone."""
        if origin := self._state.origin:
            return _if_still_there(origin["best_checkpoint"]) if self._home else None
        return self._path(self._best()[1]) if self._state.checkpoints else None

    @property
    def seed(self) -> int:
        """What `random`, numpy and torch were seeded with."""
        return self._state.seed

    @property
    def directory(self) -> Path | None:
        """Its own folder, which exists once something has used it.

        That of a trial which `learn_from` carried over is in the sweep that ran it. Only there can
        it be None, if that sweep has gone.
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
        """How many times the function was started for it."""
        return self._state.attempts

    @property
    def gpus(self) -> list[str]:
        """The entries of `CUDA_VISIBLE_DEVICES` in its last attempt."""
        return list(self._state.gpus)

    @property
    def peak_gpu_memory(self) -> int | None:
        """The most bytes that torch held on its GPUs, where that is known."""
        return self._state.peak_gpu_memory

    @property
    def parent(self) -> int | None:
        """The id of the trial whose checkpoint it last restarted from."""
        return self._state.lineage[-1][1] if self._state.lineage else None

    @property
    def lineage(self) -> list[tuple[int, int]]:
        """`(step, parent)` for each time that it took over another trial's checkpoint."""
        return list(self._state.lineage)

    @property
    def origin(self) -> Origin | None:
        """For a trial that `learn_from` carried over, its sweep's path and its id there."""
        origin = self._state.origin
        return Origin(Path(origin["path"]), origin["trial"]) if origin else None

    @property
    def confirmation(self) -> Confirmation | None:
        """For a leader under `confirm`, its further runs' `values`, `mean` and `standard_error`."""
        stats = self._sweep.stats
        return stats.confirmation(self.id) if self.id in stats.confirming else None

    @property
    def confirms(self) -> int | None:
        """For one of those further runs, its leader's id."""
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
