"""Reduces one sweep to the data that the report shows, and keeps that up to date.

A sweep may have a million trials, and a browser must still open its report. So every kind of data
has a limit. What is kept is the best trials, some failures and a sample of the rest, and what is
left out is counted, so that the page can say so. The samples are the same every time.

A live page asks again and again. So `catch_up` reads only the new records, and `data` makes again
only the rows and curves of the trials that they name. Nothing that `data` has returned is changed
afterwards, which lets the server compare it with what it returns next.
"""

import heapq
import json
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...model import layout
from ...model.metrics import with_step
from ...model.records import Record
from ...model.stats import group_of, headline
from ...model.status import FAILURES
from ...model.trial import Trials
from ...space.space import by_place
from ...store.files import SweepFiles
from ...store.paths import has_no_symlink
from ...store.reader import JournalReader
from ..provenance import repeat_command
from ..table import CONFIG, columns_of, row_of, shows_as_discarded
from ..text import escape_controls, final_screen
from .cells import cell, column_for, pasteable, spread_lists
from .curves import Curves
from .header import analysis, error_text, header, ranges
from .sampling import sampling_order
from .timeline import Timeline

MOST_ROWS = 100_000
_MOST_COLUMNS = 100
_MOST_CURVES = 200
"""How many trials have their learning curves in the report."""
_MOST_DETAILS = 2_000
"""How many trials have their full config, their error and the end of their log in the report."""
_LOG_BYTES = 16_000
_LOG_LINES, _LIVE_LOG_LINES = 15, 200
_ANALYSIS_SHARE = 0.05
"""The most of its time that a server spends on working out what a running sweep has learnt."""

_CONFIRMED, _WHOLE, _CUT_SHORT = range(3)
"""The tiers of the ranking. Within a tier, trials go by their loss."""


