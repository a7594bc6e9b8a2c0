"""What each worker did, and when."""

from array import array
from collections import defaultdict
from typing import Any

from ...model.records import Change, Record
from ...system.sample import Sample
from .plotting import BLUE, GREY, ORANGE, Figure, axis, caption, figure

_MOST_OF_A_KIND = 20_000
_COLOURS = {
    "completed": BLUE,
    "stopped": "#90cdf4",
    "failed": "#e53e3e",
    "crashed": "#822727",
    "timed_out": ORANGE,
    "out_of_memory": "#805ad5",
}
_SYMBOLS = {
    Change.KILLED: "x",
    Change.DIED: "star",
    Change.LOST: "square",
    Change.RECYCLED: "triangle-down",
}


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
        elif record["event"] == "worker" and record["change"] in _SYMBOLS:
            self._marks[record["change"]].add((record["slot"], self._now, record["reason"]))

    def figure(self) -> Figure:
        self._close_all("unfinished")
        samples: list[Sample[Any]] = [*self._bars.values(), *self._marks.values()]
        is_sampled = any(sample.seen > len(sample.kept) for sample in samples)
        by_status = {status: sample.kept for status, sample in self._bars.items()}
        slots = 1 + max((bar[1] for bars in by_status.values() for bar in bars), default=0)
        traces: list[dict[str, Any]] = [
            {
                "name": status,
                "mode": "lines",
                "line": {
                    "width": max(min(18, 160 // slots), 1),
                    "color": _COLOURS.get(status, GREY),
                },
                "x": [x for _, _, start, end in bars for x in (start, end, None)],
                "y": [y for _, slot, _, _ in bars for y in (slot, slot, None)],
                "text": [text for bar in bars for text in (f"trial {bar[0]}",) * 3],
            }
            for status, bars in by_status.items()
        ]
        traces += [
            {
                "name": f"worker {change}",
                "mode": "markers",
                "marker": {"symbol": _SYMBOLS[change], "size": 8, "color": "#1a202c"},
                "x": [time for _, time, _ in marks.kept],
                "y": [slot - 0.3 for slot, _, _ in marks.kept],
                "text": [caption(reason) for _, _, reason in marks.kept],
            }
            for change, marks in self._marks.items()
        ]
        workers = axis("worker", range=[slots - 0.5, -0.6], dtick=1 + slots // 16)
        return figure(
            "Timeline by worker",
            traces,
            note="Shows a sample of the attempts." if is_sampled else "",
            size="full",
            xaxis=axis("seconds"),
            yaxis=workers,
            showlegend=True,
        )

    def _close(self, trial_id: int, status: str) -> None:
        if trial_id in self._open:
            slot, start = self._open.pop(trial_id)
            self._bars[status].add((trial_id, slot, start, self._now))

    def _close_all(self, status: str) -> None:
        for trial_id in list(self._open):
            self._close(trial_id, status)


def _sample() -> Sample[Any]:
    return Sample(_MOST_OF_A_KIND)
