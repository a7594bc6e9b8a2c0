"""Reduces one sweep to the data that the report shows.

A sweep may have a million trials, and a browser must still open its report. So every kind of data
has a limit. What is kept is the best trials, some failures and a sample of the rest, and what is
left out is counted, so that the page can say so. The samples are the same every time.

`Contents.header` fills the template, page.html. `Contents.data` becomes JSON, for model.js.
"""

import contextlib
import math
import random
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from ... import limits
from ...model import layout
from ...model.errors import SweepError
from ...model.events import NEW_PROCESS
from ...model.metrics import STEP
from ...model.progress import counter_in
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
from ..findings import findings
from ..summary import best_text, condition, counts_text, ranking_notes, summarise
from ..table import CONFIG, Row, columns_of, row_of
from ..text import escape_controls, final_screen, value_text

MOST_ROWS = 100_000
_MOST_COLUMNS = 100
_MOST_LIST_ITEMS = 16
_MOST_CAUSES = 50
_LEADERS = 5

_MOST_CURVES = 200
"""How many trials have their learning curves in the report."""
_MOST_METRICS = 30
_POINTS_ON_A_CURVE = 200

_MOST_DETAILS = 2_000
"""How many trials have their full config, their error and the end of their log in the report."""
_LOG_BYTES = 16_000
_LOG_LINES = 15
_ERROR_CHARACTERS = 5_000

_MOST_OF_A_KIND = 40_000
"""How many bars of one status, or marks of one kind, the timeline has."""
_MARKED_CHANGES = (WorkerChange.KILLED, WorkerChange.DIED, WorkerChange.LOST, WorkerChange.RECYCLED)

T = TypeVar("T")
_Bar = tuple[int, int, float, float]
"""An attempt on the timeline: its trial, slot, start and end."""
_Mark = tuple[int, float, str]
"""The end of a worker on the timeline: its slot, time and reason."""


class _EvenSample(Generic[T]):
    """An evenly spaced sample of a stream of unknown length, in bounded memory.

    It keeps everything while there is room. Whenever it is full, it drops every second item and
    halves the rate at which it takes new ones.
    """

    def __init__(self) -> None:
        self.kept: list[T] = []
        self._seen = 0
        self._stride = 1

    @property
    def is_partial(self) -> bool:
        return self._seen > len(self.kept)

    def add(self, item: T) -> None:
        if self._seen % self._stride == 0:
            self.kept.append(item)
            if len(self.kept) > _MOST_OF_A_KIND:
                self.kept, self._stride = self.kept[::2], 2 * self._stride
        self._seen += 1


class Timeline:
    """Gathers from the journal what each worker did, and when.

    Each attempt is a bar, and each worker that was lost or replaced is a mark. Times are seconds of
    the sweep's running time, which leaves out the gap between a stop and a resume.
    """

    def __init__(self) -> None:
        self.ended = array("d")
        """When each trial last ended, indexed by its id."""
        self._time_zero = self._now = 0.0
        self._running: dict[int, tuple[int, float]] = {}
        """The slot and the start of each running attempt, by its trial."""
        self._bars: dict[str, _EvenSample[_Bar]] = defaultdict(_EvenSample)
        self._marks: dict[WorkerChange, _EvenSample[_Mark]] = defaultdict(_EvenSample)

    def on_record(self, record: Record) -> None:
        if record["event"] == "session":
            self._close_all("interrupted")
            self._time_zero = record["time"] - self._now
        # Carried trials and a resume's reruns are recorded before their `session` record, so their
        # times must not move the clock.
        if self._time_zero and record["event"] != "rerun":
            self._now = round(record["time"] - self._time_zero, 4)
        if record["event"] == "trial":
            self.ended.append(0.0)
        elif record["event"] == "start":
            self._running[record["trial"]] = record["slot"], self._now
        elif record["event"] == "end":
            self.ended[record["trial"]] = self._now
            self._close(record["trial"], record["status"])
        elif record["event"] == "worker" and _is_marked(record):
            self._marks[record["change"]].add((record["slot"], self._now, record["reason"]))

    def data(self) -> dict[str, object]:
        """Return the bars by their status, and the marks by what happened to the worker."""
        self._close_all("unfinished")
        return {
            "bars": {status: sample.kept for status, sample in self._bars.items()},
            "marks": {
                change: [(slot, time, value_text(reason, 120)) for slot, time, reason in marks.kept]
                for change, marks in self._marks.items()
            },
            "is_sampled": any(bars.is_partial for bars in self._bars.values())
            or any(marks.is_partial for marks in self._marks.values()),
        }

    def _close(self, trial_id: int, status: str) -> None:
        if trial_id in self._running:
            slot, start = self._running.pop(trial_id)
            self._bars[status].add((trial_id, slot, start, self._now))

    def _close_all(self, status: str) -> None:
        for trial_id in list(self._running):
            self._close(trial_id, status)


