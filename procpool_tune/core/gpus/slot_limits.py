"""Opens and closes a GPU's slots, to keep within every bound that is set on it."""

import math

from ..pool import Device, Phase, Pool


class SlotLimits:
    """No trial is interrupted: the slots that close are those whose trials end first."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._bounds: dict[Device, dict[str, float]] = {}
        self._unsettled: set[Device] = set()
        self._slots_seen: set[int] = set()

    def bound(self, device: Device, reason: str, most: float) -> None:
        """Replaces the earlier bound for that reason. Infinity lifts it."""
        bounds = self._bounds.setdefault(device, {})
        if bounds.get(reason, math.inf) != most:
            bounds[reason] = most
            self._unsettled.add(device)

    def enforce(self) -> None:
        """Call it before trials are placed."""
        if self._slots_seen != self._pool.slots.keys():
            self._slots_seen = set(self._pool.slots)
            self._unsettled.update(self._bounds)
        if self._unsettled:
            self._unsettled = {d for d in sorted(self._unsettled) if not self._settle(d)}

    def _settle(self, device: Device) -> bool:
        slots = [s for s in self._pool.on_gpus.get(device, []) if s.id not in self._pool.withdrawn]
        bounds = self._bounds[device]
        reason = min(bounds, key=bounds.__getitem__, default="")
        surplus = sum(slot.is_open for slot in slots) - bounds.get(reason, math.inf)
        # A worker that has started is worth the most.
        for slot in sorted(slots, key=lambda s: (s.phase is Phase.IDLE, s.has_worker, -s.id)):
            if surplus > 0 and slot.is_open and slot.phase is not Phase.BUSY:
                self._pool.close(slot, reason)
                surplus -= 1
        for slot in slots:
            if surplus < 0 and not slot.is_open:
                self._pool.reopen(slot)
                surplus += 1
        return surplus <= 0
