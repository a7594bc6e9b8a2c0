"""Turns a Ray experiment into one call of `procpool_tune.run`."""

import itertools
import math
import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import procpool_tune as pt

from ...gpus.planning import plan_pool
from ...model import layout, options
from . import runtime, spaces
from .callbacks import TrialFiles, adapted
from .configs import CheckpointConfig, FailureConfig, RunConfig, TuneConfig
from .in_trial import DEFAULT_METRIC, InTrial, Trainable
from .refusals import refuse
from .results import ExperimentAnalysis
from .schedulers import FIFOScheduler
from .searchers import BasicVariantGenerator, Search
from .stoppers import StopRule
from .trials import Naming, Trial

_UNLIMITED = 10**9


def run_experiment(
    trainable: Trainable, space: Any, tuning: TuneConfig, running: RunConfig, resume: bool = False
) -> ExperimentAnalysis:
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
    naming = Naming(
        name,
        trainable.__name__,
        tuning.trial_name_creator,
        tuning.trial_dirname_creator,
        objectives,
    )
    view = partial(Trial, naming)

    space = spaces.merged(scheduling.defaults, spaces.ours(space or {}))
    if search.space is not None:
        space = spaces.merged(space, spaces.ours(search.space))
    points = (
        spaces.by_value(search.points, space)
        if search.points and search.allows_indices
        else search.points
    )
    endless = tuning.num_samples == -1
    resume = resume or runtime.overrides.get("resume", False)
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
        "max_trials_per_worker": None if tuning.reuse_actors else 1,
        "checkpoints_per_trial": _checkpoints_to_keep(running.checkpoint_config, metric, mode),
        "path": _folder(running, name, resume),
        "resume": resume,
        "callbacks": [adapted(c, naming) for c in (TrialFiles(), *(running.callbacks or ()))],
        "progress": running.verbose not in (0, False),
        "tensorboard": True,
        **_pool(trainable, [tuning.max_concurrent_trials, search.max_concurrent]),
    }
    for callback in running.callbacks or ():
        callback.setup(stop=running.stop, num_samples=tuning.num_samples, total_num_samples=None)
    fn = InTrial(trainable.function, trainable.resources, naming)
    results = pt.run(fn, space, **(arguments | runtime.overrides))
    trials = list(map(view, results))
    if failures.fail_fast == "raise" and (errors := [t.error for t in trials if t.error]):
        raise errors[0]
    default = (
        (metric, mode) if isinstance(metric, str) else (None, mode if metric is None else None)
    )
    return ExperimentAnalysis(trials, str(results.path), *default)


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


def _folder(running: RunConfig, name: str, resume: bool) -> Path:
    root = Path(running.storage_path or running.local_dir or "~/ray_results").expanduser()
    # Ray adds to an experiment of the same name. A sweep is never written over.
    folders = (root / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    latest = next(folders)
    for following in folders:
        if not ((following if resume else latest) / layout.JOURNAL).exists():
            break
        latest = following
    return latest


def _pool(trainable: Trainable, limits: list[int | None]) -> dict[str, Any]:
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
