"""Turns Ctrl-C and a job's termination into a flag, for the length of a sweep."""

import math
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

from ..model.status import JOB_SIGNALS

_STUCK_AFTER_SECONDS = 1.0


class Signals:
    """Handlers only take note, so a signal can never leave the shutdown half done."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._wake: Callable[[], None] = lambda: None
        self.shutting_down = False
        self._first_at = math.inf
        self._errand: Callable[[], None] | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Signals":
        if threading.current_thread() is threading.main_thread():
            for number in JOB_SIGNALS:
                # nohup ignores SIGHUP on purpose, and a handler from C could not be put back.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def wake_with(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def acknowledge(self) -> None:
        """The shutdown has begun, so no further signal breaks into it."""
        self.shutting_down = True

    def call_on_main_thread(self, call: Callable[[], None]) -> bool:
        """As a handler, which breaks into a sleep or a wait. False if there are no handlers."""
        if self._previous:
            self._errand = call
            signal.pthread_kill(threading.main_thread().ident or 0, next(iter(self._previous)))
        return bool(self._previous)

    def _note(self, number: int, frame: object) -> None:
        if (errand := self._errand) is not None:
            self._errand = None
            return errand()
        self.received.append(number)
        self._first_at = min(self._first_at, time.monotonic())
        if not self.shutting_down and time.monotonic() - self._first_at > _STUCK_AFTER_SECONDS:
            self.shutting_down = True
            # The loop is stuck, probably in a user's `stop` or scheduler.
            raise self.exception()
        self._wake()

    def exception(self) -> BaseException:
        """What the first signal would have done to a program without our handlers."""
        number = self.received[0]
        return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
