"""An attempt from its start to its one outcome."""

import math
from collections import Counter, deque

from ..model.errors import SweepError
from ..model.messages import Answer, Assign, Assignment, Reported, Tell, Tidy
from ..model.options import Policy
from ..model.state import Record, TrialState
from ..model.status import FAILURES, SUCCEEDED, Status
from ..schedulers.base import Decision
from ..search.base import observe
from .judge import Judge
from .ledger import Ledger
from .outcomes import Outcome
from .pool import Phase, Pool, Slot
from .retention import Retention
from .symptoms import Symptoms

STOP_GRACE_SECONDS = 5.0
BACKSTOP_SECONDS = 10.0
"""Keepers enforce timeouts. If one has not this long afterwards, it is itself stuck."""
_GPU_DOUBT_SECONDS = 0.5
_STEPS_TO_A_CHECKPOINT = 100
_MOST_LOSSES = 5
_SLOW_LINK = 2e6
"""Bytes a second."""


class Attempt:
    decision = Decision.CONTINUE
    decided_at = 0
    told_to_stop = False
    verdict: str | None = None
    clock_stopped_at: float | None = None

    def __init__(self, trial: TrialState, slot: Slot, serial: int, started: float) -> None:
        self.trial = trial
        self.slot = slot
        self.serial = serial
        self.started = started


