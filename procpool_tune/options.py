"""The one description of `run`'s options: each one's check, its flag, and its key in a sweep file.

Each field of `RunOptions` is an argument of `run`, after its check. The flags of `procpool-tune
run` and the keys of a sweep file are derived from these fields, so the three cannot drift apart.

To add an option:

1. Add it to the signature of `run` in api.py, which holds its default.
2. Add a field below, with its check and its flag. Refuse in `_check_together` whatever other option
   it cannot work with.
3. Read it where it takes effect. The supervisor has the whole `RunOptions`. The core has only
   `Policy`, and a keeper only `Limits`: to reach them, add a field of the same name to that class
   in model/options.py, and it is filled from here.
"""

# `_option` returns a dataclass field, and not a default that instances would share.
# ruff: noqa: RUF009

import dataclasses
import inspect
import itertools
import math
import os
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

from .backends.ray.options import RayBackend, backend_for
from .model import checks
from .model.confirmation import Confirm
from .model.errors import FOR_AN_OPTUNA_OBJECTIVE
from .model.metrics import STEP
from .model.objective import MeanOfLast, checked_constraints
from .model.options import (
    Limits,
    Policy,
    Resources,
    Reuse,
    StartMode,
    WarmStart,
    resources,
)
from .model.records import RankBy
from .model.spelling import spelled, uses_flags
from .model.state import checked_rerun
from .results import Hints, Results
from .schedulers.base import Scheduler
from .schedulers.pbt import PBT
from .schedulers.registry import rules_for, scheduler_for
from .script_state.capture.bytecode import is_optuna_objective, leading_imports
from .search.base import Searcher
from .search.hyperopt_spaces import translate
from .search.plan import Plan
from .search.proposer import Where
from .search.registry import searcher_for
from .space.describe import bound_arguments, is_drawn_by_us
from .space.space import Space
from .system.modules import is_installed, is_standard
from .views.callbacks import Callback

if TYPE_CHECKING:
    from .programs.command import Command
    from .programs.validate import Program

Check = Callable[[str, Any], object]
"""Takes an option's name and the user's value. Returns the checked value, or raises."""


class Flag(NamedTuple):
    """How an option is typed on the command line."""

    parse: Callable[[str], object] | tuple[str, ...]
    """Converts the text, or lists the choices. `bool` makes a pair of `--x` and `--no-x`."""
    help: str | None = None
    metavar: str | None = None
    multiple: bool = False


class Option(NamedTuple):
    """The description of one argument of `run`."""

    check: Check | None
    """None if the check needs other arguments too, and so is done in `checked_options`."""
    flag: Flag | None = None
    needs_python: bool = False
    """Whether a sweep file cannot express it, and refuses its key."""


def _option(check: Check | None, flag: Flag | None = None, *, needs_python: bool = False) -> Any:
    return dataclasses.field(metadata={"option": Option(check, flag, needs_python)})


