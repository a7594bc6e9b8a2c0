"""`procpool-tune logs`."""

import shutil
import sys
import time
from pathlib import Path

import click

from ..model import layout
from ..model.errors import SweepError
from ..model.status import FINISHED
from ..store.paths import is_direct
from ..store.reader import JournalReader
from ..views.terminal import Terminal
from ..views.text import inert
from .sweeps import folder_command

_CLEAR_LINE = "\r\x1b[K"


@folder_command
@click.argument("trial_id", metavar="TRIAL", type=click.IntRange(min=0))
@click.option("-f", "--follow", is_flag=True, help="Go on until the trial has ended.")
def logs(folder: Path, trial_id: int, follow: bool) -> None:
    """Show a trial's output as a terminal would leave it, and then its error."""
    reader, terminal, offset = JournalReader(folder), Terminal(), 0
    state = reader.state_for_reading()
    clear = _CLEAR_LINE if follow and sys.stdout.isatty() else ""
    while True:
        waits = reader.bring_up_to_date(state) and follow
        is_made = trial_id < len(state.trials)
        if not (is_made or (waits and (state.total is None or trial_id < state.total))):
            count = len(state.trials)
            raise SweepError(f"there is no trial {trial_id}: the sweep has {count}, from 0")
        offset += len(data := _read(folder, trial_id, offset))
        click.echo(clear + "".join(f"{line}\n" for line in terminal.feed(data)), nl=False)
        if not waits or (is_made and state.trials[trial_id].status in FINISHED):
            break
        if clear:
            latest = next(filter(None, terminal.unsettled), "")
            click.echo(latest[: shutil.get_terminal_size().columns - 1], nl=False)
        time.sleep(0.2)
    if rest := "\n".join(terminal.unsettled).rstrip("\n"):
        click.echo(rest)
    trial = state.trials[trial_id]
    if origin := trial.origin:
        click.echo(
            inert(f"It ran as trial {origin['trial']} of {origin['path']}, which has its output.")
        )
    if trial.error:
        click.echo(f"Trial {trial_id} {trial.status}: " + inert(trial.error, keep="\n\t"))


def _read(folder: Path, trial_id: int, offset: int) -> bytes:
    if not (is_direct(folder, path := layout.log(trial_id)) and (folder / path).is_file()):
        return b""
    with open(folder / path, "rb") as file:
        file.seek(offset)
        return file.read()
