"""Turns a sweep file into `run`'s arguments.

A file may use W&B's keys, and any of `run`'s options under its own name. The values are checked by
`run` itself, so that a file and a script cannot differ in what they accept. `locating_errors` then
adds the file's line to the message.
"""

import contextlib
import difflib
import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...model import checks
from ...model.confirmation import Confirm
from ...model.objective import MeanOfLast
from ...options import OPTIONS
from ...results import Hints
from ...schedulers.auto import AutoScheduler
from ...schedulers.base import Scheduler
from ...schedulers.median import MedianStopping
from ...schedulers.stop_rules import Target
from ...schedulers.successive_halving import ASHA, HyperBand
from ...search.plan import Plan
from ...space.distributions import Distribution
from ...space.space import Space
from ..validate import placeholder_names
from .early_terminate import scheduler_of
from .parameters import space_of
from .to_command import command_of
from .yaml_reader import Entry, contents, read

_NEEDS_PYTHON = "it needs Python; call procpool_tune.run(procpool_tune.command(...), ...)"
REFUSED = {name: _NEEDS_PYTHON for name, option in OPTIONS.items() if option.needs_python}
RUN_KEYS = [name for name in OPTIONS if name not in (*REFUSED, "fn", "space")]
_WANDB_KEYS = ("program", "command", "method", "parameters", "run_cap", "early_terminate")
_IGNORED_KEYS = ("name", "description", "project", "entity", "controller", "apiVersion", "kind")
_COMMAND_KEYS = ("metrics", "env", "on_resume")
_SERVICE_KEYS = ("job", "launch", "launch_scheduler", "docker_image_uri", "image_uri")
"""These say how W&B's service starts a run, which here is always on this machine."""
_WANDB_SCHEDULER_KEYS = {"engine", "source", "optimizer", "search_space", "job", "num_workers"}
_WANDB_SCHEDULER_KEYS |= {"settings", "resource", "resource_args", "docker_image", "name"}
_IMPUTE_KEYS = ("impute", "impute_while_running", "imputewhilerunning")
_GOALS = ("minimize", "maximize")
_LARGEST_CAP = 10_000
_SAME_THING = {"run_cap": "num_samples", "early_terminate": "scheduler"}
_SCHEDULERS: dict[str, Callable[..., Scheduler]] = {
    "auto": AutoScheduler,
    "asha": ASHA,
    "median": MedianStopping,
    "hyperband": HyperBand,
}


class SweepFile(NamedTuple):
    """A sweep file that has been read, with the command line's flags applied."""

    arguments: dict[str, Any]
    """The arguments for `run`, `fn` and `space` among them."""
    warnings: list[str]
    root: Entry
    overridden: frozenset[str]
    """The options that flags gave, for which the file is not at fault."""

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Add the file's line to an error from `run`, which starts with an option's name."""
        try:
            yield
        except (TypeError, ValueError) as error:
            name = re.split(r"\W", str(error))[0]
            others = {"space": "parameters", "command": "program", "search": "method"}
            keys = [key for key in (name, others.get(name, "")) if key in self.root]
            if name in self.overridden or not keys:
                raise
            raise self.root[keys[0]].error(str(error).removeprefix(f"{name}: ")) from None


def load(
    path: Path, overrides: Mapping[str, Any], program: str | None = None, data: bytes | None = None
) -> SweepFile:
    """Read a sweep file. If its `data` is given, the file itself need not exist."""
    file = read(path, contents(path) if data is None else data, []).section()
    if program is not None:
        file.value["program"] = program
    return sweep_of(file, path.parent, overrides)


def sweep_of(file: Entry, folder: Path, overrides: Mapping[str, Any]) -> SweepFile:
    """Convert a file that is in `folder`. If `overrides` has an `fn`, it needs no program."""
    for key in filter(file.__contains__, REFUSED):
        raise file[key].error(REFUSED[key])
    _drop_service_keys(file)
    known = (*_WANDB_KEYS, *_COMMAND_KEYS, *RUN_KEYS, *_IGNORED_KEYS)
    # W&B runs a file that has keys of the user's own. One that looks misspelt is still an error.
    for key in list(file.value):
        if "parameters" in file and not difflib.get_close_matches(key.lower(), known):
            file[key].warn("unknown key; it is ignored, as W&B ignores it")
            del file.value[key]
    file.section(known)
    for theirs, ours in _SAME_THING.items():
        if theirs in file and ours in file:
            raise file[ours].error(f"`{theirs}` sets the same thing; keep one of them")
    if "parameters" not in file:
        raise file.error("it needs `parameters`")
    method = file["method"].one_of(("grid", "random", "bayes")) if "method" in file else "random"
    if (
        "search" in file
        and "method" in file
        and (method == "bayes") == (file.get("search") == "random")
    ):
        raise file["search"].error(f"it contradicts `method: {method}`; keep one of them")
    arguments = {key: _argument(key, file[key]) for key in RUN_KEYS if key in file}
    arguments["space"] = space_of(file["parameters"], is_grid=method == "grid")
    with file["parameters"].locating_errors():
        names = placeholder_names(Space.of(arguments["space"]))
    arguments["fn"] = overrides.get("fn") or command_of(file, folder, names)
    objective = _objective(file)
    written = {**arguments, **objective}.get("metric")
    written = [written] if isinstance(written, str) else written
    if written and list(overrides.get("metric", written)) != written:
        if "mode" not in overrides:
            raise ValueError(
                "--metric names a different metric from the file's, so give --mode too"
            )
    else:
        arguments |= objective
    if "early_terminate" in file:
        arguments["scheduler"] = scheduler_of(file["early_terminate"])
    if method == "bayes":
        arguments.setdefault("search", "auto")
    arguments |= overrides
    if "num_samples" not in arguments:
        arguments |= _length(file, arguments, is_grid=method == "grid")
    if arguments["num_samples"] is None and arguments.get("time_budget") is None:
        arguments["time_budget"] = math.inf
        file.warnings.append(
            "this sweep has no end: it runs until Ctrl-C or `procpool-tune stop`. To give it one, "
            "set run_cap, or pass --num-samples or --time-budget"
        )
    return SweepFile(arguments, file.warnings, file, frozenset(overrides))


def _drop_service_keys(file: Entry) -> None:
    """Remove, each with a warning, what is valid for W&B and means nothing without its service."""
    keys = list(filter(file.__contains__, _SERVICE_KEYS))
    # Our `scheduler` is a name or has a `type`. W&B's names code that chooses the configs.
    theirs = file.get("scheduler")
    if isinstance(theirs, dict) and "type" not in theirs and _WANDB_SCHEDULER_KEYS & theirs.keys():
        keys.append("scheduler")
    for key in keys:
        file[key].warn("it is for W&B's service, and is ignored")
        del file.value[key]
    if file.get("method") == "custom":
        file["method"].warn("W&B's custom schedulers cannot run here, so `bayes` is used")
        file.value["method"] = "bayes"


def _argument(key: str, entry: Entry) -> object:
    """Convert a key's value, for the options that take more than YAML can hold."""
    value = entry.value
    with entry.locating_errors():
        flag = OPTIONS[key].flag
        if flag and flag.parse is checks.duration and isinstance(value, str):
            return checks.duration(value)
        if key == "confirm":
            return Confirm(**entry.section(("top", "seeds")).value)
        if key == "rank_by" and isinstance(value, dict):
            return MeanOfLast(entry.section(("mean_of_last",)).get("mean_of_last"))
        if key == "learn_from":
            return list(map(_earlier_sweep, value if isinstance(value, list) else [value]))
        if key == "scheduler" and isinstance(value, dict):
            if "type" not in entry:
                raise ValueError(f"it needs a `type`: {', '.join(_SCHEDULERS)}")
            kind = _SCHEDULERS[entry["type"].one_of(_SCHEDULERS)]
            entry.section(["type", *inspect.signature(kind).parameters])
            return kind(**{name: given for name, given in value.items() if name != "type"})
    return [value] if key == "gpus" and type(value) is int else value


