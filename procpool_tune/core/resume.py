"""Picks a sweep up where its journal ends, so that it decides as it would have."""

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
    """What has to be known of a whole journal before schedulers are shown any of it."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.whole = 0
        """How many records there are, less any group at the end that was written only in part."""
        self._unsaved: dict[int, int] = {}
        """For each running trial, the number of its first report since a checkpoint."""
        self._undone: dict[int, list[range]] = defaultdict(list)
        for number, record in enumerate(records):
            self._take(number, record)
            if "more" not in record:
                self.whole = number + 1
        self._interrupt(list(self._unsaved), self.whole)

    def was_undone(self, number: int, record: Record) -> bool:
        """Whether it is a report whose step is done again because the sweep was interrupted.

        A scheduler that saw it would see that step twice, as it would not have otherwise.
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
                outbox.record({"event": "resume", "trial": trial.id})
    if set_back:
        outbox.warn(
            f"the last checkpoint of {len(set_back):,} unfinished trials, such as trial "
            f"{set_back[0].id}, is not in the sweep's folder, so they do their later steps again"
        )


def in_queue_order(trials: Iterable[TrialState]) -> list[TrialState]:
    """The unfinished ones. One that was running is first, since it was taken first."""
    unfinished = (trial for trial in trials if trial.status not in FINISHED)
    return sorted(unfinished, key=lambda trial: (trial.place_in_queue, trial.id))


def session_record(state: SweepState, policy: Policy, places: float) -> RunStarted:
    total = len(state.trials) + max(places - state.planned, 0)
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
    return record
