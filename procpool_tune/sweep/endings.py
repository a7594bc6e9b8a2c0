"""Settles what becomes of a trial when its attempt is over."""

from collections import Counter
from typing import NamedTuple

from ..model.orders import Tidy
from ..model.records import Again, End, EndDetails, Halt
from ..model.status import FAILURES, FINISHED, Status
from ..model.trial_state import TrialState
from ..schedulers.base import Decision
from .attempts import Attempt, Attempts
from .backlog import Backlog
from .checks import SanityChecks
from .devices.suspicion import Suspicion
from .outbox import Outbox
from .outcomes import Outcome
from .pool import Slot
from .retention import Retention
from .scheduling import SchedulerGroup
from .teaching import Teacher

_GPU_CONFIRMATION_SECONDS = 0.5
_MOST_LOSSES = 5


class _Unconfirmed(NamedTuple):
    due: float
    attempt: Attempt
    outcome: Outcome


class Endings:
    def __init__(
        self,
        *,
        outbox: Outbox,
        attempts: Attempts,
        backlog: Backlog,
        schedulers: SchedulerGroup,
        retention: Retention,
        checks: SanityChecks,
        suspicion: Suspicion,
        max_retries: int,
        teacher: Teacher,
    ) -> None:
        self._outbox = outbox
        self._attempts = attempts
        self._backlog = backlog
        self._schedulers = schedulers
        self._retention = retention
        self._checks = checks
        self._suspicion = suspicion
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
        may_be_the_gpu_s_fault = slot.spec.watched and outcome.status in FAILURES
        if may_be_the_gpu_s_fault and not self._suspicion.would_excuse(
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

    def take_up(self, trial: TrialState) -> None:
        """For a resumed sweep's unfinished trial, which may have been told to stop already."""
        is_saved = trial.resume_from is not None and trial.resume_from.step == trial.step
        if trial.halt is None or (trial.halt is Halt.PAUSE and not is_saved):
            self._backlog.add(trial)
        else:
            seconds = trial.reported - trial.started
            self.conclude(trial, _status_after(trial.halt), seconds, details_of(trial.halt))

    def never_began(self, slot: Slot) -> None:
        """Run a slot's attempt again, as if it had not been assigned."""
        trial = self._attempts.take(slot).trial
        details = details_of(trial.halt) or {"again": Again.UNSTARTED}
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
                self.conclude(trial, Status.INTERRUPTED, duration, {"again": Again.LOST})
            else:
                why = f"its machine or GPU was lost in {_MOST_LOSSES} attempts, so it is the cause"
                self.conclude(trial, Status.CRASHED, duration, {"error": why})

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
        self.pass_on(trial)

    def record(self, trial: TrialState, status: Status, seconds: float, more: EndDetails) -> None:
        record: End = {"event": "end", "trial": trial.id, "status": status, "duration": seconds}
        self._outbox.record({**record, **more})

    def pass_on(self, trial: TrialState) -> None:
        """Once its end is recorded."""
        self.count += 1
        # A lost attempt's worker may have written more after its trial was tidied.
        if trial.status is not Status.COMPLETED or trial.id in self._losses:
            self._outbox.command(Tidy(trial.id))
        self._retention.attempt_ended(trial)
        if trial.status not in FINISHED:
            return self._backlog.add(trial)
        self._suspicion.forget(trial.id)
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
        had_company = outcome.gpu_error and attempt.slot.has_had_company and not trial.alone
        on_its_own = outcome._replace(gpu_error=False) if had_company else outcome
        is_excused = self._suspicion.excuses(trial, attempt.slot.device, on_its_own)
        if outcome.error is not None:
            details["error"] = outcome.error
            if is_excused:
                details["again"] = Again.ELSEWHERE
            elif had_company:
                details["again"] = Again.ALONE
            elif trial.retries < self._max_retries:
                details["again"] = Again.RETRY
        return details


def details_of(halt: Halt | None) -> EndDetails:
    if halt is Halt.STOP:
        return {"cut_short": True}
    return {"ends_sweep": True} if halt is Halt.END_SWEEP else {}


def _status_after(halt: Halt | None) -> Status:
    if halt is None:
        return Status.INTERRUPTED
    return Status.PAUSED if halt is Halt.PAUSE else Status.STOPPED
