"""Notices when the loop is stuck, as it is in a user's `stop` or scheduler that hangs."""

import signal
import sys
import threading
import traceback
from collections.abc import Callable

from .signals import Signals

_CHECK_SECONDS = 0.5
# Counted in checks, since a clock runs on while the whole job is suspended.
_CHECKS_BEFORE_NOTICE = 20
_CHECKS_BEFORE_BREAKING_IN = 6


class Watchdog:
    """Says where the thread that made it is stuck, and breaks in if a signal goes unheeded."""

    def __init__(self, signals: Signals, say: Callable[[str], None]) -> None:
        self._signals = signals
        self._say = say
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
            elif self._silent_checks == _CHECKS_BEFORE_NOTICE:
                stack = traceback.format_stack(sys._current_frames()[self._watched], limit=5)
                self._say(
                    "The sweep is held up in the call below. Limits are still enforced, but no "
                    "trial starts until it returns. After Ctrl-C the sweep can be resumed.\n"
                    + "".join(stack).rstrip()
                )
