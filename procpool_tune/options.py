"""Checks `run`'s arguments, and makes a request of them."""

import inspect
import itertools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .backends.ray.options import backend_for
from .model import options
from .model.objective import checked_constraints
from .model.options import Confirm, StartMode, WarmStart
from .model.state import checked_rerun
from .results import Results
from .schedulers.pbt import PBT
from .schedulers.registry import rules_for, scheduler_for
from .script_state.capture.bytecode import leading_imports
from .search.hyperopt_spaces import translate
from .search.plan import Plan
from .search.registry import searcher_for
from .space.describe import bound_arguments, is_drawn_by_us
from .space.space import Space
from .supervisor.run_options import Program, RunOptions
from .system.modules import is_installed, is_standard
from .views.callbacks import Callback


def checked_options(given: SimpleNamespace) -> RunOptions:
    """`given` has each of them. Nothing is started or written."""
    fn, num_samples, confirm = given.fn, given.num_samples, given.confirm
    _check_function(fn)
    checked = Space.of(translate(given.space))
    sources = _sources(given.learn_from)
    if num_samples is not None:
        num_samples = options.whole("num_samples", num_samples, 0 if sources else 1)
    elif given.time_budget is None:
        raise ValueError("num_samples=None runs until time_budget, so give a time_budget")
    if given.resume and given.path is None:
        raise ValueError("resume=True needs the path of the sweep to continue")
    if not isinstance(confirm, Confirm | None):
        raise TypeError(f"confirm must be such as Confirm(top=3, seeds=5), not {confirm!r}")
    most_trials, reuse = options.trials_per_worker(given.max_trials_per_worker, _is_command(fn))
    policy = options.Policy(
        limits=options.Limits(
            options.seconds("timeout", given.timeout),
            options.seconds("stall_timeout", given.stall_timeout),
            options.seconds("startup_timeout", given.startup_timeout),
            options.size("memory_limit", given.memory_limit),
        ),
        time_budget=options.seconds("time_budget", given.time_budget),
        max_retries=options.whole("max_retries", given.max_retries, 0),
        max_trials_per_worker=most_trials,
        reuse=reuse,
        checkpoints_per_trial=options.whole(
            "checkpoints_per_trial", given.checkpoints_per_trial, 1
        ),
        checkpoint_budget=options.size("checkpoint_budget", given.checkpoint_budget),
        confirm_top=confirm.top if confirm else 0,
        confirm_seeds=confirm.seeds if confirm else 0,
    )
    resources = options.resources(
        given.max_workers, given.gpus_per_trial, given.gpus, given.cpus_per_trial
    )
    resources = resources._replace(take_turns=_flag("take_turns", given.take_turns))
    plan = Plan(checked, num_samples, given.points_to_evaluate, given.search == "independent")
    metrics, modes = options.objectives(given.metric, given.mode)
    program = None
    if _is_command(fn):
        from .programs.validate import checked_program

        program = checked_program(fn, checked, is_warm=given.warm_start not in (None, False))
    request = RunOptions(
        fn=fn,
        program=program,
        space=checked,
        plan=plan,
        metrics=metrics,
        modes=modes,
        searcher=searcher_for(given.search, plan),
        schedulers=[*rules_for(given.stop), *filter(None, [scheduler_for(given.scheduler)])],
        policy=policy,
        resources=resources,
        warm_start=_warm_start(given.warm_start, fn, program),
        seed=None if given.seed is None else options.whole("seed", given.seed, 0),
        path=_folder(given.path),
        resume=_flag("resume", given.resume),
        callbacks=_callbacks(given.callbacks),
        results=Results,
        progress=_flag("progress", given.progress),
        tensorboard=_flag("tensorboard", given.tensorboard),
        backend=backend_for(given.backend, resources),
        rerun_script=_flag("rerun_script", given.rerun_script),
        rank_by=given.rank_by,
        constraints=checked_constraints(given.constraints),
        where=given.where,
        learn_from=sources,
        rerun=checked_rerun(given.rerun),
    )
    _check_together(request)
    return request


