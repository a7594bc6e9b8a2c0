"""The sweep's decisions, one event at a time."""

import math
from collections.abc import Callable
from typing import Any

from ..model import messages as m
from ..model.errors import SweepError
from ..model.objective import STEP
from ..model.options import Policy
from ..model.points import changed
from ..model.space import Point, encode_point
from ..model.state import Record, SweepState, TrialState
from ..model.status import FINISHED, Status
from ..model.values import is_plain
from ..schedulers.base import Decision, Restart
from ..schedulers.stop_rules import Thresholds
from ..search.randomness import trial_seed
from . import outcomes
from .attempts import Attempts
from .judge import Judge
from .ledger import Ledger
from .placement import Placement
from .pool import HANDOVER_SECONDS, Phase, Pool
from .symptoms import Symptoms

_ASK_AHEAD_AFTER, _LARGE_POOL = 100, 8


class Sweep:
    """Call `step` with what has happened, write `ledger.records`, carry out `ledger.commands`.

    `step` raises SweepError when the sweep cannot go on. However it ends, call `close`.
    """

    def __init__(
        self,
        state: SweepState,
        judge: Judge,
        policy: Policy,
        total: float,
        searcher_learns: bool,
        now: float,
    ) -> None:
        self.state = state
        self.ledger = ledger = Ledger(state, now)
        self.ending: str | None = None
        """Why the sweep is over, once it is."""
        self.propose: Callable[[int], Point | None] | None = None
        """A quick, pure function that gives each trial's point. Without one, `Ask` goes out."""
        self._judge = judge
        self._policy = policy
        self._total = total
        self._asked = len(state.trials)
        self._budget_ends = now + policy.time_budget
        limits = {k: v for k, v in policy.limits._asdict().items() if v < math.inf}
        ledger.record(
            {
                "event": "session",
                "total": None if total == math.inf else max(total, len(state.trials)),
                "time_budget": None if policy.time_budget == math.inf else policy.time_budget,
                "finished": state.finished,
                **limits,
            }
        )
        rules = [rule for rule in judge.schedulers if isinstance(rule, Thresholds)]
        stop_names = {name for rule in rules for name in rule.thresholds} - {STEP}
        self._symptoms = Symptoms(ledger, searcher_learns, stop_names)
        self.pool = Pool(ledger, policy.limits)
        self.attempts = Attempts(ledger, self.pool, judge, self._symptoms, policy, searcher_learns)
        self._placement = Placement(self.pool, self.attempts)
        self._unfinished = [trial for trial in state.trials if trial.status not in FINISHED]
        self._handlers: dict[type, Callable[[Any], None]] = {
            m.SlotAdded: lambda event: self.pool.add(event.slot, event.spec),
            m.SlotLost: self._slot_lost,
            m.Ready: self._ready,
            m.Reported: self._reported,
            m.ClockSwitched: self._clock_switched,
            m.Finished: self._finished,
            m.Exited: self._exited,
            m.Released: self._released,
            m.Imported: lambda event: self._symptoms.imported(event.digests),
            m.Notice: lambda event: ledger.warn(event.text),
            m.Suggested: self._suggested,
        }

    @property
    def next_deadline(self) -> float:
        """When to call `step` even if nothing happens."""
        deadline = min(self.pool.next_deadline, self._budget_ends)
        for due, _, _ in self.attempts.in_doubt:
            deadline = min(deadline, due)
        return deadline

    def step(self, events: list[m.Event], now: float) -> None:
        self.ledger.now = now
        for event in events:
            self._handlers[type(event)](event)
        attempts = self.attempts
        if self._unfinished:
            self._take_up_unfinished()
        if attempts.in_doubt:
            attempts.settle_doubts()
        if now >= self.pool.next_deadline:
            self._expire()
        if attempts.paused and (attempts.review_due or self._stalled()):
            self._review()
        if self._judge.sweep_is_over:
            self.ending = "target reached"
        elif now >= self._budget_ends:
            self.ending = "time_budget"
        else:
            self._fill_slots()
            if not attempts.running and not attempts.paused and self._stalled():
                self.ending = "finished"
            elif not self.pool.slots and self.pool.why_empty:
                raise SweepError(f"no worker slot is left: {self.pool.why_empty}")

    def close(self, reason: str, now: float, by_signal: bool = False) -> None:
        self.ledger.now = now
        self.attempts.interrupt(by_signal)
        self.ledger.record({"event": "close", "reason": reason})

    def _take_up_unfinished(self) -> None:
        for trial in self._unfinished:
            self.ledger.commands.append(m.Tidy(trial.id))
            if trial.status is Status.PAUSED:
                self.attempts.paused[trial.id] = trial
            else:
                self.attempts.enqueue(trial)
        self._unfinished = []

    def _stalled(self) -> bool:
        """Whether nothing but paused trials is left."""
        attempts = self.attempts
        return len(self.state.trials) >= self._total and not (
            attempts.running
            or attempts.queue
            or attempts.queue_alone
            or attempts.in_doubt
            or self._placement.holds_trials
        )

    def _fill_slots(self) -> None:
        made = len(self.state.trials)
        idle = self._placement.place(upcoming=max(self._total - made, 0))
        # Asking only for a worker that is ready lets the searcher use every result so far.
        wanted = made + idle
        if self.propose is None and made > _ASK_AHEAD_AFTER and len(self.pool.slots) >= _LARGE_POOL:
            # By now a few more in flight cost a searcher little, and no worker has to wait for it.
            wanted += len(self.pool.slots) // 4 - len(self.attempts.queue)
        while self._asked < wanted and self._asked < self._total:
            if self.propose is None:
                self.ledger.commands.append(m.Ask(self._asked))
            else:
                self._suggested(m.Suggested(self._asked, self.propose(self._asked)))
            self._asked += 1
        if self.attempts.queue and idle:
            self._placement.start_queued()

    def _suggested(self, event: m.Suggested) -> None:
        trial_id, point = event
        if point is None:
            self._total = min(self._total, trial_id)
        elif trial_id < self._total:
            seed = trial_seed(self.state.header["seed"], trial_id)
            self._record_point({"event": "trial", "trial": trial_id, "seed": seed}, point)
            self.attempts.queue.append(self.state.trials[trial_id])

    def _record_point(self, record: Record, point: Point) -> None:
        self.ledger.record(record | encode_point(point))
        if point.given:
            self.state.objects.pop(record["trial"], None)
            if objects := {k: v for k, v in point.given.items() if not is_plain(v)}:
                self.state.objects[record["trial"]] = objects

    def _ready(self, event: m.Ready) -> None:
        if slot := self.pool.slots.get(event.slot):
            self.pool.ready(slot, event.pid)

    def _released(self, event: m.Released) -> None:
        if slot := self.pool.slots.get(event.slot):
            self.pool.released(slot)

    def _reported(self, event: m.Reported) -> None:
        if attempt := self.attempts.running.get(event.slot):
            self.attempts.report(attempt, event)

    def _clock_switched(self, event: m.ClockSwitched) -> None:
        if attempt := self.attempts.running.get(event.slot):
            self.attempts.switch_clock(attempt, event.running)

    def _finished(self, event: m.Finished) -> None:
        if (attempt := self.attempts.running.get(event.slot)) is None:
            return
        if event.status == Status.INTERRUPTED:
            raise SweepError(
                f"cannot write trial {attempt.trial.id}'s files: the disk is full. Earlier results "
                "are whole; free some space, then run again with the same path and resume=True."
            )
        slot = attempt.slot
        if slot.phase is Phase.BUSY:
            if event.recycle:
                self.pool.retire(slot, event.recycle)
            elif slot.trials_run >= self._policy.max_trials_per_worker:
                self.pool.retire(slot, "max_trials_per_worker")
            else:
                self.pool.enter(slot, Phase.IDLE)
        self.attempts.end(attempt, outcomes.of_finish(event))

    def _exited(self, event: m.Exited) -> None:
        if (slot := self.pool.slots.get(event.slot)) is None:
            return
        attempt = self.attempts.running.get(slot.id)
        if attempt is not None and attempt.verdict and not event.verdict:
            event = event._replace(verdict=attempt.verdict)
        if attempt is not None and event.serial is None:
            event = event._replace(duration=self.ledger.now - attempt.started)
        self.pool.exited(slot, event, had_trial=attempt is not None)
        if attempt is not None and event.serial in (None, attempt.serial):
            self.attempts.end(attempt, outcomes.of_exit(event, self._policy.limits))
        else:
            # The worker died before this attempt began, or for what the one before it did.
            self.attempts.lose(slot, "unstarted")

    def _slot_lost(self, event: m.SlotLost) -> None:
        if slot := self.pool.slots.get(event.slot):
            self.pool.remove(slot, event.reason, event.fatal_if_last)
            self.attempts.lose(slot, "lost")

    def _expire(self) -> None:
        for slot in self.pool.overdue():
            if slot.id not in self.pool.slots:
                continue
            if slot.phase is Phase.BUSY:
                self.attempts.overdue(self.attempts.running[slot.id])
            elif slot.phase is Phase.RELEASING:
                reason = (
                    f"GPU {','.join(slot.spec.gpus)} was set aside: its memory had not come back "
                    f"{HANDOVER_SECONDS:g} s after its worker ended"
                )
                for other in [slot, *self.pool.siblings(slot)]:
                    self._slot_lost(m.SlotLost(other.id, reason))
            else:
                slot.start_timed_out = slot.phase is Phase.STARTING
                self.pool.kill(slot)

    def _review(self) -> None:
        attempts = self.attempts
        while attempts.paused:
            attempts.review_due = False
            decisions = self._judge.review(sorted(attempts.paused), self._stalled())
            for trial_id, decision in decisions.items():
                self._carry_out(attempts.paused.pop(trial_id), decision)
            if not (decisions and self._stalled()):
                break

    def _carry_out(self, trial: TrialState, decision: Decision | Restart) -> None:
        record: Record = {"event": "resume", "trial": trial.id}
        if isinstance(decision, Restart):
            parent = self.state.trials[decision.parent]
            if parent.resume_from is None:
                raise SweepError(f"cannot restart from trial {parent.id}: it has no checkpoint")
            try:
                point = changed(self.state.space, self.state.point(parent), decision.changes)
            except ValueError as error:
                raise SweepError(f"cannot restart trial {trial.id}: {error}") from None
            self._record_point(
                record if parent is trial else {**record, "parent": parent.id}, point
            )
            self.attempts.retention.unpin(trial)
        elif decision is Decision.CONTINUE:
            self.ledger.record(record)
        else:
            self._judge.sweep_is_over |= decision is Decision.END_SWEEP
            more = {"cut_short": True} if decision is Decision.STOP else {}
            return self.attempts.conclude(trial, Status.STOPPED, 0.0, more)
        self.attempts.enqueue(trial)
