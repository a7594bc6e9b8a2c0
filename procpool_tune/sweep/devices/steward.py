"""Brings together what bounds the use of each GPU: leases, suspicion and packing."""

import math
from collections.abc import Callable
from typing import Any

from ...model import events as m
from ..attempts import Attempt
from ..outbox import Outbox
from ..pool import Device, Pool
from .capacity import Capacity
from .footprints import Footprints
from .packing import Packer
from .suspicion import Suspicion
from .tenancy import Tenancy

_SUSPECT = "its GPU is under suspicion"


class GpuSteward:
    def __init__(self, outbox: Outbox, pool: Pool, running: dict[int, Attempt]) -> None:
        self._outbox = outbox
        self._pool = pool
        self._running = running
        self._capacity = Capacity(pool)
        self._tenancy = Tenancy(outbox, pool, self._capacity)
        self.suspicion = Suspicion(outbox, pool)
        self._footprints = Footprints()
        self._packers: dict[Device, Packer] = {}
        self._avoided: set[Device] = set()
        self.is_needed = False
        self.handlers: dict[type, Callable[[Any], None]] = {
            m.SlotAdded: self._slot_added,
            m.Granted: self._tenancy.granted,
            m.Recalled: self._tenancy.recalled,
            m.Waiting: lambda event: outbox.record({"event": "waiting", "text": event.text}),
            m.GpuMemory: lambda event: self._packers["", event.gpus].measured(event),
            m.GpuRoom: self._room_measured,
        }

    def overhear(self, events: list[m.Event]) -> None:
        """Call it before the events are handled."""
        for packer in self._packers.values():
            packer.overhear(events)

    def before_placing(self, waiting: float) -> list[m.SlotLost]:
        """`waiting` counts the trials that have yet to start. Returns the slots to give up."""
        guilty = self.suspicion.guilty()
        avoided = self.suspicion.avoided(self._tenancy.not_held, waiting)
        for device in avoided ^ self._avoided:
            self._capacity.bound(device, _SUSPECT, 0 if device in avoided else math.inf)
        self._avoided = avoided
        for packer in self._packers.values():
            packer.decide(waiting > 0)
        self._tenancy.drain(avoided)
        self._capacity.enforce()
        return [
            m.SlotLost(slot.id, f"GPU {','.join(slot.spec.gpus)} was set aside: {why}")
            for device, why in guilty.items()
            for slot in self._pool.on_gpus[device]
        ]

    def after_placing(self, waiting: float) -> None:
        for packer in self._packers.values():
            packer.follow(self._running)
        self._tenancy.negotiate(waiting, self._avoided)

    def _room_measured(self, event: m.GpuRoom) -> None:
        if slot := self._pool.slots.get(event.slot):
            self.suspicion.crowding.measured(slot.device, event)

    def _slot_added(self, event: m.SlotAdded) -> None:
        self._pool.add(event.slot, event.spec)
        device = self._pool.slots[event.slot].device
        self.is_needed |= bool(event.spec.gpus)
        if event.spec.leases:
            self._tenancy.add(device)
        if event.spec.packed and device not in self._packers:
            self._packers[device] = Packer(
                device, self._outbox, self._pool, self._capacity, self._footprints
            )
