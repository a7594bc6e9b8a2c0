"""Defines `run`, which has its arguments checked and hands them to the supervisor."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal

from .backends.ray.options import RayBackend
from .model.confirmation import Confirm
from .model.objective import MeanOfLast
from .options import checked_options, is_command
from .results import Hints, Results
from .schedulers.base import Scheduler
from .script_state.capture import script
from .search.base import Searcher
from .supervisor.sweep import run_sweep
from .views.callbacks import Callback

Seconds = float | timedelta


def run(
    fn: Callable[..., Any],
    space: Any,
    *,
    num_samples: int | None = 1,
    metric: str | Sequence[str] | None = None,
    mode: str | Sequence[str] = "min",
    search: str | Searcher = "random",
    points_to_evaluate: Sequence[Mapping[Any, Any]] | None = None,
    scheduler: str | Scheduler | None = None,
    stop: Any = None,
    timeout: Seconds | None = None,
    stall_timeout: Seconds | None = None,
    startup_timeout: Seconds | None = 300,
    time_budget: Seconds | None = None,
    memory_limit: float | str | None = None,
    max_workers: int | None = None,
    gpus_per_trial: float | Literal["auto"] | None = None,
    gpus: Sequence[int | str] | None = None,
    cpus_per_trial: float | None = None,
    max_trials_per_worker: float | None = None,
    warm_start: bool | Sequence[str] | None = None,
    max_retries: int = 0,
    checkpoints_per_trial: int = 1,
    checkpoint_budget: float | str | None = None,
    seed: int | None = None,
    path: str | os.PathLike[str] | None = None,
    resume: bool = False,
    callbacks: Sequence[Callback] | None = None,
    progress: bool = True,
    tensorboard: bool = False,
    backend: str | RayBackend = "local",
    rerun_script: bool = False,
    take_turns: bool = True,
    rank_by: Literal["last", "best"] | MeanOfLast = "last",
    constraints: Sequence[str] | None = None,
    where: Callable[[Any], bool] | None = None,
    learn_from: Sequence[str | os.PathLike[str] | Results | Hints] | None = None,
    rerun: Sequence[int | str] | None = None,
    confirm: Confirm | None = None,
    step_by: str | None = None,
) -> Results:
    """Run `fn(config)` for configs from `space`, each in a worker process, and return the results.

    `fn` reports metrics with `report`, or returns or yields a number or a dict. `space` is nested
    dicts and lists of constants and of `uniform`, `choice` and their kin. One bad trial never
    raises. docs/api.md describes every argument, and what does raise.
    """
    script.refuse_accidental_rerun()
    options = checked_options(**locals())
    if is_command(fn) and options.backend is None:
        from .programs.validate import require_program

        require_program(fn)
    script.on_run_called(fn, options.space.objects, rerun_script=options.rerun_script)
    return run_sweep(options)
