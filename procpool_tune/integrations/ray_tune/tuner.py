"""`Tuner` and `tune.run`."""

import dataclasses
from typing import Any

from .callbacks import LegacyLoggerCallback
from .configs import CheckpointConfig, FailureConfig, RunConfig, TuneConfig
from .experiment import run_experiment
from .in_trial import Trainable, with_resources
from .refusals import refusal, refuse
from .results import ExperimentAnalysis, ResultGrid
from .trials import TuneError


class Tuner:
    def __init__(
        self,
        trainable: Any,
        *,
        param_space: Any = None,
        tune_config: TuneConfig | None = None,
        run_config: RunConfig | None = None,
    ) -> None:
        self._trainable, self._space = Trainable.of(trainable), param_space
        self._configs = tune_config or TuneConfig(), run_config or RunConfig()
        self._results: ResultGrid | None = None

    def fit(self) -> ResultGrid:
        self._results = ResultGrid(run_experiment(self._trainable, self._space, *self._configs))
        return self._results

    def get_results(self) -> ResultGrid:
        if self._results is None:
            raise RuntimeError("there are no results before fit()")
        return self._results

    @classmethod
    def restore(cls, *arguments: Any, **named: Any) -> "Tuner":
        advice = "run the script that started it with `procpool-tune from-ray --resume`"
        raise NotImplementedError(refusal("Tuner.restore", advice))

    @classmethod
    def can_restore(cls, *arguments: Any, **named: Any) -> bool:
        return False


def run(
    run_or_experiment: Any,
    *,
    config: Any = None,
    resources_per_trial: Any = None,
    resume: bool | str | None = None,
    raise_on_failed_trial: bool = True,
    loggers: Any = None,
    keep_checkpoints_num: int | None = None,
    checkpoint_score_attr: str | None = None,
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
    if keep_checkpoints_num or checkpoint_score_attr:
        order = "min" if (checkpoint_score_attr or "").startswith("min-") else "max"
        score = checkpoint_score_attr and checkpoint_score_attr.removeprefix("min-")
        running.checkpoint_config = CheckpointConfig(keep_checkpoints_num, score, order)
    if loggers:
        running.callbacks = [*(running.callbacks or ()), LegacyLoggerCallback(loggers)]
    refuse(
        "tune.run", 'use resume="AUTO"', resume=resume not in (None, False, True, "AUTO", "LOCAL")
    )
    refuse("tune.run", **options)
    trainable = Trainable.of(run_or_experiment)
    if resources_per_trial:
        trainable = with_resources(trainable, resources_per_trial)
    analysis = run_experiment(trainable, config, tuning, running, bool(resume))
    if raise_on_failed_trial and (failed := [trial for trial in analysis.trials if trial.error]):
        raise TuneError("Trials did not complete", failed)
    return analysis
