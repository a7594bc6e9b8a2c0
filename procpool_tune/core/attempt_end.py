"""Settles what becomes of a trial, and of its slot, when an attempt ends.

An attempt ends when its function returns or raises, when its worker dies, when its slot is lost, or
when the sweep closes. Each attempt gets exactly one `end` record. The trial is then finished, or is
paused, or goes back in the queue. Only a failure that is the trial's own counts against
`max_retries`; `RetryReason` lists the others.

Some failures are not what they seem. A signal to the whole job may reach a worker before it reaches
the supervisor, and a trial may notice that its GPU is gone before the monitor does. Such an outcome
is held for a moment. If the signal or the loss does arrive, the trial counts as interrupted, and
otherwise the outcome is recorded as it came.
"""

from collections import Counter
from typing import NamedTuple

from ..model import events
from ..model.actions import DeleteStrayCheckpoints
from ..model.causes import Cause
from ..model.errors import SweepError
from ..model.options import Reuse
from ..model.records import EndDetails, RetryReason, StopDecision
from ..model.spelling import spelled
from ..model.status import FAILURES, FINISHED, Status
from ..model.trial_state import TrialState
from ..schedulers.base import Decision
from . import outcomes
from .attempts import Attempt, Attempts
from .context import Context
from .outbox import halt_details
from .outcomes import Outcome
from .pool import HANDOVER_SECONDS, Phase, Slot
from .prefetch import Prefetcher
from .warnings import StartupCost

_GPU_HOLD_SECONDS = 0.5
"""How long a failure on a watched GPU is held, in case the GPU turns out to be lost."""
_MOST_LOSSES = 5
"""A trial whose slot is lost this many times is taken to be the reason."""


class _HeldOutcome(NamedTuple):
    """An outcome that will be recorded at the time `due`, unless something explains it first."""

    due: float
    attempt: Attempt
    outcome: Outcome


