"""The attempts that are running: their starts, their reports and their deadlines.

An attempt is one call of the user's function for a trial, on one slot. Each report is recorded and
shown to the schedulers. A trial waits for an answer only at a checkpoint, or at a step where a
scheduler may decide something, so a decision is kept until there is a report to answer. A pause is
kept longer still, until a report comes with a checkpoint from which the trial can continue.

Timeouts are enforced by each slot's keeper, which can see the trial's own clock. The core sets a
later deadline, the backstop, in case the keeper is itself stuck. What follows an attempt's end is
in attempt_end.py.
"""

import math

from ..model import events
from ..model.actions import Answer, Assign, Query
from ..model.causes import Cause
from ..model.errors import SweepError
from ..model.records import Report, Start, StopDecision
from ..model.trial_state import TrialState
from ..schedulers.base import Decision
from .context import Context
from .pool import Phase, Slot

STOP_GRACE_SECONDS = 5.0
"""How long a trial that was told to stop has to do so, before its worker is killed."""
BACKSTOP_SECONDS = 10.0
"""How long after a timeout the core waits for the keeper to act, before it takes it to be stuck."""
_STEPS_TO_A_CHECKPOINT = 100
"""The fewest steps for which a pause waits before it concludes that no checkpoint will come."""
_SLOW_LINK_BYTES_A_SECOND = 2e6


class Attempt:
    """One call of the function for a trial, from its start until the core hears of its end."""

    decision = Decision.CONTINUE
    """The most final decision so far, which the trial may not have been told yet."""
    decided_at = 0
    """The step at which that decision was made."""
    told_to_stop = False
    started_during_kill = False
    """Whether it was prefetched, and began while a kill for the attempt before was on its way."""
    kill_reason: Cause | None = None
    """The limit for which the backstop killed it, if it did."""
    clock_stopped_at: float | None = None
    """When it entered the `per_worker` function that it is in, if it is in one."""
    queried_at: float | None = None
    """When it began to wait for the searcher's reply to a query, if it is waiting."""

    def __init__(self, trial: TrialState, slot: Slot, serial: int, started: float) -> None:
        self.trial = trial
        self.slot = slot
        self.serial = serial
        self.started = started
        """When the attempt began, moved later by any time that is not charged to the trial."""

    @property
    def may_continue(self) -> bool:
        """Whether it is not being stopped or killed, and so is still under its usual limits."""
        return self.slot.phase is Phase.BUSY and not self.told_to_stop


