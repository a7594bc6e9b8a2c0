"""The attempts that are running: their starts, reports and deadlines."""

import math

from ..model.actions import Answer, Assign
from ..model.causes import Cause
from ..model.errors import SweepError
from ..model.events import Assignment, Reported
from ..model.options import Limits
from ..model.records import Report, Start, StopDecision
from ..model.trial_state import TrialState
from ..schedulers.base import Decision
from .checkpoint_retention import CheckpointRetention
from .outbox import Outbox
from .pool import Phase, Pool, Slot
from .scheduling import SchedulerGroup
from .warnings import SanityChecks

STOP_GRACE_SECONDS = 5.0
BACKSTOP_SECONDS = 10.0
"""Keepers enforce timeouts. If one has not this long afterwards, it is itself stuck."""
_STEPS_TO_A_CHECKPOINT = 100
_SLOW_LINK = 2e6
"""Bytes a second."""


class Attempt:
    decision = Decision.CONTINUE
    decided_at = 0
    told_to_stop = False
    started_during_kill = False
    """It began as a standby, while a kill for the attempt before it was on its way."""
    kill_reason: Cause | None = None
    """What the backstop killed it for."""
    clock_stopped_at: float | None = None

    def __init__(self, trial: TrialState, slot: Slot, serial: int, started: float) -> None:
        self.trial = trial
        self.slot = slot
        self.serial = serial
        self.started = started
        """Moved later by time that is not charged to the trial."""

    @property
    def may_go_on(self) -> bool:
        """False once it is being stopped or killed, when it has a deadline of another kind."""
        return self.slot.phase is Phase.BUSY and not self.told_to_stop