def _earlier_sweep(given: object) -> object:
    if not isinstance(given, dict):
        return given
    if list(given) != ["hints"]:
        raise ValueError("each entry must be a sweep's path, or {hints: PATH}")
    return Hints(given["hints"])


def _objective(file: Entry) -> dict[str, Any]:
    """Return the arguments that W&B's `metric`, or its list of `metrics`, stands for."""
    if isinstance(listed := file.get("metrics"), list):
        if "metric" in file:
            raise file["metrics"].error(
                "a list here names the metrics to optimise, and so does `metric`; keep one of them"
            )
        entries = [file["metrics"][index] for index in range(len(listed))]
    else:
        entries = [file["metric"]] if isinstance(file.get("metric"), dict) else []
    if not entries:
        return {}
    for metric in entries:
        if "name" not in metric.section(("name", "goal", "target", *_IMPUTE_KEYS)):
            raise metric.error("it needs a `name`")
        for key in filter(metric.__contains__, _IMPUTE_KEYS):
            metric[key].warn("it is ignored: the searcher is told that a failed trial has failed")
        if "target" in metric and len(entries) > 1:
            metric["target"].warn("it is ignored, since there are several objectives")
    names = [metric.get("name") for metric in entries]
    found: dict[str, Any] = {"metric": names if len(names) > 1 else names[0]}
    if any("goal" in metric for metric in entries):
        if "mode" in file:
            raise file["mode"].error("`metric.goal` sets the same thing; keep one of them")
        modes = [m["goal"].one_of(_GOALS)[:3] if "goal" in m else "min" for m in entries]
        found["mode"] = modes if len(modes) > 1 else modes[0]
    if "target" in (metric := entries[0]) and len(entries) == 1:
        with metric["target"].locating_errors():
            found["stop"] = [Target(metric.get("target")), file.get("stop")]
    return found


def _length(file: Entry, arguments: dict[str, Any], is_grid: bool) -> dict[str, object]:
    """Return the arguments that give the sweep W&B's length: `run_cap`, or the whole grid."""
    cap = None
    if "run_cap" in file:
        with file["run_cap"].locating_errors():
            cap = checks.whole("it", file.get("run_cap"), 1)
    if not is_grid:
        return {"num_samples": cap}
    with file["parameters"].locating_errors():
        plan = Plan(space := Space.of(arguments["space"]), 1)
    if cap is None or cap >= plan.cells:
        return {"num_samples": 1 + len(arguments.get("points_to_evaluate") or ())}
    if "points_to_evaluate" in arguments or cap > _LARGEST_CAP:
        raise file["run_cap"].error(
            f"to cut a grid short, it must be at most {_LARGEST_CAP:,}, with no points_to_evaluate"
        )
    file.warn(f"only the first {cap:,} of the grid's {plan.cells:,} configs are run")
    cells = [space.config(plan.settled(place)[1]) for place in range(cap)]
    return {
        "num_samples": cap,
        "points_to_evaluate": cells,
        "space": as_choices(arguments["space"]),
    }


def as_choices(entry: object) -> object:
    """Turn a grid into choices, so that only the configs that are listed get run."""
    if isinstance(entry, dict):
        return {name: as_choices(inner) for name, inner in entry.items()}
    if isinstance(entry, Distribution) and entry.kind == "grid_search":
        return Distribution("choice", list(map(as_choices, entry.arguments[0])), name=entry.name)
    return entry
