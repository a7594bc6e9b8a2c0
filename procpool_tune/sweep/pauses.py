"""Puts paused trials before the scheduler, and carries out what it decides."""

from ..model.errors import SweepError
from ..model.records import Halt, Resume
from ..model.status import Status
from ..model.trial_state import TrialState
from ..schedulers.base import Decision, Restart
from ..space.points import changed
from ..space.space import encode_point
from .backlog import Backlog
from .endings import Endings, details_of
from .outbox import Outbox
from .retention import Retention
from .scheduling import SchedulerGroup


class Pauses:
    def __init__(
        self,
        *,
        outbox: Outbox,
        backlog: Backlog,
        endings: Endings,
        schedulers: SchedulerGroup,
        retention: Retention,
    ) -> None:
        self._outbox = outbox
        self._state = outbox.state
        self._backlog = backlog
        self._endings = endings
        self._schedulers = schedulers
        self._retention = retention
        self._endings_reviewed = -1

    @property
    def has_news(self) -> bool:
        """Whether an attempt has ended since the last review."""
        return self._endings.count != self._endings_reviewed

    def review(self, stalled: bool) -> None:
        self._endings_reviewed = self._endings.count
        decisions = self._schedulers.review(self._backlog.paused, stalled)
        trials = list(map(self._backlog.take_paused, decisions))
        # Half of a generation's decisions would leave the rest to be made among other rivals.
        with self._outbox.all_or_none():
            for trial in trials:
                self._record(trial, decisions[trial.id])
        # Heirs first, since a parent that was stopped lets go of its checkpoint.
        self._retention.restarted([trial for trial in trials if trial.untried_since])
        for trial in trials:
            if trial.status is Status.PENDING:
                self._backlog.add(trial)
            else:
                self._endings.pass_on(trial)

    def _record(self, trial: TrialState, decision: Decision | Restart) -> None:
        if isinstance(decision, Restart):
            self._restart(trial, decision)
        elif decision is Decision.CONTINUE:
            self._outbox.record({"event": "resume", "trial": trial.id})
        elif isinstance(decision, Decision):
            self._endings.record(trial, Status.STOPPED, 0.0, details_of(Halt[decision.name]))
        else:
            raise SweepError(f"review must give a Decision or a Restart, not {decision!r}")

    def _restart(self, trial: TrialState, restart: Restart) -> None:
        parent = self._state.trials[restart.parent]
        if parent.resume_from is None:
            raise SweepError(f"cannot restart from trial {parent.id}: it has no checkpoint")
        try:
            point = changed(self._state.space, self._state.point(parent), restart.changes)
        except ValueError as error:
            raise SweepError(f"cannot restart trial {trial.id}: {error}") from None
        record: Resume = {"event": "resume", "trial": trial.id}
        if parent is not trial:
            record["parent"] = parent.id
        self._outbox.record({**record, **encode_point(point)})
        self._state.keep_objects(trial, point)
