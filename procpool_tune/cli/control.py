"""The commands that change a live sweep: `add`, `kill`, `rerun`, `discard` and `set`.

Each writes a request into the sweep's folder, and prints the supervisor's answer. `discard` also
works on a sweep that is not running.
"""

import json
import re
from pathlib import Path

import click

from ..model.checks import duration
from ..model.errors import SweepError
from ..model.spelling import spelled
from ..store import control_files, discarding
from ..store.lock import is_live
from ..views.summary import resume_command
from ..views.text import escape_controls
from .inspect_sweep import current_state, folder_command
from .resume import resume


def _ask(folder: Path, request: dict[str, object], otherwise: str, **options: object) -> None:
    """Send a request. If the sweep is not running, advise `otherwise`, with those options."""
    if not is_live(folder):
        state = current_state(folder)
        named = [spelled(state.header, **{name: value}) for name, value in options.items()]
        otherwise = otherwise.format(*named)
        changes = request.get("set", request)
        if "resume" in options and isinstance(changes, dict):
            command = resume_command(state, folder, **changes)
            otherwise = f"run {command}" if command else otherwise
        raise SweepError(f"{folder} is not running; {otherwise}")
    click.echo(escape_controls(control_files.ask(folder, request)))


@folder_command
@click.argument("config", metavar="JSON")
def add(folder: Path, config: str) -> None:
    """Add a config of your own to a running sweep.

    DIR is the sweep's folder, and JSON is the config. It runs before the configs that the sweep
    would choose next. The sweep chooses any parameter that you leave out.

    \b
    Example:
      procpool-tune add sweeps/first '{"lr": 0.01}'
    """
    try:
        parsed = json.loads(config)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(
            f'{error}. Write it as \'{{"lr": 0.01, "bias": true}}\'', param_hint="JSON"
        ) from None
    how = "resume it first, or begin a sweep with {} and points_to_evaluate"
    _ask(folder, {"add": parsed}, how, learn_from=...)


@folder_command
@click.argument("trial", type=click.IntRange(min=0))
def kill(folder: Path, trial: int) -> None:
    """End one trial of a running sweep.

    DIR is the sweep's folder, and TRIAL is the trial's id. The trial keeps the metrics that it has
    reported. It counts as stopped early, and is not retried.

    \b
    Example:
      procpool-tune kill sweeps/first 3
    """
    _ask(folder, {"kill": trial}, "no trial is running, so resume it first")


@folder_command
@click.argument("trials", metavar="TRIAL...", nargs=-1, required=True)
def rerun(folder: Path, trials: tuple[str, ...]) -> None:
    """Run finished trials again, in a running sweep.

    DIR is the sweep's folder. Each TRIAL is a trial's id, or a status such as failed or timed_out.

    If the sweep has ended, use `procpool-tune resume DIR --rerun TRIAL`. In Python, pass
    `resume=True` and `rerun` to `run`.

    \b
    Examples:
      procpool-tune rerun sweeps/first 3 17
      procpool-tune rerun sweeps/first failed
    """
    which = _ids_and_words(trials)
    _ask(folder, {"rerun": which}, "run it again with {} and {}", resume=True, rerun=which)


@folder_command
@click.argument("trials", metavar="TRIAL...", nargs=-1, required=True)
def discard(folder: Path, trials: tuple[str, ...]) -> None:
    """Leave out finished trials whose results are wrong.

    DIR is the sweep's folder, and each TRIAL is a trial's id. A discarded trial cannot be the best,
    and the search does not learn from it.

    The sweep may be running or have ended. The trial's record is kept, and running it again with
    `rerun` makes it count again.

    \b
    Example:
      procpool-tune discard sweeps/first 3 17
    """
    which = _ids_and_words(trials)
    if not (ids := [entry for entry in which if isinstance(entry, int)]) or ids != which:
        raise click.BadParameter("give the trials' ids, such as 3 17", param_hint="TRIAL")
    click.echo(escape_controls(discarding.discard(folder, ids)))


def _ids_and_words(trials: tuple[str, ...]) -> list[int | str]:
    words = [word for given in trials for word in given.split(",") if word]
    return [int(word) if re.fullmatch("[0-9]{1,18}", word) else word for word in words]


@folder_command
@click.option("--max-workers", type=click.IntRange(min=1), help="How many trials to run at once.")
@click.option("--gpus", help="Which GPUs to use from now on, such as 0,2.")
@click.option(
    "--num-samples",
    type=click.IntRange(min=1),
    help="How many configs to sample in all, counting those that have run.",
)
@click.option(
    "--time-budget",
    type=duration,
    metavar="TIME",
    help="How long the sweep may run, such as 3600, 90m or 8h. It counts from when the sweep was "
    "last started or resumed.",
)
def set(folder: Path, **options: object) -> None:
    """Change a running sweep's workers, GPUs or length.

    DIR is the sweep's folder. Give at least one option. The others keep their values. If you ask
    for fewer workers or GPUs, running trials finish first.

    A change made with `set` survives a resume. A newer choice replaces it: the same option given to
    `procpool-tune resume`, or an edit of that argument in your script.

    \b
    Examples:
      procpool-tune set sweeps/first --max-workers 2
      procpool-tune set sweeps/first --num-samples 200 --time-budget 12h
    """
    changes = {name: value for name, value in options.items() if value is not None}
    if not changes:
        raise click.UsageError("give one of --max-workers, --gpus, --num-samples, --time-budget")
    _ask(folder, {"set": changes}, "run it again with {} and the new values", resume=True)


COMMANDS = [add, kill, rerun, discard, set, resume]
