"""Notices when the loop is stuck, as it is in a user's `stop` or scheduler that hangs.

Turns Ctrl-C and a job's termination into a flag, for the length of a sweep.
"""

import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from ..core.scheduling import CallAbandoned, SchedulerGroup
from ..model.status import JOB_SIGNALS

_STUCK_AFTER_SECONDS = 1.0

_CHECK_SECONDS = 0.5
# Counted in checks, since a clock runs on while the whole job is suspended.
_CHECKS_BEFORE_NOTICE = 20
_CHECKS_BEFORE_BREAKING_IN = 6
_CHECKS_BEFORE_TAKING_OVER = 4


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


class Watchdog:
    """Says where the thread that made it is stuck, and breaks in if a stop goes unheeded."""

    def __init__(
        self,
        *,
        signals: Signals,
        schedulers: SchedulerGroup,
        say: Callable[[str], None],
        is_asked_to_stop: Callable[[], bool],
        take_over: Callable[[], None],
    ) -> None:
        """`take_over` closes the sweep, in place of a thread that cannot be got back."""
        self._signals = signals
        self._schedulers = schedulers
        self._say = say
        self._is_asked_to_stop = is_asked_to_stop
        self._take_over = take_over
        self._watched = threading.get_ident()
        self._silent_checks = 0
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._run, name="procpool_tune-watch", daemon=True)

    def __enter__(self) -> "Watchdog":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._over.set()
        self._thread.join()

    def beat(self) -> None:
        self._silent_checks = 0

    def _run(self) -> None:
        while not self._over.wait(_CHECK_SECONDS) and not self._signals.shutting_down:
            self._silent_checks += 1
            if self._signals.received and self._silent_checks >= _CHECKS_BEFORE_BREAKING_IN:
                # A cluster sends its SIGTERM only once, and the handler raises on a repeat.
                signal.pthread_kill(self._watched, self._signals.received[0])
            elif self._silent_checks >= _CHECKS_BEFORE_BREAKING_IN and self._is_asked_to_stop():
                if self._schedulers.abandon():
                    return self._break_in()
            elif self._silent_checks == _CHECKS_BEFORE_NOTICE:
                stack = traceback.format_stack(sys._current_frames()[self._watched], limit=5)
                self._say(
                    "The sweep is held up in the call below. Limits are still enforced, but no "
                    "trial starts until it returns. After Ctrl-C or `procpool-tune stop`, the "
                    "sweep can be resumed.\n" + "".join(stack).rstrip()
                )

    def _break_in(self) -> None:
        if not self._signals.call_on_main_thread(self._leave_the_call):
            import ctypes

            raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
            raise_in(ctypes.c_ulong(self._watched), ctypes.py_object(CallAbandoned))
        # C code heeds neither, and Python code may catch the exception.
        is_over = self._over.wait(_CHECKS_BEFORE_TAKING_OVER * _CHECK_SECONDS)
        if not is_over and self._schedulers.is_in_a_call:
            self._take_over()
            self._say("The sweep is stopped and saved. `run` returns once the stuck call does.")

    def _leave_the_call(self) -> None:
        if self._schedulers.is_in_a_call:
            raise CallAbandoned
