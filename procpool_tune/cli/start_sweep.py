"""The commands that start a sweep: `run` for a sweep file, and the others for a tuner's script."""

import contextlib
import inspect
import runpy
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from ..core.first_trials import HOW_TO_GIVE_A_METRIC
from ..model.checks import duration
from ..model.errors import SweepError, SweepWarning
from ..model.records import Launch
from ..model.spelling import on_command_line
from ..model.status import SUCCEEDED, Status
from ..model.trial import sweep_of
from ..options import OPTIONS, POOL_OPTIONS, Flag, checked_options
from ..results import Hints, Results
from ..space.space import Config
from ..views.summary import resume_command
from ..views.text import escape_controls

_SECONDS = click.FloatRange(min=0, min_open=True)


class Launcher(click.Command):
    """A command whose flags and arguments are recorded in the sweeps that it starts."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        extra = super().parse_args(ctx, list(args))
        # The parser gives the values as they were typed, which JSON can hold.
        typed, _, _ = self.make_parser(ctx).parse_args(args)
        first, *_ = (typed.pop(str(p.name)) for p in self.params if isinstance(p, click.Argument))
        module = ["-m"] * typed.pop("is_module", False)
        arguments = [*module, first, *ctx.params.get("arguments", ())]
        ctx.meta["launch"] = Launch(name=str(self.name), flags=typed, arguments=arguments)
        return extra

    def invoke(self, ctx: click.Context) -> Any:
        from ..supervisor.provenance import launched_by

        with launched_by(ctx.meta["launch"]):
            return super().invoke(ctx)


def _script_command(function: Callable[..., None]) -> click.Command:
    # click's decorator keeps the first help text that it sees, so each command needs a new one.
    settings = {"allow_interspersed_args": False}
    return click.command(cls=Launcher, context_settings=settings)(function)


def _takes_script(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `-m`, SCRIPT and the script's arguments."""
    module = click.option(
        "-m",
        "is_module",
        is_flag=True,
        help="Treat SCRIPT as the name of a module, as `python -m` does.",
    )
    arguments = click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
    return module(click.argument("script")(arguments(command)))


@_script_command
@click.option(
    "--timeout", type=_SECONDS, help="Kill a trial after this many seconds. Default: no limit."
)
@click.option(
    "--stall-timeout",
    type=_SECONDS,
    help="Kill a trial that reports no metric for this many seconds. Default: no limit.",
)
@click.option(
    "--memory-limit",
    metavar="SIZE",
    help="Kill a trial that uses more RAM than this, such as 8GB. Default: no limit.",
)
@click.option(
    "--max-workers",
    type=click.IntRange(min=1),
    help="How many trials to run at once. Default: as many as the script's settings and this "
    "machine allow.",
)
@click.option(
    "--gpus-per-trial",
    type=float,
    help="How many GPUs each trial gets. A fraction shares a GPU. Default: what the script asks "
    "for.",
)
@click.option(
    "--max-retries",
    type=click.IntRange(min=0),
    help="How many times to retry a trial that fails. Default: the script's max_failures.",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    help="The seed of the search, from which each trial's seed is also made. Default: a random "
    "one.",
)
@click.option(
    "--path",
    type=click.Path(path_type=Path),
    help="The folder to save the sweep in. Default: chosen from the script's RunConfig.",
)
@click.option(
    "--resume",
    is_flag=True,
    help="Continue the sweep at --path, or the one that the script's RunConfig names.",
)
@click.option(
    "--warm-start",
    is_flag=True,
    help="Warn if libraries cannot be imported once for all trials. That is tried even without "
    "this option.",
)
@_takes_script
def from_ray(script: str, arguments: tuple[str, ...], is_module: bool, **options: Any) -> None:
    """Run a Ray Tune script unchanged, without Ray.

    The script's imports of Ray Tune are answered by procpool_tune, which runs the trials on this
    machine. An option overrides what the script asks for.

    Put this command's options before SCRIPT. Everything after SCRIPT is passed to the script.

    \b
    Example:
      procpool-tune from-ray --timeout 600 tune_model.py --epochs 10
    """
    from ..integrations.ray_tune import import_shim, runtime

    runtime.overrides.update({k: v for k, v in options.items() if v is not None and v is not False})
    # Workers inherit this path, so `import ray` finds the shim there too.
    _run_script(script, arguments, is_module, [str(Path(import_shim.__file__).parent)])