class Attempts:
    def __init__(
        self,
        *,
        outbox: Outbox,
        pool: Pool,
        schedulers: SchedulerGroup,
        retention: CheckpointRetention,
        checks: SanityChecks,
        limits: Limits,
    ) -> None:
        self._outbox = outbox
        self._state = outbox.state
        self._pool = pool
        self._schedulers = schedulers
        self._retention = retention
        self._checks = checks
        self._limits = limits
        self.running: dict[int, Attempt] = {}
        """By slot."""
        self._serial = 0
        self._being_judged: Report | None = None
        self._any_checkpoint = any(trial.resume_from for trial in self._state.trials)

    def start(self, trial: TrialState, slot: Slot) -> None:
        assignment = self.assignment_for(trial)
        self.begun(trial, slot, assignment.serial)
        next_decision = self._schedulers.next_decision(trial)
        self._outbox.command(Assign(slot.id, assignment._replace(next_decision=next_decision)))

    def assignment_for(self, trial: TrialState) -> Assignment:
        """For its next attempt, with no decision to wait for."""
        self._serial += 1
        checkpoint = trial.resume_from
        return Assignment(
            serial=self._serial,
            trial_id=trial.id,
            attempt=trial.attempts + 1,
            seed=trial.seed,
            params=trial.params,
            given=self._state.point(trial).given if trial.given else None,
            step=(checkpoint.step if checkpoint else 0) if trial.attempts else trial.step,
            checkpoint=checkpoint.path if checkpoint else None,
            next_decision=math.inf,
        )

    def begun(self, trial: TrialState, slot: Slot, serial: int) -> None:
        record: Start = {"event": "start", "trial": trial.id, "slot": slot.id}
        if slot.spec.gpus:
            record["gpus"] = slot.spec.gpus
        self._outbox.record(record)
        attempt = self.running[slot.id] = Attempt(trial, slot, serial, self._outbox.now)
        attempt.started_during_kill = slot.phase is Phase.DYING
        if not attempt.started_during_kill:
            self._pool.occupy(slot)
            self._set_backstop(attempt)

    def take(self, slot: Slot) -> Attempt:
        """A slot's attempt, which is over."""
        return self.running.pop(slot.id)

    def report(self, attempt: Attempt, event: Reported) -> None:
        trial = attempt.trial
        if event.step <= trial.step and trial.was_paused:
            raise SweepError(
                f"the scheduler paused trial {trial.id}, which then began again from the start. "
                "Continue from get_checkpoint() before the first report, or use ASHA."
            )
        record: Report = {
            "event": "report",
            "trial": trial.id,
            "step": event.step,
            "metrics": event.metrics,
        }
        if event.checkpoint:
            record["checkpoint"] = event.checkpoint
            if not event.is_durable:
                record["unsynced"] = self._retention.boot
        self._outbox.record(record)
        self._checks.reported()
        self._being_judged = record
        decision = self._schedulers.on_report(trial, event.metrics)
        self._being_judged = None
        # A decision stands until a more final one comes.
        if decision is not Decision.CONTINUE and decision.value > attempt.decision.value:
            attempt.decision, attempt.decided_at = decision, event.step
        attempt.started = max(attempt.started, self._outbox.now - event.charged)
        if event.checkpoint:
            self._any_checkpoint = True
            self._retention.published(trial)
        if attempt.may_go_on:
            self._set_backstop(attempt)
            if event.waits:
                self._answer(attempt, record)

    def kill(self, attempt: Attempt) -> None:
        """On request. It ends as cut short, even if the supervisor dies first."""
        self._outbox.record({"event": "kill", "trial": attempt.trial.id})
        attempt.decision, attempt.told_to_stop = Decision.STOP, True
        if attempt.slot.phase is Phase.BUSY:
            self._pool.kill(attempt.slot)

    def abort_scheduler_call(self) -> None:
        """A resumed trial must not go on from a step whose scheduler raised, or hung."""
        if self._being_judged is not None and "checkpoint" in self._being_judged:
            self._outbox.drop_unwritten_checkpoint(self._being_judged)

    def saving(self, attempt: Attempt) -> None:
        if attempt.may_go_on:
            self._set_backstop(attempt, extra=self._limits.startup_timeout)

    def wind_down(self, attempt: Attempt) -> None:
        """One that has trained enough gets its usual limits for what follows, such as a test."""
        has_trained_enough = attempt.decision in (Decision.FINISH, Decision.END_SWEEP)
        if attempt.told_to_stop and has_trained_enough and attempt.slot.phase is Phase.BUSY:
            self._set_backstop(attempt)

    def postpone(self, seconds: float) -> None:
        for attempt in self.running.values():
            attempt.started += seconds
            if attempt.clock_stopped_at is not None:
                attempt.clock_stopped_at += seconds

    def switch_clock(self, attempt: Attempt, running: bool) -> None:
        if attempt.clock_stopped_at is not None:
            attempt.started += self._outbox.now - attempt.clock_stopped_at
            attempt.slot.setup_seconds += self._outbox.now - attempt.clock_stopped_at
        attempt.clock_stopped_at = None if running else self._outbox.now
        if attempt.may_go_on:
            self._set_backstop(attempt)

    def overdue(self, attempt: Attempt) -> None:
        if attempt.clock_stopped_at is not None:
            attempt.kill_reason = Cause.STARTUP_TIMEOUT
        elif not attempt.told_to_stop:
            timed_out = attempt.started + self._limits.timeout <= self._outbox.now
            attempt.kill_reason = Cause.TIMEOUT if timed_out else Cause.STALL_TIMEOUT
        self._pool.kill(attempt.slot)

    def require_checkpoints(self, trial: TrialState) -> None:
        if not self._any_checkpoint:
            raise SweepError(
                f"{self._schedulers.name} pauses trials, but trial {trial.id} reported "
                f"{trial.step} times and never saved a checkpoint. Call report(..., "
                "checkpoint=folder) and continue from get_checkpoint(), or use ASHA, which needs "
                "none."
            )

    def _answer(self, attempt: Attempt, report: Report) -> None:
        trial = attempt.trial
        if attempt.decision is Decision.CONTINUE:
            next_decision = self._schedulers.next_decision(trial)
        elif attempt.decision is Decision.PAUSE and "checkpoint" not in report:
            # A pause waits for the next checkpoint, but not for one that will never come.
            if trial.step >= max(_STEPS_TO_A_CHECKPOINT, 3 * attempt.decided_at):
                self.require_checkpoints(trial)
            next_decision = trial.step + 1
        else:
            attempt.told_to_stop, next_decision = True, math.inf
            self._outbox.halt(report, StopDecision[attempt.decision.name])
            self._pool.set_deadline(attempt.slot, STOP_GRACE_SECONDS)
        answer = Answer(
            slot=attempt.slot.id,
            serial=attempt.serial,
            step=trial.step,
            stop=attempt.told_to_stop,
            next_decision=next_decision,
        )
        self._outbox.command(answer)

    def _set_backstop(self, attempt: Attempt, extra: float = 0.0) -> None:
        limits = self._limits
        left = min(attempt.started + limits.timeout - self._outbox.now, limits.stall_timeout)
        if attempt.clock_stopped_at is not None:
            left = limits.startup_timeout
        # The trial's own clock starts after its function and checkpoint have been loaded.
        checkpoint = attempt.trial.resume_from
        loading = 2 * attempt.slot.start_seconds + (
            checkpoint.size / _SLOW_LINK if checkpoint else 0
        )
        self._pool.set_deadline(attempt.slot, left + loading + extra + BACKSTOP_SECONDS)
