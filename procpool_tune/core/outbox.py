"""Where the core puts its output."""

import contextlib
from collections.abc import Iterator, Sequence

from ..model.actions import Action, Warn
from ..model.records import Record, Report, StopDecision
from ..model.state import SweepState


class Outbox:
    """State changes only through `record`, so the journal always rebuilds it exactly."""

    def __init__(self, state: SweepState) -> None:
        self.state = state
        self.now = 0.0
        self._records: list[Record] = []
        self._commands: list[Action] = []
        self._warned: set[str] = set()

    def advance_to(self, now: float) -> None:
        self.now = now

    def record(self, record: Record) -> None:
        record["time"] = self.now
        self.state.apply(record)
        self._records.append(record)

    @property
    def unwritten(self) -> Sequence[Record]:
        return self._records

    def halt(self, report: Report, halt: StopDecision) -> None:
        """Add the answer to a report that is not yet written, so that no kill can part them."""
        report["halt"] = self.state.trials[report["trial"]].halt = halt

    def drop_unwritten_checkpoint(self, report: Report) -> None:
        """For a report that is not yet written. Its step will be done again."""
        path, _ = report.pop("checkpoint")
        self.record({"event": "drop", "trial": report["trial"], "path": path})

    @contextlib.contextmanager
    def all_or_none(self) -> Iterator[None]:
        """A resumed sweep ignores the records made in here, unless every one was written."""
        first = len(self._records)
        yield
        for record in self._records[first:-1]:
            record["more"] = True

    def command(self, command: Action) -> None:
        self._commands.append(command)

    def warn(self, text: str, topic: str | None = None) -> None:
        """Warn once on each topic."""
        if (topic or text) not in self._warned:
            self._warned.add(topic or text)
            self.record({"event": "warning", "text": text})
            self.command(Warn(text))

    def answer(self, request: str, done: bool, text: str) -> None:
        self.record({"event": "request", "id": request, "done": done, "text": text})

    def take(self) -> tuple[list[Record], list[Action]]:
        """The records are to be written before any of the commands is carried out."""
        taken = self._records, self._commands
        self._records, self._commands = [], []
        return taken
