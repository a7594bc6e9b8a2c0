"""One row for each trial, as a data frame, CSV, JSON or HTML needs it."""

import csv
import html
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from ..model.metrics import STEP, with_step
from ..model.trial import Trial, internal_state
from ..space.values import flatten, label
from .text import escape_controls, value_text

CONFIG = "config/"
_FIRST = ("trial_id", "status")
_LAST = ("duration", "attempts", "seed", "gpus", "peak_gpu_memory", "parent", "error")
_FORMULA_STARTS = ("=", "+", "-", "@")


def config_cells(config: Any) -> dict[str, Any]:
    return flatten(config if isinstance(config, Mapping) else {"value": config}, CONFIG)


def table(trials: Iterable[Trial]) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns, and the rows. A row lacks the columns that its trial has no value for."""
    rows = list(map(row_of, trials))
    return columns_of(rows), rows


def row_of(trial: Trial) -> dict[str, Any]:
    standing = flatten(_standing(trial))
    taken = {*_FIRST, *_LAST, *standing}
    metrics = {
        f"metrics/{name}" if name in taken or name.startswith(CONFIG) else name: value
        for name, value in flatten(ranked_metrics(trial)).items()
    }
    facts = {name: getattr(trial, name) for name in _LAST} | {"gpus": ",".join(trial.gpus)}
    first = {"trial_id": trial.id, "status": str(trial.status)}
    return {**first, **metrics, **standing, **config_cells(trial.config), **facts}


def ranked_metrics(trial: Trial) -> dict[str, Any]:
    state, objective = internal_state(trial)
    ranked = state.ranked(objective)
    return trial.metrics if ranked is state.metrics else with_step(ranked, ranked[STEP])


def _standing(trial: Trial) -> dict[str, Any]:
    """Only what applies to it."""
    state, objective = internal_state(trial)
    facts: dict[str, Any] = {}
    if objective.constraints:
        facts["feasible"] = objective.allows(state.ranked(objective))
    if origin := trial.origin:
        facts["origin"] = {"path": str(origin.path), "id": origin.id}
    if confirmation := trial.confirmation:
        facts["confirmation"] = confirmation._asdict()
    if trial.confirms is not None:
        facts["confirms"] = trial.confirms
    return facts


def columns_of(rows: Iterable[dict[str, Any]]) -> list[str]:
    names: dict[str, Any] = {}
    for row in rows:
        names |= row
    own = (name for name in names if name not in _FIRST + _LAST)
    return [*_FIRST, *sorted(own, key=lambda name: name.startswith(CONFIG)), *_LAST]


def write_csv(trials: Sequence[Trial], stream: TextIO) -> None:
    """Each row is made twice, so that none has to be kept."""
    write_rows(columns_of(map(row_of, trials)), map(row_of, trials), stream)


def write_json(trials: Iterable[Trial], stream: TextIO) -> None:
    opening = "["
    for trial in trials:
        text = json.dumps(strict_json(as_json(trial)), indent=2)
        stream.write(opening + f"\n{text}".replace("\n", "\n  "))
        opening = ","
    stream.write("[]\n" if opening == "[" else "\n]\n")


def write_rows(columns: list[str], rows: Iterable[Mapping[str, Any]], stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_csv_cell, columns))
    writer.writerows([_csv_cell(row.get(name)) for name in columns] for row in rows)


def _csv_cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    text = escape_controls(str(value), keep="\n")
    # A spreadsheet would take it for a formula.
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def as_json(trial: Trial) -> dict[str, Any]:
    names = ("id", "status", "config", "metrics", *_LAST)
    checkpoints = {"checkpoint": trial.checkpoint, "best_checkpoint": trial.best_checkpoint}
    ranked = (
        {"ranked_metrics": ranked_metrics(trial)} if internal_state(trial)[1].ranks_by_best else {}
    )
    return {
        **{name: getattr(trial, name) for name in names},
        **{name: path and str(path) for name, path in checkpoints.items()},
        **ranked,
        **_standing(trial),
    }


def strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null, and has only strings for keys."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return value if isinstance(value, str | int | None) else label(value)


def html_table(trials: Sequence[Trial], caption: str) -> str:
    columns, rows = table(trials)
    columns = [*columns[: -len(_LAST)][:30], "duration"]

    def line(tag: str, cells: Iterable[Any]) -> str:
        texts = ("" if cell is None else html.escape(value_text(cell)) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

    body = "".join(line("td", map(row.get, columns)) for row in rows)
    # These classes keep a notebook from reading a pair of dollar signs as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(escape_controls(caption))}</p>'
        f"<table><thead>{line('th', columns)}</thead><tbody>{body}</tbody></table></div>"
    )
