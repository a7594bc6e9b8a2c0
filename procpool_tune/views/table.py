"""Trials as the rows of a table, for a data frame, CSV, JSON, a notebook and the report.

A row has the trial's id and status, its metrics, its config under `config/`, and facts such as its
duration. Nested values get dotted names. A metric whose name would clash with another column is put
under `metrics/`. The writers take one trial at a time, so that exporting a sweep does not need
memory for all its rows.
"""

import csv
import html
import itertools
import json
import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO

from ..model.metrics import STEP, with_step
from ..model.records import Metrics
from ..model.trial import Trial, internal_state, sweep_of
from ..space.values import flatten, label
from .text import escape_controls, value_text

CONFIG = "config/"
"""The prefix of the columns that hold the config."""
_FIRST_COLUMNS = ("trial_id", "status")
_LAST_COLUMNS = ("duration", "attempts", "seed", "gpus", "peak_gpu_memory", "parent", "error")
_ADDED_COLUMNS = ("kind", "steps", "discarded")
"""Programs that read an earlier release's tables do not expect these. So they come after all the
others, and if a metric has the name of one, it is the added column that gets a prefix."""
_ADDED_PREFIX = "trial/"
_CURVE_COLUMNS = ("trial", "step")
_ADDED_TO_CURVES = ("kind", "discarded")
_FORMULA_STARTS = ("=", "+", "-", "@")

Row = dict[str, Any]
"""One trial's values, by the names of their columns."""


def config_cells(config: object) -> Row:
    """Flatten a config into columns. One that is not a mapping becomes `config/value`."""
    return flatten(config if isinstance(config, Mapping) else {"value": config}, CONFIG)


def table(trials: Iterable[Trial]) -> tuple[list[str], list[Row]]:
    """Return the columns and the rows. A row lacks the columns that its trial has no value for."""
    rows = list(map(row_of, trials))
    return columns_of(rows), rows


def row_of(trial: Trial) -> Row:
    extra = flatten(_extra_columns(trial))
    added = _added_cells(trial, _ADDED_COLUMNS)
    taken = {*_FIRST_COLUMNS, *_LAST_COLUMNS, *extra, *added}
    metrics = _metric_cells(ranked_metrics(trial), taken)
    facts = {name: getattr(trial, name) for name in _LAST_COLUMNS} | {"gpus": ",".join(trial.gpus)}
    first = {"trial_id": trial.id, "status": str(trial.status)}
    return {**first, **metrics, **extra, **config_cells(trial.config), **facts, **added}


def one_line_rows(trials: Iterable[Trial]) -> Iterator[Row]:
    """Yield the trials' rows with only each error's first line, since a traceback swamps a CSV."""
    for row in map(row_of, trials):
        yield row | {"error": row["error"] and row["error"].partition("\n")[0]}


def curve_rows(trials: Iterable[Trial]) -> Iterator[Row]:
    """Yield a row for each report. One trial's history is in memory at a time."""
    for trial in trials:
        config, added = config_cells(trial.config), _added_cells(trial, _ADDED_TO_CURVES)
        taken = {*_CURVE_COLUMNS, *added}
        for report in trial.history:
            metrics = _metric_cells(report, taken)
            yield {"trial": trial.id, "step": metrics.pop(STEP), **metrics, **config, **added}


def curve_columns(rows: Iterable[Row]) -> list[str]:
    names = dict.fromkeys(itertools.chain(_CURVE_COLUMNS, itertools.chain.from_iterable(rows)))
    last = _added_names(_ADDED_TO_CURVES, names)
    own = (name for name in names if name not in last)
    return [*sorted(own, key=lambda name: name.startswith(CONFIG)), *last]


def _metric_cells(metrics: Metrics, taken: Container[str]) -> Row:
    return {
        f"metrics/{name}" if name in taken or name.startswith(CONFIG) else name: value
        for name, value in flatten(metrics).items()
    }


def ranked_metrics(trial: Trial) -> Metrics:
    """Return the metrics that rank a trial: its last, unless `rank_by` says otherwise."""
    state, objective = internal_state(trial)
    ranked = state.ranked(objective)
    return trial.metrics if ranked is state.metrics else with_step(ranked, ranked[STEP])


def shows_as_discarded(trial: Trial) -> bool:
    """Return whether the user has discarded a trial, or the leader that it confirms."""
    state, _ = internal_state(trial)
    leader = state if state.confirms is None else sweep_of(trial).trials[state.confirms]
    return state.is_discarded or leader.is_discarded


