"""Takes what is heard of workers, or their silence, to the pool and to their trials."""

from collections.abc import Callable
from typing import Any

from ..model import events as m
from ..model.errors import SweepError
from ..model.options import Policy, Reuse
from ..model.status import Status
from . import outcomes
from .attempts import Attempt, Attempts
from .endings import Endings
from .outbox import Outbox
from .pool import HANDOVER_SECONDS, Phase, Pool
from .standbys import Standbys
from .startup_cost import StartupCost
from .teaching import Teacher


class WorkerNews:
    def __init__(
        self,
        *,
        outbox: Outbox,
        pool: Pool,
        attempts: Attempts,
        endings: Endings,
        standbys: Standbys,
        teacher: Teacher,
        policy: Policy,
    ) -> None:
        self._outbox = outbox
        self._pool = pool
        self._attempts = attempts
        self._endings = endings
        self._standbys = standbys
        self._teacher = teacher
        self._policy = policy
        self._startup_cost = StartupCost(outbox)
        self.handlers: dict[type, Callable[[Any], None]] = {
            m.SlotLost: self.slot_lost,
            m.Ready: self._ready,
            m.Reported: self._reported,
            m.ClockSwitched: self._about_attempt(
                lambda attempt, event: attempts.switch_clock(attempt, event.running)
            ),
            m.Saving: self._about_attempt(lambda attempt, _: attempts.saving(attempt)),
            m.WindingDown: self._about_attempt(lambda attempt, _: attempts.wind_down(attempt)),
            m.HeldUp: self._held_up,
            m.Finished: self._finished,
            m.StoodDown: lambda event: standbys.give_back(event.slot),
            m.Exited: self._exited,
            m.Released: self._released,
            m.Withdrawn: lambda event: pool.withdrawn.update(pool.slots.keys() & {event.slot}),
        }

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
        if event.is_last and self._policy.reuse is Reuse.AUTOMATIC:
            self._startup_cost.note(slot, event)
        # Otherwise a kill is on its way, and its `Exited` will free the slot.
        if slot.phase is Phase.BUSY:
            if event.recycle:
                self._pool.retire(slot, event.recycle)
            elif not event.is_last and slot.trials_assigned >= self._policy.max_trials_per_worker:
                self._pool.retire(slot, "max_trials_per_worker")
            else:
                self._pool.vacate(slot)
        self._endings.end(slot, outcomes.of_finish(event))
        self._standbys.finished(slot, event)

    def _exited(self, event: m.Exited) -> None:
        self._standbys.give_back(event.slot)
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
        if event.serial not in (None, attempt.serial):
            # The worker died before this attempt began, or for what the one before it did.
            self._endings.never_began(slot)
        elif attempt.is_bystander:
            self._endings.lose(slot)
        else:
            self._endings.end(slot, outcomes.of_exit(event, self._policy.limits))

    def slot_lost(self, event: m.SlotLost) -> None:
        self._standbys.give_back(event.slot)
        if slot := self._pool.slots.get(event.slot):
            self._pool.remove(slot, event.reason, event.fatal_if_last)
            self._endings.lose(slot)

    def expire(self) -> None:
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
                    self.slot_lost(m.SlotLost(other.id, reason))
            else:
                self._pool.kill(slot)