class AttemptEnds:
    """Handles every way in which an attempt can end, and sends its trial where it goes next."""

    def __init__(self, context: Context, attempts: Attempts, prefetcher: Prefetcher) -> None:
        self._context = context
        self._outbox = context.outbox
        self._attempts = attempts
        self._prefetcher = prefetcher
        self._startup_cost = StartupCost(context.outbox)
        self.held: list[_HeldOutcome] = []
        """The outcomes that a job's signal or a lost GPU may yet explain."""
        self._losses: Counter[int] = Counter()
        """How many attempts each trial has lost with their slots, by the trial's id."""

    def finished(self, event: events.Finished) -> None:
        if (attempt := self._attempts.running.get(event.slot)) is None:
            return
        # A worker gives this status only when the disk is full.
        if event.status == Status.INTERRUPTED:
            raise SweepError(
                f"cannot write trial {attempt.trial.id}'s files: the disk is full. Earlier "
                "results are safe; free some space, then run again with the same path and "
                f"{spelled(resume=True)}."
            )
        slot, pool, policy = attempt.slot, self._context.pool, self._context.policy
        if event.is_last and policy.reuse is Reuse.AUTOMATIC:
            self._startup_cost.add(slot, event)
        # If the slot is not busy, a kill is on its way, and its `Exited` will free the slot.
        if slot.phase is Phase.BUSY:
            if event.recycle:
                pool.retire(slot, event.recycle)
            elif not event.is_last and slot.trials_assigned >= policy.max_trials_per_worker:
                pool.retire(slot, "max_trials_per_worker")
            else:
                pool.vacate(slot)
        self._end(slot, outcomes.of_finish(event))
        self._prefetcher.after_finish(slot, event)

    def exited(self, event: events.Exited) -> None:
        pool = self._context.pool
        self._prefetcher.requeue(event.slot)
        slot = pool.slots.get(event.slot)
        if slot is None or not slot.has_worker:
            pool.removed_alive.pop(event.slot, None)
            return
        if (attempt := self._attempts.running.get(slot.id)) is None:
            return pool.exited(slot, event, had_trial=False)
        event = event._replace(kill_reason=event.kill_reason or attempt.kill_reason)
        if event.serial is None:
            # The keeper is gone too, so nobody has measured the attempt.
            event = event._replace(duration=self._outbox.now - attempt.started)
        pool.exited(slot, event, had_trial=True)
        if event.serial not in (None, attempt.serial):
            # The worker died before this attempt began, or for what the one before it did.
            self._requeue_unstarted(slot)
        elif attempt.started_during_kill:
            self._requeue_lost(slot)
        else:
            self._end(slot, outcomes.of_exit(event, self._context.policy.limits))

    def slot_lost(self, event: events.SlotLost) -> None:
        self._prefetcher.requeue(event.slot)
        if slot := self._context.pool.slots.get(event.slot):
            self._context.pool.remove(slot, event.reason, event.fatal_if_last)
            self._requeue_lost(slot)

    def handle_overdue(self) -> None:
        """Kill each worker that has passed its deadline, and give up GPUs that stay occupied."""
        pool = self._context.pool
        for slot in pool.overdue():
            if slot.id not in pool.slots:
                # This slot shared a GPU that has just been set aside.
                continue
            if slot.phase is Phase.BUSY:
                self._attempts.kill_overdue(self._attempts.running[slot.id])
            elif slot.phase is Phase.RELEASING:
                reason = (
                    f"GPU {','.join(slot.spec.gpus)} was set aside: its memory had not come back "
                    f"{HANDOVER_SECONDS:g} s after its worker ended"
                )
                for other in [slot, *pool.siblings(slot)]:
                    self.slot_lost(events.SlotLost(other.id, reason))
            else:
                pool.kill(slot)

    def settle_due(self) -> None:
        """Record the held outcomes that nothing has explained in time."""
        for entry in [entry for entry in self.held if entry.due <= self._outbox.now]:
            self.held.remove(entry)
            self._settle(entry.attempt, entry.outcome)

    def requeue_resumed(self, trial: TrialState) -> None:
        """Queue an unfinished trial of a resumed sweep, or end it if it had been told to stop."""
        is_saved = trial.resume_from is not None and trial.resume_from.step == trial.step
        if trial.halt is None or (trial.halt is StopDecision.PAUSE and not is_saved):
            self._context.queue.add(trial)
        else:
            seconds = trial.reported - trial.started
            self.conclude(trial, _status_after(trial.halt), seconds, halt_details(trial.halt))

    def interrupt_all(self, by_signal: bool) -> None:
        """End every attempt, because the sweep is closing. No scheduler is called any more."""
        outbox = self._outbox
        cut_off = [self._attempts.take(a.slot) for a in list(self._attempts.running.values())]
        for _, attempt, outcome in self.held:
            if by_signal and outcome.hold_seconds:
                cut_off.append(attempt)
            else:
                details = self._details(attempt, outcome)
                outbox.record_end(attempt.trial, outcome.status, outcome.duration, details)
        self.held.clear()
        for attempt in cut_off:
            status = _status_after(attempt.trial.halt)
            details = self._details(attempt, Outcome(status, 0.0))
            outbox.record_end(attempt.trial, status, outbox.now - attempt.started, details)
        # The worker of a lost attempt may have saved a checkpoint after its trial had ended.
        for trial_id in self._losses:
            outbox.act(DeleteStrayCheckpoints(trial_id))

    def conclude(
        self, trial: TrialState, status: Status, seconds: float, details: EndDetails
    ) -> None:
        """Record an end, and send the trial wherever it goes next."""
        self._outbox.record_end(trial, status, seconds, details)
        if trial.status is Status.PAUSED:
            self._context.searcher.paused(trial)
        self.after_end(trial)

    def after_end(self, trial: TrialState) -> None:
        """Queue a trial whose end has been recorded, or tell everyone that it has finished."""
        context = self._context
        context.pauses.needs_review = True
        # The worker of a lost attempt may have gone on writing checkpoints.
        if trial.status is not Status.COMPLETED or trial.id in self._losses:
            self._outbox.act(DeleteStrayCheckpoints(trial.id))
        context.retention.attempt_ended(trial)
        if trial.status not in FINISHED:
            return context.queue.add(trial)
        context.gpu_faults.forget(trial.id)
        context.searcher.finished(trial)
        context.schedulers.on_end(trial)
        context.checks.finished(trial)
        context.first_trials.finished(trial)

    def _end(self, slot: Slot, outcome: Outcome) -> None:
        """End a slot's attempt with this outcome, either now or after holding it."""
        attempt = self._attempts.take(slot)
        if attempt.told_to_stop:
            outcome = self._as_stopped(attempt.trial, outcome)
        hold_seconds = outcome.hold_seconds
        if (
            slot.spec.watched
            and outcome.status in FAILURES
            and not self._context.gpu_faults.suspects_gpu(attempt.trial, slot.device, outcome)
        ):
            hold_seconds = max(hold_seconds, _GPU_HOLD_SECONDS)
        if hold_seconds:
            self.held.append(_HeldOutcome(self._outbox.now + hold_seconds, attempt, outcome))
        else:
            self._settle(attempt, outcome)

    def _as_stopped(self, trial: TrialState, outcome: Outcome) -> Outcome:
        """Return the outcome of a trial that was told to stop.

        However it then ended, it had done all that was wanted of it, so it has not failed.
        """
        if outcome.status is Status.FAILED and outcome.error:
            headline = outcome.error.partition("\n")[0]
            text = f"trial {trial.id} raised as it was being stopped: {headline}"
            self._outbox.warn(text, topic="raised while stopping")
        status = _status_after(trial.halt)
        keeps_result = status is Status.STOPPED and outcome.status is Status.COMPLETED
        return Outcome(
            status,
            outcome.duration,
            result=outcome.result if keeps_result else None,
            peak_gpu_memory=outcome.peak_gpu_memory,
        )

    def _requeue_unstarted(self, slot: Slot) -> None:
        """Run a slot's attempt again, as if it had never been assigned."""
        trial = self._attempts.take(slot).trial
        details = halt_details(trial.halt) or {"again": RetryReason.UNSTARTED}
        self.conclude(trial, _status_after(trial.halt), 0.0, details)

    def _requeue_lost(self, slot: Slot) -> None:
        """Run a slot's running and held attempts again, without using up their retries."""
        lost = [self._attempts.take(slot)] if slot.id in self._attempts.running else []
        lost += [entry.attempt for entry in self.held if entry.attempt.slot is slot]
        self.held = [entry for entry in self.held if entry.attempt.slot is not slot]
        for attempt in lost:
            trial, duration = attempt.trial, self._outbox.now - attempt.started
            self._losses[trial.id] += 1
            if trial.halt is not None:
                self.conclude(trial, _status_after(trial.halt), duration, halt_details(trial.halt))
            elif self._losses[trial.id] < _MOST_LOSSES:
                self.conclude(trial, Status.INTERRUPTED, duration, {"again": RetryReason.LOST})
            else:
                why = (
                    f"its machine or GPU was lost in {_MOST_LOSSES} attempts, so the trial is "
                    "probably at fault"
                )
                self.conclude(trial, Status.CRASHED, duration, {"error": why, "cause": Cause.LOST})

    def _settle(self, attempt: Attempt, outcome: Outcome) -> None:
        details = self._details(attempt, outcome)
        trial = attempt.trial
        if outcome.status is Status.FAILED and trial.was_paused and trial.reported <= trial.started:
            self._outbox.warn(
                f"trial {trial.id} failed as it continued from its pause at step {trial.step}, "
                "before any new report. Check how it loads its checkpoint, and that it works when "
                "that checkpoint is from its last epoch",
                topic="failed after a pause",
            )
        self.conclude(trial, outcome.status, outcome.duration, details)
        if attempt.decision is Decision.PAUSE and outcome.status is Status.COMPLETED:
            # The trial ran to its end while the pause waited for a checkpoint.
            self._attempts.require_checkpoints(trial)

    def _details(self, attempt: Attempt, outcome: Outcome) -> EndDetails:
        """Decide whether the trial runs again, and return the `end` record's optional fields.

        Call this once for each outcome, since the GPU fault detector counts them.
        """
        trial, slot = attempt.trial, attempt.slot
        details = halt_details(trial.halt)
        if outcome.status is Status.STOPPED and trial.halt is None:
            # The trial has stopped itself for being poor, as one that Optuna prunes does.
            details["cut_short"] = True
        if outcome.result is not None:
            details["result"] = outcome.result
        if outcome.peak_gpu_memory is not None:
            details["peak_gpu_memory"] = outcome.peak_gpu_memory
        retry_alone = outcome.cause is Cause.GPU_MEMORY and slot.has_shared_gpu and not trial.alone
        retry_elsewhere = self._context.gpu_faults.attempt_ended(
            trial, slot.device, outcome, retry_alone
        )
        if outcome.error is not None:
            details["error"] = outcome.error
            if outcome.cause is not None:
                details["cause"] = outcome.cause
            if retry_elsewhere:
                details["again"] = RetryReason.ELSEWHERE
            elif retry_alone:
                details["again"] = RetryReason.ALONE
            elif trial.retries < self._context.policy.max_retries:
                details["again"] = RetryReason.RETRY
        return details


def _status_after(halt: StopDecision | None) -> Status:
    """Return a trial's status after a stop or a pause, or `interrupted` if there was neither."""
    if halt is None:
        return Status.INTERRUPTED
    return Status.PAUSED if halt is StopDecision.PAUSE else Status.STOPPED
