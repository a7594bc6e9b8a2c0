"""Notices when the supervisor's loop is stuck, and gets it to stop when the user asks.

A scheduler or a `stop` function is the user's code, and runs on the loop's own thread. If it hangs,
keepers still enforce limits, but no trial starts and no request is read. So the loop sends a
heartbeat to this thread. When the heartbeat stops, the watchdog prints where the loop is. If the
user has asked for a stop, it raises an exception in the stuck call, and if even that has no effect
it saves and closes the sweep itself.
"""

import signal
import sys
import threading
import traceback
from collections.abc import Callable

from ..core.scheduling import CallAbandoned, SchedulerGroup
from .signals import Signals

_CHECK_SECONDS = 0.5
# Silence is counted in checks, since a clock would run on while the whole job is suspended.
_CHECKS_BEFORE_NOTICE = 20
_CHECKS_BEFORE_INTERRUPTING = 6
_CHECKS_BEFORE_CLOSING = 4


class Watchdog:
    """A thread that watches the one that created it."""

    def __init__(
        self,
        *,
        signals: Signals,
        schedulers: SchedulerGroup,
        say: Callable[[str], None],
        is_asked_to_stop: Callable[[], bool],
        close_sweep: Callable[[], None],
    ) -> None:
        """`close_sweep` is the last resort, for when the loop cannot be interrupted."""
        self._signals = signals
        self._schedulers = schedulers
        self._say = say
        self._is_asked_to_stop = is_asked_to_stop
        self._close_sweep = close_sweep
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

    def heartbeat(self) -> None:
        self._silent_checks = 0

    def _run(self) -> None:
        while not self._over.wait(_CHECK_SECONDS) and not self._signals.shutting_down:
            self._silent_checks += 1
            if self._signals.received and self._silent_checks >= _CHECKS_BEFORE_INTERRUPTING:
                # The handler raises only on a repeat, and a cluster sends its SIGTERM only once.
                signal.pthread_kill(self._watched, self._signals.received[0])
            elif self._silent_checks >= _CHECKS_BEFORE_INTERRUPTING and self._is_asked_to_stop():
                if self._schedulers.abandon():
                    return self._interrupt_loop()
            elif self._silent_checks == _CHECKS_BEFORE_NOTICE:
                # This documented function is the only way to see another thread's stack.
                stack = traceback.format_stack(sys._current_frames()[self._watched], limit=5)
                self._say(
                    "The sweep is held up in the call below. Limits are still enforced, but no "
                    "trial starts until it returns. After Ctrl-C or `procpool-tune stop`, the "
                    "sweep can be resumed.\n" + "".join(stack).rstrip()
                )

    def _interrupt_loop(self) -> None:
        if not self._signals.call_on_main_thread(self._leave_the_call):
            import ctypes

            raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
            raise_in(ctypes.c_ulong(self._watched), ctypes.py_object(CallAbandoned))
        # Neither way interrupts C code, and Python code may catch the exception.
        is_over = self._over.wait(_CHECKS_BEFORE_CLOSING * _CHECK_SECONDS)
        if not is_over and self._schedulers.is_in_a_call:
            self._close_sweep()
            self._say("The sweep is stopped and saved. `run` returns once the stuck call does.")

    def _leave_the_call(self) -> None:
        if self._schedulers.is_in_a_call:
            raise CallAbandoned
