"""Picks a sweep up where its journal ends, so that it decides as it would have without the break.

Applying the records rebuilds the state, but that is not enough. Schedulers store nothing, and are
rebuilt by showing them the old reports, which must not include steps that are about to be done
again. The queue must get its old order back. And a checkpoint that the journal names may be gone
from the folder, in which case its trial falls back on an earlier one.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable

from ..model.options import Policy
from ..model.records import Record, RunStarted
from ..model.state import SweepState
from ..model.status import FINISHED, Status
from ..model.trial_state import TrialState
from .outbox import Outbox


class JournalPrescan:
    """A first pass over a journal, which finds the records that schedulers must not be shown."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.whole = 0
        """The number of records, less any group at the end that was written only in part."""
        self._unsaved: dict[int, int] = {}
        """For each running trial, the number of its first report since a checkpoint."""
        self._undone: dict[int, list[range]] = defaultdict(list)
        """For each trial, the ranges of records in which its reports were lost to an
        interruption.
        """
        for number, record in enumerate(records):
            self._take(number, record)
            if "more" not in record:
                self.whole = number + 1
        self._interrupt(list(self._unsaved), self.whole)

    def was_undone(self, number: int, record: Record) -> bool:
        """Return whether a record is a report whose step is done again after an interruption.

        A scheduler that was shown it would see that step twice, as it would not in an unbroken
        sweep.
        """
        spans = self._undone.get(record["trial"], ()) if record["event"] == "report" else ()
        return any(number in span for span in spans)

    def _take(self, number: int, record: Record) -> None:
        if record["event"] == "report":
            if "checkpoint" in record or "halt" in record:
                self._unsaved.pop(record["trial"], None)
            else:
                self._unsaved.setdefault(record["trial"], number)
        elif record["event"] == "kill":
            self._unsaved.pop(record["trial"], None)
        elif record["event"] == "end" and record["trial"] in self._unsaved:
            if record["status"] == Status.INTERRUPTED and "again" not in record:
                self._interrupt([record["trial"]], number)
            self._unsaved.pop(record["trial"], None)
        elif record["event"] == "session":
            self._interrupt(list(self._unsaved), number)

    def _interrupt(self, trial_ids: list[int], number: int) -> None:
        for trial_id in trial_ids:
            self._undone[trial_id].append(range(self._unsaved.pop(trial_id), number))


def drop_missing(outbox: Outbox, missing: Collection[str]) -> None:
    """Record that these checkpoints are gone. Their trials go back to the one before."""
    set_back = []
    for trial in outbox.state.trials if missing else ():
        needed = trial.resume_from if trial.status not in FINISHED else None
        held = [*trial.on_disk, *filter(None, [needed])]
        for path in dict.fromkeys(c.path for c in held if c.path in missing):
            outbox.record({"event": "drop", "trial": trial.id, "path": path})
        if needed is not None and needed.path in missing:
            set_back.append(trial)
            if trial.status is Status.PAUSED:
                outbox.transition(trial, {"event": "resume", "trial": trial.id})
    if set_back:
        outbox.warn(
            f"the last checkpoint of {len(set_back):,} unfinished trials, such as trial "
            f"{set_back[0].id}, is not in the sweep's folder, so they repeat the training that it "
            "held"
        )


def in_queue_order(trials: Iterable[TrialState]) -> list[TrialState]:
    """Return the unfinished trials, in the order in which they were or would have been taken."""
    unfinished = (trial for trial in trials if trial.status not in FINISHED)
    return sorted(unfinished, key=lambda trial: (trial.place_in_queue, trial.id))


def run_started(
    state: SweepState, policy: Policy, plan_length: float, searcher_learns: bool
) -> RunStarted:
    """Return the record with which each call of `run` begins."""
    total = len(state.trials) + max(plan_length - state.planned, 0)
    record: RunStarted = {
        "event": "session",
        "total": None if total == math.inf else int(total),
        "time_budget": None if policy.time_budget == math.inf else policy.time_budget,
        "finished": state.finished,
    }
    for name in ("timeout", "stall_timeout", "startup_timeout", "memory_limit"):
        if (limit := getattr(policy.limits, name)) < math.inf:
            record[name] = limit
    if state.settings:
        record["settings"] = dict(state.settings)
    if searcher_learns:
        record["searcher_learns"] = True
    return record
