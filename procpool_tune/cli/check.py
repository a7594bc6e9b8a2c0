"""The `check` command, which runs one trial of a sweep file and shows what the sweep understood.

It is a real sweep of one trial, in a temporary folder, so that the trial has the GPU, limits and
hooks that it would have at night. The hooks and the sources of metrics write what they see to a
trace file, which this reads afterwards.
"""

import contextlib
import difflib
import json
import os
import resource
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.first_trials import HOW_TO_GIVE_A_METRIC
from ..model import layout
from ..model.metrics import value_at
from ..model.spelling import on_command_line
from ..model.status import SUCCEEDED
from ..model.trial import Trial
from ..options import OPTIONS
from ..results import load
from ..views.text import duration_text, escape_controls, value_text
from ..worker.program_site.procpool_tune_hooks import TRACE_VARIABLE
from . import start_sweep

if TYPE_CHECKING:
    from ..programs.command import Command

_ONE_TRIALS_OPTIONS = (
    *("metric", "mode", "step_by", "timeout", "stall_timeout", "startup_timeout", "memory_limit"),
    *("gpus", "gpus_per_trial", "cpus_per_trial", "take_turns", "warm_start", "seed"),
)
"""The options that bear on a single trial. The rest are checked, and then left out."""
_MOST_NAMES = 50

_Notes = dict[str, dict[str, list[str]]]
"""The trace: for each kind of note, and each name, the distinct texts in their order."""


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--program",
    metavar="SCRIPT",
    help="The script that each trial runs, in place of FILE's `program`.",
)
@click.option(
    "--steps",
    type=click.IntRange(min=1),
    help="Stop the trial after it has reported this many times. Default: run it to its end.",
)
@on_command_line()
def check(file: Path, program: str | None, steps: int | None, **options: Any) -> None:
    """Try one trial of a sweep file, and show what it did.

    Use this before a long sweep. It shows the trial's command line, whether the program read each
    parameter, and where each metric came from. No sweep is saved.

    Ctrl-C ends the trial early, and shows what has been seen so far. The exit code is 1 if the
    trial failed, or never reported the metric to optimise.

    An option overrides the file's key of the same meaning. TIME is a number of seconds, or a number
    with a unit, such as 90m or 8h.

    \b
    Example:
      procpool-tune check sweep.yaml --steps 2
    """
    from ..programs.sweep_file import to_options

    with start_sweep.reporting_errors(), tempfile.TemporaryDirectory() as scratch:
        sweep = to_options.load(file, start_sweep.overrides_of(options), program)
        for text in sweep.warnings:
            start_sweep.warn(text)
        given = sweep.arguments
        with sweep.locating_errors(), start_sweep.showing_warnings():
            trial, notes = _run_one_trial(
                Path(scratch),
                fn=given["fn"],
                space=to_options.as_choices(given["space"]),
                points_to_evaluate=list(start_sweep.first_configs(given, 1)),
                stop={"training_iteration": steps} if steps else None,
                **{name: given[name] for name in _ONE_TRIALS_OPTIONS if name in given},
            )
        named = given.get("metric") or []
        objectives = [named] if isinstance(named, str) else list(named)
        for line in _report(trial, notes, given["fn"], objectives, given.get("step_by")):
            click.echo(escape_controls(line))
        if problem := _problem(trial, notes, objectives):
            raise click.ClickException(escape_controls(problem))


check.params += [
    start_sweep.click_option(name, flag)
    for name in _ONE_TRIALS_OPTIONS
    if (flag := OPTIONS[name].flag)
]


def _run_one_trial(scratch: Path, **arguments: Any) -> tuple[Trial, _Notes]:
    from .. import api

    folder, trace = scratch / "sweep", scratch / "trace"
    trace.touch()
    os.environ[TRACE_VARIABLE] = str(trace)
    try:
        with _showing_output(folder / layout.log(0)), contextlib.suppress(KeyboardInterrupt):
            api.run(**arguments, path=folder, max_workers=1, progress=False)
    finally:
        del os.environ[TRACE_VARIABLE]
    if not ((folder / layout.JOURNAL).exists() and (results := load(folder))):
        raise KeyboardInterrupt
    notes: _Notes = {"command": {}, "metric": {}, "parameter": {}}
    for line in dict.fromkeys(trace.read_text().split("\n")[:-1]):
        kind, name, text = json.loads(line)
        notes[kind].setdefault(name, []).append(text)
    return results[0], notes


