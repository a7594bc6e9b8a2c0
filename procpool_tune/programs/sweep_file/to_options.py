"""Turns a sweep file into `run`'s arguments.

W&B's `early_terminate`.

Turns a sweep file's `program`, `command` and `metrics` into a command.
"""

import contextlib
import difflib
import inspect
import math
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...model import options
from ...model.options import Confirm
from ...model.trial import Trial
from ...schedulers.asha import ASHA
from ...schedulers.base import Decision, Scheduler, SweepView
from ...schedulers.hyperband import HyperBand
from ...schedulers.median import MedianStopping
from ...schedulers.rungs import Standings
from ...schedulers.stop_rules import Target
from ...search.plan import Plan
from ...space.distributions import Distribution
from ...space.space import Space
from ..command import Command, Expansion, Field, Patterns, Word, checked_patterns, split
from ..validate import placeholder_names
from .macros import ARGUMENT_MACROS, Macro, wandb_variables
from .parameters import space_of
from .yaml_reader import Entry, nearest, read

_USUAL = ["${env}", "${interpreter}", "${program}", "${args}"]
_MACROS = (*ARGUMENT_MACROS, "env", "interpreter", "program")
_BRACES = re.compile(r"(\$?)\{([^{}:]*)(?::([^{}]*))?\}")

_MOST_BANDS = 100

DURATIONS = ("timeout", "stall_timeout", "startup_timeout", "time_budget")
RUN_KEYS = (
    *DURATIONS,
    *("num_samples", "metric", "mode", "search", "points_to_evaluate", "scheduler", "stop"),
    *("memory_limit", "max_workers", "gpus_per_trial", "gpus", "cpus_per_trial", "take_turns"),
    *("max_trials_per_worker", "warm_start", "max_retries", "checkpoints_per_trial"),
    *("checkpoint_budget", "seed", "path", "resume", "progress", "tensorboard", "backend"),
    *("rank_by", "constraints", "learn_from", "rerun", "confirm"),
)
_NEEDS_PYTHON = "it needs Python; call procpool_tune.run(procpool_tune.command(...), ...)"
_NEEDS_WANDB = "it needs W&B's service; remove it"
REFUSED = {
    **dict.fromkeys(("where", "callbacks", "rerun_script"), _NEEDS_PYTHON),
    **dict.fromkeys(("job", "launch", "launch_scheduler"), _NEEDS_WANDB),
}
_WANDB_KEYS = ("program", "command", "method", "parameters", "run_cap", "early_terminate")
_REMARKS = ("name", "description", "project", "entity", "controller", "apiVersion", "kind")
_LARGEST_CAP = 10_000
_SAME_THING = {"run_cap": "num_samples", "early_terminate": "scheduler"}
_SCHEDULERS: dict[str, Any] = {"asha": ASHA, "median": MedianStopping, "hyperband": HyperBand}


def command_of(file: Entry, folder: Path, names: list[str]) -> Command:
    if "program" not in file and "command" not in file:
        raise file.error(
            "it names no program; add `program: train.py` or `command`, or pass --program"
        )
    source = file["command"] if "command" in file else file["program"]
    with source.blamed():
        given = file.get("command", _USUAL)
        given = split(given) if isinstance(given, str) else given
    if not isinstance(given, list) or not given:
        raise source.error("expected a list of arguments, each on a line that starts with `- `")
    if any(isinstance(item, dict | list | None) for item in given):
        raise source.error(
            "each entry must be one argument; quote one that has `: ` or starts with a brace"
        )
    texts = list(map(str, given))
    if texts[0] == "${env}" and not re.match(r"-|\w+=", "".join(texts[1:2])) and len(texts) > 1:
        # It would only look the program up, and hide it from our checks.
        del texts[0]
    texts[0] = os.path.expanduser(texts[0])
    words = [_word(text, source, file, folder, names) for text in texts]
    if all(isinstance(word, Word) and word.text is not None for word in words):
        source.warn("it has no ${args}, so the program gets parameters only from wandb.config")
    name = None if file.get("name") is None else str(file.get("name"))
    return Command(words, _patterns(file), name=name, variables=wandb_variables)


def _patterns(file: Entry) -> Patterns:
    patterns: Patterns = {}
    for name, given in file["metrics"].section().value.items() if "metrics" in file else ():
        try:
            patterns |= checked_patterns({name: given})
        except (TypeError, ValueError) as error:
            raise file["metrics"][name].error(str(error).removeprefix("metrics: ")) from None
    return patterns


