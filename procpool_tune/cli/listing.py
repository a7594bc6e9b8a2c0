"""`procpool-tune ls`."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ..model import layout
from ..model.errors import SweepError
from ..store.digest import Digest
from ..views import summary as summaries
from ..views.table import strict_json
from ..views.text import inert

_DEEPEST = 4
_NOT_ENTERED = {"node_modules", "site-packages", "__pycache__"}


@click.command()
@click.argument(
    "folder",
    metavar="[DIR]",
    default=".",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def ls(folder: Path, as_json: bool) -> None:
    """List the sweeps under a folder, the latest last."""
    rows = sorted(map(_row, _sweeps(folder, _DEEPEST)), key=lambda row: row["started"])
    if as_json:
        return click.echo(json.dumps(strict_json(rows), indent=2))
    if not rows:
        raise click.ClickException(inert(f"there is no sweep within {_DEEPEST} levels of {folder}"))
    table = [["sweep", "started", "state", "trials", "best"], *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def _sweeps(folder: Path, depth: int) -> Iterator[Path]:
    if os.path.isfile(folder / layout.JOURNAL):
        yield folder
    elif depth:
        _, names, _ = next(os.walk(folder), ("", [], []))
        for name in sorted(set(names) - _NOT_ENTERED):
            if not name.startswith("."):
                yield from _sweeps(folder / name, depth - 1)


def _row(folder: Path) -> dict[str, Any]:
    try:
        live = (digest := Digest(folder)).bring_up_to_date()
    except (SweepError, OSError) as error:
        return {"path": str(folder), "started": 0, "state": "unreadable", "problem": str(error)}
    summary = summaries.summarise(state := digest.state, digest.reader.time)
    best = summary.best or summary.leader
    return {
        "path": str(folder),
        "started": state.header["time"],
        "state": "running" if live else state.closed["reason"] if state.closed else "dead",
        "counts": summary.counts,
        "best": best and best._asdict(),
    }


def _cells(row: dict[str, Any]) -> list[str]:
    return [
        inert(row["path"]),
        time.strftime("%Y-%m-%d %H:%M", time.localtime(row["started"])) if row["started"] else "",
        inert(row["state"]),
        ", ".join(f"{count:,} {status}" for status, count in row.get("counts", {}).items()),
        summaries.best_text(summaries.Best(**row["best"])) if row.get("best") else "",
    ]