@_script_command
@_takes_script
@on_command_line()
def from_wandb(script: str, arguments: tuple[str, ...], is_module: bool, **options: Any) -> None:
    """Run a script that calls wandb.agent, without W&B's service.

    The script runs unchanged. Its calls of wandb.sweep and wandb.agent start a sweep on this
    machine. If you have a sweep file in YAML, use `procpool-tune run`.

    An option overrides the script's sweep configuration. TIME is a number of seconds, or a number
    with a unit, such as 90m or 8h.

    Put this command's options before SCRIPT. Everything after SCRIPT is passed to the script.

    \b
    Example:
      procpool-tune from-wandb --max-workers 4 --timeout 30m sweep.py
    """
    from ..integrations.wandb_agent import LocalAgent

    (agent := LocalAgent(overrides_of(options), reporting_errors)).install()
    with showing_warnings():
        _run_script(script, arguments, is_module, [])
    if not agent.results:
        raise click.ClickException(
            "the script never called wandb.agent; for a sweep file, use `procpool-tune run`"
        )
    for results in agent.results.values():
        _require_success(results, needs_metric=agent.names_a_metric)


@_script_command
@click.option(
    "--trial-timeout",
    type=duration,
    metavar="TIME",
    help="Kill a trial after this long. Default: no limit.",
)
@_takes_script
@on_command_line()
def from_optuna(script: str, arguments: tuple[str, ...], is_module: bool, **options: Any) -> None:
    """Run an Optuna script unchanged, with parallel trials.

    When the script calls study.optimize, each trial runs in a process of its own. The study still
    chooses the trials, prunes them and records their results.

    TIME is a number of seconds, or a number with a unit, such as 90m or 8h.

    Put this command's options before SCRIPT. Everything after SCRIPT is passed to the script.

    \b
    Example:
      procpool-tune from-optuna --max-workers 4 --trial-timeout 30m study.py
    """
    with reporting_errors():
        from ..integrations.optuna.redirect import redirect_optimize

        for name, value in overrides_of(options).items():
            if name in OPTIONS and (check := OPTIONS[name].check):
                check(name, value)
    calls = redirect_optimize(overrides_of(options))
    with showing_warnings():
        _run_script(script, arguments, is_module, [])
    if not calls:
        warn("the script never called study.optimize itself, so procpool_tune ran no trials")


def _run_script(script: str, arguments: tuple[str, ...], is_module: bool, path: list[str]) -> None:
    """Run a script here as `python` would, with more folders at the start of `sys.path`."""
    own = Path.cwd() if is_module else Path(script).resolve().parent
    sys.path[:1] = [*path, str(own)]
    sys.argv = [script, *arguments]
    if is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    elif Path(script).is_file():
        runpy.run_path(str(Path(script).absolute()), run_name="__main__")
    else:
        raise click.BadParameter(f"there is no file {script!r}; for a module, pass -m")