@contextlib.contextmanager
def _showing_output(log: Path) -> Iterator[None]:
    """Copy the trial's log to stderr as it grows, so that stdout has the findings alone."""
    has_ended, shown = threading.Event(), 0

    def copy() -> None:
        nonlocal shown
        with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
            file.seek(shown)
            shown += len(data := file.read())
            click.echo(data, nl=False, err=True)

    def follow() -> None:
        while not has_ended.wait(0.2):
            copy()

    (thread := threading.Thread(target=follow, daemon=True)).start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
        copy()


def _report(
    trial: Trial, notes: _Notes, command: "Command", objectives: list[str], step_by: str | None
) -> Iterator[str]:
    yield from ("", "Command", *(f"  {line}" for line in notes["command"].get("", ())))
    yield "Parameters"
    for name, value in trial.config.items():
        yield f"  {name} = {value_text(value)}: {_use_of(name, notes, command)}"
    if "seed" not in command.placeholders and "seed" not in trial.config:
        yield (
            "  The trial's seed is unused. `confirm` needs it, so to use that, give the program "
            "${seed}."
        )
    yield "Metrics"
    names = sorted(notes["metric"], key=lambda name: name not in objectives)
    for name in names[:_MOST_NAMES]:
        last = value_at(trial.metrics, name)
        value = " (not kept)" if last is None else f" = {value_text(last)}"
        role = ", the objective" * (name in objectives)
        yield f"  {name}{value}{role}: from {'; and '.join(notes['metric'][name][:3])}"
    if len(names) > _MOST_NAMES or not names:
        yield f"  and {len(names) - _MOST_NAMES:,} more" if names else "  none"
    yield "Steps"
    yield from _steps(trial, objectives, step_by)
    # The sweep's processes have all been waited for by now, so the kernel has their peak.
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    yield "Trial"
    yield f"  {trial.status} after {duration_text(trial.duration)}"
    yield f"  {megabytes:,.0f} MB of memory at most, in its largest process"
    if trial.peak_gpu_memory:
        yield f"  {trial.peak_gpu_memory / 1e6:,.0f} MB of GPU memory at most"


def _use_of(name: str, notes: _Notes, command: "Command") -> str:
    def is_about(other: str) -> bool:
        return f"{other}.".startswith(f"{name}.")

    uses = [
        text for other, texts in notes["parameter"].items() if is_about(other) for text in texts
    ]
    if uses:
        return ", and ".join(dict.fromkeys(uses))
    if any(is_about(field.name) for word in command.env.values() for field in word.fields):
        return "passed in the environment"
    if any(map(is_about, command.placeholders)) or command.has_macros:
        return "UNUSED, unless the program reads it from its command line in a way of its own"
    return "UNUSED: it is not on the command line, and was not read from wandb.config"


def _steps(trial: Trial, objectives: list[str], step_by: str | None) -> Iterator[str]:
    for name in filter(None, [*objectives, step_by]):
        values = [value for step in trial.history if (value := value_at(step, name)) is not None]
        texts = list(map(value_text, values))
        shown = [*texts[:3], "...", *texts[-2:]] if len(texts) > 6 else texts
        yield f"  {len(values):,} with {name}{': ' * bool(values)}{', '.join(shown)}"
    if not objectives:
        yield f"  {trial.step:,}. With no `metric`, loggers give only their last values."


def _problem(trial: Trial, notes: _Notes, objectives: list[str]) -> str | None:
    """Return why a sweep of such trials would be of no use, if there is a reason."""
    if trial.status not in SUCCEEDED and trial.error and trial.status != "interrupted":
        first_line = trial.error.partition("\n")[0]
        return f"the trial did not succeed: {first_line}"
    names = list(notes["metric"])
    for name in objectives:
        if value_at(trial.metrics, name) is None:
            near = difflib.get_close_matches(name, names, n=1, cutoff=0.5)
            seen = f"The names reported are: {', '.join(names[:_MOST_NAMES])}." * bool(names)
            advice = f"Did you mean {near[0]!r}?" if near else HOW_TO_GIVE_A_METRIC
            return " ".join(
                filter(None, [f"the objective {name!r} was never reported.", seen, advice])
            )
    return None if trial.metrics else f"no metric was reported. {HOW_TO_GIVE_A_METRIC}"