def _word(
    text: str, source: Entry, file: Entry, folder: Path, names: list[str]
) -> Word | Expansion:
    """Braces that name nothing of ours are the program's own, as Hydra's and Lightning's are."""
    whole = re.fullmatch(r"\$\{(\w+)\}", text)
    if whole and whole[1] in ARGUMENT_MACROS:
        return Macro(whole[1])
    if whole and whole[1] not in (*_MACROS, *names):
        raise source.error(f"{text} is unknown; {nearest(whole[1], [*_MACROS, *names])}")
    parts: list[str | Field] = []
    done = 0
    for match in _BRACES.finditer(text):
        is_macro, name, form = match.groups("")
        parts.append(text[done : match.start()])
        done = match.end()
        if is_macro and name in (*_MACROS, "envvar"):
            parts.append(_macro(name, form, source, file, folder))
        elif name in names:
            parts.append(Field(name, form))
        else:
            parts.append(match[0])
            if near := difflib.get_close_matches(name, names, n=1, cutoff=0.8):
                source.warn(f"{match[0]} is passed on as text; did you mean {{{near[0]}}}?")
    return Word(tuple(filter(None, [*parts, text[done:]])))


def _macro(name: str, variable: str, source: Entry, file: Entry, folder: Path) -> str:
    if name in ARGUMENT_MACROS:
        raise source.error(f"${{{name}}} must be an entry of its own in the list")
    if name == "envvar":
        if variable not in os.environ:
            raise source.error(f"the variable {variable} is not set; export it")
        return os.environ[variable]
    if name == "program":
        if not isinstance(program := file.get("program"), str):
            raise source.error("`program` must be a script's path, such as train.py")
        program = os.path.expanduser(program)
        is_beside_the_file = not os.path.exists(program) and os.path.exists(folder / program)
        return str(folder / program) if is_beside_the_file else program
    return "/usr/bin/env" if name == "env" else sys.executable


class WandbHyperband(Scheduler):
    """ASHA with given rungs, which count the objective's values, and not every report."""

    def __init__(self, bands: set[int], eta: float) -> None:
        self._bands = bands
        self._eta = eta

    def setup(self, sweep: SweepView) -> None:
        self._standings = Standings(sweep)
        self._steps = defaultdict[int, list[int]](list)

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        steps = self._steps[trial.id]
        while steps and steps[-1] >= trial.step:
            steps.pop()
        if losses := self._standings.losses(trial, loss):
            steps.append(trial.step)
            if len(steps) in self._bands:
                peers = self._standings.at(len(steps), trial)
                lags = peers.lags(trial.id, losses, 1 / self._eta)
                peers.enter(trial.id, losses)
                return Decision.STOP if lags else Decision.CONTINUE
        return Decision.CONTINUE

    def on_end(self, trial: Trial, loss: float | None) -> Decision:
        self._steps.pop(trial.id, None)
        return Decision.CONTINUE


def bands_of(entry: Entry) -> WandbHyperband:
    entry.section(("type", "min_iter", "max_iter", "s", "eta", "strict"))
    if "type" in entry:
        entry["type"].one_of(("hyperband",))
    if entry.get("strict"):
        raise entry["strict"].error("it is not supported; remove it, to compare with all trials")
    with entry.blamed():
        if not 1 < (eta := options.number("eta", entry.get("eta", 3))) <= 1_000:
            raise ValueError(f"eta must be above 1 and at most 1000, not {eta:g}")
        given = {
            k: options.whole(k, entry.get(k), 1)
            for k in ("min_iter", "max_iter", "s")
            if k in entry
        }
    if given.keys() >= {"max_iter", "s"}:
        bands = [given["max_iter"] / eta ** (n + 1) for n in range(min(given["s"], _MOST_BANDS))]
        if "min_iter" in given:
            entry["min_iter"].warn("it has no effect beside `max_iter` and `s`, as in W&B")
    elif "min_iter" in given:
        bands = [given["min_iter"] * eta**power for power in range(_MOST_BANDS)]
        bands = [band for band in bands if band <= given.get("max_iter", band)]
        if "s" in given:
            entry["s"].warn("it has no effect without `max_iter`, as in W&B")
    else:
        raise entry.error("give either `min_iter`, or `max_iter` and `s`")
    if not (whole := {int(band + 1e-9) for band in bands} - {0}):
        raise entry.error("it leaves no step to compare trials at; raise `max_iter`")
    return WandbHyperband(whole, eta)


class SweepFile(NamedTuple):
    arguments: dict[str, Any]
    """For `run`, with `fn` and `space`."""
    warnings: list[str]
    root: Entry
    overridden: frozenset[str]

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """`run` starts its complaint with an argument's name."""
        try:
            yield
        except (TypeError, ValueError) as error:
            name = re.split(r"\W", str(error))[0]
            others = {"space": "parameters", "command": "program", "search": "method"}
            keys = [key for key in (name, others.get(name, "")) if key in self.root]
            if name in self.overridden or not keys:
                raise
            raise self.root[keys[0]].error(str(error).removeprefix(f"{name}: ")) from None


