"""Puts paused trials before the scheduler, and carries out what it decides.

Settles what becomes of a trial when its attempt is over.
"""

from collections import Counter
from typing import NamedTuple

from ..model.actions import DeleteStrayCheckpoints
from ..model.causes import Cause
from ..model.errors import SweepError
from ..model.records import End, EndDetails, Resume, RetryReason, StopDecision
from ..model.status import FAILURES, FINISHED, Status
from ..model.trial_state import TrialState
from ..schedulers.base import Decision, Restart
from ..space.mapping import changed
from ..space.space import encode_point
from .attempts import Attempt, Attempts
from .checkpoint_retention import CheckpointRetention
from .gpus.gpu_faults import GpuFaultDetector
from .outbox import Outbox
from .outcomes import Outcome
from .pool import Slot
from .scheduling import SchedulerGroup
from .trials import SearcherUpdates, TrialQueue
from .warnings import SanityChecks

_GPU_CONFIRMATION_SECONDS = 0.5
_MOST_LOSSES = 5


class _Unconfirmed(NamedTuple):
    due: float
    attempt: Attempt
    outcome: Outcome


class AttemptEnds:
    def __init__(
        self,
        *,
        outbox: Outbox,
        attempts: Attempts,
        trial_queue: TrialQueue,
        schedulers: SchedulerGroup,
        retention: CheckpointRetention,
        checks: SanityChecks,
        gpu_faults: GpuFaultDetector,
        max_retries: int,
        teacher: SearcherUpdates,
    ) -> None:
        self._outbox = outbox
        self._attempts = attempts
        self._trial_queue = trial_queue
        self._schedulers = schedulers
        self._retention = retention
        self._checks = checks
        self._gpu_faults = gpu_faults
        self._max_retries = max_retries
        self._teacher = teacher
        self.unconfirmed: list[_Unconfirmed] = []
        """Outcomes that are held back, since a job's signal or a lost GPU may yet explain them."""
        self.count = 0
        self._losses: Counter[int] = Counter()

    def end(self, slot: Slot, outcome: Outcome) -> None:
        attempt = self._attempts.take(slot)
        if attempt.told_to_stop:
            if outcome.status is Status.FAILED and outcome.error:
                headline = outcome.error.partition("\n")[0]
                text = f"trial {attempt.trial.id} raised as it was being stopped: {headline}"
                self._outbox.warn(text, topic="raised while stopping")
            # However it then went, it had done all that was wanted of it.
            status = _status_after(attempt.trial.halt)
            keeps_result = status is Status.STOPPED and outcome.status is Status.COMPLETED
            outcome = Outcome(
                status,
                outcome.duration,
                result=outcome.result if keeps_result else None,
                peak_gpu_memory=outcome.peak_gpu_memory,
            )
        wait = outcome.confirm_after
        gpu_suspected = slot.spec.watched and outcome.status in FAILURES
        if gpu_suspected and not self._gpu_faults.should_retry_elsewhere(
            attempt.trial, slot.device, outcome
        ):
            wait = max(wait, _GPU_CONFIRMATION_SECONDS)
        if wait:
            self.unconfirmed.append(_Unconfirmed(self._outbox.now + wait, attempt, outcome))
        else:
            self._settle(attempt, outcome)

    def confirm_due(self) -> None:
        for entry in [entry for entry in self.unconfirmed if entry.due <= self._outbox.now]:
            self.unconfirmed.remove(entry)
            self._settle(entry.attempt, entry.outcome)

    def requeue_resumed(self, trial: TrialState) -> None:
        """For a resumed sweep's unfinished trial, which may have been told to stop already."""
        is_saved = trial.resume_from is not None and trial.resume_from.step == trial.step
        if trial.halt is None or (trial.halt is StopDecision.PAUSE and not is_saved):
            self._trial_queue.add(trial)
        else:
            seconds = trial.reported - trial.started
            self.conclude(trial, _status_after(trial.halt), seconds, details_of(trial.halt))

    def never_began(self, slot: Slot) -> None:
        """Run a slot's attempt again, as if it had not been assigned."""
        trial = self._attempts.take(slot).trial
        details = details_of(trial.halt) or {"again": RetryReason.UNSTARTED}
        self.conclude(trial, _status_after(trial.halt), 0.0, details)

    def lose(self, slot: Slot) -> None:
        """Run a lost slot's attempts again, at no cost to their trials."""
        lost = [self._attempts.take(slot)] if slot.id in self._attempts.running else []
        lost += [entry.attempt for entry in self.unconfirmed if entry.attempt.slot is slot]
        self.unconfirmed = [entry for entry in self.unconfirmed if entry.attempt.slot is not slot]
        for attempt in lost:
            trial, duration = attempt.trial, self._outbox.now - attempt.started
            self._losses[trial.id] += 1
            if trial.halt is not None:
                self.conclude(trial, _status_after(trial.halt), duration, details_of(trial.halt))
            elif self._losses[trial.id] < _MOST_LOSSES:
                self.conclude(trial, Status.INTERRUPTED, duration, {"again": RetryReason.LOST})
            else:
                why = f"its machine or GPU was lost in {_MOST_LOSSES} attempts, so it is the cause"
                self.conclude(trial, Status.CRASHED, duration, {"error": why, "cause": Cause.LOST})

    def interrupt(self, by_signal: bool) -> None:
        """End every attempt, because the sweep is ending. No scheduler is called any more."""
        cut_off = [self._attempts.take(a.slot) for a in list(self._attempts.running.values())]
        for _, attempt, outcome in self.unconfirmed:
            if by_signal and outcome.confirm_after:
                cut_off.append(attempt)
            else:
                details = self._details(attempt, outcome)
                self.record(attempt.trial, outcome.status, outcome.duration, details)
        self.unconfirmed.clear()
        for attempt in cut_off:
            status = _status_after(attempt.trial.halt)
            details = self._details(attempt, Outcome(status, 0.0))
            self.record(attempt.trial, status, self._outbox.now - attempt.started, details)

    def conclude(self, trial: TrialState, status: Status, seconds: float, more: EndDetails) -> None:
        """Record an end, and send the trial wherever it goes next."""
        self.record(trial, status, seconds, more)
        self.after_end(trial)

    def record(self, trial: TrialState, status: Status, seconds: float, more: EndDetails) -> None:
        record: End = {"event": "end", "trial": trial.id, "status": status, "duration": seconds}
        self._outbox.record({**record, **more})

    def after_end(self, trial: TrialState) -> None:
        """Once its end is recorded."""
        self.count += 1
        # A lost attempt's worker may have written more after its trial was tidied.
        if trial.status is not Status.COMPLETED or trial.id in self._losses:
            self._outbox.command(DeleteStrayCheckpoints(trial.id))
        self._retention.attempt_ended(trial)
        if trial.status not in FINISHED:
            return self._trial_queue.add(trial)
        self._gpu_faults.forget(trial.id)
        self._teacher.finished(trial)
        self._schedulers.on_end(trial)
        self._checks.finished(trial)

    def _settle(self, attempt: Attempt, outcome: Outcome) -> None:
        details = self._details(attempt, outcome)
        self.conclude(attempt.trial, outcome.status, outcome.duration, details)
        if attempt.decision is Decision.PAUSE and outcome.status is Status.COMPLETED:
            # It ran to its end while the pause waited for a checkpoint.
            self._attempts.require_checkpoints(attempt.trial)

    def _details(self, attempt: Attempt, outcome: Outcome) -> EndDetails:
        trial = attempt.trial
        details = details_of(trial.halt)
        if outcome.result is not None:
            details["result"] = outcome.result
        if outcome.peak_gpu_memory is not None:
            details["peak_gpu_memory"] = outcome.peak_gpu_memory
        had_company = (
            outcome.cause is Cause.GPU_MEMORY and attempt.slot.has_shared_gpu and not trial.alone
        )
        is_excused = self._gpu_faults.excuses(trial, attempt.slot.device, outcome, had_company)
        if outcome.error is not None:
            details["error"] = outcome.error
            if outcome.cause is not None:
                details["cause"] = outcome.cause
            if is_excused:
                details["again"] = RetryReason.ELSEWHERE
            elif had_company:
                details["again"] = RetryReason.ALONE
            elif trial.retries < self._max_retries:
                details["again"] = RetryReason.RETRY
        return details


