"""Implements `learn_from`, by starting a new sweep's journal with what earlier sweeps found.

An earlier trial whose config lies in the new space is *carried over*: it is copied as a finished
trial, and competes for the best. Any other becomes a *prior observation*, which only the searcher
sees, and so does every trial of a sweep that is given as `Hints`. The journal calls that record a
"lesson".

The new sweep is then resumed from this journal. So searchers, schedulers and views learn of the
earlier trials as they would after any resume, and the old folders are never needed again.
"""

import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..model import layout
from ..model.errors import SweepError
from ..model.objective import Objective
from ..model.records import End, Header, Learnt, NewTrial, Origin, PriorObservation, Record
from ..model.status import FINISHED, SUCCEEDED
from ..model.trial import Trials
from ..model.trial_state import TrialState
from ..options import RunOptions
from ..script_state.capture.used_values import code_and_values
from ..search.plan import Plan, RandomDraws
from ..search.proposer import Proposer, accepts
from ..space.mapping import MappedConfig
from ..space.space import Computed, Point, Space, encode_point, walk
from ..space.values import decode, encode, has_label
from ..store.files import SweepFiles, began_at
from ..store.reader import JournalReader
from ..system.internals import to_json

_MOST_OBSERVATIONS = 500
"""The latest are kept, since a search's later trials are its better ones."""
_MOST_TRIALS = 100_000

_TrialIdentity = tuple[str, float | None, int]
"""The path of the sweep that ran a trial, the time when that sweep began, and the trial's id."""


def sample_from_digests(space: Space) -> dict[str, str]:
    """Return a digest of each of the user's functions in a space."""
    nodes = (node for node in walk(space.root) if isinstance(node, Computed) and space.functions)
    digests = {node.name: code_and_values(space.functions[node.index]) for node in nodes}
    return {f"the sample_from of {name}": digest for name, digest in digests.items() if digest}


