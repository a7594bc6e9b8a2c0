"""Gives a worker its next attempt, passing over a standby that it is not to begin."""

import fcntl
import termios

from ...model.status import Status
from ...system.channel import Channel
from ...system.cpus import BatchPriority
from .. import tickets, wire


class Assignments:
    def __init__(self, channel: Channel, ends: wire.StartWorker) -> None:
        self._inbox = wire.Inbox(channel)
        self._ends = ends
        self._batch_priority = BatchPriority()
        self._ticket = 0
        self._goes_on = False

    def goes_on_after(self, outcome: wire.Finished) -> bool:
        """Output that is still unread could not be told from the next trial's."""
        is_clean = outcome.status is Status.COMPLETED and not (
            outcome.is_last or outcome.recycle or outcome.signalled
        )
        self._goes_on = is_clean and not any(
            fcntl.ioctl(self._ends.output, termios.FIONREAD, b"size")
        )
        return self._goes_on

    @property
    def has_read_ahead(self) -> bool:
        return not self._inbox.is_empty

    def take(self) -> wire.Assignment:
        """Blocks. Raises EOFError when there will be no more."""
        while True:
            if self._inbox.has_one_within(0):
                assignment = self._inbox.take()
            else:
                with self._batch_priority:
                    assignment = self._inbox.take()
            assert isinstance(assignment, wire.Assignment)
            if not assignment.is_standby or (self._claim(assignment.serial) and self._goes_on):
                return assignment

    def _claim(self, serial: int) -> bool:
        # If this one's ticket was taken back, the one that comes out is a later standby's.
        if self._ticket < serial:
            self._ticket = tickets.take(self._ends.tickets) or self._ticket
        return self._ticket == serial
