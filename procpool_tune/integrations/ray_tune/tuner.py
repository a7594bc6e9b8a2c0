"""The two ways in which a script starts an experiment: `Tuner`, and the older `tune.run`."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import procpool_tune as pt

from ...model.status import FAILURES
from . import storage
from .callbacks import LegacyLoggerCallback, Logger
from .checkpoints import PathLike
from .configs import CheckpointConfig, FailureConfig, RunConfig, TuneConfig
from .experiment import analysis_of, run_experiment
from .results import ExperimentAnalysis, ResultGrid
from .trainables import TrainableLike, WrappedTrainable, with_resources
from .trials import TuneError
from .unsupported import refuse

_Group = TypeVar("_Group", TuneConfig, RunConfig, FailureConfig)


class Tuner:
    """An experiment that `fit` runs. `restore` makes one that continues a stored experiment."""

    def __init__(
        self,
        trainable: TrainableLike,
        *,
        param_space: object = None,
        tune_config: TuneConfig | None = None,
        run_config: RunConfig | None = None,
    ) -> None:
        self._trainable, self._space = WrappedTrainable.of(trainable), param_space
        self._configs = tune_config or TuneConfig(), run_config or RunConfig()
        self._results: ResultGrid | None = None
        self._resuming: dict[str, Any] = {}
        """The arguments for `procpool_tune.run` that `restore` has set."""

    def fit(self) -> ResultGrid:
        analysis = run_experiment(self._trainable, self._space, *self._configs, **self._resuming)
        self._results = ResultGrid(analysis)
        return self._results

    def get_results(self) -> ResultGrid:
        """Returns the results of `fit`. A restored tuner that has not run gives the stored ones."""
        if self._results is None and self._resuming:
            return ResultGrid(analysis_of(self._configs[0], self._resuming["path"]))
        if self._results is None:
            raise RuntimeError("there are no results before fit()")
        return self._results

    @classmethod
    def restore(
        cls,
        path: PathLike,
        trainable: TrainableLike,
        resume_unfinished: bool = True,
        resume_errored: bool = False,
        restart_errored: bool = False,
        param_space: object = None,
        storage_filesystem: object = None,
    ) -> "Tuner":
        """Returns a tuner that continues the experiment in a folder.

        This unpickles a file from the folder, so use it only on a folder that you trust.
        """
        refuse(
            "Tuner.restore",
            resume_unfinished=not resume_unfinished,
            storage_filesystem=storage_filesystem,
        )
        if resume_errored and not restart_errored:
            text = "resume_errored runs failed trials again from the start, as restart_errored does"
            warnings.warn(text, pt.SweepWarning, stacklevel=2)
        folder = Path(path).expanduser()
        stored_space, tune_config, run_config = storage.stored_arguments(folder)
        run_config.name = run_config.name or folder.name
        space = param_space or stored_space
        tuner = cls(trainable, param_space=space, tune_config=tune_config, run_config=run_config)
        rerun = sorted(map(str, FAILURES)) if resume_errored or restart_errored else None
        tuner._resuming = {"path": folder, "resume": True, "rerun": rerun}
        return tuner

    @classmethod
    def can_restore(cls, path: PathLike, storage_filesystem: object = None) -> bool:
        return storage.can_restore(Path(path).expanduser())


class Experiment:
    """A trainable, a name and options, which `tune.run` takes in place of its own arguments."""

    def __init__(self, name: str, run: TrainableLike, **options: object) -> None:
        self.name, self.trainable, self.options = name, run, options


def run(run_or_experiment: TrainableLike | Experiment, **options: Any) -> ExperimentAnalysis:
    """Runs an experiment. The options are those of Ray's `tune.run`."""
    if isinstance(given := run_or_experiment, Experiment):
        options = {**options, **given.options, "name": given.name}
        return _run(given.trainable, **options)
    return _run(given, **options)


def _run(
    run_or_experiment: TrainableLike,
    *,
    config: object = None,
    resources_per_trial: Mapping[str, float] | None = None,
    resume: bool | str | None = None,
    raise_on_failed_trial: bool = True,
    loggers: list[type[Logger]] | None = None,
    keep_checkpoints_num: int | None = None,
    checkpoint_score_attr: str | None = None,
    checkpoint_freq: int = 0,
    checkpoint_at_end: bool | None = None,
    **options: Any,
) -> ExperimentAnalysis:
    """Sorts the flat options of `tune.run` into the groups that a `Tuner` takes, and runs them.

    `options` has fields of `TuneConfig`, `RunConfig` and `FailureConfig`. Any other is refused.
    """

    def take(group: type[_Group]) -> _Group:
        names = options.keys() & {field.name for field in dataclasses.fields(group)}
        return group(**{name: options.pop(name) for name in names})

    tune_config, run_config = take(TuneConfig), take(RunConfig)
    run_config.failure_config = take(FailureConfig)
    if isinstance(run_config.checkpoint_config, dict):
        run_config.checkpoint_config = CheckpointConfig(**run_config.checkpoint_config)
    if keep_checkpoints_num or checkpoint_score_attr or checkpoint_freq or checkpoint_at_end:
        order = "min" if (checkpoint_score_attr or "").startswith("min-") else "max"
        score = checkpoint_score_attr and checkpoint_score_attr.removeprefix("min-")
        run_config.checkpoint_config = CheckpointConfig(
            keep_checkpoints_num, score, order, checkpoint_freq, checkpoint_at_end
        )
    if loggers:
        run_config.callbacks = [*(run_config.callbacks or ()), LegacyLoggerCallback(loggers)]
    refuse(
        "tune.run", 'use resume="AUTO"', resume=resume not in (None, False, True, "AUTO", "LOCAL")
    )
    refuse("tune.run", **options)
    trainable = WrappedTrainable.of(run_or_experiment)
    if resources_per_trial:
        trainable = with_resources(trainable, resources_per_trial)
    resume_options = {"resume": True} if resume else {}
    analysis = run_experiment(trainable, config, tune_config, run_config, **resume_options)
    if raise_on_failed_trial and (failed := [trial for trial in analysis.trials if trial.error]):
        raise TuneError("Trials did not complete", failed)
    return analysis
