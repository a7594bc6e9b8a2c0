"""Puts the report's page together.

What the page is given of one sweep. Whatever does not fit is counted, for the page to say.

What each worker did, and when.
"""

import contextlib
import math
import random
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from ... import limits
from ...model import layout
from ...model.errors import SweepError, needs_extra
from ...model.events import NEW_PROCESS
from ...model.metrics import STEP
from ...model.records import Record, Worker, WorkerChange
from ...model.stats import group_of, headline
from ...model.status import FAILURES
from ...model.trial import Trial, Trials
from ...search.importance import importances
from ...space.dimensions import Options
from ...space.space import Choice, Number, by_place
from ...space.values import Label, flatten
from ...store.files import SweepFiles
from ...store.paths import has_no_symlink
from ...store.reader import JournalReader
from ...system.stream_sample import Sample
from ..findings import findings
from ..summary import best_text, condition, counts_text, ranking_notes, summarise
from ..table import CONFIG, columns_of, row_of, strict_json
from ..text import as_left, escape_controls, value_text

_MOST_OF_A_KIND = 40_000
_MARKED = (WorkerChange.KILLED, WorkerChange.DIED, WorkerChange.LOST, WorkerChange.RECYCLED)

MOST_ROWS, _MOST_COLUMNS, _MOST_DETAILS, _MOST_CAUSES = 100_000, 100, 2_000, 50
_MOST_CURVES, _MOST_METRICS, _POINTS_ON_A_CURVE = 200, 30, 200
_MOST_ITEMS = 16
_LEADERS, _LOG_BYTES, _LOG_LINES, _ERROR_CHARACTERS = 5, 16_000, 15, 5_000

_SCRIPTS = ("model.js", "scales.js", "plot.js", "charts.js", "table.js", "page.js")


class Timeline:
    def __init__(self) -> None:
        self.ended = array("d")
        """By id, each trial's last end, in seconds of the sweep's running time."""
        self._origin = self._now = 0.0
        self._open: dict[int, tuple[int, float]] = {}
        self._bars: dict[str, Sample[tuple[int, int, float, float]]] = defaultdict(_sample)
        self._marks: dict[WorkerChange, Sample[tuple[int, float, str]]] = defaultdict(_sample)

    def take(self, record: Record) -> None:
        if record["event"] == "session":
            self._close_all("interrupted")
            # The time between a stop and a resume is left out.
            self._origin = record["time"] - self._now
        # Carried trials and a resume's reruns are recorded before their session.
        if self._origin and record["event"] != "rerun":
            self._now = round(record["time"] - self._origin, 4)
        if record["event"] == "trial":
            self.ended.append(0.0)
        elif record["event"] == "start":
            self._open[record["trial"]] = record["slot"], self._now
        elif record["event"] == "end":
            self.ended[record["trial"]] = self._now
            self._close(record["trial"], record["status"])
        elif record["event"] == "worker" and _is_marked(record):
            self._marks[record["change"]].add((record["slot"], self._now, record["reason"]))

    def data(self) -> dict[str, Any]:
        """Bars are a trial, a slot, a start and an end. Marks are a slot, a time and a reason."""
        self._close_all("unfinished")
        samples: list[Sample[Any]] = [*self._bars.values(), *self._marks.values()]
        return {
            "bars": {status: sample.kept for status, sample in self._bars.items()},
            "marks": {
                change: [(slot, time, value_text(reason, 120)) for slot, time, reason in marks.kept]
                for change, marks in self._marks.items()
            },
            "is_sampled": any(sample.seen > len(sample.kept) for sample in samples),
        }

    def _close(self, trial_id: int, status: str) -> None:
        if trial_id in self._open:
            slot, start = self._open.pop(trial_id)
            self._bars[status].add((trial_id, slot, start, self._now))

    def _close_all(self, status: str) -> None:
        for trial_id in list(self._open):
            self._close(trial_id, status)


def _is_marked(record: Worker) -> bool:
    return record["change"] in _MARKED and record["reason"] != NEW_PROCESS


def _sample() -> Sample[Any]:
    return Sample(_MOST_OF_A_KIND)