class _SweepFilePath(click.Path):
    """The path of a sweep file, which must exist unless `resume` has brought its text."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return Path(value) if ctx and ctx.obj else super().convert(value, param, ctx)


@click.command(cls=Launcher)
@click.argument("file", type=_SweepFilePath(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--dry-run",
    type=click.IntRange(min=1),
    metavar="N",
    help="Print N example command lines, and run nothing. A searcher may choose other values.",
)
@click.option(
    "--program",
    metavar="SCRIPT",
    help="The script that each trial runs, in place of FILE's `program`.",
)
@click.option(
    "--hints",
    metavar="DIR",
    multiple=True,
    help="The folder of an earlier sweep that guides the search. Its trials do not count as this "
    "sweep's results. May be repeated.",
)
@on_command_line()
def run(
    file: Path, dry_run: int | None, program: str | None, hints: tuple[str, ...], **options: Any
) -> None:
    """Run the sweep that a YAML file describes.

    FILE is a sweep file in the format of Weights & Biases. It names your program, the parameters to
    try and the metric to optimise. Each trial runs the program once, with one choice of the
    parameters.

    An option overrides the file's key of the same meaning. The defaults below apply when neither is
    given. TIME is a number of seconds, or a number with a unit, such as 90m or 8h.

    Before a long sweep, try one trial with `procpool-tune check FILE`.

    \b
    Examples:
      procpool-tune run sweep.yaml --num-samples 50 --timeout 30m --path sweeps/first
      procpool-tune run sweep.yaml --dry-run 3
    """
    from .. import api
    from ..programs.sweep_file.to_options import load
    from ..programs.sweep_file.yaml_reader import contents

    context = click.get_current_context()
    stored: str | None = context.obj
    options["learn_from"] += tuple(map(Hints, filter(None, hints)))
    with reporting_errors():
        data = contents(file) if stored is None else stored.encode(errors="surrogateescape")
        context.meta["launch"]["sweep_file"] = data.decode(errors="surrogateescape")
        # The file's own `rerun` was carried out when the file was run.
        once: dict[str, Any] = {} if stored is None else {"rerun": []}
        sweep = load(file, once | overrides_of(options), program, data)
        for text in sweep.warnings:
            warn(text)
        with sweep.locating_errors(), showing_warnings():
            if dry_run:
                return _print_commands(sweep.arguments, dry_run)
            results = api.run(**sweep.arguments)
    _require_success(results, needs_metric="metric" in sweep.arguments)


def overrides_of(options: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `run` that the flags have set."""
    overrides = {name: value for name, value in options.items() if value not in (None, ())}
    # One --mode holds for every --metric.
    if len(overrides.get("mode", ())) == 1:
        overrides["mode"] = overrides["mode"][0]
    return overrides


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """End the command with a message, and no traceback, if the sweep is refused or interrupted."""
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except BrokenPipeError:
        raise
    except (ValueError, TypeError, SweepError, ImportError, OSError) as error:
        raise click.ClickException(escape_controls(str(error), keep="\n")) from error


@contextlib.contextmanager
def showing_warnings() -> Iterator[None]:
    """Show our warnings as plain lines. A script's own are shown as Python shows them."""
    as_python_does = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
        if issubclass(category, SweepWarning):
            return warn(str(message))
        as_python_does(message, category, *rest, **named)

    with warnings.catch_warnings():
        warnings.simplefilter("always", SweepWarning)
        warnings.showwarning = show
        yield


def _require_success(results: Results, needs_metric: bool) -> None:
    if results and not any(trial.status in SUCCEEDED for trial in results):
        if all(trial.status is Status.INTERRUPTED for trial in results):
            how = resume_command(sweep_of(results), results.path) or "--resume"
            raise click.ClickException(
                f"the sweep ended before any trial had finished; continue with {how}"
            )
        how = f"procpool-tune logs {shlex.quote(str(results.path))} 0"
        raise click.ClickException(escape_controls(f"no trial succeeded; see why with: {how}"))
    if results and needs_metric and not any(trial.best_metrics for trial in results):
        raise click.ClickException(f"no trial gave a value of the metric. {HOW_TO_GIVE_A_METRIC}")


def click_option(name: str, flag: Flag) -> click.Option:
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


FLAGS = {name: click_option(name, each.flag) for name, each in OPTIONS.items() if each.flag}
"""The flag for each of `run`'s options that has one."""
run.params += FLAGS.values()
from_wandb.params += FLAGS.values()
from_optuna.params += [FLAGS[name] for name in POOL_OPTIONS if name in FLAGS]


def warn(text: str) -> None:
    click.echo("Warning: " + escape_controls(text, keep="\n"), err=True)


def first_configs(arguments: dict[str, Any], count: int) -> Iterator[Config]:
    """Yield a sweep's first configs. With no results yet, they are random draws."""
    from .. import api
    from ..search.proposer import Proposer

    bound = inspect.signature(api.run).bind(**arguments)
    bound.apply_defaults()
    options = checked_options(**bound.arguments)
    proposer = Proposer(options.space, options.plan, None, options.seed or 0)
    for trial_id in range(int(min(count, options.plan.total))):
        if point := proposer.propose(trial_id):
            yield options.space.config(point)


def _print_commands(arguments: dict[str, Any], count: int) -> None:
    from ..model.command_line import Values, expand
    from ..programs.command import shell_line

    command = arguments["fn"]
    for config in first_configs(arguments, count):
        values = Values(config, lambda name: f"{{{name}}}")
        line = shell_line(expand(command.words, values), command.users_variables(values))
        click.echo(escape_controls(line))
