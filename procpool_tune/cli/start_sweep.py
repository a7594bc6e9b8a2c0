"""`procpool-tune run`.

`procpool-tune from-ray`.
"""

import inspect
import runpy
import shlex
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click

from ..model.errors import SweepError, SweepWarning
from ..model.options import duration
from ..model.status import SUCCEEDED
from ..views.text import escape_controls

_SECONDS = click.FloatRange(min=0, min_open=True)

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--timeout", type=_SECONDS, help="Kill a trial after this many seconds.")
@click.option("--stall-timeout", type=_SECONDS, help="Kill a trial that is silent for this long.")
@click.option("--memory-limit", metavar="SIZE", help="Kill a trial that uses more, such as 8GB.")
@click.option("--max-workers", type=click.IntRange(min=1), help="Run this many trials at once.")
@click.option("--gpus-per-trial", type=float, help="In place of what the script asks for.")
@click.option("--max-retries", type=click.IntRange(min=0), help="In place of max_failures.")
@click.option("--seed", type=click.IntRange(min=0), help="Fix the search and each trial's seed.")
@click.option("--path", type=click.Path(path_type=Path), help="The sweep's folder.")
@click.option("--resume", is_flag=True, help="Continue the sweep at --path, or of that name.")
@click.option("--warm-start", is_flag=True, help="Fork workers from one that has done the imports.")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as for python -m.")
@click.argument("script")
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
def from_ray(script: str, arguments: tuple[str, ...], is_module: bool, **options: Any) -> None:
    """Run a Ray Tune script unchanged, without Ray.

    Options go before SCRIPT. Everything after it is the script's own.
    """
    from ..integrations.ray_tune import runtime, stand_in

    runtime.overrides.update({k: v for k, v in options.items() if v is not None and v is not False})
    # Workers inherit this path, so `import ray` finds the stand-in there too.
    own = Path.cwd() if is_module else Path(script).resolve().parent
    sys.path[:1] = [str(Path(stand_in.__file__).parent), str(own)]
    sys.argv = [script, *arguments]
    if is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    elif Path(script).is_file():
        runpy.run_path(str(Path(script).absolute()), run_name="__main__")
    else:
        raise click.BadParameter(f"there is no file {script!r}; for a module, pass -m")


def _time(name: str, help: str) -> _Decorator:
    return click.option(name, type=duration, metavar="TIME", help=help)


def _switch(name: str, help: str | None = None) -> _Decorator:
    return click.option(f"--{name}/--no-{name}", default=None, help=help)


def _share(text: str) -> float | str:
    return text if text == "auto" else float(text)


def _status_or_id(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--dry-run",
    type=click.IntRange(min=1),
    metavar="N",
    help="Print N command lines, and run nothing.",
)
@click.option("--program", metavar="SCRIPT", help="For a file that names none.")
@click.option("--path", type=click.Path(path_type=Path), help="The sweep's folder.")
@_switch("resume", "Continue the sweep at --path.")
@click.option("--num-samples", type=int, help="Draws, or repeats of a grid.")
@_time("--time-budget", "For the whole sweep: 3600, 90m or 8h.")
@_time("--timeout", "Kill a trial after this long.")
@_time("--stall-timeout", "Kill a trial that gives no metric for this long.")
@click.option("--memory-limit", metavar="SIZE", help="Kill a trial that uses more, such as 8GB.")
@click.option("--max-workers", type=int, help="Run this many trials at once.")
@click.option("--gpus", help="Such as 0,2.")
@click.option("--gpus-per-trial", type=_share, metavar="N", help="A number, a fraction or auto.")
@click.option("--cpus-per-trial", type=float)
@click.option("--metric", multiple=True, help="What to optimise.")
@click.option("--mode", multiple=True, type=click.Choice(["min", "max"]))
@click.option("--search", help="Such as auto or random.")
@click.option("--scheduler", help="asha or median.")
@click.option("--rank-by", type=click.Choice(["last", "best"]))
@click.option("--constraints", multiple=True, help="Such as 'latency <= 5'.")
@click.option("--learn-from", multiple=True, metavar="DIR", help="An earlier sweep to build on.")
@click.option(
    "--rerun", multiple=True, type=_status_or_id, metavar="TRIAL", help="An id or a status."
)
@click.option("--max-retries", type=int)
@click.option("--seed", type=int)
@_time("--startup-timeout", "For a worker's start.")
@click.option("--max-trials-per-worker", type=int)
@click.option("--checkpoints-per-trial", type=int)
@click.option("--checkpoint-budget", metavar="SIZE")
@click.option("--backend", help="local or ray.")
@_switch("warm-start", "Import a Python script's libraries once.")
@_switch("take-turns")
@_switch("progress")
@_switch("tensorboard")
def run(file: Path, dry_run: int | None, program: str | None, **options: Any) -> None:
    """Run a sweep file, in the format of Weights & Biases. Options override its keys."""
    from .. import api
    from ..programs.sweep_file.to_options import load

    overrides = {name: value for name, value in options.items() if value not in (None, ())}
    if len(overrides.get("mode", ())) == 1:
        overrides["mode"] = overrides["mode"][0]
    try:
        sweep = load(file, overrides, program)
        for text in sweep.warnings:
            _warn(text)
        with sweep.locating_errors(), warnings.catch_warnings():
            warnings.simplefilter("always", SweepWarning)
            warnings.showwarning = lambda message, *_, **__: _warn(str(message))
            if dry_run:
                return _print_commands(inspect.signature(api.run).bind(**sweep.arguments), dry_run)
            results = api.run(**sweep.arguments)
    except KeyboardInterrupt:
        click.echo("From the command line, that is --path and --resume.", err=True)
        raise SystemExit(130) from None
    except BrokenPipeError:
        raise
    except (ValueError, TypeError, SweepError, ImportError, OSError) as error:
        raise click.ClickException(escape_controls(str(error), keep="\n")) from error
    if results and not any(trial.status in SUCCEEDED for trial in results):
        how = f"procpool-tune logs {shlex.quote(str(results.path))} 0"
        raise click.ClickException(escape_controls(f"no trial succeeded; see why with: {how}"))
    if results and "metric" in sweep.arguments and not any(t.best_metrics for t in results):
        raise click.ClickException(
            "no trial gave a value of the metric. Add a pattern for it under `metrics`, or call "
            "procpool_tune.report in the script: wandb.log does not reach the sweep"
        )


def _warn(text: str) -> None:
    click.echo("Warning: " + escape_controls(text, keep="\n"), err=True)


def _print_commands(bound: inspect.BoundArguments, count: int) -> None:
    """A searcher that learns has nothing to learn from, so these are random draws."""
    from ..options import checked_options
    from ..programs.command import Values, expand
    from ..search.proposer import Proposer

    bound.apply_defaults()
    request = checked_options(SimpleNamespace(**bound.arguments))
    proposer = Proposer(request.space, request.plan, None, request.seed or 0)
    for trial_id in range(int(min(count, request.plan.total))):
        if point := proposer.propose(trial_id):
            values = Values(request.space.config(point), lambda name: f"{{{name}}}")
            click.echo(escape_controls(shlex.join(expand(bound.arguments["fn"].words, values))))