class Contents:
    def __init__(self, folder: Path) -> None:
        self._folder, self._timeline = folder, Timeline()
        self._reader = JournalReader(folder)
        self._state = state = self._reader.state_for_reading()
        self._live = self._reader.bring_up_to_date(state, self._timeline.take)
        self._trials = Trials(state, SweepFiles(folder))
        scored, self._dead = [], []
        for trial in state.trials:
            if losses := trial.score(state.objective):
                scored.append((trial.cut_short, losses[0], trial.id))
            elif trial.status in FAILURES:
                self._dead.append(trial.id)
        confirmed = (trial.id for trial in state.stats.confirmed)
        self._ranked = list(dict.fromkeys([*confirmed, *(id for *_, id in sorted(scored))]))
        self._front = state.pareto_front() if len(state.objective.modes) > 1 else []

    def header(self) -> dict[str, Any]:
        state = self._state
        summary, (causes, advice) = summarise(state, self._reader.time), findings(state)
        return {
            "name": escape_controls(summary.name),
            "folder": escape_controls(self._folder.name),
            "condition": condition(state, self._live),
            "counts": counts_text(summary) or "no trials",
            "has_objective": bool(state.objective.metrics),
            "front": len(self._front),
            "best": summary.best and best_text(summary.best),
            "best_config": summary.best and _pasteable(summary.best.config),
            "notes": ranking_notes(state),
            "advice": advice,
            "warnings": [escape_controls(text, keep="\n") for text in state.warnings[:100]],
            "causes": [
                (str(cause), self._error(cause.examples[0])) for cause in causes[:_MOST_CAUSES]
            ],
            "other_causes": sum(cause.trials for cause in causes[_MOST_CAUSES:]),
        }

    def data(self) -> dict[str, Any]:
        state, ids = self._state, sorted(self._chosen(MOST_ROWS))
        columns, left_out = self._columns(ids)
        listed = set(ids)
        curves = {id: self._curves(self._trials[id]) for id in self._chosen(_MOST_CURVES)}
        return {
            "folder": escape_controls(self._folder.name),
            "trials": len(self._trials),
            "objectives": [
                {"name": _column_for(name, columns), "mode": mode}
                for name, mode in zip(state.objective.metrics, state.objective.modes, strict=False)
            ],
            "columns": list(map(escape_controls, columns)),
            "columns_left_out": left_out,
            "rows": [[_cell(row.get(name)) for name in columns] for row in self._rows(ids)],
            "ended": [self._timeline.ended[id] for id in ids],
            "ranked": [id for id in self._ranked if id in listed],
            "causes": self._by_cause(listed),
            "cut_short": [id for id in ids if state.trials[id].cut_short],
            "leaders": (self._front or self._ranked)[:_LEADERS],
            "front": [id for id in self._front if id in listed],
            "logarithmic": [
                escape_controls(CONFIG + name)
                for name, node in by_place(state.space.root)
                if isinstance(node, Number | Choice)
                and not isinstance(node.dimension, Options)
                and node.dimension.log
            ],
            "importances": self._importances(),
            "curves": curves,
            "details": {id: self._details(self._trials[id]) for id in self._chosen(_MOST_DETAILS)},
            "timeline": self._timeline.data(),
        }

    def _by_cause(self, listed: set[int]) -> list[list[int]]:
        """In the order of the header's."""
        groups = self._state.stats.failure_groups()[:_MOST_CAUSES]
        ids: dict[str, list[int]] = {name: [] for name, _ in groups}
        for trial in (self._state.trials[id] for id in self._dead if id in listed):
            ids.get(group_of(headline(trial.status, trial.error or "", trial.cause)), []).append(
                trial.id
            )
        return list(ids.values())

    def _chosen(self, most: int) -> Sequence[int]:
        """All if there is room, or else the best, some that died, and a sample of the rest."""
        everything, dice = range(len(self._trials)), random.Random(0)
        if len(everything) <= most:
            return everything
        dead = dice.sample(self._dead, min(len(self._dead), most // 5))
        wanted = [*self._front[: most // 5], *self._ranked[: most // 5], *dead]
        return list(dict.fromkeys([*wanted, *dice.sample(everything, most)]))[:most]

    def _rows(self, ids: Iterable[int]) -> Iterator[dict[str, Any]]:
        places = {CONFIG + name for name, _ in by_place(self._state.space.root)}
        for id in ids:
            yield dict(_spread(row_of(self._trials[id]).items(), places))

    def _columns(self, ids: Sequence[int]) -> tuple[list[str], int]:
        filled = {k: None for row in self._rows(ids) for k, v in row.items() if v not in (None, "")}
        columns = [name for name in columns_of([filled]) if name in filled] or [
            "trial_id",
            "status",
        ]
        objectives = {_column_for(name, columns) for name in self._state.objective.metrics}

        def priority(name: str) -> tuple[bool, bool]:
            is_vital = escape_controls(name) in objectives or name in (
                "trial_id",
                "status",
                "error",
            )
            return not is_vital, not name.startswith(CONFIG)

        kept = set(sorted(columns, key=priority)[:_MOST_COLUMNS])
        return [name for name in columns if name in kept], len(columns) - len(kept)

    def _importances(self) -> dict[str, float]:
        """By the names in the table. Options of a choice that share a name share a bar."""
        names = {node.name: name for name, node in by_place(self._state.space.root)}
        shares: dict[str, float] = {}
        with contextlib.suppress(SweepError):
            for name, share in importances(self._state).items():
                column = escape_controls(CONFIG + (names.get(name, name) or "value"))
                shares[column] = shares.get(column, 0) + share
        return shares

    def _curves(self, trial: Trial) -> dict[str, list[tuple[int, float]]]:
        curves: dict[str, list[tuple[int, float]]] = {}
        for report in trial.history:
            for name, value in flatten(dict(report)).items():
                if type(value) in (int, float) and name != STEP:
                    curves.setdefault(name, []).append((report[STEP], value))
        objectives = {_column_for(name, list(curves)) for name in self._state.objective.metrics}
        names = sorted(curves, key=lambda name: escape_controls(name) not in objectives)[
            :_MOST_METRICS
        ]
        # Counted from the end, so that the last value is among those kept.
        return {
            escape_controls(n): curves[n][:: -(1 + len(curves[n]) // _POINTS_ON_A_CURVE)][::-1]
            for n in names
        }

    def _details(self, trial: Trial) -> dict[str, str]:
        log, path = "", layout.log(trial.id)
        if has_no_symlink(self._folder, path) and (self._folder / path).is_file():
            with open(self._folder / path, "rb") as file:
                file.seek(max(file.seek(0, 2) - _LOG_BYTES, 0))
                lines = as_left(file.read()).split("\n")[-_LOG_LINES:]
            log = "\n".join(line[:300] + "…" * (len(line) > 300) for line in lines)
        return {"config": _pasteable(trial.config), "error": self._error(trial.id), "log": log}

    def _error(self, trial_id: int) -> str:
        error = self._state.trials[trial_id].error or ""
        return escape_controls(limits.shorten(error, _ERROR_CHARACTERS), keep="\n\t")


def _spread(cells: Iterable[tuple[str, Any]], places: set[str]) -> Iterator[tuple[str, Any]]:
    """Each item of a list in the space gets a column. In a config, None is a value."""
    for name, value in cells:
        if type(value) in (list, tuple) and f"{name}.0" in places and len(value) <= _MOST_ITEMS:
            yield from _spread(flatten(dict(enumerate(value)), f"{name}.").items(), places)
        else:
            yield name, "None" if value is None and name.startswith(CONFIG) else value


class _Source(str):
    __slots__ = ()
    __repr__ = str.__str__


def _pasteable(config: Any) -> str:
    def as_source(value: Any) -> Any:
        if type(value) is dict:
            return {key: as_source(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(as_source, value))
        if type(value) is float and not math.isfinite(value):
            return _Source(f"float('{value}')")
        # In quotes it would paste without complaint, as the wrong thing.
        return _Source(f"<{value}>") if isinstance(value, Label) else value

    return escape_controls(repr(as_source(config)))


def _column_for(metric: str, columns: Sequence[str]) -> str:
    spellings = (f"metrics/{metric}", metric, metric.replace("/", "."))
    return escape_controls(next((name for name in spellings if name in columns), metric))


def _cell(value: Any) -> Any:
    if value is None or (type(value) in (int, float) and abs(value) < 1e308):
        return value
    return value_text(value.partition("\n")[0] if isinstance(value, str) else value, 120)


def render(*folders: Path) -> str:
    with needs_extra("the HTML report", "report"):
        import jinja2

    sweeps = list(map(Contents, folders))
    files = resources.files(__package__)
    template: jinja2.Template = jinja2.Template(
        (files / "page.html").read_text("utf-8"), autoescape=True
    )
    template.environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return template.render(
        sweeps=[sweep.header() for sweep in sweeps],
        data=[strict_json(sweep.data()) for sweep in sweeps],
        style=(files / "page.css").read_text("utf-8"),
        script="\n".join((files / name).read_text("utf-8") for name in _SCRIPTS),
    )


def is_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b": sweep report</title>" in file.read(10_000)
