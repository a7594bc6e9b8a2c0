"""What each worker did, and when."""

from array import array
from collections import defaultdict
from typing import Any

from ...model.events import NEW_PROCESS
from ...model.records import Change, Record, Worker
from ...system.sample import Sample
from ..text import value_text

_MOST_OF_A_KIND = 40_000
_MARKED = (Change.KILLED, Change.DIED, Change.LOST, Change.RECYCLED)


class Timeline:
    def __init__(self) -> None:
        self.ended = array("d")
        """By id, each trial's last end, in seconds of the sweep's running time."""
        self._origin = self._now = 0.0
        self._open: dict[int, tuple[int, float]] = {}
        self._bars: dict[str, Sample[tuple[int, int, float, float]]] = defaultdict(_sample)
        self._marks: dict[Change, Sample[tuple[int, float, str]]] = defaultdict(_sample)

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
