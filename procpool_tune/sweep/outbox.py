"""Where the core puts its output."""

from ..model.events import Command, Warn
from ..model.records import Record
from ..model.state import SweepState


class Outbox:
    """State changes only through `record`, so the journal always rebuilds it exactly."""

    def __init__(self, state: SweepState, now: float) -> None:
        self.state = state
        self.now = now
        self._records: list[Record] = []
        self._commands: list[Command] = []
        self._warned: set[str] = set()

    def advance_to(self, now: float) -> None:
        self.now = now

    def record(self, record: Record) -> None:
        record["time"] = self.now
        self.state.apply(record)
        self._records.append(record)

    def command(self, command: Command) -> None:
        self._commands.append(command)

    def warn(self, text: str, topic: str | None = None) -> None:
        """Warn once on each topic."""
        if (topic or text) not in self._warned:
            self._warned.add(topic or text)
            self.record({"event": "warning", "text": text})
            self.command(Warn(text))

    def take(self) -> tuple[list[Record], list[Command]]:
        """The records are to be written before any of the commands is carried out."""
        taken = self._records, self._commands
        self._records, self._commands = [], []
        return taken