def _is_command(fn: Any) -> bool:
    # A sweep of a function is spared the import.
    module = sys.modules.get(f"{__package__}.programs.command")
    return module is not None and isinstance(fn, module.Command)


def _check_together(request: RunOptions) -> None:
    if request.rank_by not in ("last", "best"):
        raise ValueError(f'rank_by must be "last" or "best", not {request.rank_by!r}')
    if request.where is not None and not callable(request.where):
        raise TypeError(f"where must be a function of the config, not {request.where!r:.100}")
    if request.rerun and not request.resume:
        raise ValueError("rerun is for a sweep that has run, so it needs its path and resume=True")
    if request.program and request.rerun_script:
        raise ValueError("rerun_script has no use with a command, which runs its own script")
    has_pbt = any(isinstance(scheduler, PBT) for scheduler in request.schedulers)
    if request.where is not None and has_pbt:
        raise ValueError("where cannot hold PBT's changes; keep them in bounds with its explore")
    wanted = {'rank_by="best"': request.rank_by == "best", "confirm": request.policy.confirm_top}
    for name in filter(wanted.__getitem__, wanted):
        if len(request.modes) > 1:
            raise ValueError(f"{name} needs one objective, and metric names {len(request.modes)}")
        if has_pbt:
            raise ValueError(f"{name} cannot go with PBT, whose trials change their configs")


def _sources(given: Any) -> list[Path]:
    is_list = isinstance(given, list | tuple)
    entries = given if is_list else [] if given is None else [given]
    for entry in entries:
        if not isinstance(entry, str | os.PathLike | Results) or entry == "":
            raise TypeError(f"learn_from must be a list of sweeps' paths or Results, not {entry!r}")
    paths = (entry.path if isinstance(entry, Results) else Path(entry) for entry in entries)
    return [path.expanduser().absolute() for path in paths]


def _check_function(fn: Any) -> None:
    if not callable(fn):
        raise TypeError(f"fn must be a function of a config, not {fn!r:.100}")
    if inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError("fn is async; pass lambda config: asyncio.run(fn(config))")
    for name, value in bound_arguments(fn):
        # A dict of them may be the space of a sweep that `fn` runs.
        if any(map(is_drawn_by_us, value[:1_000] if type(value) in (list, tuple) else [value])):
            raise TypeError(f"fn's argument {name} would not be drawn; move it to the space")
    try:
        inspect.signature(fn, follow_wrapped=False).bind(None)
    except TypeError as error:
        raise TypeError(
            f"fn must take one argument, the config ({error}); give others with with_parameters"
        ) from None
    except ValueError:
        # Some built-ins have no signature to check.
        pass


def _warm_start(given: Any, fn: Callable[..., Any], program: Program | None) -> WarmStart:
    if given is False or (given is None and program):
        return WarmStart(StartMode.COLD)
    mode = StartMode.FORKED_SCRIPT if program else StartMode.TEMPLATE
    found = program.libraries if program else leading_imports(fn)
    if given is None:
        # What the user's own module does as it is imported may be meant for the trial, or for
        # the imports after it.
        libraries = itertools.takewhile(lambda m: is_standard(m) or is_installed(m), found)
        return WarmStart(mode, tuple(libraries))
    named = [] if given is True else given
    if not isinstance(named, list | tuple) or not all(type(name) is str for name in named):
        raise TypeError(f"warm_start must be True, False or a list of modules, not {given!r}")
    from importlib.util import find_spec

    for name in named:
        if not name.partition(".")[0] or find_spec(name.partition(".")[0]) is None:
            raise ValueError(f"warm_start names the module {name!r}, which is not installed")
    return WarmStart(mode, (*named, *found), is_requested=True)


def _callbacks(given: Any) -> list[Callback]:
    callbacks = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise TypeError(f"callbacks must be a list of Callback instances, and has {callback!r}")
    return callbacks


def _folder(path: Any) -> Path | None:
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a folder's path, not {path!r}")
    if not os.fspath(path) or "\0" in os.fspath(path) or "://" in os.fspath(path):
        raise ValueError(f"path must name a local folder, not {path!r}")
    return Path(path).expanduser().absolute()


def _flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)
