"""Turns a Ray experiment into one call of `procpool_tune.run`."""

import contextlib
import math
import os
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import procpool_tune as pt

from ...gpus.planning import plan_pool
from ...model import options
from . import runtime, spaces, storage
from .callbacks import TrialFiles, adapted
from .classes import Stepper, Trainable
from .configs import CheckpointConfig, FailureConfig, RunConfig, TuneConfig
from .in_trial import DEFAULT_METRIC, InTrial
from .results import ExperimentAnalysis
from .schedulers import FIFOScheduler, PopulationBasedTraining
from .searchers import BasicVariantGenerator, Search
from .stoppers import StopRule
from .trainables import Wrapped
from .trials import Naming, Trial
from .unsupported import refuse

_UNLIMITED = 10**9


def run_experiment(
    trainable: Wrapped, space: Any, tuning: TuneConfig, running: RunConfig, **resuming: Any
) -> ExperimentAnalysis:
    """`resuming` has any of `run`'s `resume`, `path` and `rerun`."""
    as_given, given = (space, tuning, running), runtime.overrides | resuming
    search = tuning.search_alg or BasicVariantGenerator()
    scheduling = tuning.scheduler or FIFOScheduler()
    refuse(
        "TuneConfig",
        "use HyperOptSearch or OptunaSearch",
        search_alg=not isinstance(search, Search),
    )
    refuse(
        "TuneConfig",
        "use ASHAScheduler or its kin",
        scheduler=not isinstance(scheduling, FIFOScheduler),
    )
    metric, mode = _objective(tuning, search, scheduling)
    failures = running.failure_config or FailureConfig()
    name = running.name or f"{trainable.__name__}_{time.strftime('%Y-%m-%d_%H-%M-%S')}"
    objectives = (metric,) if isinstance(metric, str) else tuple(metric or ())
    space = spaces.merged(scheduling.defaults, spaces.ours(space or {}))
    if search.space is not None:
        space = spaces.merged(space, spaces.ours(search.space))
    points = (
        spaces.by_value(search.points, space)
        if search.points and search.allows_indices
        else search.points
    )
    function = _saving(trainable.function, running.checkpoint_config, scheduling)
    resume = given.get("resume", False)
    folder = Path(given.get("path") or storage.folder_for(running, name, resume)).expanduser()
    storage.prepare(folder, as_given)
    naming = Naming(
        experiment=name,
        trainable=trainable.__name__,
        name_creator=tuning.trial_name_creator,
        dirname_creator=tuning.trial_dirname_creator,
        objectives=objectives,
        prefix=storage.id_prefix(folder),
        keys=spaces.keys_of(space),
        configs_change=isinstance(scheduling, PopulationBasedTraining),
    )
    view, endless = partial(Trial, naming), tuning.num_samples == -1
    arguments = {
        "num_samples": None if endless else tuning.num_samples,
        "time_budget": tuning.time_budget_s or (_UNLIMITED if endless else None),
        "metric": metric,
        "mode": mode or "max",
        "search": search.search,
        "points_to_evaluate": points,
        "seed": search.seed,
        "scheduler": scheduling.scheduler,
        "stop": StopRule(running.stop, bool(failures.fail_fast), view),
        "max_retries": _UNLIMITED if failures.max_failures == -1 else failures.max_failures,
        "max_trials_per_worker": math.inf if tuning.reuse_actors else 1,
        "checkpoints_per_trial": _checkpoints_to_keep(running.checkpoint_config, metric, mode),
        "path": folder,
        "callbacks": [adapted(c, naming) for c in (TrialFiles(), *(running.callbacks or ()))],
        "progress": running.verbose not in (0, False),
        "tensorboard": True,
        **_pool(trainable, [tuning.max_concurrent_trials, search.max_concurrent]),
    }
    for callback in running.callbacks or ():
        callback.setup(stop=running.stop, num_samples=tuning.num_samples, total_num_samples=None)
    scheduling.fit_to((arguments := arguments | given)["max_workers"])
    fn = InTrial(function, trainable.resources, naming)
    results = pt.run(fn, spaces.in_ray_grid_order(space), **arguments)
    trials = list(map(view, results))
    if failures.fail_fast == "raise" and (errors := [t.error for t in trials if t.error]):
        raise errors[0]
    analysis = analysis_of(tuning, results.path, trials)
    if arguments["progress"]:
        _say_if_the_best_differs(analysis, results)
    return analysis


