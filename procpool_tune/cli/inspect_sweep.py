"""The commands that read a sweep's folder, such as `status`, `best` and `logs`, and also `stop`.

They read the journal as `load` does, so they work the same on a live sweep and on a finished one,
and they run none of the sweep's code.
"""

import contextlib
import functools
import json
import shlex
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import click

from ..model import layout
from ..model.errors import SweepError
from ..model.spelling import spelled
from ..model.state import SweepState
from ..model.stats import kind_of
from ..model.status import FINISHED
from ..model.trial import sweep_of
from ..results import load, why_no_best
from ..store.control_files import request_stop
from ..store.lock import is_live, suspended_holder
from ..store.paths import direct, has_no_symlink
from ..store.reader import JournalReader
from ..store.status_cache import StatusCache
from ..views import summary as summaries
from ..views import table
from ..views.findings import findings
from ..views.leaderboard import leaderboard
from ..views.progress import screen_for
from ..views.provenance import provenance_facts, repeat_command
from ..views.text import Terminal, config_text, escape_controls, value_text

_STOP_SECONDS = 60.0
_MOST_CAUSES = 8
_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, for another program to read."
)

_CLEAR_LINE = "\r\x1b[K"


def folder_command(
    function: Callable[..., None], kind: type[click.Command] = click.Command
) -> click.Command:
    """Make a command whose first argument is a sweep's folder, and whose errors take one line."""

    @click.command(cls=kind)
    @functools.wraps(function)
    def command(folder: Path, **options: object) -> None:
        try:
            function(folder.expanduser().absolute(), **options)
        except BrokenPipeError:
            # click ends quietly on this one, as `| head` expects.
            raise
        except (SweepError, ImportError, OSError) as error:
            raise click.ClickException(escape_controls(str(error).partition("\n")[0])) from error

    folder = click.Argument(["folder"], metavar="DIR", type=click.Path(path_type=Path))
    command.params.insert(0, folder)
    return command


def current_state(folder: Path) -> SweepState:
    """Return a sweep's state as `status` reads it, which is quick and lacks finished trials."""
    (cache := StatusCache(folder)).bring_up_to_date()
    return cache.state


def _print_json(value: object, indent: int | None = 2) -> None:
    click.echo(json.dumps(table.strict_json(value), indent=indent))


@folder_command
@click.option("--watch", is_flag=True, help="Keep updating the display until the sweep ends.")
@_json_option
def status(folder: Path, watch: bool, as_json: bool) -> None:
    """Show a sweep's progress, best trial and failures.

    DIR is the sweep's folder. The sweep may be running or have ended.

    \b
    Example:
      procpool-tune status sweeps/first --watch
    """
    cache = StatusCache(folder)
    with contextlib.closing(screen_for(sys.stdout)) as screen:
        while (live := cache.bring_up_to_date()) and watch:
            summary = summaries.summarise(cache.state, time.time())
            if as_json:
                _print_json(_status_json(cache.state, summary, live), indent=None)
            else:
                screen.show(summary)
            time.sleep(0.5)
    state = cache.state
    summary = summaries.summarise(state, time.time() if live else cache.reader.time)
    if not live:
        summary = summary._replace(workers=[], seconds_left=None, best_running=None, waiting="")
    if as_json:
        return _print_json(_status_json(state, summary, live), indent=None if watch else 2)
    condition = summaries.condition(state, live)
    if live:
        from ..views.live import print_panel

        click.echo(f"The sweep is {_suspension(folder) or condition}.")
        print_panel(summary)
        causes, advice = findings(state)
        for line in (*advice, *causes[:_MOST_CAUSES]):
            click.echo(line)
    else:
        click.echo("\n".join(summaries.closing_lines(state, summary, condition, folder)))
    for label, text in provenance_facts(state):
        click.echo(f"{label}: {text}")
    if state.best and (repeat := repeat_command(state, state.best.id)):
        click.echo(f"Repeat trial {state.best.id}: {escape_controls(repeat)}")
    for text in state.warnings[-10:]:
        click.echo(f"Warning: {escape_controls(text)}")


def _suspension(folder: Path) -> str | None:
    pid = suspended_holder(folder)
    return f"suspended; `fg` or `kill -CONT {pid}` lets it go on" if pid else None


