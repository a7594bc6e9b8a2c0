"""The source of metrics for a Python program that tells them to W&B, TensorBoard or MLflow.

The hooks in worker/program_site/ call this over a socket, from any of the program's processes. It
is not the socket that `report` uses, whose messages a program's own copy of procpool_tune, of any
release, must go on understanding.
"""

import json
import time

from ..model.records import Metrics
from ..worker.logged_steps import STOPPED_TOO_LATE, LoggedSteps, could_report
from ..worker.program_site import procpool_tune_hooks as hooks
from .metric_sources import ProgramRun
from .socket_source import SocketSource

_QUIET_SECONDS = 1.0
"""After this long with nothing logged, an open step is taken to be whole. Otherwise a program that
logs once an epoch would train for one more before its first step was judged."""


class HookServer(SocketSource):
    """Answers the hooks of one program. `log`, `summary` and `directory` are what they call."""

    poll_seconds = _QUIET_SECONDS / 4

    def __init__(self, run: ProgramRun) -> None:
        super().__init__(run)
        self._has_imported_us = False
        self._last_call = 0.0
        self._logged = LoggedSteps(
            run.objectives,
            run.step_by,
            given=lambda: run.steps.given | run.patterns.keys(),
            may_give=self._may_give,
            report=run.steps.add_logged_step,
            progressed=run.steps.progressed,
        )

    def environment(self) -> dict[str, str]:
        return {hooks.ADDRESS_VARIABLE: self.address}

    def reply_to(self, line: bytes) -> object:
        method, arguments = json.loads(line)
        self._last_call = time.monotonic()
        return getattr(self, method)(**arguments)

    def log(self, logger: str, values: Metrics, step: float | None, has_imported_us: bool) -> None:
        self._has_imported_us |= has_imported_us
        self._logged.log(logger, values, step)

    def summary(self, logger: str, values: Metrics, step: None, has_imported_us: bool) -> None:
        self._logged.summary(values)

    def directory(self) -> str:
        return str(self.run.trial.directory)

    def poll(self) -> None:
        if time.monotonic() - self._last_call > _QUIET_SECONDS:
            self._logged.end_step()

    def end(self, has_succeeded: bool) -> None:
        if not has_succeeded:
            return self._logged.end_step()
        steps, was_stopped = self.run.steps, self.run.is_stopped()
        steps.pending = {**self._logged.finish(bool(steps.given)), **steps.pending}
        if self._logged.is_holding and self.run.is_stopped() and not was_stopped:
            self.run.warn(STOPPED_TOO_LATE, STOPPED_TOO_LATE)

    def _may_give(self) -> bool:
        # If no file that we know of explains the import, the code that made it may do anything.
        code = self.run.code_with_our_name()
        return could_report(code) if code else self._has_imported_us