def analysis_of(
    tuning: TuneConfig, folder: Path, trials: list[Trial] | None = None
) -> ExperimentAnalysis:
    parts = tuning.search_alg or BasicVariantGenerator(), tuning.scheduler or FIFOScheduler()
    metric, mode = _objective(tuning, *parts)
    if not isinstance(metric, str | None):
        metric = mode = None
    return ExperimentAnalysis(folder, trials=trials, default_metric=metric, default_mode=mode)


def _say_if_the_best_differs(analysis: ExperimentAnalysis, results: pt.Results) -> None:
    with contextlib.suppress(pt.SweepError, ValueError):
        if (theirs := analysis.best_trial) and theirs.ours.id != results.best.id:
            print(
                f"get_best_result() gives trial {theirs.ours.id}, not {results.best.id}: as in "
                "Ray, it also counts trials that were cut short or failed.",
                file=sys.stderr,
            )


def _saving(function: Any, config: CheckpointConfig | None, scheduling: FIFOScheduler) -> Any:
    """A class is told when to save. A function decides for itself."""
    config = config or CheckpointConfig()
    if not isinstance(function, Stepper):
        refuse(
            "CheckpointConfig",
            "give tune.report a checkpoint when you want one",
            checkpoint_frequency=config.checkpoint_frequency,
            checkpoint_at_end=config.checkpoint_at_end,
        )
        return function
    can_save = function.kind.save_checkpoint is not Trainable.save_checkpoint
    return replace(
        function,
        saves_every=tuple(filter(None, [config.checkpoint_frequency, scheduling.pauses_every])),
        saves_at_end=can_save and config.checkpoint_at_end is not False,
    )


def _objective(tuning: TuneConfig, search: Search, scheduling: FIFOScheduler) -> tuple[Any, Any]:
    """Ray lets the sweep, the searcher and the scheduler each name one."""
    agreed = []
    for field in ("metric", "mode"):
        given = [value for part in (tuning, search, scheduling) if (value := getattr(part, field))]
        if any(value != given[0] for value in given):
            raise ValueError(f"the sweep, searcher and scheduler must share one {field}: {given}")
        agreed.append(given[0] if given else None)
    metric, mode = agreed
    if mode is None and (scheduling.scheduler or not isinstance(search.search, str)):
        raise ValueError('a searcher or scheduler needs a metric and a mode, "min" or "max"')
    return metric or (DEFAULT_METRIC if mode else None), mode


def _checkpoints_to_keep(config: CheckpointConfig | None, metric: Any, mode: Any) -> int:
    if config is None or config.num_to_keep is None:
        return _UNLIMITED
    score = (config.checkpoint_score_attribute, config.checkpoint_score_order)
    # Only the best by the objective is kept for certain, so any other ranking keeps them all.
    return config.num_to_keep if score[0] is None or score == (metric, mode) else _UNLIMITED


def _pool(trainable: Wrapped, limits: list[int | None]) -> dict[str, Any]:
    """In Ray, CPUs, GPUs and each limit on concurrency all cap the pool."""
    cpus = trainable.resources.get("cpu", 0 if trainable.resources.get("gpu") else 1) or None
    gpus = runtime.overrides.get("gpus_per_trial", trainable.resources.get("gpu", 0))
    declared_cpus, declared_gpus = runtime.cluster.get("cpus"), runtime.cluster.get("gpus")

    def room(gpus: float) -> int:
        return len(plan_pool(options.resources(None, gpus, None, cpus), math.inf, os.environ).slots)

    caps: list[float] = [limit for limit in limits if limit]
    if gpus:
        caps += [room(gpus), (declared_gpus or math.inf) / gpus]
    if cpus or not gpus:
        caps.append(declared_cpus / (cpus or 1) if declared_cpus else room(0))
    workers = max(math.floor(min(caps) + 1e-9), 1)
    return {"max_workers": workers, "gpus_per_trial": gpus, "cpus_per_trial": cpus}
