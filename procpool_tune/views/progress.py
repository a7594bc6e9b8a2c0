"""Shows a running sweep on stderr, in the way that suits a terminal, a notebook or a file.

A write to a terminal or a pipe can block for as long as nobody reads it, and the supervisor must
never block. So the supervisor only leaves its latest `Summary` for a thread to draw. If drawing
falls behind, the summaries in between are dropped.
"""

import contextlib
import os
import sys
import threading
import time
from pathlib import Path
from typing import Protocol, TextIO

from ..model.state import SweepState
from .base import View
from .summary import Summary, closing_lines, condition, failure_text, progress_line, summarise

_FIRST_LINE_SECONDS = 2.0
_SLOWEST_LINE_SECONDS = 300.0
_CLOSING_SECONDS = 3.0
"""How long `run` waits for a blocked stderr to take the closing summary."""


class Screen(Protocol):
    """A place where progress is shown. live.py has those for terminals and notebooks."""

    def show(self, summary: Summary) -> None:
        """Show the sweep's latest state, unless it is too soon after the last."""

    def say(self, text: str) -> None:
        """Show a message that stays. This may be called after `close`."""

    def close(self) -> None:
        """Stop showing the sweep's state."""


class PlainScreen:
    """A `Screen` for a file or a pipe. It writes a line now and then, ever more rarely."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._next_line = _FIRST_LINE_SECONDS

    def show(self, summary: Summary) -> None:
        if summary.seconds >= self._next_line:
            self._next_line = summary.seconds + min(
                max(summary.seconds / 2, 10), _SLOWEST_LINE_SECONDS
            )
            self.say(progress_line(summary))

    def say(self, text: str) -> None:
        self._stream.write(text + "\n")
        self._stream.flush()

    def close(self) -> None:
        pass


def screen_for(stream: TextIO) -> Screen:
    """Choose the screen for a stream. A plain one does not need rich, so that is not imported."""
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        from .live import NotebookScreen

        return NotebookScreen(ipython)
    with contextlib.suppress(AttributeError, ValueError):
        if stream.isatty() and os.environ.get("TERM") != "dumb":
            from .live import TerminalScreen

            return TerminalScreen(stream)
    return PlainScreen(stream)


class ProgressView(View):
    """The view for `progress=True`. It shows progress, each new kind of failure, and the end."""

    def __init__(self, folder: Path, state: SweepState) -> None:
        self._folder = folder
        self._screen = screen_for(sys.stderr)
        self._failures_shown = len(state.stats.first_failures)
        self._latest: tuple[Summary, list[str] | None] | None = None
        """The newest summary and, once the sweep is over, its closing lines."""
        self._finished_at = 0.0
        self._wakeup = threading.Event()
        self._thread = threading.Thread(target=self._run, name="procpool_tune-view", daemon=True)
        self._thread.start()

    def refresh(self, state: SweepState, now: float) -> None:
        self._latest = summarise(state, now), None
        self._wakeup.set()

    def finish(self, state: SweepState, now: float) -> None:
        summary = summarise(state, now)
        ending = condition(state, live=False)
        self._latest = summary, closing_lines(state, summary, ending, self._folder)
        self._finished_at = time.monotonic()
        self._wakeup.set()

    def wait(self, seconds: float) -> bool:
        self._thread.join(seconds)
        stuck = time.monotonic() - self._finished_at > _CLOSING_SECONDS
        return stuck or not self._thread.is_alive()

    def _run(self) -> None:
        closing = None
        while closing is None:
            self._wakeup.wait()
            self._wakeup.clear()
            assert self._latest is not None
            summary, closing = self._latest
            # With stderr broken there is nowhere to complain.
            with contextlib.suppress(Exception):
                failures = summary.first_failures[self._failures_shown :]
                self._failures_shown += len(failures)
                for failure in failures:
                    self._screen.say(failure_text(*failure))
                if closing is None:
                    self._screen.show(summary)
                else:
                    self._screen.close()
                    self._screen.say("\n".join(closing))
