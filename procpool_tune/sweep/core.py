"""The sweep's decisions, one event at a time."""

from collections.abc import Callable, Collection
from typing import Any

from ..model import events as m
from ..model.errors import SweepError
from ..model.options import Policy
from ..model.records import Ending, NewTrial, Record
from ..model.status import Status
from ..search.randomness import trial_seed
from ..space.space import Point, encode_point
from . import outcomes, recovery
from .attempts import Attempt, Attempts
from .backlog import Backlog
from .checks import SanityChecks
from .devices.steward import GpuSteward
from .endings import Endings
from .outbox import Outbox
from .pauses import Pauses
from .placement import Placement
from .pool import HANDOVER_SECONDS, Phase, Pool
from .retention import Retention
from .scheduling import SchedulerGroup
from .teaching import Teacher

_ASK_AHEAD_AFTER, _LARGE_POOL = 100, 8


class Sweep:
    """Call `step` with what has happened, and then `take_output`.

    `step` raises SweepError when the sweep cannot go on. However it ends, call `close`.
    """

    def __init__(
        self,
        *,
        outbox: Outbox,
        schedulers: SchedulerGroup,
        policy: Policy,
        total: float,
        searcher_learns: bool,
        propose: Callable[[int], Point | None] | None,
        now: float,
        missing_checkpoints: Collection[str] = (),
        searcher_watches: bool = False,
    ) -> None:
        """`propose` gives each trial's point, if that is quick and pure. Else `Ask` goes out."""
        self.state = state = outbox.state
        self.ending: Ending | None = None
        self._schedulers = schedulers
        self._policy = policy
        self._total = total
        self._propose = propose
        self._asked = len(state.trials)
        self._budget_ends = now + policy.time_budget
        self._outbox = outbox
        outbox.advance_to(now)
        outbox.record(recovery.session_record(state, policy, total))
        recovery.drop_missing(outbox, missing_checkpoints)
        self._unfinished = recovery.in_queue_order(state.trials)
        self._pool = pool = Pool(outbox, policy.limits)
        self._backlog = backlog = Backlog(pool)
        checks = SanityChecks(outbox, searcher_learns, schedulers.names_in_thresholds)
        shared: Any = {
            "outbox": outbox,
            "schedulers": schedulers,
            "retention": Retention(outbox, policy),
        }
        attempts = Attempts(**shared, pool=pool, checks=checks, limits=policy.limits)
        self._attempts = attempts
        self._gpus = gpus = GpuSteward(outbox, pool, attempts.running)
        self._teacher = Teacher(outbox, of_ends=searcher_learns, of_progress=searcher_watches)
        self._endings = Endings(
            **shared,
            attempts=self._attempts,
            backlog=backlog,
            checks=checks,
            suspicion=gpus.suspicion,
            max_retries=policy.max_retries,
            teacher=self._teacher,
        )
        self._pauses = Pauses(**shared, backlog=backlog, endings=self._endings)
        self._placement = Placement(pool, attempts, backlog, gpus.suspicion)
        self._handlers: dict[type, Callable[[Any], None]] = {
            **gpus.handlers,
            m.SlotLost: self._slot_lost,
            m.Ready: self._ready,
            m.Reported: self._reported,
            m.ClockSwitched: self._about_attempt(
                lambda attempt, event: attempts.switch_clock(attempt, event.running)
            ),
            m.Saving: self._about_attempt(lambda attempt, _: attempts.saving(attempt)),
            m.WindingDown: self._about_attempt(lambda attempt, _: attempts.wind_down(attempt)),
            m.HeldUp: self._held_up,
            m.Finished: self._finished,
            m.Exited: self._exited,
            m.Released: self._released,
            m.Imported: lambda event: checks.imported(event.digests),
            m.Notice: lambda event: outbox.warn(event.text),
            m.Suggested: self._suggested,
        }

    @property
    def next_deadline(self) -> float:
        """When to call `step` even if nothing happens."""
        deadline = min(self._pool.next_deadline, self._budget_ends)
        for entry in self._endings.unconfirmed:
            deadline = min(deadline, entry.due)
        return deadline

    def take_output(self) -> tuple[list[Record], list[m.Command]]:
        """Write the records before carrying out any of the commands."""
        return self._outbox.take()

    def warn(self, text: str) -> None:
        self._outbox.warn(text)

    def step(self, events: list[m.Event], now: float) -> None:
        self._outbox.advance_to(now)
        if self._gpus.is_needed:
            self._gpus.overhear(events)
        for event in events:
            self._handlers[type(event)](event)
        if self._unfinished:
            self._take_up_unfinished()
        if self._endings.unconfirmed:
            self._endings.confirm_due()
        if now >= self._pool.next_deadline:
            self._expire()
        # If a review only stops trials, no event will come to prompt the next one.
        while self._backlog.paused and (self._pauses.has_news or self._stalled()):
            self._pauses.review(self._stalled())
        if self._schedulers.has_ended_sweep or self.state.is_told_to_end:
            self.ending = Ending.TARGET_REACHED
        elif now >= self._budget_ends:
            self.ending = Ending.TIME_BUDGET
        else:
            fill = self._fill_gpu_slots if self._gpus.is_needed else self._fill_slots
            fill()
            if not self._backlog.paused and self._stalled():
                self.ending = Ending.FINISHED
            elif not self._pool.slots and self._pool.why_empty:
                raise SweepError(
                    f"no worker slot is left: {self._pool.why_empty}\n"
                    "Once that is mended, run again with the same path and resume=True."
                )

    def close(self, reason: Ending, now: float, by_signal: bool = False) -> None:
        self._outbox.advance_to(now)
        self._attempts.give_up_judging()
        self._endings.interrupt(by_signal)
        self._outbox.record({"event": "close", "reason": reason})

    def _take_up_unfinished(self) -> None:
        """Not until the first slots are known, since a trial's queue depends on them."""
        unfinished, self._unfinished = self._unfinished, []
        for trial in unfinished:
            self._endings.take_up(trial)

    def _stalled(self) -> bool:
        """Whether nothing but paused trials is left."""
        return len(self.state.trials) >= self._total and not (
            self._attempts.running or self._endings.unconfirmed or self._placement.waiting
        )

    def _yet_to_start(self) -> float:
        return max(self._total - len(self.state.trials), 0) + self._placement.waiting

    def _fill_gpu_slots(self) -> None:
        while lost := self._gpus.before_placing(self._yet_to_start()):
            for event in lost:
                self._slot_lost(event)
        self._fill_slots()
        self._gpus.after_placing(self._yet_to_start())

    def _fill_slots(self) -> None:
        made, slots = len(self.state.trials), self._pool.size
        idle = self._placement.place(upcoming=max(self._total - made, 0))
        # Asking only for a worker that is ready lets the searcher use every result so far.
        wanted = made + idle
        if self._propose is None and made > _ASK_AHEAD_AFTER and slots >= _LARGE_POOL:
            # By now a few more in flight cost a searcher little, and no worker has to wait for it.
            wanted += slots // 4 - len(self._backlog.queued)
        while self._asked < wanted and self._asked < self._total:
            if self._propose is None:
                self._outbox.command(m.Ask(self._asked))
            else:
                self._suggested(m.Suggested(self._asked, self._propose(self._asked)))
            self._asked += 1
        if self._backlog.queued and idle:
            self._placement.start_queued()

    def _suggested(self, event: m.Suggested) -> None:
        trial_id, point = event
        if point is None:
            self._total = min(self._total, trial_id)
        elif trial_id < self._total:
            seed = trial_seed(self.state.header["seed"], trial_id)
            record: NewTrial = {"event": "trial", "trial": trial_id, "seed": seed, "params": {}}
            self._outbox.record({**record, **encode_point(point)})
            self.state.keep_objects(self.state.trials[trial_id], point)
            self._backlog.add(self.state.trials[trial_id])

    def _ready(self, event: m.Ready) -> None:
        if slot := self._pool.slots.get(event.slot):
            self._pool.ready(slot, event.pid)

    def _released(self, event: m.Released) -> None:
        if slot := self._pool.slots.get(event.slot):
            self._pool.released(slot)

    def _reported(self, event: m.Reported) -> None:
        if attempt := self._attempts.running.get(event.slot):
            self._attempts.report(attempt, event)
            self._teacher.reported(attempt.trial)

    def _about_attempt(self, handle: Callable[[Attempt, Any], None]) -> Callable[[Any], None]:
        running = self._attempts.running
        return lambda event: handle(running[event.slot], event) if event.slot in running else None

    def _held_up(self, event: m.HeldUp) -> None:
        self._pool.postpone(event.seconds)
        self._attempts.postpone(event.seconds)

    def _finished(self, event: m.Finished) -> None:
        if (attempt := self._attempts.running.get(event.slot)) is None:
            return
        if event.status == Status.INTERRUPTED:
            raise SweepError(
                f"cannot write trial {attempt.trial.id}'s files: the disk is full. Earlier results "
                "are whole; free some space, then run again with the same path and resume=True."
            )
        slot = attempt.slot
        # Otherwise a kill is on its way, and its `Exited` will free the slot.
        if slot.phase is Phase.BUSY:
            if event.recycle:
                self._pool.retire(slot, event.recycle)
            elif slot.trials_assigned >= self._policy.max_trials_per_worker:
                self._pool.retire(slot, "max_trials_per_worker")
            else:
                self._pool.vacate(slot)
        self._endings.end(slot, outcomes.of_finish(event))

    def _exited(self, event: m.Exited) -> None:
        slot = self._pool.slots.get(event.slot)
        if slot is None or not slot.has_worker:
            self._pool.removed_alive.pop(event.slot, None)
            return
        if (attempt := self._attempts.running.get(slot.id)) is None:
            return self._pool.exited(slot, event, had_trial=False)
        event = event._replace(verdict=event.verdict or attempt.verdict)
        if event.serial is None:
            # Its keeper is gone too, and with it the worker's own account.
            event = event._replace(duration=self._outbox.now - attempt.started)
        self._pool.exited(slot, event, had_trial=True)
        if event.serial in (None, attempt.serial):
            self._endings.end(slot, outcomes.of_exit(event, self._policy.limits))
        else:
            # The worker died before this attempt began, or for what the one before it did.
            self._endings.never_began(slot)

    def _slot_lost(self, event: m.SlotLost) -> None:
        if slot := self._pool.slots.get(event.slot):
            self._pool.remove(slot, event.reason, event.fatal_if_last)
            self._endings.lose(slot)

    def _expire(self) -> None:
        for slot in self._pool.overdue():
            if slot.id not in self._pool.slots:
                # It shared a GPU that has just been set aside.
                continue
            if slot.phase is Phase.BUSY:
                self._attempts.overdue(self._attempts.running[slot.id])
            elif slot.phase is Phase.RELEASING:
                reason = (
                    f"GPU {','.join(slot.spec.gpus)} was set aside: its memory had not come back "
                    f"{HANDOVER_SECONDS:g} s after its worker ended"
                )
                for other in [slot, *self._pool.siblings(slot)]:
                    self._slot_lost(m.SlotLost(other.id, reason))
            else:
                self._pool.kill(slot)
