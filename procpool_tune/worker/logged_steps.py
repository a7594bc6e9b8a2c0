"""Makes a trial's steps from what it tells its loggers, unless it gives its objective itself.

Loggers are told single values, in any order, and often the same value goes to several of them.

- The first logger to give a name owns it, so that a value counts once.
- Each value of the objective makes one step, which has the latest value of every other name.
- The numbers that belong with that value may be logged just after it. So its step stays open until
  a name comes again, the logger's own step moves on, or the names that followed last time are in.

Patterns, `report` and a function's result outrank loggers. But a report may come at any time, and a
step cannot be taken back once a scheduler has judged it. So if the trial's code could give the
objective itself, its logged steps are held back, and are used only if it ends without doing so.
"""

import collections
import contextlib
import re
from collections.abc import Callable, Collection, Iterable

from .. import limits
from ..model.records import Metrics

STEP_NAMES = ("step", "global_step", "_step")
"""What TensorBoard, MLflow and W&B call their own step. `step_by` may use any of these for it."""


STOPPED_TOO_LATE = (
    "a trial had trained to its end before it could be stopped early. Its code looks as if it may "
    "also report or return the metric, so the values that it logged were not used until it ended. "
    "To have trials stopped early, pass the metric to procpool_tune.report at each step."
)
_WAYS_TO_REPORT = re.compile(r"\breport\b|procpool_tune:|procpool_tune\W+(import )?integrations")


def texts_with_our_name(paths: Iterable[str]) -> list[str]:
    """Return the text of each of these files that mentions procpool_tune."""
    texts = []
    for path in paths:
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            texts.append(file.read(limits.CODE_FILE_BYTES))
    return [text for text in texts if "procpool_tune" in text]


def could_report(code: Iterable[str]) -> bool:
    """Return whether code that mentions us names `report`, an integration, or the JSON mark."""
    return any(map(_WAYS_TO_REPORT.search, code))


class LoggedSteps:
    """Takes the values that one attempt logs, and reports the steps that they make."""

    def __init__(
        self,
        objectives: Collection[str],
        step_by: str | None,
        *,
        given: Callable[[], Collection[str]],
        may_give: Callable[[], bool],
        report: Callable[[Metrics], None],
        progressed: Callable[[], None],
    ) -> None:
        """`given` returns the objectives that the trial has given itself so far, and `may_give`
        says whether its code could do that. `progressed` puts off `stall_timeout`.
        """
        self._objectives = set(objectives)
        self._step_by = step_by
        self._given = given
        self._may_give = may_give
        self._report = report
        self._progressed = progressed
        self._owners: dict[str, str] = {}
        self._calls: collections.Counter[str] = collections.Counter()
        self._latest: Metrics = {}
        self._unreported: dict[str, None] = {}
        """The names that have a new value since the last step, as an ordered set."""
        self._open: tuple[str, float | None] | None = None
        """The logger and its step, while a value of the objective waits for its step to end."""
        self._followers: set[str] = set()
        """The names that have come after the objective, in the open step."""
        self._usual_followers: set[str] | None = None
        self._is_live: bool | None = None
        self._held: collections.deque[Metrics] = collections.deque(maxlen=limits.HELD_STEPS)

    def log(self, logger: str, values: Metrics, step: float | None) -> None:
        """Take one call of a logger. `step` is the logger's own, if the call gave one."""
        self._calls[logger] += 1
        if not (values := self._owned(logger, values)):
            return
        if self._open is not None:
            has_moved_on = logger == self._open[0] and step not in (None, self._open[1])
            if has_moved_on or not self._unreported.keys().isdisjoint(values):
                self.end_step()
        self._latest.update(values)
        self._unreported.update(dict.fromkeys(values))
        if not self._wanted().isdisjoint(values):
            self._open = logger, step
            self._add_own_step(self._calls[logger] - 1, step)
            self._progressed()
        elif self._open is not None:
            self._followers.update(values)
        if self._usual_followers is not None and self._followers >= self._usual_followers:
            self.end_step()

    def summary(self, values: Metrics) -> None:
        """Take values that describe the whole run. They make no step, and replace earlier ones."""
        self.end_step()
        self._latest.update(values := self._within_limit(values))
        self._unreported.update(dict.fromkeys(values))

    def end_step(self) -> None:
        """End the open step, if there is one."""
        if self._open is None:
            return
        self._usual_followers, self._followers = self._followers, set()
        new, self._unreported = self._unreported, {}
        self._open = None
        if self._is_live is None:
            self._is_live = not self._may_give()
        # With several objectives, an old value of one must not count as another evaluation.
        step = {n: v for n, v in self._latest.items() if n in new or n not in self._objectives}
        if self._is_live:
            self._pass_on(step)
        else:
            self._held.append(step)

    def finish(self, has_other_metrics: bool) -> Metrics:
        """End an attempt that has succeeded, and return the logged values that are in no step."""
        self.end_step()
        if not self._wanted() and (self._objectives or has_other_metrics):
            return {}
        while self._held:
            self._pass_on(self._held.popleft())
        given = self._given()
        return {name: self._latest[name] for name in self._unreported if name not in given}

    @property
    def is_holding(self) -> bool:
        """Whether any step has been held back, so that no scheduler could act on it in time."""
        return self._is_live is False

    def latest(self, name: str) -> object:
        return self._latest.get(name)

    def _wanted(self) -> set[str]:
        return self._objectives.difference(self._given())

    def _pass_on(self, step: Metrics) -> None:
        if not self._wanted().isdisjoint(step):
            given = self._given()
            self._report({name: value for name, value in step.items() if name not in given})

    def _owned(self, logger: str, values: Metrics) -> Metrics:
        values = self._within_limit(values)
        return {n: v for n, v in values.items() if self._owners.setdefault(n, logger) == logger}

    def _within_limit(self, values: Metrics) -> Metrics:
        """Drop new names past the limit, as from a logger that is given one for every class."""
        room = limits.METRIC_NAMES - len(self._latest)
        new = [n for n in values if not (n in self._latest or n in self._objectives)]
        dropped = set(new[max(room, 0) :]) - {self._step_by}
        return {name: value for name, value in values.items() if name not in dropped}

    def _add_own_step(self, calls_before: int, step: float | None) -> None:
        """Record the logger's step. Where a call gives none, W&B counts its calls, and so do we."""
        name = self._step_by if self._step_by in STEP_NAMES else STEP_NAMES[0]
        if name not in self._owners and (step is not None or name == self._step_by):
            self._latest[name] = calls_before if step is None else step
