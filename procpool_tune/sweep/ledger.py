"""Where the core puts its output."""

from ..model.messages import Command, Warn
from ..model.state import Record, SweepState


class Ledger:
    """State changes only through `record`, so the journal always rebuilds it exactly."""

    def __init__(self, state: SweepState, now: float) -> None:
        self.state = state
        self.now = now
        self.records: list[Record] = []
        """To be written before any of `commands` is carried out."""
        self.commands: list[Command] = []
        self._warned: set[str] = set()

    def record(self, record: Record) -> None:
        record["time"] = self.now
        self.state.apply(record)
        self.records.append(record)

    def warn(self, text: str, topic: str | None = None) -> None:
        """Warn once on each topic."""
        if (topic or text) not in self._warned:
            self._warned.add(topic or text)
            self.record({"event": "warning", "text": text})
            self.commands.append(Warn(text))
