"""Prints messages and issues warnings without ever blocking the supervisor.

A write to a terminal blocks after Ctrl-S, or when the reader of a pipe stops reading. If the
supervisor wrote for itself, no trial would start for as long. So a thread does the writing. The
supervisor waits a moment for each message, which keeps messages in step with other output, but
does not wait at all while the thread is still stuck on an earlier one.
"""

import contextlib
import contextvars
import functools
import queue
import sys
import threading
import warnings
from collections.abc import Callable

from ..model.errors import SweepWarning
from ..views.text import escape_controls

_WAIT_FOR_A_MESSAGE_SECONDS = 0.5
_WAIT_AT_EXIT_SECONDS = 3.0


class NonBlockingConsole:
    """A queue of messages and warnings, with the thread that writes them to stderr."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="procpool_tune-say", daemon=True)
        self._caught_up = threading.Event()
        self._caught_up.set()
        self._failure: BaseException | None = None

    def __enter__(self) -> "NonBlockingConsole":
        self._thread.start()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._queue.put(None)
        self._thread.join(_WAIT_AT_EXIT_SECONDS)
        if kind is None:
            self._raise_failure()

    def say(self, text: str) -> None:
        self._post(functools.partial(_print, text))

    def warn(self, text: str) -> None:
        """Issue a SweepWarning. This raises it if the user has turned warnings into errors."""
        self._post(functools.partial(contextvars.copy_context().run, _warn, text))
        self._raise_failure()

    def _post(self, deliver: Callable[[], None]) -> None:
        was_caught_up, self._caught_up = self._caught_up.is_set(), threading.Event()
        self._queue.put(deliver)
        self._queue.put(self._caught_up.set)
        if was_caught_up:
            self._caught_up.wait(_WAIT_FOR_A_MESSAGE_SECONDS)

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _run(self) -> None:
        while deliver := self._queue.get():
            try:
                deliver()
            except BaseException as error:
                self._failure = self._failure or error


def _print(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr is not None:
            print(text, file=sys.stderr, flush=True)


def _warn(text: str) -> None:
    # The warning names the library as a whole, since the line here would tell the user nothing.
    # A ValueError comes from a stream that has been closed.
    with contextlib.suppress(ValueError):
        name = "procpool_tune"
        warnings.warn_explicit(escape_controls(text, keep="\n"), SweepWarning, name, 0, module=name)
