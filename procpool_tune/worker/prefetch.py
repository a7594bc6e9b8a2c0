"""The worker's side of prefetching: which of the assignments that it was sent it may begin.

When trials are very short, a round trip to the supervisor between two of them would take longer
than they do. So the supervisor sends a busy worker its next assignment in advance. It may then want
that assignment back, and the trial must not run twice.

A claim token settles who has it. The supervisor writes the assignment's serial number into a pipe
that both sides can read. A read of a pipe is atomic, so only one side gets the token, and that side
owns the assignment. core/prefetch.py decides when to prefetch, and backends/slot.py issues tokens.
"""

import fcntl
import termios

from ..model import events
from ..model.status import Status
from ..system.ipc import Channel
from ..system.resources import BatchPriority
from . import wire


class AssignmentReader:
    """Gives a worker its next assignment, and skips a prefetched one that it must not begin."""

    def __init__(self, channel: Channel, descriptors: wire.StartWorker) -> None:
        self._inbox = wire.Inbox(channel)
        self._descriptors = descriptors
        self._batch_priority = BatchPriority()
        self._claim_token = 0
        """The latest token that this worker has taken."""
        self._accepts_prefetched = False

    def decide_after(self, outcome: events.Finished) -> bool:
        """Decide whether to begin a prefetched assignment after this attempt, and return that.

        After anything but a plain success, the supervisor must decide what comes next. The output
        pipe must be empty too, since unread output could not be told from the next trial's.
        """
        is_clean = outcome.status is Status.COMPLETED and not (
            outcome.is_last or outcome.recycle or outcome.signalled
        )
        # FIONREAD returns the count of unread bytes, in a buffer as long as its argument.
        self._accepts_prefetched = is_clean and not any(
            fcntl.ioctl(self._descriptors.output, termios.FIONREAD, b"size")
        )
        return self._accepts_prefetched

    @property
    def has_read_ahead(self) -> bool:
        return not self._inbox.is_empty

    def take(self) -> events.Assignment:
        """Wait for an assignment to begin. Raises EOFError when there will be no more."""
        while True:
            if self._inbox.has_one_within(0):
                assignment = self._inbox.take()
            else:
                with self._batch_priority:
                    assignment = self._inbox.take()
            assert isinstance(assignment, events.Assignment)
            if not assignment.is_prefetched:
                return assignment
            # The token is taken even for an assignment that is dropped, to keep the pipe in step.
            if self._claim(assignment.serial) and self._accepts_prefetched:
                return assignment

    def _claim(self, serial: int) -> bool:
        # If the supervisor took this token back, the one that comes out is a later assignment's.
        if self._claim_token < serial:
            self._claim_token = wire.take_token(self._descriptors.claim_tokens) or self._claim_token
        return self._claim_token == serial
