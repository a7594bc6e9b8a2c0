"""The report's timeline: what each worker did, and when."""

from array import array
from collections import defaultdict
from typing import Any

from ...model.events import NEW_PROCESS
from ...model.records import Record, Worker, WorkerChange
from ..text import value_text
from .sampling import EvenSample

_MOST_OF_A_KIND = 40_000
"""How many bars of one status, or marks of one kind, the timeline has."""
_MARKED_CHANGES = (WorkerChange.KILLED, WorkerChange.DIED, WorkerChange.LOST, WorkerChange.RECYCLED)

_Bar = tuple[int, int, float, float]
"""An attempt on the timeline: its trial, slot, start and end."""
_Mark = tuple[int, float, str]
"""The end of a worker on the timeline: its slot, time and reason."""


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
        self._bars: dict[str, EvenSample[_Bar]] = defaultdict(_new_sample)
        self._marks: dict[WorkerChange, EvenSample[_Mark]] = defaultdict(_new_sample)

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
            self._marks[record["change"]].add(
                (record["slot"], self._now, value_text(record["reason"], 120))
            )

    def data(self, is_live: bool) -> dict[str, object]:
        """Return the bars by their status, and the marks by what happened to the worker."""
        bars = {status: sample.kept.copy() for status, sample in self._bars.items()}
        if unended := [(id, slot, at, self._now) for id, (slot, at) in self._running.items()]:
            bars["running" if is_live else "unfinished"] = unended
        return {
            "bars": bars,
            "marks": {change: marks.kept.copy() for change, marks in self._marks.items()},
            "is_sampled": any(sample.is_partial for sample in self._bars.values())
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


def _new_sample() -> EvenSample[Any]:
    return EvenSample(_MOST_OF_A_KIND)