class Contents:
    """One stored sweep, as the report shows it. Control characters in its text are escaped."""

    def __init__(self, folder: Path) -> None:
        self.reader = JournalReader(folder)
        self.state = state = self.reader.state_for_reading()
        self.is_live = False
        self._folder, self._timeline = folder, Timeline()
        self._trials = Trials(state, SweepFiles(folder, self.reader))
        self._ranges = ranges(state)
        self._space_columns = {CONFIG + name for name, _ in by_place(state.space.root)}
        self._changed: set[int] = set()
        self._scores: dict[int, tuple[int, float]] = {}
        self._failed: dict[int, str] = {}
        """The group of each trial that failed in this sweep, and was not carried into it."""
        self._carried: dict[int, str] = {}
        """The status of each carried trial."""
        self._runs: dict[int, list[int]] = {}
        """The confirming runs of each trial. They show as discarded while that trial is."""
        self._rows: dict[int, tuple[object, ...]] = {}
        self._layouts: dict[tuple[str, ...], int] = {}
        """Each list of columns that some row has, with its number. Rows share these names."""
        self._names: dict[str, None] = {}
        self._curves: dict[int, Curves] = {}
        self._tables: dict[str, Any] | None = None
        self._analysis: dict[str, Any] = {}
        self._is_analysed, self._next_analysis = False, 0.0
        self.catch_up()

    def catch_up(self) -> None:
        """Read the records that have been written since the last call."""
        state, before = self.state, (self.reader.offset, self.is_live)
        metrics = list(state.objective.metrics)
        # These trials may change without a record that names them.
        self._changed = {*state.running, *state.stats.confirming}
        self.is_live = self.reader.bring_up_to_date(state, self._on_record)
        if before == (self.reader.offset, self.is_live):
            return
        if metrics != list(state.objective.metrics):
            self._changed, self._curves = set(range(len(state.trials))), {}
        confirmed = {trial.id for trial in state.stats.confirmed}
        for trial_id in self._changed.union(state.stats.confirming):
            self._classify(trial_id, trial_id in confirmed)
        self._tables, self._changed = None, set()

    def data(self, detailed: Iterable[int] | None = None) -> dict[str, Any]:
        """Return what the scripts draw. The `Sweep` type in model.js describes each field.

        A live page names the trials whose details it shows. A file must hold them for many.
        """
        tables = self._tables = self._tables or self._make_tables()
        if detailed is None:
            curves, details = {}, {id: self._details(id) for id in self._choose(_MOST_DETAILS)}
        else:
            ids = [id for id in detailed if id in tables["rows"]]
            curves = {id: self._curves_of(id).data() for id in ids}
            details = {id: self._live_details(id) for id in ids}
        now = time.time() if self.is_live else self.reader.time
        return {
            **tables,
            "header": header(self.state, self.is_live, now, Counter(self._carried.values())),
            "analysis": self._analyse(),
            "curves": tables["curves"] | curves,
            "details": details,
        }

    def _on_record(self, record: Record) -> None:
        self._timeline.on_record(record)
        fields: Any = record
        if isinstance(fields.get("trials"), list):
            for trial_id in fields["trials"]:
                self._changed.update([trial_id, *self._runs.get(trial_id, ())])
        elif "trial" in fields:
            self._changed.add(fields["trial"])
        if record["event"] == "trial" and "confirms" in record:
            self._runs.setdefault(record["confirms"], []).append(record["trial"])
        if record["event"] == "report" and (curves := self._curves.get(record["trial"])):
            if record["step"] == curves.step + 1:
                curves.add(with_step(record["metrics"], record["step"]))
            else:
                # The trial has gone back to an earlier step, so its history is read again.
                del self._curves[record["trial"]]
        elif record["event"] not in ("report", "start", "worker"):
            self._is_analysed = False

    def _classify(self, trial_id: int, is_confirmed: bool) -> None:
        state, trial = self.state, self.state.trials[trial_id]
        for known in (self._scores, self._failed, self._carried, self._rows):
            known.pop(trial_id, None)
        if is_confirmed:
            loss = state.objective.signed(state.stats.confirmation(trial_id).mean)
            assert loss is not None
            self._scores[trial_id] = _CONFIRMED, loss
        elif losses := trial.score(state.objective):
            self._scores[trial_id] = _CUT_SHORT if trial.cut_short else _WHOLE, losses[0]
        if trial.origin:
            self._carried[trial_id] = str(trial.status)
        elif trial.status in FAILURES and not trial.is_discarded:
            error = headline(trial.status, trial.error or "", trial.cause)
            self._failed[trial_id] = group_of(error)

    def _analyse(self) -> dict[str, Any]:
        began = time.monotonic()
        if not self._analysis or (
            not self._is_analysed and (began >= self._next_analysis or not self.is_live)
        ):
            self._analysis, self._is_analysed = analysis(self.state, self._failed), True
            self._next_analysis = began + (time.monotonic() - began) / _ANALYSIS_SHARE
        return self._analysis

    def _make_tables(self) -> dict[str, Any]:
        """Return the parts of the data that change only when the journal does."""
        objective = self.state.objective
        self._rows = {id: self._rows.get(id) or self._row(id) for id in self._choose(MOST_ROWS)}
        self._curves = {id: self._curves_of(id) for id in self._choose(_MOST_CURVES)}
        names = [name for name in columns_of([self._names]) if name in self._names]
        columns = self._fitting(names) or ["trial_id", "status"]
        return {
            "folder": escape_controls(self._folder.name),
            "began": self.state.header["time"],
            "trials": len(self._trials),
            "objectives": [
                {"name": column_for(name, columns), "mode": mode}
                for name, mode in zip(objective.metrics, objective.modes, strict=False)
            ],
            "columns": list(map(escape_controls, columns)),
            "columns_left_out": max(len(names) - len(columns), 0),
            "layouts": [list(map(escape_controls, names)) for names in self._layouts],
            "rows": self._rows.copy(),
            "front": self._front(),
            "ranges": self._ranges,
            "step_name": escape_controls(objective.counter or "step"),
            "curves": {id: curves.data() for id, curves in self._curves.items()},
            "timeline": self._timeline.data(self.is_live),
        }

    def _front(self) -> list[int]:
        return self.state.pareto_front() if len(self.state.objective.modes) > 1 else []

    def _choose(self, most: int) -> Iterable[int]:
        """Choose all trials if there is room, or else the running, best, failed and a sample."""
        everything, part = range(len(self._trials)), most // 5
        if len(everything) <= most:
            return everything
        wanted = [
            *self._front()[:part],
            *heapq.nsmallest(part, self._scores, key=lambda id: (self._scores[id], id)),
            *self.state.running,
            *heapq.nsmallest(part, self._failed, key=sampling_order),
            *heapq.nsmallest(most, everything, key=sampling_order),
        ]
        return list(dict.fromkeys(wanted))[:most]

    def _row(self, trial_id: int) -> tuple[object, ...]:
        cells = spread_lists(row_of(self._trials[trial_id]).items(), self._space_columns)
        filled = {name: value for name, value in cells if value not in (None, "")}
        self._names |= dict.fromkeys(filled)
        names, trial = tuple(self._fitting(list(filled))), self.state.trials[trial_id]
        origin = trial.origin
        traits = {
            "carried": origin,
            "confirming": trial.confirms is not None,
            "discarded": shows_as_discarded(self._trials[trial_id]),
            "cut_short": trial.cut_short,
        }
        return (
            self._layouts.setdefault(names, len(self._layouts)),
            [cell(filled[name]) for name in names],
            self._timeline.ended[trial_id],
            self._scores.get(trial_id),
            [name for name, has in traits.items() if has],
            self._failed.get(trial_id),
            origin and [origin.get("began", origin["path"]), origin["trial"]],
        )

    def _fitting(self, columns: list[str]) -> list[str]:
        """Return the columns that there is room for. Metrics are the first to be left out."""
        if len(columns) <= _MOST_COLUMNS:
            return columns
        objectives = {column_for(name, columns) for name in self.state.objective.metrics}
        essential = {"trial_id", "status", "error", *objectives}

        def priority(name: str) -> tuple[bool, bool]:
            return escape_controls(name) not in essential, not name.startswith(CONFIG)

        kept = set(sorted(columns, key=priority)[:_MOST_COLUMNS])
        return [name for name in columns if name in kept]

    def _curves_of(self, trial_id: int) -> Curves:
        trial, curves = self._trials[trial_id], self._curves.get(trial_id)
        if curves is None or curves.step != trial.step:
            curves = self._curves[trial_id] = Curves(self.state.objective, trial.history)
        return curves

    def _details(self, trial_id: int, log_lines: int = _LOG_LINES) -> dict[str, str | None]:
        log, path = "", layout.log(trial_id)
        if has_no_symlink(self._folder, path) and (self._folder / path).is_file():
            with open(self._folder / path, "rb") as file:
                file.seek(max(file.seek(0, 2) - _LOG_BYTES, 0))
                lines = final_screen(file.read(_LOG_BYTES)).split("\n")[-log_lines:]
            log = "\n".join(line[:300] + "…" * (len(line) > 300) for line in lines)
        return {
            "config": pasteable(self._trials[trial_id].config),
            "command": repeat_command(self.state, trial_id),
            "error": error_text(self.state, trial_id),
            "log": log,
        }

    def _live_details(self, trial_id: int) -> dict[str, str | None]:
        """Return a longer log, and the config as the JSON that a request to add a trial takes."""
        text = json.dumps(self._trials[trial_id].config, indent=2, default=str, skipkeys=True)
        return self._details(trial_id, _LIVE_LOG_LINES) | {"json": text}