def _status_json(state: SweepState, summary: summaries.Summary, live: bool) -> dict[str, object]:
    causes, advice = findings(state)
    by_kind = Counter[str]()
    for name, group in state.stats.failure_groups():
        by_kind[kind_of(name)] += group.trials
    return {
        "name": summary.name,
        "live": live,
        "state": "running" if live else state.closed["reason"] if state.closed else "dead",
        "finished": summary.finished,
        "total": summary.total,
        "counts": summary.counts,
        "seconds": summary.seconds,
        "seconds_left": summary.seconds_left,
        "best": summary.best and summary.best._asdict(),
        "leader": summary.best_running and summary.best_running._asdict(),
        "workers": [row._asdict() for row in summary.workers],
        "waiting": summary.waiting or None,
        "failures": by_kind,
        "causes": [cause._asdict() for cause in causes],
        "advice": advice,
        "notes": summaries.ranking_notes(state),
        "warnings": state.warnings,
        "discarded": state.stats.discarded,
        "provenance": state.provenance,
        "repeat": state.best and repeat_command(state, state.best.id),
    }


@folder_command
@_json_option
def best(folder: Path, as_json: bool) -> None:
    """Show the best trial's metrics, config and checkpoint.

    DIR is the sweep's folder. If the sweep optimises several metrics, this shows the Pareto front:
    the trials that no other trial beats on one metric without being worse on another.

    \b
    Example:
      procpool-tune best sweeps/first --json
    """
    results = load(folder)
    several = len(JournalReader(folder).header["modes"]) > 1
    trials = (several and results.pareto_front) or [results.best]
    if as_json:
        return _print_json(
            list(map(table.as_json, trials)) if several else table.as_json(trials[0])
        )
    for trial in trials:
        metrics = ", ".join(
            f"{escape_controls(k)}={value_text(v)}" for k, v in table.ranked_metrics(trial).items()
        )
        click.echo(f"trial {trial.id}: {metrics}\n  config: {config_text(trial.config, 10_000)}")
        if trial.confirmation:
            click.echo(f"  with new seeds: {summaries.runs_text(sweep_of(trial), trial.id)}")
        if checkpoint := trial.best_checkpoint:
            click.echo(f"  checkpoint: {escape_controls(str(checkpoint))}")


@folder_command
@click.option(
    "-n",
    "count",
    type=click.IntRange(min=1),
    default=10,
    help="How many trials to list. Default: 10.",
)
@_json_option
def top(folder: Path, count: int, as_json: bool) -> None:
    """List the best trials in a table, the best first.

    DIR is the sweep's folder. If the sweep optimises several metrics, this lists the trials of the
    Pareto front, as `best` does.

    \b
    Example:
      procpool-tune top sweeps/first -n 5
    """
    results = load(folder)
    state = sweep_of(results)
    several = len(state.objective.modes) > 1
    trials = [results[id] for id in state.pareto_front()[:count]] if several else results.top(count)
    if not trials:
        raise SweepError(f"no trial can be ranked: {why_no_best(state)}")
    if as_json:
        return _print_json(list(map(table.as_json, trials)))
    print_table(leaderboard(trials))
    if several:
        click.echo(f"These are {len(trials):,} of the Pareto front's {len(state.stats.front):,}.")
    for note in summaries.ranking_notes(state):
        click.echo(note)


