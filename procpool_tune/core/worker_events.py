"""Takes what is heard of workers, or their silence, to the pool and to their trials."""

from collections.abc import Callable
from typing import Any

from ..model import events
from ..model.errors import SweepError
from ..model.options import Policy, Reuse
from ..model.status import Status
from . import outcomes
from .attempt_end import AttemptEnds
from .attempts import Attempt, Attempts
from .outbox import Outbox
from .pool import HANDOVER_SECONDS, Phase, Pool
from .prefetch import Prefetcher
from .trials import SearcherUpdates
from .warnings import StartupCost


class WorkerEvents:
    def __init__(
        self,
        *,
        outbox: Outbox,
        pool: Pool,
        attempts: Attempts,
        endings: AttemptEnds,
        prefetcher: Prefetcher,
        teacher: SearcherUpdates,
        policy: Policy,
    ) -> None:
        self._outbox = outbox
        self._pool = pool
        self._attempts = attempts
        self._endings = endings
        self._prefetcher = prefetcher
        self._teacher = teacher
        self._policy = policy
        self._startup_cost = StartupCost(outbox)
        self.handlers: dict[type, Callable[[Any], None]] = {
            events.SlotLost: self.slot_lost,
            events.Ready: self._ready,
            events.Reported: self._reported,
            events.ClockSwitched: self._about_attempt(
                lambda attempt, event: attempts.switch_clock(attempt, event.running)
            ),
            events.Saving: self._about_attempt(lambda attempt, _: attempts.saving(attempt)),
            events.TrainingStopped: self._about_attempt(
                lambda attempt, _: attempts.wind_down(attempt)
            ),
            events.SupervisorStalled: self._held_up,
            events.Finished: self._finished,
            events.PrefetchCancelled: lambda event: prefetcher.give_back(event.slot),
            events.Exited: self._exited,
            events.Released: self._released,
            events.Withdrawn: lambda event: pool.withdrawn.update(pool.slots.keys() & {event.slot}),
        }

    def _ready(self, event: events.Ready) -> None:
        if slot := self._pool.slots.get(event.slot):
            self._pool.ready(slot, event.pid)

    def _released(self, event: events.Released) -> None:
        if slot := self._pool.slots.get(event.slot):
            self._pool.released(slot)

    def _reported(self, event: events.Reported) -> None:
        if attempt := self._attempts.running.get(event.slot):
            self._attempts.report(attempt, event)
            self._teacher.reported(attempt.trial)

    def _about_attempt(self, handle: Callable[[Attempt, Any], None]) -> Callable[[Any], None]:
        running = self._attempts.running
        return lambda event: handle(running[event.slot], event) if event.slot in running else None

    def _held_up(self, event: events.SupervisorStalled) -> None:
        self._pool.postpone(event.seconds)
        self._attempts.postpone(event.seconds)

    def _finished(self, event: events.Finished) -> None:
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
        self._prefetcher.finished(slot, event)

    def _exited(self, event: events.Exited) -> None:
        self._prefetcher.give_back(event.slot)
        slot = self._pool.slots.get(event.slot)
        if slot is None or not slot.has_worker:
            self._pool.removed_alive.pop(event.slot, None)
            return
        if (attempt := self._attempts.running.get(slot.id)) is None:
            return self._pool.exited(slot, event, had_trial=False)
        event = event._replace(kill_reason=event.kill_reason or attempt.kill_reason)
        if event.serial is None:
            # Its keeper is gone too, and with it the worker's own account.
            event = event._replace(duration=self._outbox.now - attempt.started)
        self._pool.exited(slot, event, had_trial=True)
        if event.serial not in (None, attempt.serial):
            # The worker died before this attempt began, or for what the one before it did.
            self._endings.never_began(slot)
        elif attempt.started_during_kill:
            self._endings.lose(slot)
        else:
            self._endings.end(slot, outcomes.of_exit(event, self._policy.limits))

    def slot_lost(self, event: events.SlotLost) -> None:
        self._prefetcher.give_back(event.slot)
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
                    self.slot_lost(events.SlotLost(other.id, reason))
            else:
                self._pool.kill(slot)
