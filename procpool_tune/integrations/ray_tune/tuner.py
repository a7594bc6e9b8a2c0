"""`Tuner` and `tune.run`."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import procpool_tune as pt

from ...model.status import FAILURES
from . import storage
from .callbacks import LegacyLoggerCallback
from .configs import CheckpointConfig, FailureConfig, RunConfig, TuneConfig
from .experiment import analysis_of, run_experiment
from .results import ExperimentAnalysis, ResultGrid
from .trainables import Wrapped, with_resources
from .trials import TuneError
from .unsupported import refuse


class Tuner:
    def __init__(
        self,
        trainable: Any,
        *,
        param_space: Any = None,
        tune_config: TuneConfig | None = None,
        run_config: RunConfig | None = None,
    ) -> None:
        self._trainable, self._space = Wrapped.of(trainable), param_space
        self._configs = tune_config or TuneConfig(), run_config or RunConfig()
        self._results: ResultGrid | None = None
        self._resuming: dict[str, Any] = {}

    def fit(self) -> ResultGrid:
        analysis = run_experiment(self._trainable, self._space, *self._configs, **self._resuming)
        self._results = ResultGrid(analysis)
        return self._results

    def get_results(self) -> ResultGrid:
        if self._results is None and self._resuming:
            return ResultGrid(analysis_of(self._configs[0], self._resuming["path"]))
        if self._results is None:
            raise RuntimeError("there are no results before fit()")
        return self._results

    @classmethod
    def restore(
        cls,
        path: Any,
        trainable: Any,
        resume_unfinished: bool = True,
        resume_errored: bool = False,
        restart_errored: bool = False,
        param_space: Any = None,
        storage_filesystem: Any = None,
    ) -> "Tuner":
        refuse(
            "Tuner.restore",
            resume_unfinished=not resume_unfinished,
            storage_filesystem=storage_filesystem,
        )
        if resume_errored and not restart_errored:
            text = "resume_errored runs failed trials again from the start, as restart_errored does"
            warnings.warn(text, pt.SweepWarning, stacklevel=2)
        space, tuning, running = storage.stored_arguments(folder := Path(path).expanduser())
        running.name = running.name or folder.name
        tuner = cls(
            trainable, param_space=param_space or space, tune_config=tuning, run_config=running
        )
        rerun = sorted(map(str, FAILURES)) if resume_errored or restart_errored else None
        tuner._resuming = {"path": folder, "resume": True, "rerun": rerun}
        return tuner

    @classmethod
    def can_restore(cls, path: Any, storage_filesystem: Any = None) -> bool:
        return storage.can_restore(Path(path).expanduser())


class Experiment:
    """Arguments for `run`."""

    def __init__(self, name: str, run: Any, **options: Any) -> None:
        self.name, self.trainable, self.options = name, run, options


def run(run_or_experiment: Any, **options: Any) -> ExperimentAnalysis:
    if isinstance(given := run_or_experiment, Experiment):
        return _run(given.trainable, **{**options, **given.options, "name": given.name})
    return _run(given, **options)


def _run(
    run_or_experiment: Any,
    *,
    config: Any = None,
    resources_per_trial: Any = None,
    resume: bool | str | None = None,
    raise_on_failed_trial: bool = True,
    loggers: Any = None,
    keep_checkpoints_num: int | None = None,
    checkpoint_score_attr: str | None = None,
    checkpoint_freq: int = 0,
    checkpoint_at_end: bool | None = None,
    **options: Any,
) -> ExperimentAnalysis:
    """Also takes the fields of `TuneConfig`, `RunConfig` and `FailureConfig`."""

    def take(bundle: Any) -> Any:
        names = options.keys() & {field.name for field in dataclasses.fields(bundle)}
        return bundle(**{name: options.pop(name) for name in names})

    tuning, running = take(TuneConfig), take(RunConfig)
    running.failure_config = take(FailureConfig)
    if isinstance(running.checkpoint_config, dict):
        running.checkpoint_config = CheckpointConfig(**running.checkpoint_config)
    if keep_checkpoints_num or checkpoint_score_attr or checkpoint_freq or checkpoint_at_end:
        order = "min" if (checkpoint_score_attr or "").startswith("min-") else "max"
        score = checkpoint_score_attr and checkpoint_score_attr.removeprefix("min-")
        running.checkpoint_config = CheckpointConfig(
            keep_checkpoints_num, score, order, checkpoint_freq, checkpoint_at_end
        )
    if loggers:
        running.callbacks = [*(running.callbacks or ()), LegacyLoggerCallback(loggers)]
    refuse(
        "tune.run", 'use resume="AUTO"', resume=resume not in (None, False, True, "AUTO", "LOCAL")
    )
    refuse("tune.run", **options)
    trainable = Wrapped.of(run_or_experiment)
    if resources_per_trial:
        trainable = with_resources(trainable, resources_per_trial)
    analysis = run_experiment(
        trainable, config, tuning, running, **({"resume": True} if resume else {})
    )
    if raise_on_failed_trial and (failed := [trial for trial in analysis.trials if trial.error]):
        raise TuneError("Trials did not complete", failed)
    return analysis
