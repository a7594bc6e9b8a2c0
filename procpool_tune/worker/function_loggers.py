"""Serves the hooks on loggers for a trial that is a function, and so runs in the worker itself."""

import contextlib
import os
import sys
import threading

from ..model import events
from ..model.errors import StopTrial
from ..model.metrics import value_at
from ..model.records import Metrics
from ..script_state.job import Job
from ..system.modules import own_file
from .connection import SupervisorConnection
from .logged_steps import STOPPED_TOO_LATE, LoggedSteps, could_report, texts_with_our_name
from .program_site import procpool_tune_hooks as hooks
from .program_site.procpool_tune_hooks import link

_REPORTING_MODULES = (
    "procpool_tune.integrations",
    "procpool_tune.programs",
    "procpool_tune.worker",
)


class FunctionLoggers:
    """Turns what a function logs into its steps. `log`, `summary` and `directory` are for hooks."""

    def __init__(self, connection: SupervisorConnection, job: Job) -> None:
        self._connection = connection
        self._job = job
        self._steps: LoggedSteps | None = None
        """This is made when an attempt first logs, so that other attempts pay nothing."""
        self._lock = threading.RLock()
        self._returned: list[str] = []
        self._pid = self._steps_pid = 0
        self._has_only_loggers = False

    def install(self) -> None:
        link.in_this_process = self
        hooks.install(hooks.LOGGERS)

    def begin(self) -> None:
        self._steps, self._returned, self._pid = None, [], os.getpid()

    def expect_only_loggers(self) -> None:
        """Say that this function was written for W&B, so its logged steps need not be held back."""
        self._has_only_loggers = True

    def log(self, logger: str, values: Metrics, step: float | None, has_imported_us: bool) -> None:
        if not self._connection.state.is_in_trial:
            return
        if os.getpid() != self._pid:
            # A forked child may exit at any time, and its copy of the lock may be held for ever.
            self._attempt().log(logger, values, step)
            return self._attempt().end_step()
        with self._lock:
            self._attempt().log(logger, values, step)

    def summary(self, logger: str, values: Metrics, step: None, has_imported_us: bool) -> None:
        if self._connection.state.is_in_trial and os.getpid() == self._pid:
            with self._lock:
                self._attempt().summary(values)

    def directory(self) -> str | None:
        is_in_trial = self._connection.state.is_in_trial
        return str(self._connection.context().directory) if is_in_trial else None

    def with_logged(self, result: object) -> object:
        """Report the steps that are left, and return the function's result with the last values."""
        if self._steps is None or os.getpid() != self._pid:
            return result
        objectives = self._job.options.objectives
        if isinstance(result, dict):
            self._returned = [name for name in objectives if value_at(result, name) is not None]
        elif result is not None:
            self._returned = list(objectives)
            if len(objectives) == 1 and self._steps.latest(objectives[0]) not in (None, result):
                self._warn_of_bare_number(objectives[0], result)
        with self._lock:
            rest = self._steps.finish(self._connection.has_steps or result is not None)
        return {**rest, **result} if isinstance(result, dict) else rest or result

    def keep_last_step(self) -> None:
        """Report the step that was open when the function raised."""
        if self._steps is not None and os.getpid() == self._pid:
            with self._lock, contextlib.suppress(StopTrial):
                self._steps.end_step()

    def _warn_of_bare_number(self, name: str, result: object) -> None:
        if not self._connection.has_steps:
            text = (
                f"trial {self._connection.assignment.trial_id} returned {result!r}, which counts "
                f"as its {name!r}, though it logged another value of that name. To use what it "
                "logs, return nothing. To use the returned value without this warning, return it "
                "in a dict."
            )
            self._connection.send_from_trial(events.Notice(text, topic="returned and logged"))

    def _attempt(self) -> LoggedSteps:
        # A forked child must not report the step that was open in its parent.
        if self._steps is None or self._steps_pid != os.getpid():
            self._steps_pid = os.getpid()
            connection, options = self._connection, self._job.options
            self._steps = LoggedSteps(
                options.objectives,
                options.step_by,
                given=lambda: [*connection.reported_objectives, *self._returned],
                may_give=self._may_give,
                report=self._report,
                progressed=connection.progressed,
            )
        return self._steps

    def _may_give(self) -> bool:
        """Return whether the function could return its objective, or reach `report`."""
        named = self._job.caller.named
        return not self._has_only_loggers and (
            self._job.options.may_return
            or not named.read.isdisjoint(("report", "command"))
            or any(module.startswith(_REPORTING_MODULES) for module in named.modules)
            or could_report(texts_with_our_name(filter(None, map(own_file, list(sys.modules)))))
        )

    def _report(self, metrics: Metrics) -> None:
        try:
            self._connection.report_plain(metrics, is_logged=True)
        except StopTrial:
            if self._attempt().is_holding:
                self._connection.send_from_trial(events.Notice(STOPPED_TOO_LATE))
            # A logger's own thread would only die of this. The trial's next step raises it again.
            if threading.current_thread() is threading.main_thread():
                raise
