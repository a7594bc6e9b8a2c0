"""What the supervisor needs of a backend. Retries, recycling and scheduling live above it."""

from typing import Protocol

from ..model.events import Event
from ..model.options import Resources
from ..model.orders import WorkerCommand


class Backend(Protocol):
    """Announces its slots with `SlotAdded`, and follows each `StartWorker` with one `Exited`."""

    def execute(self, command: WorkerCommand) -> None:
        """Must not block. One whose slots have `leases` also takes a `LeaseCommand`."""

    def poll(self, seconds: float) -> list[Event]:
        """What has happened, waiting at most that long for something to."""

    def resize(self, asked: Resources) -> None:
        """`SlotAdded` and `Withdrawn` follow, unless it raises ResourceError."""

    def wake(self) -> None:
        """End the current `poll`. Safe from any thread, and from a signal handler."""

    def close(self) -> None:
        """End every process, in bounded time. Idle workers get a moment to exit in good order."""