def details_of(halt: StopDecision | None) -> EndDetails:
    if halt is StopDecision.STOP:
        return {"cut_short": True}
    return {"ends_sweep": True} if halt is StopDecision.END_SWEEP else {}


def _status_after(halt: StopDecision | None) -> Status:
    if halt is None:
        return Status.INTERRUPTED
    return Status.PAUSED if halt is StopDecision.PAUSE else Status.STOPPED


class Pauses:
    def __init__(
        self,
        *,
        outbox: Outbox,
        trial_queue: TrialQueue,
        endings: AttemptEnds,
        schedulers: SchedulerGroup,
        retention: CheckpointRetention,
    ) -> None:
        self._outbox = outbox
        self._state = outbox.state
        self._trial_queue = trial_queue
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
        decisions = self._schedulers.review(self._trial_queue.paused, stalled)
        trials = list(map(self._trial_queue.take_paused, decisions))
        # Half of a generation's decisions would leave the rest to be made among other rivals.
        with self._outbox.all_or_none():
            for trial in trials:
                self._record(trial, decisions[trial.id])
        # Heirs first, since a parent that was stopped lets go of its checkpoint.
        self._retention.restarted([trial for trial in trials if trial.untried_since])
        for trial in trials:
            if trial.status is Status.PENDING:
                self._trial_queue.add(trial)
            else:
                self._endings.after_end(trial)

    def _record(self, trial: TrialState, decision: Decision | Restart) -> None:
        if isinstance(decision, Restart):
            self._restart(trial, decision)
        elif decision is Decision.CONTINUE:
            self._outbox.record({"event": "resume", "trial": trial.id})
        elif isinstance(decision, Decision):
            self._endings.record(
                trial, Status.STOPPED, 0.0, details_of(StopDecision[decision.name])
            )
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