def _is_marked(record: Worker) -> bool:
    """Whether a worker's end is worth a mark. With `new_process`, one ends after every trial."""
    return record["change"] in _MARKED_CHANGES and record["reason"] != NEW_PROCESS


class Contents:
    """One stored sweep, as the report shows it. Control characters in its text are escaped."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._timeline = folder, Timeline()
        self._reader = JournalReader(folder)
        self._state = state = self._reader.state_for_reading()
        self._live = self._reader.bring_up_to_date(state, self._timeline.on_record)
        self._trials = Trials(state, SweepFiles(folder))
        scored, self._failed = [], []
        for trial in state.trials:
            if losses := trial.score(state.objective):
                scored.append((trial.cut_short, losses[0], trial.id))
            elif trial.status in FAILURES:
                self._failed.append(trial.id)
        confirmed = (trial.id for trial in state.stats.confirmed)
        self._ranked = list(dict.fromkeys([*confirmed, *(id for *_, id in sorted(scored))]))
        self._front = state.pareto_front() if len(state.objective.modes) > 1 else []

    def header(self) -> dict[str, object]:
        """Return what page.html says of the sweep, above the charts."""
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

    def data(self) -> dict[str, object]:
        """Return what the scripts draw. The `Sweep` type in model.js describes each field."""
        state, ids = self._state, sorted(self._choose_ids(MOST_ROWS))
        columns, left_out = self._columns(ids)
        listed = set(ids)
        curves = {id: self._curves(self._trials[id]) for id in self._choose_ids(_MOST_CURVES)}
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
            "causes": self._ids_by_failure_group(listed),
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
            "step_name": escape_controls(state.objective.counter or "step"),
            "curves": curves,
            "details": {
                id: self._details(self._trials[id]) for id in self._choose_ids(_MOST_DETAILS)
            },
            "timeline": self._timeline.data(),
        }

    def _ids_by_failure_group(self, listed: set[int]) -> list[list[int]]:
        """Return the listed trials of each group of failures, in the header's order."""
        groups = self._state.stats.failure_groups()[:_MOST_CAUSES]
        ids: dict[str, list[int]] = {name: [] for name, _ in groups}
        for trial in (self._state.trials[id] for id in self._failed if id in listed):
            group = group_of(headline(trial.status, trial.error or "", trial.cause))
            if group in ids:
                ids[group].append(trial.id)
        return list(ids.values())

    def _choose_ids(self, most: int) -> Sequence[int]:
        """Choose all trials if there is room, or else the best, some failures, and a sample."""
        everything, rng = range(len(self._trials)), random.Random(0)
        if len(everything) <= most:
            return everything
        failed = rng.sample(self._failed, min(len(self._failed), most // 5))
        wanted = [*self._front[: most // 5], *self._ranked[: most // 5], *failed]
        return list(dict.fromkeys([*wanted, *rng.sample(everything, most)]))[:most]

    def _rows(self, ids: Iterable[int]) -> Iterator[Row]:
        space_columns = {CONFIG + name for name, _ in by_place(self._state.space.root)}
        for id in ids:
            yield dict(_spread_lists(row_of(self._trials[id]).items(), space_columns))

    def _columns(self, ids: Sequence[int]) -> tuple[list[str], int]:
        """Return the table's columns, less empty ones, and how many there was no room for."""
        filled = {k: None for row in self._rows(ids) for k, v in row.items() if v not in (None, "")}
        columns = [name for name in columns_of([filled]) if name in filled]
        columns = columns or ["trial_id", "status"]
        objectives = {_column_for(name, columns) for name in self._state.objective.metrics}
        essential = {"trial_id", "status", "error", *objectives}

        def priority(name: str) -> tuple[bool, bool]:
            return escape_controls(name) not in essential, not name.startswith(CONFIG)

        kept = set(sorted(columns, key=priority)[:_MOST_COLUMNS])
        return [name for name in columns if name in kept], len(columns) - len(kept)

    def _importances(self) -> dict[str, float]:
        """Return the importance of each column of the config, or nothing with too few trials.

        Parameters that have one name, in different options of a choice, add up to one column.
        """
        names = {node.name: name for name, node in by_place(self._state.space.root)}
        shares: dict[str, float] = {}
        with contextlib.suppress(SweepError):
            for name, share in importances(self._state).shares.items():
                column = escape_controls(CONFIG + (names.get(name, name) or "value"))
                shares[column] = shares.get(column, 0) + share
        return shares

    def _curves(self, trial: Trial) -> dict[str, list[tuple[float, float]]]:
        """Return the steps and values of each numeric metric, with the objectives first."""
        objective, counter = self._state.objective, 0.0
        curves: dict[str, list[tuple[float, float]]] = {}
        for report in trial.history:
            counter = max(counter, counter_in(report, objective) or 0)
            for name, value in flatten(dict(report)).items():
                if type(value) in (int, float) and name != STEP:
                    curve = curves.setdefault(name, [])
                    # By default, a curve's steps count the values of its own metric.
                    step = counter if objective.counter else len(curve) + 1
                    curve.append((report[STEP] if objective.step_by == STEP else step, value))
        objectives = {_column_for(name, list(curves)) for name in self._state.objective.metrics}
        names = sorted(curves, key=lambda name: escape_controls(name) not in objectives)
        return {escape_controls(name): _thinned(curves[name]) for name in names[:_MOST_METRICS]}

    def _details(self, trial: Trial) -> dict[str, str]:
        log, path = "", layout.log(trial.id)
        if has_no_symlink(self._folder, path) and (self._folder / path).is_file():
            with open(self._folder / path, "rb") as file:
                file.seek(max(file.seek(0, 2) - _LOG_BYTES, 0))
                lines = final_screen(file.read()).split("\n")[-_LOG_LINES:]
            log = "\n".join(line[:300] + "…" * (len(line) > 300) for line in lines)
        return {"config": _pasteable(trial.config), "error": self._error(trial.id), "log": log}

    def _error(self, trial_id: int) -> str:
        error = self._state.trials[trial_id].error or ""
        return escape_controls(limits.shorten(error, _ERROR_CHARACTERS), keep="\n\t")


def _thinned(points: list[T]) -> list[T]:
    """Keep evenly spaced points, counted from the end so that the last is among them."""
    stride = 1 + len(points) // _POINTS_ON_A_CURVE
    return points[::-stride][::-1]


def _spread_lists(
    cells: Iterable[tuple[str, object]], space_columns: set[str]
) -> Iterator[tuple[str, object]]:
    """Give each item of a list in the space a column of its own.

    This also turns a config's None into "None", since there it is a value and not a blank.
    """
    for name, value in cells:
        if (
            (type(value) is list or type(value) is tuple)
            and f"{name}.0" in space_columns
            and len(value) <= _MOST_LIST_ITEMS
        ):
            yield from _spread_lists(
                flatten(dict(enumerate(value)), f"{name}.").items(), space_columns
            )
        else:
            yield name, "None" if value is None and name.startswith(CONFIG) else value


class _Source(str):
    """Text that `repr` shows as it is, without quotes."""

    __slots__ = ()
    __repr__ = str.__str__


def _pasteable(config: object) -> str:
    """Return a config as Python source, for the user to paste into a script."""
    return escape_controls(repr(_as_source(config)))


def _as_source(value: object) -> object:
    if type(value) is dict:
        return {key: _as_source(item) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_as_source, value))
    if type(value) is float and not math.isfinite(value):
        return _Source(f"float('{value}')")
    # A label stands for an object. In quotes it would paste without complaint, as a mere string.
    return _Source(f"<{value}>") if isinstance(value, Label) else value


def _column_for(metric: str, columns: Sequence[str]) -> str:
    """Return a metric's name in the table, where it may be prefixed, or nested with dots."""
    spellings = (f"metrics/{metric}", metric, metric.replace("/", "."))
    return escape_controls(next((name for name in spellings if name in columns), metric))


def _cell(value: object) -> object:
    """Keep a number that JSON and JavaScript can hold. Anything else becomes one short line."""
    if value is None or ((type(value) is int or type(value) is float) and abs(value) < 1e308):
        return value
    return value_text(value.partition("\n")[0] if isinstance(value, str) else value, 120)