class Attempts:
    """Starts attempts, and handles what is heard from them while they run.

    An event from a slot that has no attempt is ignored, since the slot may have been given up.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._outbox = context.outbox
        self._limits = context.policy.limits
        self.running: dict[int, Attempt] = {}
        """The running attempts, by the id of their slot."""
        self._serial = 0
        self._report_in_scheduler: Report | None = None
        self._any_checkpoint = any(trial.resume_from for trial in context.state.trials)

    def start(self, trial: TrialState, slot: Slot) -> None:
        """Start an attempt on a slot whose worker is idle."""
        assignment = self.next_assignment(trial)
        self.record_start(trial, slot, assignment.serial)
        next_decision = self._context.schedulers.next_decision(trial)
        if next_decision != assignment.next_decision:
            assignment = assignment._replace(next_decision=next_decision)
        self._outbox.act(Assign(slot.id, assignment))

    def next_assignment(self, trial: TrialState) -> events.Assignment:
        """Describe a trial's next attempt, with a new serial number and no step to wait at."""
        self._serial += 1
        checkpoint = trial.resume_from
        return events.Assignment(
            serial=self._serial,
            trial_id=trial.id,
            attempt=trial.attempts + 1,
            seed=trial.seed,
            params=trial.params,
            given=self._context.state.point(trial).given if trial.given else None,
            step=(checkpoint.step if checkpoint else 0) if trial.attempts else trial.step,
            checkpoint=checkpoint.path if checkpoint else None,
            next_decision=math.inf,
        )

    def record_start(self, trial: TrialState, slot: Slot, serial: int) -> None:
        """Record that an attempt is running, whether it was assigned now or was prefetched."""
        record: Start = {"event": "start", "trial": trial.id, "slot": slot.id}
        if slot.spec.gpus:
            record["gpus"] = slot.spec.gpus
        self._outbox.transition(trial, record)
        attempt = self.running[slot.id] = Attempt(trial, slot, serial, self._outbox.now)
        attempt.started_during_kill = slot.phase is Phase.DYING
        if not attempt.started_during_kill:
            self._context.pool.occupy(slot)
            self._set_backstop(attempt)

    def take(self, slot: Slot) -> Attempt:
        """Remove and return a slot's attempt, which is over."""
        return self.running.pop(slot.id)

    def reported(self, event: events.Reported) -> None:
        if (attempt := self.running.get(event.slot)) is None:
            return
        context, trial = self._context, attempt.trial
        if event.step <= trial.step and trial.was_paused:
            raise SweepError(
                f"the scheduler paused trial {trial.id}, which then began again from the start. "
                "Make your function load the folder from get_checkpoint() before its first "
                "report, or use ASHA, which never pauses a trial."
            )
        record: Report = {
            "event": "report",
            "trial": trial.id,
            "step": event.step,
            "metrics": event.metrics,
        }
        if event.checkpoint:
            record["checkpoint"] = event.checkpoint
            if event.is_resumable and not trial.is_resumable:
                record["resumable"] = True
            if not event.is_durable:
                record["unsynced"] = context.retention.boot
        self._outbox.record(record)
        context.checks.reported()
        context.first_trials.reported(trial, event.metrics)
        self._report_in_scheduler = record
        decision = context.schedulers.on_report(trial, event.metrics)
        self._report_in_scheduler = None
        # A decision stands until a more final one comes.
        if decision is not Decision.CONTINUE and decision.value > attempt.decision.value:
            attempt.decision, attempt.decided_at = decision, event.step
        attempt.started = max(attempt.started, self._outbox.now - event.charged)
        if event.checkpoint:
            self._any_checkpoint = True
            context.retention.published(trial)
        if attempt.may_continue:
            self._set_backstop(attempt)
            if event.waits:
                self._answer(attempt, record)
        context.searcher.reported(trial)

    def saving(self, event: events.Saving) -> None:
        """Allow extra time while a checkpoint is copied."""
        if (attempt := self.running.get(event.slot)) and attempt.may_continue:
            self._set_backstop(attempt, extra=self._limits.startup_timeout)

    def training_stopped(self, event: events.TrainingStopped) -> None:
        """Give a trial that has trained enough its usual limits for what follows training."""
        if attempt := self.running.get(event.slot):
            has_trained_enough = attempt.decision in (Decision.FINISH, Decision.END_SWEEP)
            if attempt.told_to_stop and has_trained_enough and attempt.slot.phase is Phase.BUSY:
                self._set_backstop(attempt)

    def clock_switched(self, event: events.ClockSwitched) -> None:
        """Charge the time in a `per_worker` function to the worker's setup, not to the trial."""
        if (attempt := self.running.get(event.slot)) is None:
            return
        now = self._outbox.now
        if attempt.clock_stopped_at is not None:
            attempt.started += now - attempt.clock_stopped_at
            attempt.slot.setup_seconds += now - attempt.clock_stopped_at
        attempt.clock_stopped_at = None if event.running else now
        if attempt.may_continue:
            self._set_backstop(attempt)

    def queried(self, event: events.Queried) -> None:
        """Pass a query to the searcher, which may take any time without using up the trial's."""
        if (attempt := self.running.get(event.slot)) is None:
            return
        if event.stops_clock:
            attempt.started = max(attempt.started, self._outbox.now - event.charged)
            attempt.queried_at = self._outbox.now
        if event.stops_clock and attempt.may_continue:
            self._set_backstop(attempt)
        self._outbox.act(
            Query(event.slot, attempt.serial, event.number, attempt.trial.id, event.query)
        )

    def replied(self, event: events.Replied) -> None:
        attempt = self.running.get(event.slot)
        if attempt is None or attempt.serial != event.serial:
            return
        if event.drawn:
            self._outbox.record(
                {"event": "drawn", "trial": attempt.trial.id, "config": event.drawn}
            )
        if attempt.queried_at is not None:
            attempt.started += self._outbox.now - attempt.queried_at
            attempt.queried_at = None
            if attempt.may_continue:
                self._set_backstop(attempt)
        reply = event.number, event.reply
        self._outbox.act(Answer(event.slot, event.serial, 0, False, math.inf, reply))

    def supervisor_stalled(self, event: events.SupervisorStalled) -> None:
        """Postpone every deadline, since no worker is to blame for the supervisor's absence."""
        self._context.pool.postpone(event.seconds)
        for attempt in self.running.values():
            attempt.started += event.seconds
            if attempt.clock_stopped_at is not None:
                attempt.clock_stopped_at += event.seconds
            if attempt.queried_at is not None:
                attempt.queried_at += event.seconds

    def kill_on_request(self, attempt: Attempt) -> None:
        """Kill an attempt. The record makes it end as cut short, even if the supervisor dies."""
        self._outbox.record({"event": "kill", "trial": attempt.trial.id})
        attempt.decision, attempt.told_to_stop = Decision.STOP, True
        if attempt.slot.phase is Phase.BUSY:
            self._context.pool.kill(attempt.slot)

    def kill_overdue(self, attempt: Attempt) -> None:
        """Kill an attempt that has passed its backstop, or the grace period for stopping."""
        if attempt.clock_stopped_at is not None:
            attempt.kill_reason = Cause.STARTUP_TIMEOUT
        elif not attempt.told_to_stop:
            timed_out = attempt.started + self._limits.timeout <= self._outbox.now
            attempt.kill_reason = Cause.TIMEOUT if timed_out else Cause.STALL_TIMEOUT
        self._context.pool.kill(attempt.slot)

    def abort_scheduler_call(self) -> None:
        """Drop the checkpoint of a report on which a scheduler raised or hung.

        No decision was made at that step, so a resumed trial must do it again.
        """
        report = self._report_in_scheduler
        if report is not None and "checkpoint" in report:
            self._outbox.drop_unwritten_checkpoint(report)

    def require_checkpoints(self, trial: TrialState) -> None:
        """Raise SweepError for a trial that could not be paused, if none has ever saved."""
        if not self._any_checkpoint:
            raise SweepError(
                f"{self._context.schedulers.name} pauses trials, but trial {trial.id} reported "
                f"{trial.step} times and never saved a checkpoint. Call report(..., "
                "checkpoint=folder) and continue from get_checkpoint(), or use ASHA, which needs "
                "none."
            )

    def _answer(self, attempt: Attempt, report: Report) -> None:
        trial = attempt.trial
        if attempt.decision is Decision.CONTINUE:
            next_decision = self._context.schedulers.next_decision(trial)
        elif attempt.decision is Decision.PAUSE and "checkpoint" not in report:
            # A pause waits for the next checkpoint, but not for one that will never come.
            if trial.step >= max(_STEPS_TO_A_CHECKPOINT, 3 * attempt.decided_at):
                self.require_checkpoints(trial)
            next_decision = trial.step + 1
        else:
            attempt.told_to_stop, next_decision = True, math.inf
            self._outbox.add_halt(report, StopDecision[attempt.decision.name])
            self._context.pool.set_deadline(attempt.slot, STOP_GRACE_SECONDS)
        answer = Answer(
            slot=attempt.slot.id,
            serial=attempt.serial,
            step=trial.step,
            stop=attempt.told_to_stop,
            next_decision=next_decision,
        )
        self._outbox.act(answer)

    def _set_backstop(self, attempt: Attempt, extra: float = 0.0) -> None:
        limits = self._limits
        left = min(attempt.started + limits.timeout - self._outbox.now, limits.stall_timeout)
        if attempt.clock_stopped_at is not None:
            left = limits.startup_timeout
        if attempt.queried_at is not None:
            left = math.inf
        # The trial's own clock starts only after its function and checkpoint have been loaded.
        checkpoint = attempt.trial.resume_from
        transfer = checkpoint.size / _SLOW_LINK_BYTES_A_SECOND if checkpoint else 0
        loading = 2 * attempt.slot.start_seconds + transfer
        self._context.pool.set_deadline(attempt.slot, left + loading + extra + BACKSTOP_SECONDS)
