"""Shows a running sweep on stderr."""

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
_LAST_WORDS_SECONDS = 3.0


class Screen(Protocol):
    def show(self, summary: Summary) -> None: ...
    def say(self, text: str) -> None: ...
    def close(self) -> None: ...


class PlainScreen:
    """For a file or a pipe: a line now and then, ever more rarely."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._due = _FIRST_LINE_SECONDS

    def show(self, summary: Summary) -> None:
        if summary.seconds >= self._due:
            self._due = summary.seconds + min(max(summary.seconds / 2, 10), _SLOWEST_LINE_SECONDS)
            self.say(progress_line(summary))

    def say(self, text: str) -> None:
        self._stream.write(text + "\n")
        self._stream.flush()

    def close(self) -> None:
        pass


def screen_for(stream: TextIO) -> Screen:
    """rich is imported only where there is something to draw on."""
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
    """The supervisor hands over summaries. A thread draws them, since a terminal can block."""

    def __init__(self, folder: Path, state: SweepState) -> None:
        self._folder = folder
        self._screen = screen_for(sys.stderr)
        self._failures_shown = len(state.stats.first_failures)
        self._latest: tuple[Summary, list[str] | None] | None = None
        self._finished_at = 0.0
        self._news = threading.Event()
        self._thread = threading.Thread(target=self._run, name="procpool_tune-view", daemon=True)
        self._thread.start()

    def refresh(self, state: SweepState, now: float) -> None:
        self._latest = summarise(state, now), None
        self._news.set()

    def finish(self, state: SweepState, now: float) -> None:
        summary = summarise(state, now)
        ending = condition(state, live=False)
        self._latest = summary, closing_lines(state, summary, ending, self._folder)
        self._finished_at = time.monotonic()
        self._news.set()

    def wait(self, seconds: float) -> bool:
        self._thread.join(seconds)
        stuck = time.monotonic() - self._finished_at > _LAST_WORDS_SECONDS
        return stuck or not self._thread.is_alive()

    def _run(self) -> None:
        closing = None
        while closing is None:
            self._news.wait()
            self._news.clear()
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
