"""The GPUs that the sweep has been granted: what it asks for, and when it gives one back."""

import math
from collections.abc import Collection

from ...model import actions, events
from ..outbox import Outbox
from ..pool import Device, Phase, Pool
from .slot_limits import SlotLimits

SHORTEST_TURN_SECONDS = 2.0
_TURN_IN_SETUPS = 10
"""So that at most a tenth of a GPU's time goes in changing hands."""
_REASON = "its GPU is given back"


class LeaseState:
    def __init__(self, outbox: Outbox, pool: Pool, capacity: SlotLimits) -> None:
        self._outbox = outbox
        self._pool = pool
        self._capacity = capacity
        self._leased: set[Device] = set()
        self._held: list[Device] = []
        self._owed: list[tuple[events.Gpus, ...]] = []
        self._draining: dict[Device, tuple[events.Gpus, ...] | None] = {}
        """Each with the debt that it is to settle, if any."""
        self._turn_began = math.inf
        self._said = actions.WantGpus()

    @property
    def not_held(self) -> set[Device]:
        return self._leased.difference(self._held)

    def add(self, device: Device) -> None:
        self._leased.add(device)
        self._set_bounds()

    def granted(self, event: events.Granted) -> None:
        self._held.append(("", event.gpus))
        self._set_bounds()

    def recalled(self, event: events.Recalled) -> None:
        self._owed = list(event.one_of_each)

    def drain(self, avoided: Collection[Device]) -> None:
        """Call it before trials are placed."""
        unwanted = [d for d in self._held if d in avoided or d not in self._pool.on_gpus]
        if not (unwanted or self._owed or self._draining):
            return
        draining: dict[Device, tuple[events.Gpus, ...] | None] = dict.fromkeys(unwanted)
        for debt in self._owed:
            options = [d for d in self._held if d[1] in debt and not draining.get(d)]
            # With a choice, it waits to see which GPU's trial ends first.
            ready = [d for d in options if len(options) == 1 or self._has_room(d)]
            if ready:
                draining[min(ready, key=lambda d: (d not in self._draining, self._busy(d)))] = debt
        self._draining = draining
        self._set_bounds()

    def negotiate(self, waiting: float, avoided: Collection[Device]) -> None:
        """Call it after trials are placed, with how many are yet to be."""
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
        # Once over it stays over, though a later worker may be slower to start.
        turn_is_over = now > self._turn_began + (0 if self._said.turn_is_over else turn)
        want = actions.WantGpus(
            most=int(min(in_use + waiting, len(self._leased))),
            avoiding=frozenset(d[1] for d in self._leased if d in avoided or d not in pool.on_gpus),
            turn_is_over=turn_is_over,
        )
        if want != self._said:
            self._said = want
            self._outbox.command(want)

    def _give_back(self, device: Device) -> None:
        if (debt := self._draining.pop(device)) is not None:
            self._owed.remove(debt)
        self._held.remove(device)
        if not self._held:
            self._turn_began = math.inf
        self._outbox.command(actions.GiveBack(device[1]))

    def _set_bounds(self) -> None:
        for device in self._leased:
            is_ours = device in self._held and device not in self._draining
            self._capacity.bound(device, _REASON, math.inf if is_ours else 0)

    def _busy(self, device: Device) -> int:
        return sum(slot.phase is Phase.BUSY for slot in self._pool.on_gpus.get(device, ()))

    def _has_room(self, device: Device) -> bool:
        slots = self._pool.on_gpus.get(device, ())
        is_draining = device in self._draining or not any(slot.is_open for slot in slots)
        return is_draining or self._busy(device) < sum(slot.is_open for slot in slots)
