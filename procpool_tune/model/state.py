"""The state of a sweep, as the sum of its journal's records.

A sweep must look the same to the supervisor that runs it, to one that resumes it, and to `load` and
`status`. All of them therefore build a `SweepState` in the same way, by passing each record to
`apply`. The live core changes the state only by making a record, so it cannot know anything about a
trial's results that a crash would lose.

`Results` holds a `SweepState`, and users pickle their results. To rename an attribute here, or in
any class that the state holds, takes a `__setstate__` that accepts the old name.
"""

import heapq
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from ..moved import with_new_names
from ..space.space import Point, Space
from ..space.values import is_plain
from . import layout, records
from .causes import stored_cause
from .objective import Objective
from .pareto import ParetoFront
from .records import StopReason
from .stats import SweepStats
from .status import FAILURES, FINISHED, Status
from .trial_state import TrialState

_MOST_IDS_LISTED = 20


class TrialTable(Protocol):
    """Holds a sweep's trials, by id. A reader's may keep the finished ones out of memory."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[TrialState]: ...
    def __getitem__(self, trial_id: int, /) -> TrialState: ...
    def append(self, trial: TrialState, /) -> None: ...
    def evict(self, trial: TrialState, /) -> None:
        """Allow a finished trial to leave memory. This is called after each change to one."""

    def load_for_update(self, trial_id: int, /) -> TrialState:
        """Return a finished trial, and return that same object for its id from now on."""


class InMemory(list[TrialState]):
    """A `TrialTable` that keeps every trial in memory."""

    def evict(self, trial: TrialState) -> None:
        pass

    def load_for_update(self, trial_id: int) -> TrialState:
        return self[trial_id]


class SweepState:
    """Every trial of a sweep, with running totals that make a summary cheap."""

    provenance: tuple[records.Provenance, ...] = ()
    """How each call of `run` was started. Earlier releases recorded none."""
    has_adaptive_trials = False
    """Whether a searcher has chosen any trial from earlier results, as far as the journal says."""

    def __init__(
        self, header: records.Header, space: Space | None = None, table: TrialTable | None = None
    ) -> None:
        self.header = header
        self.space = space or Space(header["space"])
        self.objective = Objective.of(header)
        self.trials: TrialTable = InMemory() if table is None else table
        self.stats = SweepStats(self.objective)
        self.counts = dict.fromkeys(Status, 0)
        self.running: dict[int, TrialState] = {}
        self.session: records.RunStarted | None = None
        """The record of the latest call of `run`."""
        self.total: int | None = None
        """How many trials there are expected to be."""
        self.planned = 0
        """How many of the plan's entries have been used or skipped."""
        self.unfinished_reruns: set[int] = set()
        self.settings: dict[str, records.Override] = {}
        """The arguments of `run` that `set` has overridden."""
        self.closed: records.Close | None = None
        self.is_told_to_end = False
        """Whether a scheduler has ended the search, and the sweep has yet to close for that
        reason.
        """
        self.workers: dict[int, records.Worker] = {}
        """The latest `worker` record of each slot in this call of `run`."""
        self.waiting = ""
        """Which GPUs the sweep is waiting for and who has them, as text."""
        self.unsynced: dict[str, str] = {}
        """The checkpoints that are not known to be on the disk, each with the id of its boot."""
        self.code: dict[str, str] = {}
        """The checksum of each part of the user's code, as the sweep first ran it."""
        self.warnings: list[str] = []
        self._objects: dict[int, list[tuple[Mapping[str, object], dict[str, object]]]] = {}
        """Values that JSON cannot hold, by trial, each beside the `given` that has their labels."""
        self._requeued = 0
        self._handlers: dict[str, Callable[[Any], object]] = {
            "session": self._session,
            "provenance": self._provenance,
            "git": lambda record: self.provenance[-1].update({"git": record["git"]}),
            "trial": self._trial,
            "start": self._start,
            "drawn": lambda record: self.trials[record["trial"]].draw(record),
            "report": self._report,
            "synced": lambda record: self.unsynced.pop(record["path"], None),
            "end": self._end,
            "resume": self._resume,
            "drop": self._drop,
            "kill": self._kill,
            "rerun": self._rerun,
            "discard": self._discard,
            "lesson": lambda record: None,
            "packing": lambda record: None,
            "total": self._total,
            "request": lambda record: self.settings.update(record.get("settings", {})),
            "worker": self._worker,
            "waiting": self._waiting,
            "code": lambda record: self.code.update(record["digests"]),
            "warning": lambda record: self.warnings.append(record["text"]),
            "close": self._close,
        }

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_handlers"}

    def __setstate__(self, state: dict[str, object]) -> None:
        if "_ranked_by" in state:
            self._load_first_release(state)
        else:
            vars(self).update(with_new_names(state, tallies="stats"))

    def _load_first_release(self, old: dict[str, Any]) -> None:
        """Load a pickle from f47d4ea. It had no `stats`, so they are counted from its trials."""
        vars(self).update(SweepState(old["header"], old["space"]).__getstate__())
        self.objective, self.trials = old["objective"], InMemory(old["trials"])
        self.counts, self.running, self.workers = old["counts"], old["running"], old["workers"]
        self.session, self.closed = old["session"] or None, old["closed"]
        self.code, self.warnings = old["code"], old["warnings"]
        self.total, self.planned = old["session"].get("total"), len(self.trials)
        self._objects = {n: [(self.trials[n].given, kept)] for n, kept in old["objects"].items()}
        self.stats = SweepStats(self.objective)
        self.stats.recount(self.trials)
        for trial in self.trials:
            if trial.status in FAILURES and trial.error:
                self.stats.attempt_failed(trial.id, trial.status, trial.error, trial.cause)

    def apply(self, record: records.Record) -> None:
        """Update the state with the next record. An event from a later release is ignored."""
        handler = self._handlers.get(record["event"])
        if handler is not None:
            handler(record)

    @property
    def finished(self) -> int:
        return sum(self.counts[status] for status in FINISHED)

    @property
    def best(self) -> TrialState | None:
        """The best trial by the first objective, if any has a finite value."""
        return self.stats.best

    def pareto_front(self) -> list[int]:
        """Return the ids of the trials that no other dominates, in order of the first objective."""
        front = self.stats.front
        if len(self.objective.modes) == 1:
            front = ParetoFront()
            for trial in self.trials:
                if losses := trial.score(self.objective):
                    front.add(trial.id, losses, trial.cut_short)
        return [trial_id for trial_id, _, _ in front]

    def leaders(self, count: int) -> list[int]:
        """Return the ids of the best trials by the first objective, ignoring confirmation runs."""
        scores = ((t.cut_short, t.score(self.objective), t.id) for t in self.trials)
        return [id for _, _, id in heapq.nsmallest(count, (s for s in scores if s[1]))]

    def point(self, trial: TrialState) -> Point:
        """Return a trial's point, with real objects in place of labels where they are at hand."""
        point = trial.point
        for given, objects in self._objects.get(trial.id, ()):
            if given is trial.given:
                point.given.update(objects)
        return point

    def keep_objects(self, trial: TrialState, point: Point) -> None:
        """Hold on to those of a trial's values for which the journal has only labels."""
        if objects := {k: v for k, v in point.given.items() if not is_plain(v)}:
            # A restart that never gets to run is undone, so keep the objects from before it too.
            before = trial.untried_since[1] if trial.untried_since else None
            kept = [entry for entry in self._objects.get(trial.id, ()) if entry[0] is before]
            self._objects[trial.id] = [*kept, (trial.given, objects)]

    def perhaps_torn(self, boot: str) -> list[str]:
        """Return the checkpoints that had not reached the disk when an earlier boot ended."""
        return [path for path, written_in in self.unsynced.items() if written_in != boot]

    def interrupt_running(self) -> None:
        """Account for a supervisor that died without writing its trials' ends."""
        for trial in list(self.running.values()):
            self._set_status(trial, Status.INTERRUPTED)

    def _set_status(self, trial: TrialState, status: Status) -> None:
        self.counts[trial.status] -= 1
        self.counts[status] += 1
        trial.status = status
        if status is Status.RUNNING:
            self.running[trial.id] = trial
        else:
            self.running.pop(trial.id, None)
        if status is Status.PENDING:
            trial.place_in_queue = self._requeued = self._requeued + 1

    def _session(self, record: records.RunStarted) -> None:
        self.interrupt_running()
        self.session, self.closed, self.workers = record, None, {}
        self.total, self.settings = record["total"], dict(record.get("settings", {}))
        self.waiting = ""

    def _provenance(self, record: records.Provenance) -> None:
        self.provenance += (record.copy(),)

    def _worker(self, record: records.Worker) -> None:
        self.workers[record["slot"]] = record
        if record["change"] == records.WorkerChange.CLOSED:
            del self.workers[record["slot"]]

    def _waiting(self, record: records.WaitingRecord) -> None:
        self.waiting = record["text"]

    def _close(self, record: records.Close) -> None:
        self.interrupt_running()
        self.closed, self.waiting = record, ""
        self.is_told_to_end &= record["reason"] not in (
            StopReason.TARGET_REACHED,
            StopReason.NO_PROGRESS,
        )

    def _trial(self, record: records.NewTrial) -> None:
        if record["trial"] != len(self.trials):
            raise ValueError(f"trial {record['trial']} is out of order")
        trial = TrialState(len(self.trials), record["params"], record["seed"])
        if "given" in record:
            trial.given = record["given"]
        if "tries" in record:
            trial.tries = record["tries"]
        if "origin" in record:
            trial.origin = record["origin"]
            self.has_adaptive_trials |= record.get("adaptive", False)
        if "confirms" in record:
            leader = self.trials.load_for_update(record["confirms"])
            trial.confirms = leader.id
            self.stats.confirming.setdefault(leader.id, (leader, []))[1].append(trial)
        if "origin" in record or "confirms" in record or "added" in record:
            trial.place = -1 - trial.id
        else:
            self.has_adaptive_trials |= bool(self.session and self.session.get("searcher_learns"))
            self.planned = record.get("place", self.planned) + 1
            if self.planned - 1 != trial.id:
                trial.place = self.planned - 1
        self.trials.append(trial)
        self.counts[Status.PENDING] += 1

    def _total(self, record: records.Total) -> None:
        self.total = record["total"]

    def _kill(self, record: records.Killed) -> None:
        self.trials[record["trial"]].halt = records.StopDecision.STOP

    def _rerun(self, record: records.Rerun) -> None:
        trials = list(map(self.trials.load_for_update, record["trials"]))
        for trial in trials:
            trial.rerun()
            self._set_status(trial, Status.PENDING)
        self.unfinished_reruns.update(record["trials"])
        self._take_back(trials)

    def _discard(self, record: records.Discard) -> None:
        trials = list(map(self.trials.load_for_update, record["trials"]))
        for trial in trials:
            trial.is_discarded = True
            self.trials.evict(trial)
        self._take_back(trials)

    def _take_back(self, trials: list[TrialState]) -> None:
        """Remove from the totals the outcomes that these trials had."""
        stats = self.stats
        for trial in trials:
            stats.confirming.pop(trial.id, None)
            if trial.confirms is not None and trial.confirms in stats.confirming:
                _, runs = stats.confirming[trial.confirms]
                runs[:] = [trial if run.id == trial.id else run for run in runs]
        gone, self.is_told_to_end = {trial.id for trial in trials}, False
        # Forget these trials' first failures, so that the next of the same group is shown.
        stats.first_failures = {k: v for k, v in stats.first_failures.items() if v[0] not in gone}
        stats.recount(self.trials)

    def _start(self, record: records.Start) -> None:
        trial = self.trials[record["trial"]]
        trial.start(record)
        self._set_status(trial, Status.RUNNING)

    def _report(self, record: records.Report) -> None:
        self.trials[record["trial"]].report(record, self.objective)
        if "unsynced" in record and layout.is_checkpoint(
            record.get("checkpoint", [""])[0], record["trial"]
        ):
            self.unsynced[record["checkpoint"][0]] = record["unsynced"]

    def _end(self, record: records.End) -> None:
        trial = self.trials[record["trial"]]
        if "error" in record and (status := Status(record["status"])) in FAILURES:
            cause = stored_cause(record.get("cause"))
            self.stats.attempt_failed(trial.id, status, record["error"], cause)
        self._set_status(trial, trial.end(record, self.objective))
        self.is_told_to_end |= "ends_sweep" in record
        if trial.status in FINISHED:
            self.unfinished_reruns.discard(trial.id)
            self.stats.add(trial)
            self.trials.evict(trial)

    def _resume(self, record: records.Resume) -> None:
        trial = self.trials[record["trial"]]
        inherited = self.trials[record["parent"]].resume_from if "parent" in record else None
        trial.resume(record, inherited)
        self._set_status(trial, Status.PENDING)

    def _drop(self, record: records.CheckpointRecord) -> None:
        self.unsynced.pop(record["path"], None)
        trial = self.trials[record["trial"]]
        trial.drop(record["path"])
        if trial.status in FINISHED:
            self.trials.evict(trial)