def print_table(lines: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


@folder_command
@click.option(
    "--format",
    "form",
    type=click.Choice(["csv", "json"]),
    default="csv",
    help="The format to print. Default: csv.",
)
@click.option(
    "--curves", is_flag=True, help="Print the learning curves: one row for each step of each trial."
)
def export(folder: Path, form: str, curves: bool) -> None:
    """Print every trial's config and metrics, as CSV or JSON.

    DIR is the sweep's folder. The CSV has one row for each trial, with the metrics that the trial
    is ranked by. Those are its last metrics, unless the sweep sets `rank_by`.

    In JSON, `metrics` always holds the last metrics. If the sweep sets `rank_by`, `ranked_metrics`
    holds those that the trial is ranked by.

    Every row, also with --curves, has `kind` (searched, carried or confirming) and `discarded`.

    \b
    Examples:
      procpool-tune export sweeps/first > trials.csv
      procpool-tune export sweeps/first --curves > curves.csv
    """
    trials = load(folder)
    rows = functools.partial(table.curve_rows if curves else table.one_line_rows, trials)
    if form == "json":
        return table.write_json(rows() if curves else map(table.as_json, trials), sys.stdout)
    # Each row is made twice, first to find the columns, so that none has to be kept.
    columns = (table.curve_columns if curves else table.columns_of)(rows())
    table.write_rows(columns, rows(), sys.stdout)


@folder_command
@click.argument("others", metavar="[DIR]...", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write. Default: DIR/report.html, or ./comparison.html for several sweeps.",
)
def report(folder: Path, others: tuple[Path, ...], output: Path | None) -> None:
    """Write a sweep's charts to one HTML file.

    DIR is the sweep's folder. The file opens in a browser, and needs no network. To compare sweeps,
    name several folders.

    \b
    Examples:
      procpool-tune report sweeps/first
      procpool-tune report sweeps/first sweeps/second -o comparison.html
    """
    from ..views.report.page import is_a_report, render

    folders = [folder, *(other.expanduser().absolute() for other in others)]
    if output is None:
        output = Path("comparison.html").absolute() if others else direct(folder, "report.html")
        if output.exists() and not is_a_report(output):
            raise SweepError(f"{output} is not a sweep's report; name a file to write with -o")
    if any(output.resolve() == (one / layout.JOURNAL).resolve() for one in folders):
        raise SweepError("that would overwrite the sweep's journal; choose another file")
    output.write_text(render(*folders), encoding="utf-8", errors="replace")
    click.echo(escape_controls(str(output)))


@folder_command
def tensorboard(folder: Path) -> None:
    """Write a sweep's metrics as files for TensorBoard.

    DIR is the sweep's folder. Each trial becomes one run in TensorBoard. This prints the command
    that opens them.

    \b
    Example:
      procpool-tune tensorboard sweeps/first
    """
    from ..views.tensorboard import write_event_files

    runs = write_event_files(folder)
    where = escape_controls(shlex.quote(str(folder / layout.TENSORBOARD)))
    click.echo(f"Wrote {runs:,} runs. See them with: tensorboard --logdir {where}")


@folder_command
def stop(folder: Path) -> None:
    """Stop a running sweep. It can be resumed later.

    DIR is the sweep's folder. Running trials are interrupted, and finished ones are kept. If a
    script started the sweep, its call of `run` returns the results so far.

    \b
    Example:
      procpool-tune stop sweeps/first
    """
    request_stop(folder)
    deadline = time.monotonic() + _STOP_SECONDS
    while is_live(folder):
        if suspension := _suspension(folder):
            raise SweepError(f"the sweep was asked to stop, and cannot while it is {suspension}")
        if time.monotonic() > deadline:
            raise SweepError(
                f"the sweep was asked to stop, and is still running after {_STOP_SECONDS:g} s"
            )
        time.sleep(0.05)
    state = current_state(folder)
    again = f"it again with this path and {spelled(state.header, resume=True)}"
    click.echo(f"Stopped. To continue, run {summaries.resume_command(state, folder) or again}.")


COMMANDS = [status, best, top, export, report, tensorboard, stop]


@folder_command
@click.argument("trial_id", metavar="TRIAL", type=click.IntRange(min=0))
@click.option("-f", "--follow", is_flag=True, help="Keep printing new output until the trial ends.")
def logs(folder: Path, trial_id: int, follow: bool) -> None:
    """Show what one trial printed, and its error if it failed.

    DIR is the sweep's folder, and TRIAL is the trial's id. Ids count from 0. A progress bar is
    shown only in its last state.

    \b
    Example:
      procpool-tune logs sweeps/first 3 --follow
    """
    reader, terminal, offset = JournalReader(folder), Terminal(), 0
    state = reader.state_for_reading()
    clear = _CLEAR_LINE if follow and sys.stdout.isatty() else ""
    while True:
        waits = reader.bring_up_to_date(state) and follow
        is_made = trial_id < len(state.trials)
        if not (is_made or (waits and (state.total is None or trial_id < state.total))):
            count = len(state.trials)
            raise SweepError(
                f"there is no trial {trial_id}: the sweep has {count}, numbered from 0"
            )
        offset += len(data := _read_log(folder, trial_id, offset))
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
            escape_controls(
                f"It ran as trial {origin['trial']} of {origin['path']}, which has its output."
            )
        )
    if trial.error:
        click.echo(f"Trial {trial_id} {trial.status}: " + escape_controls(trial.error, keep="\n\t"))


def _read_log(folder: Path, trial_id: int, offset: int) -> bytes:
    if not (has_no_symlink(folder, path := layout.log(trial_id)) and (folder / path).is_file()):
        return b""
    with open(folder / path, "rb") as file:
        file.seek(offset)
        return file.read()