class Attempts:
    """Starts attempts, hears their reports, and settles what becomes of their trials."""

    def __init__(
        self,
        ledger: Ledger,
        pool: Pool,
        judge: Judge,
        symptoms: Symptoms,
        policy: Policy,
        searcher_learns: bool,
    ) -> None:
        self._ledger = ledger
        self._state = ledger.state
        self._pool = pool
        self._judge = judge
        self._symptoms = symptoms
        self._policy = policy
        self._searcher_learns = searcher_learns
        self.retention = Retention(ledger, policy)
        self.running: dict[int, Attempt] = {}
        """By slot."""
        self.in_doubt: list[tuple[float, Attempt, Outcome]] = []
        self.queue: deque[TrialState] = deque()
        self.queue_alone: deque[TrialState] = deque()
        """Trials that need their GPU to themselves."""
        self.paused: dict[int, TrialState] = {}
        self.review_due = True
        self._serial = 0
        self._losses: Counter[int] = Counter()
        self._any_checkpoint = any(trial.resume_from for trial in self._state.trials)

    def enqueue(self, trial: TrialState) -> None:
        (self.queue_alone if trial.alone and self._pool.any_shared else self.queue).append(trial)

    def start(self, trial: TrialState, slot: Slot) -> None:
        record: Record = {"event": "start", "trial": trial.id, "slot": slot.id}
        if slot.spec.gpus:
            record["gpus"] = slot.spec.gpus
        self._ledger.record(record)
        self._serial += 1
        slot.trials_run += 1
        attempt = self.running[slot.id] = Attempt(trial, slot, self._serial, self._ledger.now)
        self._set_backstop(attempt)
        assignment = Assignment(
            self._serial,
            trial.id,
            trial.attempts,
            trial.seed,
            trial.params,
            self._state.point(trial).given if trial.given else None,
            trial.step,
            trial.resume_from.path if trial.resume_from else None,
            self._judge.next_decision(trial),
        )
        self._ledger.commands.append(Assign(slot.id, assignment))

    def report(self, attempt: Attempt, event: Reported) -> None:
        trial = attempt.trial
        if event.step <= trial.step and trial.was_paused:
            raise SweepError(
                f"the scheduler paused trial {trial.id}, which then began again from the start. "
                "Continue from get_checkpoint() before the first report, or use ASHA."
            )
        record = {
            "event": "report",
            "trial": trial.id,
            "step": event.step,
            "metrics": event.metrics,
        }
        if event.checkpoint:
            record["checkpoint"] = event.checkpoint
        self._ledger.record(record)
        self._symptoms.reported()
        if event.checkpoint:
            self._any_checkpoint = True
            self.retention.published(trial)
        decision = self._judge.on_report(trial, event.metrics)
        if decision is not Decision.CONTINUE and decision.value > attempt.decision.value:
            attempt.decision, attempt.decided_at = decision, event.step
        if attempt.slot.phase is not Phase.BUSY or attempt.told_to_stop:
            return
        self._set_backstop(attempt)
        if event.waits:
            self._answer(attempt, has_checkpoint=bool(event.checkpoint))

    def _answer(self, attempt: Attempt, has_checkpoint: bool) -> None:
        trial = attempt.trial
        if attempt.decision is Decision.CONTINUE:
            next_decision = self._judge.next_decision(trial)
        elif attempt.decision is Decision.PAUSE and not has_checkpoint:
            if trial.step >= max(_STEPS_TO_A_CHECKPOINT, 3 * attempt.decided_at):
                self._require_checkpoints(trial)
            next_decision = trial.step + 1
        else:
            attempt.told_to_stop, next_decision = True, math.inf
            self._pool.enter(attempt.slot, Phase.BUSY, STOP_GRACE_SECONDS)
        self._ledger.commands.append(
            Answer(attempt.slot.id, trial.step, attempt.told_to_stop, next_decision)
        )

    def _require_checkpoints(self, trial: TrialState) -> None:
        if not self._any_checkpoint:
            names = " and ".join(type(s).__name__ for s in self._judge.schedulers[-1:])
            raise SweepError(
                f"{names} pauses trials, but trial {trial.id} reported {trial.step} times and "
                "never saved a checkpoint. Call report(..., checkpoint=folder) and continue from "
                "get_checkpoint(), or use ASHA, which needs none."
            )

    def switch_clock(self, attempt: Attempt, running: bool) -> None:
        if attempt.clock_stopped_at is not None:
            attempt.started += self._ledger.now - attempt.clock_stopped_at
        attempt.clock_stopped_at = None if running else self._ledger.now
        if attempt.slot.phase is Phase.BUSY and not attempt.told_to_stop:
            self._set_backstop(attempt)

    def _set_backstop(self, attempt: Attempt) -> None:
        limits = self._policy.limits
        left = min(attempt.started + limits.timeout - self._ledger.now, limits.stall_timeout)
        if attempt.clock_stopped_at is not None:
            left = limits.startup_timeout
        # The trial's own clock starts after its function and checkpoint have been loaded.
        checkpoint = attempt.trial.resume_from
        loading = 2 * attempt.slot.start_seconds + (
            checkpoint.size / _SLOW_LINK if checkpoint else 0
        )
        self._pool.enter(attempt.slot, Phase.BUSY, left + loading + BACKSTOP_SECONDS)

    def overdue(self, attempt: Attempt) -> None:
        if attempt.clock_stopped_at is not None:
            attempt.verdict = "startup_timeout"
        elif not attempt.told_to_stop:
            timed_out = attempt.started + self._policy.limits.timeout <= self._ledger.now
            attempt.verdict = "timeout" if timed_out else "stall_timeout"
        self._pool.kill(attempt.slot)

    def end(self, attempt: Attempt, outcome: Outcome) -> None:
        del self.running[attempt.slot.id]
        if attempt.told_to_stop:
            if outcome.status is Status.FAILED and outcome.error:
                headline = outcome.error.partition("\n")[0]
                text = f"trial {attempt.trial.id} raised as it was being stopped: {headline}"
                self._ledger.warn(text, topic="raised while stopping")
            # However it then went, it had done all that was wanted of it.
            status = Status.PAUSED if attempt.decision is Decision.PAUSE else Status.STOPPED
            outcome = Outcome(status, outcome.duration, peak_gpu_memory=outcome.peak_gpu_memory)
        doubt = outcome.doubt
        if attempt.slot.spec.watched and outcome.status in FAILURES:
            # It may turn out that the GPU was at fault.
            doubt = max(doubt, _GPU_DOUBT_SECONDS)
        if doubt:
            self.in_doubt.append((self._ledger.now + doubt, attempt, outcome))
        else:
            self._settle(attempt, outcome)

    def settle_doubts(self) -> None:
        for entry in [entry for entry in self.in_doubt if entry[0] <= self._ledger.now]:
            self.in_doubt.remove(entry)
            self._settle(*entry[1:])

    def lose(self, slot: Slot, why: str) -> None:
        """Run a slot's attempt again, at no cost to its trial."""
        lost = [self.running.pop(slot.id)] if slot.id in self.running else []
        if why == "lost":
            lost += [attempt for _, attempt, _ in self.in_doubt if attempt.slot is slot]
            self.in_doubt = [entry for entry in self.in_doubt if entry[1].slot is not slot]
        for attempt in lost:
            duration = 0.0 if why == "unstarted" else self._ledger.now - attempt.started
            self._losses[attempt.trial.id] += why == "lost"
            if self._losses[attempt.trial.id] < _MOST_LOSSES:
                self.conclude(attempt.trial, Status.INTERRUPTED, duration, {"again": why})
            else:
                error = (
                    f"its machine or GPU was lost in {_MOST_LOSSES} attempts, so it is the cause"
                )
                self.conclude(attempt.trial, Status.CRASHED, duration, {"error": error})

    def interrupt(self, by_signal: bool) -> None:
        """End every attempt, because the sweep is ending."""
        # Nothing is decided any more, so a scheduler that has just raised is not called again.
        self._judge.schedulers = ()
        cut_off = list(self.running.values())
        for _, attempt, outcome in self.in_doubt:
            if by_signal and outcome.doubt:
                cut_off.append(attempt)
            else:
                self._record_end(
                    attempt.trial, outcome.status, outcome.duration, self._details(attempt, outcome)
                )
        for attempt in cut_off:
            status, more = Status.INTERRUPTED, {}
            if attempt.told_to_stop:
                status = Status.PAUSED if attempt.decision is Decision.PAUSE else Status.STOPPED
                more = self._details(attempt, Outcome(status, 0.0))
            self._record_end(attempt.trial, status, self._ledger.now - attempt.started, more)
        self.running.clear()
        self.in_doubt.clear()

    def _settle(self, attempt: Attempt, outcome: Outcome) -> None:
        if attempt.decision is Decision.END_SWEEP and attempt.told_to_stop:
            self._judge.sweep_is_over = True
        self.conclude(
            attempt.trial, outcome.status, outcome.duration, self._details(attempt, outcome)
        )
        if attempt.decision is Decision.PAUSE and outcome.status is Status.COMPLETED:
            self._require_checkpoints(attempt.trial)

    def _details(self, attempt: Attempt, outcome: Outcome) -> Record:
        trial = attempt.trial
        more: Record = {}
        if outcome.result is not None:
            more["result"] = outcome.result
        if outcome.peak_gpu_memory is not None:
            more["peak_gpu_memory"] = outcome.peak_gpu_memory
        if outcome.status is Status.STOPPED and attempt.decision is Decision.STOP:
            more["cut_short"] = True
        if outcome.error is not None:
            more["error"] = outcome.error
            if outcome.gpu_error and attempt.slot.spec.shared and not trial.alone:
                more["again"] = "alone"
            elif trial.retries < self._policy.max_retries:
                more["again"] = "retry"
        return more

    def _record_end(self, trial: TrialState, status: Status, duration: float, more: Record) -> None:
        self._ledger.record(
            {"event": "end", "trial": trial.id, "status": status, "duration": duration, **more}
        )

    def conclude(self, trial: TrialState, status: Status, duration: float, more: Record) -> None:
        """Record an end, and send the trial wherever it goes next."""
        self._record_end(trial, status, duration, more)
        self.review_due = True
        if status not in SUCCEEDED:
            self._ledger.commands.append(Tidy(trial.id))
        self.retention.unpin(trial)
        if trial.status is Status.PENDING:
            self.enqueue(trial)
        elif trial.status is Status.PAUSED:
            self.paused[trial.id] = trial
        else:
            if self._searcher_learns:
                self._ledger.commands.append(Tell(observe(trial, self._state.objective)))
            self._judge.on_end(trial)
            self._symptoms.finished(trial)
