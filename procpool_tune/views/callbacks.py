"""Users' callbacks, and the view that calls their hooks.

A hook is the user's code, so it may be slow, raise or hang. The supervisor therefore never calls
one. Each callback has a thread that reads the journal into a private copy of the sweep's state, and
calls the hooks as it goes. However far that thread lags, a hook sees the sweep as it was when the
record was written, and nothing queues up in memory.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..model.metrics import with_step
from ..model.records import Metrics, Record
from ..model.state import SweepState
from ..model.status import FINISHED
from ..model.trial import Trial, Trials
from ..public import public
from ..space.space import Space
from ..store.files import SweepFiles
from ..store.reader import JournalReader
from .base import View

HUNG_SECONDS = 30.0
"""After the sweep, a callback that makes no progress for this long is abandoned."""


@public
class Callback:
    """The base class of callbacks, which are told what happens in a sweep.

    Override the methods that you need, and pass an instance to `run` in `callbacks`.

    Each callback runs on a thread of its own, in the process that called `run`. Its methods are
    called in order, a little after the events. So a callback can neither slow the sweep nor stop
    it, and an exception in it becomes a warning. At the end, `run` waits for the callbacks to catch
    up. It gives up on a call that then hangs for 30 seconds.

    In one call of `run`, each trial that runs has one start and one end, however often it is
    retried. A resumed sweep does not repeat the calls from before.

    Examples:
        ```python
        class PrintResults(pt.Callback):
            def on_trial_end(self, trial):
                print(trial.id, trial.status, trial.metrics)

        space = {"x": pt.uniform(-1, 1)}
        pt.run(lambda c: c["x"] ** 2, space, num_samples=4, callbacks=[PrintResults()])
        ```
    """

    def on_trial_start(self, trial: Trial) -> None:
        """Called when a trial begins, or when a resumed sweep continues it.

        Args:
            trial: The trial.
        """

    def on_report(self, trial: Trial, metrics: Metrics) -> None:
        """Called when a trial reports, or returns a result without ever having reported.

        Args:
            trial: The trial, as it was just after the report.
            metrics: The reported metrics, with `training_iteration`.
        """

    def on_trial_end(self, trial: Trial) -> None:
        """Called when a trial finishes, or when the sweep ends without finishing it.

        Args:
            trial: The trial. Its `status` says how it ended.
        """

    def on_sweep_end(self, results: Any) -> None:
        """Called when the sweep is over, for whatever reason.

        Args:
            results: The sweep's `Results`.
        """


class CallbackView(View):
    """Follows the journal on a thread, and calls one callback's hooks.

    The first `past_bytes` of the journal are from before a resume, and call no hook. `results`
    makes a `Results`, which this layer cannot import.
    """

    def __init__(
        self,
        callback: Callback,
        folder: Path,
        space: Space,
        past_bytes: int,
        results: Callable[[SweepState, SweepFiles], Trials],
    ) -> None:
        self.name = f"the callback {type(callback).__name__}"
        self._callback = callback
        self._reader = JournalReader(folder)
        self._state = self._reader.new_state(space)
        self._trials = results(self._state, SweepFiles(folder, self._reader))
        self._past_bytes = past_bytes
        self._started: dict[int, Trial] = {}
        """The trials that have had `on_trial_start`, but not yet `on_trial_end`."""
        self._problems: deque[str] = deque()
        self._hooks_that_raised: set[str] = set()
        self._active_at = time.monotonic()
        self._over = self._abandoned = False
        self._wakeup = threading.Event()
        self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)
        self._thread.start()

    def refresh(self, state: SweepState, now: float) -> None:
        self._wakeup.set()

    def finish(self, state: SweepState, now: float) -> None:
        self._over, self._active_at = True, time.monotonic()
        self._wakeup.set()

    def wait(self, seconds: float) -> bool:
        self._thread.join(seconds)
        if self._thread.is_alive() and time.monotonic() - self._active_at > HUNG_SECONDS:
            self.abandon()
        return self._abandoned or not self._thread.is_alive()

    def abandon(self) -> None:
        self._abandoned = True
        self._problems.append(
            f"{self.name} had not caught up when the sweep stopped waiting for it, so its "
            "remaining calls were skipped"
        )

    def take_problems(self) -> list[str]:
        return [self._problems.popleft() for _ in range(len(self._problems))]

    def _run(self) -> None:
        over = False
        try:
            while not over:
                self._wakeup.wait()
                self._wakeup.clear()
                # The flag is read first, so that the last pass sees the complete journal.
                over = self._over
                self._reader.catch_up(self._state, self._on_record)
        except Exception as error:
            self._problems.append(f"{self.name} could not read the sweep's folder: {error}")
            return
        self._state.interrupt_running()
        for trial in self._started.values():
            self._call("on_trial_end", trial)
        self._call("on_sweep_end", self._trials)

    def _on_record(self, record: Record) -> None:
        self._active_at = time.monotonic()
        if self._reader.offset <= self._past_bytes:
            return
        if record["event"] not in ("start", "report", "end"):
            return
        trial = self._trials[record["trial"]]
        if trial.id not in self._started:
            self._started[trial.id] = trial
            self._call("on_trial_start", trial)
        if record["event"] == "report":
            self._call("on_report", trial, with_step(record["metrics"], record["step"]))
        elif "result" in record and self._state.trials[trial.id].only_returned:
            self._call("on_report", trial, trial.metrics)
        if trial.status in FINISHED and record["event"] == "end":
            self._call("on_trial_end", self._started.pop(trial.id))

    def _call(self, hook: str, *arguments: object) -> None:
        """Call a hook. The first exception from each hook becomes a warning."""
        self._active_at = time.monotonic()
        try:
            if not self._abandoned:
                getattr(self._callback, hook)(*arguments)
        except BaseException as error:
            if hook not in self._hooks_that_raised:
                import traceback

                self._hooks_that_raised.add(hook)
                frame = traceback.extract_tb(error.__traceback__)[-1]
                where = f"{frame.filename}, line {frame.lineno}"
                self._problems.append(f"{self.name} raised {error!r} in {hook} ({where})")
