"""Turns a Ray experiment into one call of `procpool_tune.run`.

Ray spreads its options over `TuneConfig`, `RunConfig`, the searcher, the scheduler and the
trainable, and some can be given in several of these. `run_experiment` settles each one, and passes
it with Ray's default, which often differs from that of `run`. Options from the command line of
`procpool-tune from-ray` override the script's.
"""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import procpool_tune as pt

from ...gpus.planning import plan_pool
from ...model import options
from . import runtime, spaces, storage
from .callbacks import TrialFileWriter, adapt_callback
from .configs import CheckpointConfig, FailureConfig, RunConfig, TuneConfig
from .in_trial import DEFAULT_METRIC, TrialFunction
from .results import ExperimentAnalysis
from .schedulers import FIFOScheduler, PopulationBasedTraining
from .searchers import BasicVariantGenerator, OneOrMore, Search
from .stoppers import StopRule
from .trainables import ClassRunner, Trainable, WrappedTrainable
from .trials import Naming, Trial
from .unsupported import refuse

_UNLIMITED = 10**9
"""Stands for Ray's lack of a limit, in an argument of `run` that needs a number."""


def run_experiment(
    trainable: WrappedTrainable,
    param_space: object,
    tune_config: TuneConfig,
    run_config: RunConfig,
    **resume_options: object,
) -> ExperimentAnalysis:
    """Runs the sweep. `resume_options` may have the `resume`, `path` and `rerun` of `run`."""
    overrides: dict[str, Any] = runtime.overrides | resume_options
    searcher, scheduler = _searcher_and_scheduler(tune_config)
    metric, mode = _objective(tune_config, searcher, scheduler)
    failures = run_config.failure_config or FailureConfig()
    name = run_config.name or f"{trainable.__name__}_{time.strftime('%Y-%m-%d_%H-%M-%S')}"
    space = _whole_space(param_space, searcher, scheduler)
    points = searcher.points
    if points and searcher.allows_indices:
        points = spaces.points_by_value(points, space)
    function = _with_checkpointing(trainable.function, run_config.checkpoint_config, scheduler)

    resume = overrides.get("resume", False)
    folder = Path(overrides.get("path") or storage.folder_for(run_config, name, resume))
    folder = folder.expanduser()
    storage.prepare_folder(folder, (param_space, tune_config, run_config))
    naming = Naming(
        experiment=name,
        trainable=trainable.__name__,
        name_creator=tune_config.trial_name_creator,
        dirname_creator=tune_config.trial_dirname_creator,
        objectives=(metric,) if isinstance(metric, str) else tuple(metric or ()),
        prefix=storage.id_prefix(folder),
        keys=spaces.key_order(space),
        configs_change=isinstance(scheduler, PopulationBasedTraining),
    )

    as_ray_trial, is_endless = partial(Trial, naming), tune_config.num_samples == -1
    callbacks = run_config.callbacks or ()
    arguments: dict[str, Any] = {
        "num_samples": None if is_endless else tune_config.num_samples,
        "time_budget": tune_config.time_budget_s or (_UNLIMITED if is_endless else None),
        "metric": metric,
        "mode": mode or "max",
        "search": searcher.search,
        "points_to_evaluate": points,
        "seed": searcher.seed,
        "scheduler": scheduler.scheduler,
        "step_by": "training_iteration",
        "stop": StopRule(run_config.stop, bool(failures.fail_fast), as_ray_trial),
        "max_retries": _UNLIMITED if failures.max_failures == -1 else failures.max_failures,
        "max_trials_per_worker": math.inf if tune_config.reuse_actors else 1,
        "checkpoints_per_trial": _checkpoints_to_keep(run_config.checkpoint_config, metric, mode),
        "path": folder,
        "callbacks": [adapt_callback(c, naming) for c in (TrialFileWriter(), *callbacks)],
        "progress": run_config.verbose not in (0, False),
        "tensorboard": True,
        **_pool(trainable.resources, [tune_config.max_concurrent_trials, searcher.max_concurrent]),
        **overrides,
    }
    for callback in callbacks:
        callback.setup(
            stop=run_config.stop, num_samples=tune_config.num_samples, total_num_samples=None
        )
    scheduler.fit_to(arguments["max_workers"])
    fn = TrialFunction(function, trainable.resources, naming)
    results = pt.run(fn, spaces.in_ray_grid_order(space), **arguments)

    trials = list(map(as_ray_trial, results))
    if failures.fail_fast == "raise" and (errors := [t.error for t in trials if t.error]):
        raise errors[0]
    analysis = analysis_of(tune_config, results.path, trials)
    if arguments["progress"]:
        _say_if_the_best_differs(analysis, results)
    return analysis


