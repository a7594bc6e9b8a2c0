"""The core's side of GPU leases: how many GPUs to ask for, and when to give one back.

Sweeps on one machine share its GPUs through leases, which the lease client in gpus/ negotiates. A
slot stays closed until its GPU is granted. When a GPU is recalled, no trial is interrupted. The GPU
is drained instead: its slots close as their trials end, and it is given back only when no process
of this sweep is left on it, so that the next sweep finds the memory free.

Starting workers takes time, so a GPU that changed hands after every trial would do little work. A
sweep therefore keeps its last GPU for a turn, whose length follows from what its workers take to
start.
"""

import math
from collections.abc import Collection

from ...model import actions, events
from ..outbox import Outbox
from ..pool import Device, Phase, Pool, SlotLimits

SHORTEST_TURN_SECONDS = 2.0
_TURN_IN_SETUPS = 10
"""A turn lasts this many workers' setups, so that at most a tenth of it goes on changing hands."""
_REASON = "its GPU is given back"


class LeaseState:
    """The GPUs that this sweep holds, those that it is draining, and the recalls that it has to
    meet.
    """

    def __init__(self, outbox: Outbox, pool: Pool, limits: SlotLimits) -> None:
        self._outbox = outbox
        self._pool = pool
        self._limits = limits
        self._leased: set[Device] = set()
        """The GPUs that can be used only with a lease, whether or not the sweep holds it."""
        self._held: list[Device] = []
        self._recalls: list[tuple[events.Gpus, ...]] = []
        self._draining: dict[Device, tuple[events.Gpus, ...] | None] = {}
        """The GPUs that are being emptied, each with the recall that it is to meet, if any."""
        self._turn_began = math.inf
        self._last_want = actions.WantGpus()

    @property
    def not_held(self) -> set[Device]:
        return self._leased.difference(self._held)

    def add(self, device: Device) -> None:
        self._leased.add(device)
        self._set_limits()

    def granted(self, event: events.Granted) -> None:
        self._held.append(("", event.gpus))
        self._set_limits()

    def recalled(self, event: events.Recalled) -> None:
        self._recalls = list(event.one_of_each)

    def drain(self, avoided: Collection[Device]) -> None:
        """Choose the GPUs to empty: those recalled, avoided or lost. Call this before placing."""
        unwanted = [d for d in self._held if d in avoided or d not in self._pool.on_gpus]
        if not (unwanted or self._recalls or self._draining):
            return
        draining: dict[Device, tuple[events.Gpus, ...] | None] = dict.fromkeys(unwanted)
        for recall in self._recalls:
            options = [d for d in self._held if d[1] in recall and not draining.get(d)]
            # If there is a choice, wait to see which GPU's trial ends first.
            ready = [d for d in options if len(options) == 1 or self._has_free_slot(d)]
            if ready:
                draining[min(ready, key=lambda d: (d not in self._draining, self._busy(d)))] = (
                    recall
                )
        self._draining = draining
        self._set_limits()

    def negotiate(self, waiting: float, avoided: Collection[Device]) -> None:
        """Give back the GPUs that are now empty, and say how many the sweep could use.

        Call this after trials are placed. `waiting` is the number that have yet to start.
        """
        if not self._leased:
            return
        pool, now = self._pool, self._outbox.now
        for device in list(self._draining):
            is_vacant = all(slot.is_vacant for slot in pool.on_gpus.get(device, ()))
            if is_vacant and device not in pool.removed_alive.values():
                self._give_back(device)
        if pool.busy:
            self._turn_began = min(self._turn_began, now)
        setup = max((slot.setup_seconds for slot in pool.busy.values()), default=0.0)
        turn = max(SHORTEST_TURN_SECONDS, _TURN_IN_SETUPS * setup)
        in_use = len({slot.device for slot in pool.busy.values()})
        # A turn that is over stays over, even if a later worker is slower to start.
        turn_is_over = now > self._turn_began + (0 if self._last_want.turn_is_over else turn)
        want = actions.WantGpus(
            most=int(min(in_use + waiting, len(self._leased))),
            avoiding=frozenset(d[1] for d in self._leased if d in avoided or d not in pool.on_gpus),
            turn_is_over=turn_is_over,
        )
        if want != self._last_want:
            self._last_want = want
            self._outbox.act(want)

    def _give_back(self, device: Device) -> None:
        if (recall := self._draining.pop(device)) is not None:
            self._recalls.remove(recall)
        self._held.remove(device)
        if not self._held:
            self._turn_began = math.inf
        self._outbox.act(actions.GiveBack(device[1]))

    def _set_limits(self) -> None:
        for device in self._leased:
            is_ours = device in self._held and device not in self._draining
            self._limits.set_limit(device, _REASON, math.inf if is_ours else 0)

    def _busy(self, device: Device) -> int:
        return sum(slot.phase is Phase.BUSY for slot in self._pool.on_gpus.get(device, ()))

    def _has_free_slot(self, device: Device) -> bool:
        slots = self._pool.on_gpus.get(device, ())
        is_draining = device in self._draining or not any(slot.is_open for slot in slots)
        return is_draining or self._busy(device) < sum(slot.is_open for slot in slots)