def load(path: Path, overrides: Mapping[str, Any], program: str | None = None) -> SweepFile:
    warnings: list[str] = []
    file = read(path, warnings).section()
    if program is not None:
        file.value["program"] = program
    for key in filter(file.__contains__, REFUSED):
        raise file[key].error(REFUSED[key])
    file.section((*_WANDB_KEYS, "metrics", *RUN_KEYS, *_REMARKS))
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
    with file["parameters"].blamed():
        names = placeholder_names(Space.of(arguments["space"]))
    arguments["fn"], objective = command_of(file, path.parent, names), _objective(file)
    written = {**arguments, **objective}.get("metric")
    if written and list(overrides.get("metric", [written])) != [written]:
        if "mode" not in overrides:
            raise ValueError("--metric names another objective than the file does, so give --mode")
    else:
        arguments |= objective
    if "early_terminate" in file:
        arguments["scheduler"] = bands_of(file["early_terminate"])
    if method == "bayes":
        arguments.setdefault("search", "auto")
    arguments |= overrides
    if "num_samples" not in arguments:
        arguments |= _length(file, arguments, is_grid=method == "grid")
    if arguments["num_samples"] is None and arguments.get("time_budget") is None:
        arguments["time_budget"] = math.inf
        warnings.append(
            "this sweep has no end: it runs until Ctrl-C or `procpool-tune stop`. To give it one, "
            "set run_cap, or pass --num-samples or --time-budget"
        )
    return SweepFile(arguments, warnings, file, frozenset(overrides))


def _argument(key: str, entry: Entry) -> Any:
    value = entry.value
    with entry.blamed():
        if key in DURATIONS and isinstance(value, str):
            return options.duration(value)
        if key == "confirm":
            return Confirm(**entry.section(("top", "seeds")).value)
        if key == "scheduler" and isinstance(value, dict):
            if "type" not in entry:
                raise ValueError(f"it needs a `type`: {', '.join(_SCHEDULERS)}")
            kind = _SCHEDULERS[entry["type"].one_of(_SCHEDULERS)]
            entry.section(["type", *inspect.signature(kind).parameters])
            return kind(**{name: given for name, given in value.items() if name != "type"})
    return [value] if key == "gpus" and type(value) is int else value


def _objective(file: Entry) -> dict[str, Any]:
    if not isinstance(file.get("metric"), dict):
        return {}
    metric = file["metric"]
    for key in filter(metric.__contains__, ("impute", "imputewhilerunning")):
        raise metric[key].error("it is not supported; remove it, and see `rank_by`")
    if "name" not in metric.section(("name", "goal", "target")):
        raise metric.error("it needs a `name`")
    found: dict[str, Any] = {"metric": metric.get("name")}
    if "goal" in metric:
        if "mode" in file:
            raise file["mode"].error("`metric.goal` sets the same thing; keep one of them")
        found["mode"] = metric["goal"].one_of(("minimize", "maximize"))[:3]
    if "target" in metric:
        with metric["target"].blamed():
            found["stop"] = [Target(metric.get("target")), file.get("stop")]
    return found


def _length(file: Entry, arguments: dict[str, Any], is_grid: bool) -> dict[str, Any]:
    cap = None
    if "run_cap" in file:
        with file["run_cap"].blamed():
            cap = options.whole("it", file.get("run_cap"), 1)
    if not is_grid:
        return {"num_samples": cap}
    with file["parameters"].blamed():
        plan = Plan(space := Space.of(arguments["space"]), 1)
    if cap is None or cap >= plan.cells:
        return {"num_samples": 1 + len(arguments.get("points_to_evaluate") or ())}
    if "points_to_evaluate" in arguments or cap > _LARGEST_CAP:
        raise file["run_cap"].error(
            f"to cut a grid short, it must be at most {_LARGEST_CAP:,}, with no points_to_evaluate"
        )
    file["run_cap"].warn(f"only the first {cap:,} of the grid's {plan.cells:,} configs are run")
    cells = [space.config(plan.settled(place)[1]) for place in range(cap)]
    return {
        "num_samples": cap,
        "points_to_evaluate": cells,
        "space": _as_choices(arguments["space"]),
    }


def _as_choices(entry: Any) -> Any:
    if isinstance(entry, dict):
        return {name: _as_choices(inner) for name, inner in entry.items()}
    return Distribution("choice", *entry.arguments) if isinstance(entry, Distribution) else entry
