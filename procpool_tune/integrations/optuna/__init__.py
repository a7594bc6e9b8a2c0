"""Runs an Optuna study in our pool: `optimize(study, objective)` in place of `study.optimize`.

The study stays in the caller, with its sampler, pruner, storage and callbacks, where study.py
serves it. In a worker, the objective gets the stand-in for a trial that proxies.py defines, which
sends each call to the real one as a query.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ... import api
from ...model import checks, layout
from ...model.errors import needs_extra
from ...model.spelling import on_behalf_of
from ...options import OPTIONS, POOL_OPTIONS
from ...results import Results

with needs_extra("procpool_tune.integrations.optuna", "optuna"):
    import optuna

from .proxies import Objective, study_sent_as_proxy
from .study import StudySearcher

__all__ = ["optimize"]

_PLACING_OPTIONS = {"max_workers", "gpus", "gpus_per_trial", "cpus_per_trial", "backend"}


def optimize(
    study: optuna.Study,
    objective: Callable[[optuna.Trial], Any],
    n_trials: int | None = None,
    timeout: float | None = None,
    n_jobs: int | None = None,
    catch: Iterable[type[Exception]] | type[Exception] = (),
    callbacks: Iterable[Callable[[optuna.Study, optuna.trial.FrozenTrial], None]] | None = None,
    gc_after_trial: bool = False,
    show_progress_bar: bool = False,
    *,
    trial_timeout: float | None = None,
    **options: Any,
) -> Results:
    """Do what `study.optimize(objective, ...)` does, but run the trials in worker processes.

    The study stays in your process, with its sampler, pruner, storage and callbacks. See
    docs/guides/from-optuna.md.

    Args:
        study: The Optuna study.
        objective: A function that takes an Optuna trial, and returns its value or values.
        n_trials: How many trials to run. By default there is no limit.
        timeout: The seconds after which the study starts no more trials, as in Optuna. Running
            trials still finish. By default there is no limit.
        n_jobs: How many trials run at once. -1 means one for each GPU, or one for each core if
            there is no GPU. The default is 1. It becomes -1 if you pass `gpus`, `gpus_per_trial`,
            `cpus_per_trial` or `backend`.
        catch: The exception classes that fail only the trial which raises them, as in Optuna. Any
            other exception also ends the study.
        callbacks: Functions of `(study, trial)` to call after each trial, as in Optuna.
        gc_after_trial: Accepted so that your call need not change. It has no effect.
        show_progress_bar: Accepted so that your call need not change. It has no effect.
        trial_timeout: The seconds after which one trial is killed. By default there is no limit.
        **options: Arguments of `run` that do not concern the search, such as `gpus_per_trial`,
            `memory_limit`, `max_retries` and `path`.

    Returns:
        The trials of this call, as `Results`. Each config holds the parameters that its trial drew.

    Raises:
        TypeError: `study` is not a study, or one of the options is not accepted.
        Exception: The objective raised this exception, and `catch` does not name it.

    Examples:
        ```python
        import optuna
        from procpool_tune.integrations.optuna import optimize

        def objective(trial):
            return (trial.suggest_float("x", -1, 1) - 0.3) ** 2

        study = optuna.create_study()
        optimize(study, objective, n_trials=8, n_jobs=2, trial_timeout=60)
        print(study.best_params)
        ```
    """
    if not isinstance(study, optuna.Study) or not callable(objective):
        raise TypeError(
            "optimize takes a study and then its objective, as in optimize(study, objective)"
        )
    for name in options.keys() - set(POOL_OPTIONS):
        why = "the study decides that" if name in OPTIONS else f"it takes {', '.join(POOL_OPTIONS)}"
        raise TypeError(f"optimize has no argument {name!r}; {why}")
    if n_jobs is None and _PLACING_OPTIONS.isdisjoint(options):
        n_jobs = 1
    if n_jobs not in (None, -1):
        options.setdefault("max_workers", checks.whole("n_jobs", n_jobs, 1))
    if n_trials is None:
        options.setdefault("time_budget", math.inf)
    else:
        n_trials = max(checks.whole("n_trials", n_trials, -(2**63)), 0)
    checks.seconds("trial_timeout", trial_timeout)
    if options.get("path") is not None:
        options["path"] = _unused(checks.folder("path", options["path"]))
    count = len(study.directions)
    names = study.metric_names or [f"values_{n}" if count > 1 else "value" for n in range(count)]
    caught = tuple(catch) if isinstance(catch, Iterable) else (catch,)
    with study_sent_as_proxy(study) as stop_sending, on_behalf_of("Optuna"):
        searcher = StudySearcher(study, n_trials, timeout, list(callbacks or ()), stop_sending)
        try:
            results = api.run(
                Objective(objective, names, caught),
                {},
                num_samples=None if n_trials is None else max(n_trials, 1),
                metric=names,
                mode=[direction.name[:3].lower() for direction in study.directions],
                search=searcher,
                timeout=trial_timeout,
                **options,
            )
        finally:
            searcher.close()
    if searcher.error is not None:
        raise searcher.error
    return results


def _unused(path: Path) -> Path:
    """Return the path, or one beside it. A study that is run again continues in a new sweep."""
    paths = (path.with_name(f"{path.name}-{n}") if n > 1 else path for n in itertools.count(1))
    return next(each for each in paths if not (each / layout.JOURNAL).exists())
