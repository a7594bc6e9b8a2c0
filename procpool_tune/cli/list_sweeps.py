"""The `ls` command, which finds the sweeps under a folder. `serve` lists them in the same way."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ..model import layout
from ..model.errors import SweepError
from ..store.status_cache import StatusCache
from ..views import summary as summaries
from ..views.table import strict_json
from ..views.text import escape_controls
from .inspect_sweep import print_table

_DEEPEST = 4
"""How many levels of folders `ls` searches."""
_NOT_ENTERED = {"node_modules", "site-packages", "__pycache__"}


@click.command()
@click.argument(
    "folder",
    metavar="[DIR]",
    default=".",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for another program to read.")
def ls(folder: Path, as_json: bool) -> None:
    """List the sweeps in a folder, with the newest last.

    It searches DIR and four levels of folders below it. By default, DIR is the current folder.

    \b
    Example:
      procpool-tune ls sweeps
    """
    rows = sorted(map(describe, find_sweeps(folder)), key=lambda row: row["started"])
    if as_json:
        return click.echo(json.dumps(strict_json(rows), indent=2))
    if not rows:
        raise click.ClickException(
            escape_controls(f"there is no sweep within {_DEEPEST} levels of {folder}")
        )
    print_table([["sweep", "started", "state", "trials", "best"], *map(cells_of, rows)])


def find_sweeps(folder: Path, depth: int = _DEEPEST) -> Iterator[Path]:
    if os.path.isfile(folder / layout.JOURNAL):
        yield folder
    elif depth:
        _, names, _ = next(os.walk(folder), ("", [], []))
        for name in sorted(set(names) - _NOT_ENTERED):
            if not name.startswith("."):
                yield from find_sweeps(folder / name, depth - 1)


def describe(folder: Path) -> dict[str, Any]:
    try:
        live = (cache := StatusCache(folder)).bring_up_to_date()
    except (SweepError, OSError) as error:
        return {"path": str(folder), "started": 0, "state": "unreadable", "problem": str(error)}
    summary = summaries.summarise(state := cache.state, cache.reader.time)
    best = summary.best or summary.best_running
    return {
        "path": str(folder),
        "started": state.header["time"],
        "state": "running" if live else state.closed["reason"] if state.closed else "dead",
        "counts": summary.counts,
        "best": best and best._asdict(),
    }


def cells_of(row: dict[str, Any]) -> list[str]:
    return [
        escape_controls(row["path"]),
        time.strftime("%Y-%m-%d %H:%M", time.localtime(row["started"])) if row["started"] else "",
        escape_controls(row["state"]),
        ", ".join(f"{count:,} {status}" for status, count in row.get("counts", {}).items()),
        summaries.best_text(summaries.Best(**row["best"])) if row.get("best") else "",
    ]