def analysis_of(
    tune_config: TuneConfig, folder: Path, trials: list[Trial] | None = None
) -> ExperimentAnalysis:
    """Returns the analysis of these trials, or of those in the folder.

    Its default metric and mode are the sweep's, unless the sweep has several objectives.
    """
    metric, mode = _objective(tune_config, *_searcher_and_scheduler(tune_config))
    if not isinstance(metric, str | None):
        metric = mode = None
    return ExperimentAnalysis(folder, trials=trials, default_metric=metric, default_mode=mode)


def _searcher_and_scheduler(tune_config: TuneConfig) -> tuple[Search, FIFOScheduler]:
    searcher = tune_config.search_alg or BasicVariantGenerator()
    scheduler = tune_config.scheduler or FIFOScheduler()
    refuse(
        "TuneConfig",
        "use HyperOptSearch or OptunaSearch",
        search_alg=not isinstance(searcher, Search),
    )
    refuse(
        "TuneConfig",
        "use a built-in one, such as ASHAScheduler",
        scheduler=not isinstance(scheduler, FIFOScheduler),
    )
    return searcher, scheduler


def _objective(
    tune_config: TuneConfig, searcher: Search, scheduler: FIFOScheduler
) -> tuple[OneOrMore | None, Any]:
    """Returns the metric and the mode. They may be given in three places, which must agree."""
    agreed = []
    for field in ("metric", "mode"):
        parts = tune_config, searcher, scheduler
        given = [value for part in parts if (value := getattr(part, field))]
        if any(value != given[0] for value in given):
            raise ValueError(f"the sweep, searcher and scheduler must share one {field}: {given}")
        agreed.append(given[0] if given else None)
    metric, mode = agreed
    if mode is None and (scheduler.scheduler or not isinstance(searcher.search, str)):
        raise ValueError('a searcher or scheduler needs a metric and a mode, "min" or "max"')
    return metric or (DEFAULT_METRIC if mode else None), mode


def _whole_space(param_space: object, searcher: Search, scheduler: FIFOScheduler) -> object:
    """Joins the entries from PBT's mutations, `param_space` and the searcher. Later ones win."""
    space = spaces.merge(scheduler.defaults, spaces.translate_space(param_space or {}))
    if searcher.space is not None:
        space = spaces.merge(space, spaces.translate_space(searcher.space))
    return space


def _with_checkpointing(
    function: Callable[..., object], config: CheckpointConfig | None, scheduler: FIFOScheduler
) -> Callable[..., object]:
    """Tells the runner of a `Trainable` class when to save. A plain function decides for itself."""
    config = config or CheckpointConfig()
    if not isinstance(function, ClassRunner):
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
        saves_every=tuple(filter(None, [config.checkpoint_frequency, scheduler.pauses_every])),
        saves_at_end=can_save and config.checkpoint_at_end is not False,
    )


def _checkpoints_to_keep(
    config: CheckpointConfig | None, metric: OneOrMore | None, mode: OneOrMore | None
) -> int:
    if config is None or config.num_to_keep is None:
        return _UNLIMITED
    score = (config.checkpoint_score_attribute, config.checkpoint_score_order)
    # A sweep keeps the latest checkpoints and the best by its objective. The best by any other
    # score is safe only if all are kept.
    return config.num_to_keep if score[0] is None or score == (metric, mode) else _UNLIMITED


def _pool(resources: Mapping[str, float], limits: list[int | None]) -> dict[str, float | None]:
    """Returns the arguments of `run` that size the pool.

    As in Ray, the CPUs, the GPUs and each limit on concurrency all cap the number of workers.
    """
    cpus = resources.get("cpu", 0 if resources.get("gpu") else 1) or None
    gpus = runtime.overrides.get("gpus_per_trial", resources.get("gpu", 0))
    declared_cpus, declared_gpus = runtime.cluster.get("cpus"), runtime.cluster.get("gpus")

    def slots_on_this_machine(gpus: float) -> int:
        return len(plan_pool(options.resources(None, gpus, None, cpus), math.inf, os.environ).slots)

    caps: list[float] = [limit for limit in limits if limit]
    if gpus:
        caps += [slots_on_this_machine(gpus), (declared_gpus or math.inf) / gpus]
    if cpus or not gpus:
        caps.append(declared_cpus / (cpus or 1) if declared_cpus else slots_on_this_machine(0))
    workers = max(math.floor(min(caps) + 1e-9), 1)
    return {"max_workers": workers, "gpus_per_trial": gpus, "cpus_per_trial": cpus}


def _say_if_the_best_differs(analysis: ExperimentAnalysis, results: pt.Results) -> None:
    """The display has just named the best trial by our rule, and the script will use Ray's."""
    with contextlib.suppress(pt.SweepError, ValueError):
        if (ray_best := analysis.best_trial) and ray_best.ours.id != results.best.id:
            print(
                f"get_best_result() gives trial {ray_best.ours.id}, not {results.best.id}: as in "
                "Ray, it also counts trials that were cut short or failed.",
                file=sys.stderr,
            )
