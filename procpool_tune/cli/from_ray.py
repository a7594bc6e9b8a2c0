"""`procpool-tune from-ray`."""

import runpy
import sys
from pathlib import Path
from typing import Any

import click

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