def checked_rerun(given: object) -> list[int | str]:
    """Check a `rerun` argument, and return it as a list of ids and of finished statuses."""
    if given is None:
        return []
    entries = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    which: list[int | str] = []
    for entry in entries:
        if isinstance(entry, numbers.Integral) and not isinstance(entry, bool):
            which.append(int(entry))
        elif isinstance(entry, str) and entry in FINISHED:
            which.append(str(entry))
        else:
            raise ValueError(
                f"rerun takes trials' ids, or statuses out of {', '.join(sorted(FINISHED))}; "
                f"not {entry!r:.100}"
            )
    return which


def to_rerun(state: SweepState, which: Sequence[int | str]) -> list[int]:
    """Return the ids of the finished trials that `which` names, by id or by status.

    Raises ValueError for an id that no trial has.
    """
    _require_trials(state, (entry for entry in which if isinstance(entry, int)))
    wanted = set(which)
    named = [t for t in (state.trials if which else ()) if t.id in wanted or t.status in wanted]
    ids = {trial.id for trial in named if trial.status in FINISHED}
    # A leader that is run again is confirmed anew, so its further runs are of no use.
    leaders = (runs for id, (_, runs) in state.stats.confirming.items() if id not in ids)
    in_use = {run.id for runs in leaders for run in runs}
    return [t.id for t in named if t.id in ids and (t.confirms is None or t.id in in_use)]


