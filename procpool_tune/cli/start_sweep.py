"""The commands that start a sweep: `run` for a sweep file, and `from-ray` for a Ray Tune script."""

import inspect
import runpy
import shlex
import sys
import warnings
from pathlib import Path
from typing import Any

import click

from ..model.errors import SweepError, SweepWarning
from ..model.spelling import on_command_line
from ..model.status import SUCCEEDED
from ..options import OPTIONS, Flag, checked_options
from ..results import Hints
from ..views.text import escape_controls

_SECONDS = click.FloatRange(min=0, min_open=True)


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
    from ..integrations.ray_tune import import_shim, runtime

    runtime.overrides.update({k: v for k, v in options.items() if v is not None and v is not False})
    # Workers inherit this path, so `import ray` finds the shim there too.
    own = Path.cwd() if is_module else Path(script).resolve().parent
    sys.path[:1] = [str(Path(import_shim.__file__).parent), str(own)]
    sys.argv = [script, *arguments]
    if is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    elif Path(script).is_file():
        runpy.run_path(str(Path(script).absolute()), run_name="__main__")
    else:
        raise click.BadParameter(f"there is no file {script!r}; for a module, pass -m")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--dry-run",
    type=click.IntRange(min=1),
    metavar="N",
    help="Print N command lines, and run nothing.",
)
@click.option("--program", metavar="SCRIPT", help="For a file that names none.")
@click.option(
    "--hints", metavar="DIR", multiple=True, help="An earlier sweep that only guides the searcher."
)
@on_command_line()
def run(
    file: Path, dry_run: int | None, program: str | None, hints: tuple[str, ...], **options: Any
) -> None:
    """Run a sweep file, in the format of Weights & Biases. Options override its keys."""
    from .. import api
    from ..programs.sweep_file.to_options import load

    options["learn_from"] += tuple(map(Hints, filter(None, hints)))
    overrides = {name: value for name, value in options.items() if value not in (None, ())}
    # One --mode holds for every --metric.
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


def _click_option(name: str, flag: Flag) -> click.Option:
    word = name.replace("_", "-")
    if flag.parse is bool:
        # Its default is None, so that a flag that is not given leaves the file's key in force.
        return click.Option([f"--{word}/--no-{word}"], default=None, help=flag.help)
    kind: object = flag.parse
    if isinstance(flag.parse, tuple):
        kind = click.Choice(flag.parse)
    elif flag.parse is Path:
        kind = click.Path(path_type=Path)
    return click.Option(
        [f"--{word}"], type=kind, help=flag.help, metavar=flag.metavar, multiple=flag.multiple
    )


run.params += [_click_option(name, option.flag) for name, option in OPTIONS.items() if option.flag]


def _warn(text: str) -> None:
    click.echo("Warning: " + escape_controls(text, keep="\n"), err=True)


def _print_commands(bound: inspect.BoundArguments, count: int) -> None:
    """Print the first trials' command lines. With no results yet, they are random draws."""
    from ..programs.command import Values, expand
    from ..search.proposer import Proposer

    bound.apply_defaults()
    options = checked_options(**bound.arguments)
    proposer = Proposer(options.space, options.plan, None, options.seed or 0)
    for trial_id in range(int(min(count, options.plan.total))):
        if point := proposer.propose(trial_id):
            values = Values(options.space.config(point), lambda name: f"{{{name}}}")
            click.echo(escape_controls(shlex.join(expand(bound.arguments["fn"].words, values))))