def _or_none(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def _unnamed(check: Callable[[object], object]) -> Check:
    """Adapt a check that serves one option alone, and so knows its name."""
    return lambda _, value: check(value)


def _at_least(least: int) -> Check:
    return partial(checks.whole, least=least)


def _time_flag(help: str) -> Flag:
    return Flag(checks.duration, help, "TIME")


def _parse_gpu_share(text: str) -> float | str:
    return text if text == "auto" else float(text)


def _parse_status_or_id(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _function(name: str, fn: object) -> object:
    if not callable(fn):
        raise TypeError(f"fn must be a function of a config, not {fn!r:.100}")
    if inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError("fn is async; pass lambda config: asyncio.run(fn(config))")
    if is_optuna_objective(fn):
        raise TypeError(f"fn takes an Optuna trial, and not a config. {FOR_AN_OPTUNA_OBJECTIVE}")
    for argument, value in bound_arguments(fn):
        # A dict of distributions is allowed, since it may be the space of a sweep that `fn` runs.
        if any(map(is_drawn_by_us, value[:1_000] if type(value) in (list, tuple) else [value])):
            raise TypeError(
                f"fn's argument {argument} would not be drawn; move it to the space, since only "
                "distributions there are sampled"
            )
    try:
        inspect.signature(fn, follow_wrapped=False).bind(None)
    except TypeError as error:
        raise TypeError(
            f"fn must take one argument, the config ({error}); give others with with_parameters"
        ) from None
    except ValueError:
        # Some built-ins have no signature to check.
        pass
    return fn


def _trials_per_worker(name: str, value: object) -> float:
    return math.inf if value == math.inf else checks.whole(name, value, 1)


def _rank_by(name: str, value: object) -> object:
    if isinstance(value, MeanOfLast):
        return {"mean_of_last": value.n}
    if value not in ("last", "best"):
        mean = "{mean_of_last: n}" if uses_flags() else "a MeanOfLast(n)"
        raise ValueError(f'rank_by must be "last" or "best", or {mean}, not {value!r}')
    return value


def _step_by(name: str, value: object) -> object:
    if not (isinstance(value, str) and value):
        raise TypeError(f'step_by must name a reported number, such as "epoch", not {value!r:.100}')
    return value


def _where(name: str, value: object) -> object:
    if not callable(value):
        raise TypeError(f"where must be a function of the config, not {value!r:.100}")
    return value


def _confirm(name: str, value: object) -> Confirm:
    if not isinstance(value, Confirm):
        raise TypeError(
            f"confirm must be a Confirm, such as Confirm(top=3, seeds=5), not {value!r}"
        )
    return value


class EarlierSweep(NamedTuple):
    """One entry of `learn_from`."""

    path: Path
    is_hints: bool


def _earlier_sweeps(name: str, value: object) -> list[EarlierSweep]:
    sweeps = []
    for entry in _as_list(value):
        if not isinstance(entry, str | os.PathLike | Results | Hints) or entry == "":
            raise TypeError(
                f"learn_from must be a list of sweeps' paths or Results, or Hints, not {entry!r}"
            )
        path = entry.path if isinstance(entry, Results | Hints) else Path(entry)
        sweeps.append(EarlierSweep(path.expanduser().absolute(), isinstance(entry, Hints)))
    return sweeps


def _callbacks(name: str, value: object) -> list[object]:
    for callback in (callbacks := _as_list(value)):
        if not isinstance(callback, Callback):
            raise TypeError(f"callbacks must be a list of Callback instances, and has {callback!r}")
    return callbacks


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RunOptions:
    """The arguments of `run`, checked. The docstring of `run` says what each means.

    A limit that was not given is infinity. `--help` lists the flags in this order.
    """

    fn: Callable[..., object] = _option(_function)
    space: Space = _option(lambda _, value: Space.of(translate(value)))
    path: Path | None = _option(
        _or_none(checks.folder),
        Flag(Path, "The folder to save the sweep in. Default: a new one under ./sweeps."),
    )
    resume: bool = _option(
        checks.boolean,
        Flag(bool, "Continue the sweep at --path, or start it if there is none. Default: off."),
    )
    num_samples: int | None = _option(
        None,
        Flag(
            int,
            "How many configs to sample. For a grid, how many times to run the whole grid. "
            "Default: a grid runs once, and other searches run until they are stopped. The file's "
            "run_cap limits both.",
        ),
    )
    time_budget: float = _option(
        checks.seconds,
        _time_flag(
            "Stop the whole sweep after this long, such as 3600, 90m or 8h. Default: no limit."
        ),
    )
    timeout: float = _option(
        checks.seconds, _time_flag("Kill a trial after this long. Default: no limit.")
    )
    stall_timeout: float = _option(
        checks.seconds,
        _time_flag("Kill a trial that reports no metric for this long. Default: no limit."),
    )
    memory_limit: float = _option(
        checks.size,
        Flag(
            str,
            "Kill a trial that uses more RAM than this, such as 8GB. Default: no limit.",
            "SIZE",
        ),
    )
    max_workers: int | None = _option(
        _or_none(_at_least(1)),
        Flag(
            int,
            "How many trials to run at once. Default: as many as the GPUs hold, or the CPUs if no "
            "GPU is used.",
        ),
    )
    gpus: tuple[str, ...] | None = _option(
        _or_none(checks.devices),
        Flag(str, "Which GPUs to use, such as 0,2. Default: all that are visible."),
    )
    gpus_per_trial: float | str | None = _option(
        _or_none(checks.gpu_share),
        Flag(
            _parse_gpu_share,
            "How many GPUs each trial gets. 0.5 puts two trials on each GPU, auto shares a GPU "
            "while that is faster, and 0 uses none. Default: 1 if there is a GPU.",
            "N",
        ),
    )
    cpus_per_trial: float | None = _option(
        _or_none(checks.cpu_share),
        Flag(
            float,
            "How many CPU threads each trial may use. Default: OMP_NUM_THREADS if it is set, or "
            "else an even share of the CPUs.",
        ),
    )
    metric: list[str] = _option(
        None,
        Flag(
            str,
            "The name of the metric to optimise. Repeat it for several. Default: the only metric "
            "that trials report.",
            multiple=True,
        ),
    )
    mode: list[str] = _option(
        None,
        Flag(
            ("min", "max"),
            "Whether a lower or a higher metric is better. Give it once, or once for each "
            "--metric. Default: min.",
            multiple=True,
        ),
    )
    search: Searcher | None = _option(
        None,
        Flag(
            str,
            "How to choose configs, such as auto or random. auto learns from earlier trials. "
            "Default: auto for `method: bayes`, and otherwise random.",
        ),
    )
    """None stands for random search."""
    points_to_evaluate: Sequence[object] | None = _option(None)
    scheduler: Scheduler | None = _option(
        _unnamed(scheduler_for),
        Flag(
            str, "How to stop poor trials early: auto, asha or median. Default: no early stopping."
        ),
    )
    stop: list[Scheduler] = _option(_unnamed(rules_for))
    step_by: str | None = _option(
        _or_none(_step_by),
        Flag(
            str,
            "The metric that says how far a trial has trained, such as epoch. Default: count the "
            "reports of the metric to optimise.",
            "NAME",
        ),
    )
    rank_by: RankBy = _option(
        _rank_by,
        Flag(
            ("last", "best"),
            "Rank trials by the last value that they reported, or by their best. Default: last. "
            "For a mean, write `rank_by: {mean_of_last: 5}` in the sweep file.",
        ),
    )
    constraints: list[str] = _option(
        _unnamed(checked_constraints),
        Flag(
            str,
            "A bound that the best trial must meet, such as 'latency <= 5'. May be repeated.",
            multiple=True,
        ),
    )
    where: Where | None = _option(_or_none(_where), needs_python=True)
    confirm: Confirm | None = _option(_or_none(_confirm))
    learn_from: list[EarlierSweep] = _option(
        _earlier_sweeps,
        Flag(
            str,
            "The folder of an earlier sweep to build on. Its trials that fit this sweep's space "
            "count as results. May be repeated.",
            "DIR",
            multiple=True,
        ),
    )
    rerun: list[int | str] = _option(
        _unnamed(checked_rerun),
        Flag(
            _parse_status_or_id,
            "When resuming, run these finished trials again. Give an id, or a status such as "
            "failed. May be repeated.",
            "TRIAL",
            multiple=True,
        ),
    )
    max_retries: int = _option(
        _at_least(0),
        Flag(
            int,
            "How many times to retry a trial that fails, crashes, times out or runs out of memory. "
            "Default: 0.",
        ),
    )
    seed: int | None = _option(
        _or_none(_at_least(0)),
        Flag(
            int,
            "The seed of the search, from which each trial's seed is also made. Default: a random "
            "one.",
        ),
    )
    startup_timeout: float = _option(
        checks.seconds,
        _time_flag(
            "How long a worker process may take to start, imports included. Default: 300 seconds."
        ),
    )
    max_trials_per_worker: float | None = _option(
        _or_none(_trials_per_worker),
        Flag(
            int,
            "How many trials a worker process runs before it is replaced. Default: each trial "
            "normally gets a new process.",
        ),
    )
    checkpoints_per_trial: int = _option(
        _at_least(1),
        Flag(
            int,
            "How many of its latest checkpoints each trial keeps, besides its best. Default: 1.",
        ),
    )
    checkpoint_budget: float = _option(
        checks.size,
        Flag(
            str,
            "How much disk all checkpoints may take, such as 50GB. The worst trials' checkpoints "
            "are deleted first. Default: no limit.",
            metavar="SIZE",
        ),
    )
    backend: RayBackend | None = _option(
        None,
        Flag(
            str,
            "Where trials run: local for this machine, or ray for a Ray cluster. Default: local.",
        ),
    )
    """None stands for the local backend."""
    warm_start: WarmStart = _option(
        None,
        Flag(
            bool,
            "Import Python libraries once, so that each trial starts sooner. Default: off for a "
            "sweep file's program, and on for a function.",
        ),
    )
    rerun_script: bool = _option(checks.boolean, needs_python=True)
    take_turns: bool = _option(
        checks.boolean,
        Flag(bool, "Take turns on the GPUs with other sweeps on this machine. Default: on."),
    )
    callbacks: list[Callback] = _option(_callbacks, needs_python=True)
    progress: bool = _option(
        checks.boolean, Flag(bool, "Show the sweep's progress while it runs. Default: on.")
    )
    tensorboard: bool = _option(
        checks.boolean,
        Flag(bool, "Write files for TensorBoard while the sweep runs. Default: off."),
    )

    # These two are not arguments. They are worked out once from several.
    plan: Plan
    program: "Program | None"
    """What is known of `fn` if it is a command."""

    @property
    def schedulers(self) -> list[Scheduler]:
        """The stop rules and the scheduler, in the order in which they judge a report."""
        return self.stop if self.scheduler is None else [*self.stop, self.scheduler]

    @cached_property
    def resources(self) -> Resources:
        asked = resources(self.max_workers, self.gpus_per_trial, self.gpus, self.cpus_per_trial)
        return asked._replace(take_turns=self.take_turns)

    @cached_property
    def policy(self) -> Policy:
        if self.max_trials_per_worker is None:
            # A program is a new process already, and its worker runs none of the user's code.
            reuse = Reuse.ALWAYS if self.program else Reuse.AUTOMATIC
        else:
            reuse = Reuse.NEVER if self.max_trials_per_worker == 1 else Reuse.ALWAYS
        return Policy(**self._values_for(Policy._fields))._replace(
            limits=Limits(**self._values_for(Limits._fields)),
            max_trials_per_worker=self.max_trials_per_worker or math.inf,
            reuse=reuse,
            confirm_top=self.confirm.top if self.confirm else 0,
            confirm_seeds=self.confirm.seeds if self.confirm else 0,
        )

    def _values_for(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if name in OPTIONS}


OPTIONS: dict[str, Option] = {
    field.name: field.metadata["option"]
    for field in dataclasses.fields(RunOptions)
    if field.metadata
}
POOL_OPTIONS = (
    *("path", "time_budget", "stall_timeout", "startup_timeout", "memory_limit", "max_workers"),
    *("gpus", "gpus_per_trial", "cpus_per_trial", "take_turns", "backend", "max_retries", "seed"),
    *("max_trials_per_worker", "warm_start", "checkpoints_per_trial", "checkpoint_budget"),
    *("progress", "tensorboard"),
)
"""The options that still apply when another tuner chooses the trials. `timeout` does too, but that
word may have another meaning there."""


def checked_options(**given: Any) -> RunOptions:
    """Check every argument of `run`. This starts no process and writes nothing."""
    values = dict(given)
    for name, option in OPTIONS.items():
        if option.check is not None:
            values[name] = option.check(name, given[name])

    if (count := given["num_samples"]) is not None:
        # With earlier sweeps to carry over, a sweep needs no new trial.
        values["num_samples"] = checks.whole("num_samples", count, 0 if values["learn_from"] else 1)
    elif given["time_budget"] is None:
        raise ValueError("num_samples=None runs until time_budget, so give a time_budget")
    values["metric"], values["mode"] = checks.objectives(given["metric"], given["mode"])
    is_independent = given["search"] == "independent"
    plan = Plan(values["space"], values["num_samples"], given["points_to_evaluate"], is_independent)
    values["search"] = searcher_for(given["search"], plan)
    program = None
    if is_command(fn := given["fn"]):
        from .programs.validate import checked_program

        is_warm = given["warm_start"] not in (None, False)
        program = checked_program(fn, values["space"], is_warm=is_warm)
    values["warm_start"] = _warm_start(given["warm_start"], fn, program)

    options = RunOptions(**values, plan=plan, program=program)
    _check_together(options)
    return dataclasses.replace(options, backend=backend_for(given["backend"], options.resources))


def is_command(fn: object) -> "TypeGuard[Command]":
    # If the module has not been imported, `fn` cannot be a command, and the import is saved.
    module = sys.modules.get(f"{__package__}.programs.command")
    return module is not None and isinstance(fn, module.Command)


def _check_together(options: RunOptions) -> None:
    """Refuse, by name, the options that cannot work with each other."""
    if options.resume and options.path is None:
        raise ValueError(f"{spelled(resume=True)} needs the path of the sweep to continue")
    if options.rerun and not options.resume:
        raise ValueError(
            f"rerun is for a sweep that has run, so it needs its path and {spelled(resume=True)}"
        )
    if options.program and options.rerun_script:
        raise ValueError("rerun_script has no use with a command, which runs its own script")
    has_pbt = any(isinstance(scheduler, PBT) for scheduler in options.schedulers)
    if options.where is not None and has_pbt:
        raise ValueError(
            "where cannot be used with PBT, which changes configs as trials run; keep them in "
            "bounds with PBT's explore argument"
        )
    if options.step_by not in (None, STEP):
        if not options.metric:
            raise ValueError(
                f"step_by needs {spelled(metric=...)}, to say which reported number to optimise"
            )
        if options.step_by in options.metric:
            raise ValueError("step_by names the objective; name a counter, such as the epoch")
    if isinstance(options.rank_by, dict) and len(options.mode) > 1:
        raise ValueError(
            f"rank_by=MeanOfLast needs one objective, and metric names {len(options.mode)}"
        )
    ranking = {'rank_by="best"': options.rank_by == "best", "confirm": options.confirm is not None}
    for name in (name for name, is_used in ranking.items() if is_used):
        if len(options.mode) > 1:
            raise ValueError(f"{name} needs one objective, and metric names {len(options.mode)}")
        if has_pbt:
            raise ValueError(f"{name} cannot go with PBT, whose trials change their configs")


def _warm_start(given: object, fn: Callable[..., object], program: "Program | None") -> WarmStart:
    if given is False or (given is None and program):
        return WarmStart(StartMode.COLD)
    mode = StartMode.FORKED_SCRIPT if program else StartMode.TEMPLATE
    found = program.libraries if program else leading_imports(fn)
    if given is None:
        # Stop at the first of the user's own modules. What it does as it is imported may be meant
        # for the trial, or for the imports after it.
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