def _added_cells(trial: Trial, names: Iterable[str]) -> Row:
    """Return these added columns. One that has the name of a metric gets the prefix."""
    (_, objective), values = internal_state(trial), _added_columns(trial)
    return {_ADDED_PREFIX * (name in objective.seen) + name: values[name] for name in names}


def _added_names(names: Iterable[str], columns: Container[str]) -> list[str]:
    """Return the names of added columns as they are spelled among `columns`."""
    return [_ADDED_PREFIX * (_ADDED_PREFIX + name in columns) + name for name in names]


def _added_columns(trial: Trial) -> Row:
    state, _ = internal_state(trial)
    kind = "confirming" if trial.confirms is not None else "carried" if state.origin else "searched"
    return {"kind": kind, "steps": trial.step, "discarded": shows_as_discarded(trial)}


def _extra_columns(trial: Trial) -> Row:
    """Return the columns that constraints, `learn_from` and `confirm` give to some trials."""
    state, objective = internal_state(trial)
    facts: Row = {}
    if objective.constraints:
        facts["feasible"] = objective.allows(state.ranked(objective))
    if origin := trial.origin:
        facts["origin"] = {"path": str(origin.path), "id": origin.id}
    if confirmation := trial.confirmation:
        facts["confirmation"] = confirmation._asdict()
    if trial.confirms is not None:
        facts["confirms"] = trial.confirms
    return facts


def columns_of(rows: Iterable[Row]) -> list[str]:
    """Return the columns of these rows, with the config after the metrics."""
    names: Row = {}
    for row in rows:
        names |= row
    last = (*_LAST_COLUMNS, *_added_names(_ADDED_COLUMNS, names))
    own = (name for name in names if name not in _FIRST_COLUMNS + last)
    return [*_FIRST_COLUMNS, *sorted(own, key=lambda name: name.startswith(CONFIG)), *last]


def write_json(rows: Iterable[Row], stream: TextIO) -> None:
    """Write a JSON array, indented as `json.dump` would, but one row at a time."""
    opening = "["
    for row in rows:
        text = json.dumps(strict_json(row), indent=2)
        stream.write(opening + f"\n{text}".replace("\n", "\n  "))
        opening = ","
    stream.write("[]\n" if opening == "[" else "\n]\n")


def write_rows(columns: list[str], rows: Iterable[Mapping[str, object]], stream: TextIO) -> None:
    """Write rows as CSV that is safe to print and to open in a spreadsheet."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_csv_cell, columns))
    writer.writerows([_csv_cell(row.get(name)) for name in columns] for row in rows)


def _csv_cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = escape_controls(str(value), keep="\n")
    # The quote keeps a spreadsheet from running the text as a formula.
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def as_json(trial: Trial) -> Row:
    """Return a trial with its config and metrics still nested. Pass it through `strict_json`."""
    names = ("id", "status", "config", "metrics", *_LAST_COLUMNS)
    checkpoints = {"checkpoint": trial.checkpoint, "best_checkpoint": trial.best_checkpoint}
    _, objective = internal_state(trial)
    ranks_by_last = not (objective.ranks_by_best or objective.mean_of_last)
    ranked = {} if ranks_by_last else {"ranked_metrics": ranked_metrics(trial)}
    return {
        **{name: getattr(trial, name) for name in names},
        **{name: path and str(path) for name, path in checkpoints.items()},
        **ranked,
        **_extra_columns(trial),
        **_added_columns(trial),
    }


def strict_json(value: object) -> object:
    """Make a value valid JSON: NaN and infinities become null, keys strings, and objects labels."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return value if isinstance(value, str | int | None) else label(value)


def html_table(trials: Sequence[Trial], caption: str) -> str:
    """Return the HTML by which a notebook shows `Results`."""
    columns, rows = table(trials)
    columns = [*columns[: columns.index("duration")][:30], "duration"]

    def line(tag: str, cells: Iterable[object]) -> str:
        texts = ("" if cell is None else html.escape(value_text(cell)) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

    body = "".join(line("td", map(row.get, columns)) for row in rows)
    # These classes keep a notebook from reading a pair of dollar signs as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(escape_controls(caption))}</p>'
        f"<table><thead>{line('th', columns)}</thead><tbody>{body}</tbody></table></div>"
    )
