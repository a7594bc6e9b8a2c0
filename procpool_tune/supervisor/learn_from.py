"""`learn_from`: begins a new sweep's journal with what earlier sweeps found."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..model import layout
from ..model.errors import SweepError
from ..model.objective import Objective
from ..model.records import End, Header, Learnt, NewTrial, Origin, PriorObservation, Record
from ..model.status import FINISHED, SUCCEEDED
from ..model.trial import Trials
from ..model.trial_state import TrialState
from ..search.plan import RandomDraws
from ..search.proposer import accepts
from ..space.mapping import MappedConfig
from ..space.space import Point, Space, encode_point
from ..space.values import decode, encode, has_label
from ..store.files import SweepFiles
from ..store.reader import JournalReader
from ..system.internals import to_json
from .run_options import RunOptions

_MOST_LESSONS = 500
"""The latest are kept, since a search's later trials are its better ones."""
_MOST_TRIALS = 100_000


class _Source:
    """An earlier sweep, which is only read."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.results: dict[int, Any] = {}
        self.lessons: list[PriorObservation] = []
        try:
            reader = JournalReader(self.folder)
            self.state = reader.state_for_reading()
            reader.bring_up_to_date(self.state, self._take)
        except SweepError as error:
            raise ValueError(f"learn_from: {error}") from None
        self.files = SweepFiles(self.folder, reader)

    def _take(self, record: Record) -> None:
        if record["event"] == "end":
            self.results[record["trial"]] = record.get("result")
        elif record["event"] == "lesson":
            self.lessons.append(record)
        elif record["event"] == "trial" and record["trial"] >= _MOST_TRIALS:
            raise SweepError(f"{self.folder} has over {_MOST_TRIALS:,} trials, which is the limit")

    def origin(self, trial: TrialState) -> Origin:
        view = Trials(self.state, self.files)[trial.id]
        latest, best = (str(p) if p else None for p in (view.checkpoint, view.best_checkpoint))
        return trial.origin or Origin(
            path=str(self.folder), trial=trial.id, checkpoint=latest, best_checkpoint=best
        )

    def check_objective(self, header: Header) -> None:
        theirs = self.state.objective
        if header["metrics"]:
            is_same = list(theirs.metrics) == header["metrics"] or (
                not theirs.metrics
                and (not theirs.seen or all(map(theirs.has_seen, header["metrics"])))
            )
        else:
            is_same = not theirs.named or list(theirs.seen) == list(theirs.named)
        if not is_same or list(theirs.modes) != header["modes"]:
            raise ValueError(
                f"learn_from: {self.folder} has metric={list(theirs.metrics)} and "
                f"mode={list(theirs.modes)}, and this sweep has metric={header['metrics']} and "
                f"mode={header['modes']}. Their results cannot be compared, so pass the same."
            )


class PriorTrials:
    def __init__(self, request: RunOptions, header: Header, code: dict[str, str]) -> None:
        """`code` has this sweep's function first."""
        self._header = header
        self._space = Space(request.space.description)
        self._objective = Objective(header["metrics"], header["modes"], request.rank_by)
        self._draws = RandomDraws(self._space, header["seed"])
        self._records: list[Record] = []
        self._lessons: list[PriorObservation] = []
        self._seen: set[tuple[str, int]] = set()
        self._carried = 0
        self._request = request
        sources = [_Source(folder) for folder in request.learn_from]
        self._folders = {str(source.folder) for source in sources}
        rerun = (trial.replaces for source in sources for trial in source.state.trials)
        self._replaced = {(origin["path"], origin["trial"]) for origin in rerun if origin}
        digests: dict[str, str] = {}
        for source in sources:
            source.check_objective(header)
            self._take_trials(source)
            for name, digest in source.state.code.items():
                name = next(iter(code)) if name.startswith("the function ") else name
                # Any that differs is kept, so that it is warned of.
                digests[name] = digest if digest != code.get(name) else digests.get(name, digest)
        for lesson in (lesson for source in sources for lesson in source.lessons):
            if lesson["origin"]["path"] not in self._folders and self._is_new(lesson["origin"]):
                self._teach(lesson, MappedConfig(self._space.root, decode(lesson["config"])))
        lessons = self._lessons[-_MOST_LESSONS:] if request.searcher else []
        self._records += [*lessons, {"event": "code", "digests": digests}]
        header["learnt"] = Learnt(
            sweeps=[str(source.folder) for source in sources],
            carried=self._carried,
            lessons=len(lessons),
            unused=len(self._seen) - self._carried - len(lessons),
        )

    def write(self, folder: Path) -> None:
        """Whole or not at all, so that no resume finds a part."""
        partial, now = folder / layout.partial(layout.JOURNAL), time.time()
        partial.unlink(missing_ok=True)
        try:
            with partial.open("xb") as file:
                for record in (self._header, *self._records):
                    file.write(to_json({**record, "time": now}) + b"\n")
                file.flush()
                os.fsync(file.fileno())
            partial.replace(folder / layout.JOURNAL)
        finally:
            partial.unlink(missing_ok=True)

    def _is_new(self, origin: Origin) -> bool:
        """One sweep may have learnt from another of those given."""
        key = origin["path"], origin["trial"]
        if is_new := key not in self._seen and key not in self._replaced:
            self._seen.add(key)
        return is_new

    def _take_trials(self, source: _Source) -> None:
        space, confirming = source.state.space, source.state.stats.confirming
        is_same_space = not space.differences(self._space)
        for trial in source.state.trials:
            # The sweep that ran it has its latest outcome.
            is_a_copy = trial.origin is not None and trial.origin["path"] in self._folders
            if trial.status not in FINISHED or trial.confirms is not None or is_a_copy:
                continue
            if not self._is_new(source.origin(trial)):
                continue
            config = space.config(trial.point)
            is_as_it_was = is_same_space and not has_label(trial.given)
            fit = None if is_as_it_was else MappedConfig(self._space.root, config)
            point = fit.point if fit else trial.point
            # One that took over others' checkpoints is not what its last config would give.
            if trial.lineage or (fit and fit.flaws) or not self._is_wanted(point):
                self._teach(
                    self._lesson(source, trial, config), MappedConfig(self._space.root, config)
                )
                continue
            leader = self._carried
            self._records += self._carry(source, trial, point)
            for run in confirming[trial.id][1] if trial.id in confirming else ():
                if run.status in FINISHED and self._is_new(source.origin(run)):
                    self._records += self._carry(source, run, point, confirms=leader)

    def _is_wanted(self, point: Point) -> bool:
        where = self._request.where
        return where is None or accepts(where, self._request.space.config(point))

    def _lesson(self, source: _Source, trial: TrialState, config: Any) -> PriorObservation:
        judge = self._objective if self._objective.named else source.state.objective
        metrics = trial.ranked(self._objective)
        return PriorObservation(
            event="lesson",
            origin=source.origin(trial),
            config=encode(config),
            params={},
            losses=judge.losses(metrics) if trial.status in SUCCEEDED else None,
            metrics=metrics,
            step=trial.step,
            cut_short=trial.cut_short,
        )

    def _carry(
        self, source: _Source, trial: TrialState, point: Point, confirms: int | None = None
    ) -> Iterator[Record]:
        id, self._carried = self._carried, self._carried + 1
        new = NewTrial(event="trial", trial=id, seed=trial.seed, params={})
        new["origin"] = source.origin(trial)
        if confirms is not None:
            new["confirms"] = confirms
        yield {**new, **encode_point(point)}
        reports = [] if trial.only_returned else source.files.stored_reports(trial.id)[: trial.step]
        for step, metrics in reports:
            yield {"event": "report", "trial": id, "step": step, "metrics": metrics}
        end = End(event="end", trial=id, status=trial.status, duration=trial.duration)
        if (result := source.results[trial.id]) is not None:
            end["result"] = result
        if trial.error is not None:
            end["error"] = trial.error
        if trial.cause is not None:
            end["cause"] = trial.cause
        if trial.cut_short:
            end["cut_short"] = True
        yield end

    def _teach(self, lesson: PriorObservation, fit: MappedConfig) -> None:
        params = self._draws.draw(len(self._lessons), fit.params)
        # A failure may be due to the very value that has no place here.
        if fit.params and (lesson["losses"] or params.keys() == fit.params.keys()):
            self._lessons.append({**lesson, "params": params})