def to_discard(state: SweepState, trial_ids: Sequence[int], is_live: bool = True) -> list[int]:
    """Return those of the ids that are not discarded yet. Raises ValueError if one cannot be."""
    _require_trials(state, trial_ids)
    trials = [state.trials[trial_id] for trial_id in sorted(set(trial_ids))]
    for trial in trials:
        if trial.status not in FINISHED:
            first = "" if is_live else "`resume` the sweep first, then "
            raise ValueError(
                f"trial {trial.id} has not finished; {first}let it finish or `kill` it, and then "
                "discard it"
            )
    return [trial.id for trial in trials if not trial.is_discarded]


def discarded_text(state: SweepState, trial_ids: Sequence[int]) -> str:
    """Return the answer to a user who has discarded these trials."""
    if not trial_ids:
        return "Nothing has changed: those trials are discarded already."
    tuner = state.header.get("tuner")
    caveat = f" {tuner} keeps its own record, which is unchanged." if tuner else ""
    return f"Discarded {len(trial_ids):,}: {ids_text(trial_ids)}.{caveat}"


def ids_text(trial_ids: Sequence[int]) -> str:
    listed = ", ".join(map(str, trial_ids[:_MOST_IDS_LISTED]))
    return listed + ", ..." * (len(trial_ids) > _MOST_IDS_LISTED)


def _require_trials(state: SweepState, trial_ids: Iterable[int]) -> None:
    for id in trial_ids:
        if not 0 <= id < len(state.trials):
            raise ValueError(
                f"there is no trial {id}: the sweep has {len(state.trials)}, numbered from 0"
            )
