"""Prints and warns from a thread, since a terminal can block."""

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

_PATIENCE_SECONDS = 0.5
_LAST_WORDS_SECONDS = 3.0


class NonBlockingConsole:
    """Waits a moment for each message, so that they are in step unless the terminal is stuck."""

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
        self._thread.join(_LAST_WORDS_SECONDS)
        if kind is None:
            self._raise_failure()

    def say(self, text: str) -> None:
        self._post(functools.partial(_print, text))

    def warn(self, text: str) -> None:
        """Raises if the user has made warnings errors."""
        self._post(functools.partial(contextvars.copy_context().run, _warn, text))
        self._raise_failure()

    def _post(self, deliver: Callable[[], None]) -> None:
        was_caught_up, self._caught_up = self._caught_up.is_set(), threading.Event()
        self._queue.put(deliver)
        self._queue.put(self._caught_up.set)
        if was_caught_up:
            self._caught_up.wait(_PATIENCE_SECONDS)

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
    # Attributed to the library as a whole: the line in here that raised it would tell nobody much.
    # ValueError is for a stream that has been closed.
    with contextlib.suppress(ValueError):
        name = "procpool_tune"
        warnings.warn_explicit(escape_controls(text, keep="\n"), SweepWarning, name, 0, module=name)
