"""Turns Ctrl-C and a job's termination into a flag, for as long as a sweep runs.

An exception raised from a signal handler can land between any two lines, and so could leave the
journal or the shutdown half done. The handler therefore only notes the signal and wakes the loop,
which saves the sweep and then raises what the signal would have raised. The one exception is a
repeated signal while the loop has not reacted: it is then stuck, and the handler raises.
"""

import math
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType

from ..model.status import JOB_SIGNALS

_STUCK_AFTER_SECONDS = 1.0

_Handler = Callable[[int, FrameType | None], object] | int | None


class Signals:
    """The signals received during a sweep. As a context manager, it installs the handlers."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._wake: Callable[[], None] = lambda: None
        self.shutting_down = False
        self._first_at = math.inf
        self._pending_call: Callable[[], None] | None = None
        self._previous: dict[int, _Handler] = {}

    def __enter__(self) -> "Signals":
        if threading.current_thread() is threading.main_thread():
            for number in JOB_SIGNALS:
                # nohup ignores SIGHUP on purpose, and a handler from C could not be put back.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def wake_with(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def acknowledge(self) -> None:
        """Note that the shutdown has begun, so that no further signal interrupts it."""
        self.shutting_down = True

    def call_on_main_thread(self, call: Callable[[], None]) -> bool:
        """Run `call` from a signal handler, which interrupts a sleep or a wait.

        Returns False, and does nothing, if we have no handlers installed.
        """
        if self._previous:
            self._pending_call = call
            signal.pthread_kill(threading.main_thread().ident or 0, next(iter(self._previous)))
        return bool(self._previous)

    def _handle(self, number: int, frame: object) -> None:
        if (call := self._pending_call) is not None:
            self._pending_call = None
            return call()
        self.received.append(number)
        self._first_at = min(self._first_at, time.monotonic())
        if not self.shutting_down and time.monotonic() - self._first_at > _STUCK_AFTER_SECONDS:
            self.shutting_down = True
            # The loop is stuck, probably in a user's `stop` or scheduler.
            raise self.exception()
        self._wake()

    def exception(self) -> BaseException:
        """Return the exception that stands for the first signal's usual effect."""
        number = self.received[0]
        return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