class _EarlierSweep:
    """A sweep that `learn_from` names. It is only read."""

    def __init__(self, folder: Path, is_hints: bool) -> None:
        self.folder, self.is_hints = folder.resolve(), is_hints
        self.results: dict[int, Any] = {}
        self.observations: list[PriorObservation] = []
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
            self.observations.append(record)
        elif record["event"] == "trial" and record["trial"] >= _MOST_TRIALS:
            raise SweepError(f"{self.folder} has over {_MOST_TRIALS:,} trials, which is the limit")

    def origin(self, trial: TrialState) -> Origin:
        if trial.origin:
            return trial.origin
        view = Trials(self.state, self.files)[trial.id]
        latest, best = (str(p) if p else None for p in (view.checkpoint, view.best_checkpoint))
        return Origin(
            path=str(self.folder),
            began=self.state.header["time"],
            trial=trial.id,
            checkpoint=latest,
            best_checkpoint=best,
        )

    def identity(self, origin: Origin) -> _TrialIdentity:
        """Return what tells a trial in this sweep from every other, wherever it was run."""
        if (began := origin.get("began")) is None:
            # An older journal has only the path. The sweep there is the one, if it is still there.
            folder = self.files.folder_of(origin, self.state.header["time"])
            began = began_at(folder) if folder else None
        return origin["path"], began, origin["trial"]

    def under(self, objective: Objective, trial: TrialState) -> TrialState:
        """Return a trial as it would be in a sweep that ranks and counts steps in another way."""
        ours = self.state.objective
        if (ours.mean_of_last, ours.step_by) == (objective.mean_of_last, objective.step_by):
            return trial
        copy = TrialState(trial.id, trial.params, trial.seed)
        for record in self.outcome(trial, trial.id):
            if record["event"] == "report":
                copy.report({**record, "time": 0}, objective)
            elif record["event"] == "end":
                copy.end(record, objective)
        return copy

    def outcome(self, trial: TrialState, id: int) -> Iterator[Record]:
        """Yield the records of a finished trial's reports and of its end, under a new id."""
        reports = [] if trial.only_returned else self.files.stored_reports(trial.id)[: trial.step]
        for step, metrics in reports:
            yield {"event": "report", "trial": id, "step": step, "metrics": metrics}
        end = End(event="end", trial=id, status=trial.status, duration=trial.duration)
        if (result := self.results[trial.id]) is not None:
            end["result"] = result
        if trial.error is not None:
            end["error"] = trial.error
        if trial.cause is not None:
            end["cause"] = trial.cause
        if trial.cut_short:
            end["cut_short"] = True
        yield end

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
    """The records with which a sweep that learns from earlier ones begins."""

    def __init__(self, options: RunOptions, header: Header, code: dict[str, str]) -> None:
        """`code` holds the checksums of this sweep's code, with that of its function first."""
        self._header = header
        self._space = Space(options.space.description)
        self._objective = Objective.of(header)
        self._draws = RandomDraws(self._space, header["seed"])
        self._records: list[Record] = []
        self._observations: list[PriorObservation] = []
        self._seen: set[_TrialIdentity] = set()
        self._carried = 0
        self._options = options
        self._drawing = sample_from_digests(options.space)
        sources = [_EarlierSweep(*sweep) for sweep in options.learn_from]
        self._sweeps = {(str(source.folder), source.state.header["time"]) for source in sources}
        self._replaced = {
            source.identity(trial.replaces)
            for source in sources
            for trial in source.state.trials
            if trial.replaces
        }
        # A trial that one of the sweeps has discarded is taken from none of them.
        self._replaced |= {
            source.identity(source.origin(trial))
            for source in sources
            for trial in map(source.state.trials.__getitem__, source.state.stats.discarded)
            if trial.confirms is None
        }
        digests: dict[str, str] = {}
        for source in sources:
            source.check_objective(header)
            self._take_trials(source)
            # Hints are expected to come from other code, and nothing is compared with them.
            for name, digest in () if source.is_hints else source.state.code.items():
                name = next(iter(code)) if name.startswith("the function ") else name
                # A checksum that differs from ours is kept, so that the user is warned of it.
                digests[name] = digest if digest != code.get(name) else digests.get(name, digest)
        for source in sources:
            for lesson in source.observations:
                origin = lesson["origin"]
                if not self._is_a_copy(source, origin) and self._is_new(source, origin):
                    mapped = MappedConfig(self._space.root, decode(lesson["config"]))
                    self._add_observation(lesson, mapped)
        observations = self._observations[-_MOST_OBSERVATIONS:] if options.search else []
        self._records += [*observations, {"event": "code", "digests": digests}]
        header["learnt"] = Learnt(
            sweeps=[str(source.folder) for source in sources],
            hints=[str(source.folder) for source in sources if source.is_hints],
            carried=self._carried,
            lessons=len(observations),
            unused=len(self._seen) - self._carried - len(observations),
        )

    def write(self, folder: Path) -> None:
        """Write the journal under another name and rename it, so that no resume finds a part."""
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

    def _is_a_copy(self, source: _EarlierSweep, origin: Origin) -> bool:
        """Return whether the sweep that ran a trial is given too, with the latest outcome."""
        return source.identity(origin)[:2] in self._sweeps

    def _is_new(self, source: _EarlierSweep, origin: Origin) -> bool:
        """Return True once for each trial, which two sweeps hold if one learnt from the other."""
        key = source.identity(origin)
        if is_new := key not in self._seen and key not in self._replaced:
            self._seen.add(key)
        return is_new

    def _take_trials(self, source: _EarlierSweep) -> None:
        space, confirming = source.state.space, source.state.stats.confirming
        is_same_space = not space.differences(self._space)
        could_be_drawn = self._test_of_sample_from(source)
        for trial in source.state.trials:
            is_a_copy = trial.origin is not None and self._is_a_copy(source, trial.origin)
            if trial.status not in FINISHED or trial.confirms is not None or is_a_copy:
                continue
            if not self._is_new(source, source.origin(trial)):
                continue
            config = space.config(trial.point)
            is_as_it_was = is_same_space and not has_label(trial.given)
            mapped = None if is_as_it_was else MappedConfig(self._space.root, config)
            point = mapped.point if mapped else trial.point
            # A PBT trial continues others' checkpoints, so its config would not give its result.
            is_comparable = not (source.is_hints or trial.lineage or (mapped and mapped.flaws))
            if not (is_comparable and could_be_drawn(trial, point) and self._is_wanted(point)):
                self._add_observation(
                    self._observation(source, trial, config), MappedConfig(self._space.root, config)
                )
                continue
            leader = self._carried
            self._records += self._carry(source, trial, point)
            for run in confirming[trial.id][1] if trial.id in confirming else ():
                if run.status in FINISHED and self._is_new(source, source.origin(run)):
                    self._records += self._carry(source, run, point, confirms=leader)

    def _test_of_sample_from(self, source: _EarlierSweep) -> Callable[[TrialState, Point], bool]:
        """Return a test of whether this space's functions could give an earlier trial's values.

        They could if they have not changed. Otherwise they are called again, with the random seed
        that the earlier sweep gave them for that trial.
        """
        if self._drawing.items() <= source.state.code.items():
            return lambda trial, point: True
        plan = Plan(source.state.space, None)
        proposer = Proposer(self._options.space, plan, None, source.state.header["seed"])

        def gives_the_same(trial: TrialState, point: Point) -> bool:
            draw = plan.sample(trial.id if trial.place is None else trial.place)
            again = proposer.complete(draw, Point(point.params, {}), trial.tries)
            return encode_point(again) == encode_point(point)

        return gives_the_same

    def _is_wanted(self, point: Point) -> bool:
        where = self._options.where
        return where is None or accepts(where, self._options.space.config(point))

    def _observation(
        self, source: _EarlierSweep, trial: TrialState, config: object
    ) -> PriorObservation:
        objective = self._objective if self._objective.named else source.state.objective
        as_here = source.under(self._objective, trial)
        metrics = as_here.ranked(self._objective)
        return PriorObservation(
            event="lesson",
            origin=source.origin(trial),
            config=encode(config),
            params={},
            losses=objective.losses(metrics) if trial.status in SUCCEEDED else None,
            metrics=metrics,
            step=math.ceil(as_here.trained(self._objective)),
            cut_short=trial.cut_short,
        )

    def _carry(
        self, source: _EarlierSweep, trial: TrialState, point: Point, confirms: int | None = None
    ) -> Iterator[Record]:
        id, self._carried = self._carried, self._carried + 1
        new = NewTrial(event="trial", trial=id, seed=trial.seed, params={})
        new["origin"] = source.origin(trial)
        if source.state.has_adaptive_trials:
            new["adaptive"] = True
        if confirms is not None:
            new["confirms"] = confirms
        yield {**new, **encode_point(point)}
        yield from source.outcome(trial, id)
        if trial.is_discarded:
            # This is a confirmation run. It keeps its place, since runs are paired by their order.
            yield {"event": "discard", "trials": [id]}

    def _add_observation(self, observation: PriorObservation, mapped: MappedConfig) -> None:
        params = self._draws.draw(len(self._observations), mapped.params)
        # A failure is kept only if its whole config maps, as a lost value may have caused it.
        if mapped.params and (observation["losses"] or params.keys() == mapped.params.keys()):
            self._observations.append({**observation, "params": params})
