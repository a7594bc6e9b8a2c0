"""The live display: a panel that is redrawn in place, in a terminal or in a notebook.

Users' text always goes in as rich's `Text`, so that it is never read as markup. This module imports
rich, and so is itself imported only when there is somewhere to draw: see progress.py.
"""

import io
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TextIO, TypeVar

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from ..model.status import FAILURES, SUCCEEDED
from .summary import STARTING, Summary, WorkerRow, best_text, fraction_text
from .text import config_text, duration_text, escape_controls, value_text

_MOST_WORKER_ROWS = 16
_NOTEBOOK_EVERY_SECONDS = 0.5

T = TypeVar("T")


def panel(summary: Summary) -> RenderableType:
    """Draw a summary. The panel grows with the number of workers, and never with that of trials."""
    clock = f"{fraction_text(summary)}  {duration_text(summary.seconds)}"
    if summary.seconds_left is not None:
        clock += f"  ETA {duration_text(summary.seconds_left)}"
    done, total = summary.finished, summary.total
    bar = ProgressBar(total, done)
    if total is None and summary.seconds_left is not None:
        bar = ProgressBar(summary.seconds + summary.seconds_left, summary.seconds)
    head = Table.grid("", Column(ratio=1), Column(no_wrap=True), padding=(0, 1), expand=True)
    head.add_row(Text(value_text(summary.name, 24), "bold"), bar, clock)
    counts = Text("  ").join(
        Text(f"{n:,} {status}", "red" if status in FAILURES else "green" * (status in SUCCEEDED))
        for status, n in summary.counts.items()
    )
    best, title = (
        (summary.best_running, "best so far") if summary.best_running else (summary.best, "best")
    )
    return Group(
        head,
        _one_line(counts or Text("no trials yet" if summary.waiting else STARTING)),
        _one_line(Text(f"{title}: {best_text(best) if best else 'none yet'}", "bold")),
        _one_line(Text(f"  {config_text(best.config) if best else ''}")),
        *([Text(summary.waiting, "yellow")] if summary.waiting else []),
        *([_worker_table(summary.workers)] if summary.workers else []),
    )


def print_panel(summary: Summary) -> None:
    Console().print(panel(summary))


def _one_line(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def _worker_table(rows: list[WorkerRow]) -> Table:
    """Make a row for each worker, leaving out the columns that are empty for all of them."""
    shown = rows[:_MOST_WORKER_ROWS]
    cells = list(map(_worker_cells, shown))
    names = [name for name in cells[0] if name == "trial" or any(row[name] for row in cells)]
    columns = [Column(name, justify="right", no_wrap=True) for name in names]
    config = Column("config", no_wrap=True, overflow="ellipsis", ratio=1)
    table = Table(*columns, config, box=None, header_style="dim", pad_edge=False, expand=True)
    for row, texts in zip(shown, cells, strict=True):
        doing = escape_controls(row.state) if row.trial is None else config_text(row.config)
        table.add_row(*(Text(texts[name] or "-") for name in names), Text(doing))
    if len(rows) > len(shown):
        table.add_row(f"+{len(rows) - len(shown)}")
    return table


def _worker_cells(row: WorkerRow) -> dict[str, str]:
    def cell(value: T | None, show: Callable[[T], str] = str) -> str:
        return "" if value is None else show(value)

    return {
        "GPU": value_text(",".join(row.gpus), 10),
        "trial": cell(row.trial),
        "step": cell(row.step),
        "time": cell(row.seconds, duration_text),
        "deadline in": cell(row.seconds_to_deadline, duration_text),
        "latest": cell(row.value, lambda value: value_text(value, 12)),
    }


class TerminalScreen:
    """A `Screen` that redraws the panel at the bottom of a terminal, and erases it on closing."""

    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream)
        # Warnings and prints go above the display. Output that is piped away stays piped.
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
        )

    def show(self, summary: Summary) -> None:
        if not self._live.is_started:
            self._live.start()
            # rich hides the cursor, and a SIGKILL would leave the user's shell without one.
            self._console.show_cursor()
        self._live.update(panel(summary), refresh=True)

    def say(self, text: str) -> None:
        self._console.print(Text(text), soft_wrap=True)

    def close(self) -> None:
        self._live.stop()


class NotebookScreen:
    """A `Screen` that updates one output of the calling cell, with messages above the panel."""

    def __init__(self, ipython: ModuleType) -> None:
        self._display = ipython.display.display({"text/plain": ""}, raw=True, display_id=True)
        self._messages: list[str] = []
        self._panel = ""
        self._next_draw = 0.0

    def show(self, summary: Summary) -> None:
        if summary.seconds >= self._next_draw:
            self._next_draw = summary.seconds + _NOTEBOOK_EVERY_SECONDS
            drawing = io.StringIO()
            console = Console(file=drawing, width=88, force_jupyter=False, color_system=None)
            console.print(panel(summary))
            self._panel = drawing.getvalue()
            self._update()

    def say(self, text: str) -> None:
        self._messages.append(text + "\n")
        self._update()

    def close(self) -> None:
        self._panel = ""

    def _update(self) -> None:
        self._display.update(
            {"text/plain": "\n".join([*self._messages, self._panel]).rstrip()}, raw=True
        )
