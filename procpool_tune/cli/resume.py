"""The `resume` command, which continues a sweep from the record of how it was last started.

No other command runs anything that a sweep's folder names. So this one runs only the user's own
sweeps, and shows the command first. It never runs a script, since only the script's own arguments
to `run` can say that it is to continue a sweep.
"""

import contextlib
import functools
import os
import shlex
from pathlib import Path

import click

from ..model import layout
from ..model.errors import SweepError
from ..model.records import Launch, Provenance
from ..model.spelling import launch_words, spelled
from ..model.state import SweepState
from ..store.lock import is_live
from ..views.provenance import program_text
from ..views.text import escape_controls
from . import start_sweep
from .inspect_sweep import current_state, folder_command

_NOT_REPEATED = ("rerun", "learn_from", "hints")
"""These flags did their work when they were given."""


@functools.partial(folder_command, kind=start_sweep.Launcher)
def resume(folder: Path, **options: object) -> None:
    """Continue a sweep that was stopped or killed.

    If `procpool-tune run` started the sweep in the folder DIR, this continues it with the sweep
    file and the options that it last had. Finished trials are kept. An option that you give here
    replaces the earlier value, even one from `procpool-tune set`. The defaults below apply only to
    options that were never set.

    The sweep uses its stored copy of the file. If you have edited the file since, a warning gives
    the command that uses your edits.

    If a Python script started the sweep, this runs nothing, and prints how to continue it.

    \b
    Examples:
      procpool-tune resume sweeps/first
      procpool-tune resume sweeps/first --num-samples 100
      procpool-tune resume sweeps/first --rerun failed
    """
    for path in filter(Path.exists, (folder, folder / layout.JOURNAL)):
        if path.stat().st_uid != os.geteuid():
            raise SweepError(f"{path} belongs to another user, whose commands are never run here")
    state = current_state(folder)
    if is_live(folder):
        raise SweepError(f"{folder} is running; watch it with `status`, or end it with `stop`")
    if not state.provenance:
        how = spelled(state.header, path=str(folder), resume=True)
        raise SweepError(f"no command is recorded for this sweep; start it as before, with {how}")
    run, flags = state.provenance[-1], click.get_current_context().meta["launch"]["flags"]
    launch = run.get("launch")
    if flags and not (launch and "sweep_file" in launch):
        raise click.UsageError(
            "a script began this sweep, so options cannot be given here; change them where the "
            "script is started or calls run"
        )
    if launch and "tuner" not in state.header:
        kept = {name: v for name, v in launch["flags"].items() if name not in _NOT_REPEATED}
        launch = {**launch, "flags": kept | flags | {"path": str(folder), "resume": True}}
        run = {**run, "command": launch_words(launch)}
    if launch and "sweep_file" in launch:
        return _run_again(run, launch, list(flags))
    click.echo(escape_controls(_advice(state, run, folder)), err=True)
    if run["command"]:
        click.echo(_command_line(run))


def _run_again(run: Provenance, launch: Launch, typed: list[str]) -> None:
    if not os.path.isdir(run["directory"]):
        raise SweepError(
            f"the sweep ran in {run['directory']}, which is gone; go to the folder where its code "
            "is now, and run: " + shlex.join(launch_words(launch))
        )
    click.echo(f"Resuming, with the stored sweep file:\n  {_command_line(run)}", err=True)
    click.echo(f"Each trial runs:\n  {program_text(run['program'])}", err=True)
    file = Path(run["directory"], launch["arguments"][0])
    if _differs(file, launch["sweep_file"]):
        start_sweep.warn(
            f"{file} differs from the stored copy, which is the one in use. To use the edited "
            f"file, stop the sweep and run:\n  {_command_line(run)}"
        )
    with contextlib.chdir(run["directory"]):
        arguments, command = launch_words(launch)[2:], start_sweep.run
        with command.make_context("resume", arguments, obj=launch["sweep_file"]) as context:
            context.meta["launch"]["given_to_resume"] = typed
            command.invoke(context)


def _differs(file: Path, stored: str) -> bool:
    """Return whether a sweep file is still there, and has other contents than the stored ones."""
    data = stored.encode(errors="surrogateescape")
    with contextlib.suppress(OSError):
        return file.is_file() and (file.stat().st_size != len(data) or file.read_bytes() != data)
    return False


def _advice(state: SweepState, run: Provenance, folder: Path) -> str:
    arguments = f"path={str(folder)!r}, resume=True"
    if tuner := state.header.get("tuner"):
        return f"{tuner} chose these trials, and goes on from its own storage. Start it again."
    if not run["command"]:
        return f"A notebook or a prompt began this sweep. Call `run` there again, with {arguments}."
    if "launch" in run:
        return "A script began this sweep, so nothing is run here. To continue it, run:"
    return f"A script began this sweep, so nothing is run here. Give `run` {arguments}, and run:"


def _command_line(run: Provenance) -> str:
    command = shlex.join(run["command"] or ())
    return escape_controls(f"cd {shlex.quote(run['directory'])} && {command}")


resume.params += [
    flag for name, flag in start_sweep.FLAGS.items() if name not in ("path", "resume")
]
