"""Brings together what bounds the use of each GPU: leases, suspicion and packing."""

import math
from collections.abc import Callable
from typing import Any

from ...model import events
from ..attempts import Attempt
from ..outbox import Outbox
from ..pool import Device, Pool
from .auto_share import AutoShare, PeakMemoryModel
from .gpu_faults import GpuFaultDetector
from .lease_state import LeaseState
from .slot_limits import SlotLimits

_SUSPECT = "its GPU is under suspicion"


class GpuPolicy:
    def __init__(self, outbox: Outbox, pool: Pool, running: dict[int, Attempt]) -> None:
        self._outbox = outbox
        self._pool = pool
        self._running = running
        self._capacity = SlotLimits(pool)
        self._tenancy = LeaseState(outbox, pool, self._capacity)
        self.gpu_faults = GpuFaultDetector(outbox, pool)
        self._footprints = PeakMemoryModel()
        self._packers: dict[Device, AutoShare] = {}
        self._avoided: set[Device] = set()
        self.is_needed = False
        self.handlers: dict[type, Callable[[Any], None]] = {
            events.SlotAdded: self._slot_added,
            events.Granted: self._tenancy.granted,
            events.Recalled: self._tenancy.recalled,
            events.Waiting: lambda event: outbox.record({"event": "waiting", "text": event.text}),
            events.GpuMemory: lambda event: self._packers["", event.gpus].measured(event),
            events.GpuRoom: self._room_measured,
        }

    def observe_events(self, new_events: list[events.Event]) -> None:
        """Call it before the events are handled."""
        for packer in self._packers.values():
            packer.observe_events(new_events)

    def before_placing(self, waiting: float) -> list[events.SlotLost]:
        """`waiting` counts the trials that have yet to start. Returns the slots to give up."""
        guilty = self.gpu_faults.guilty()
        avoided = self.gpu_faults.avoided(self._tenancy.not_held, waiting)
        for device in avoided ^ self._avoided:
            self._capacity.bound(device, _SUSPECT, 0 if device in avoided else math.inf)
        self._avoided = avoided
        for packer in self._packers.values():
            packer.decide(waiting > 0)
        self._tenancy.drain(avoided)
        self._capacity.enforce()
        return [
            events.SlotLost(slot.id, f"GPU {','.join(slot.spec.gpus)} was set aside: {why}")
            for device, why in guilty.items()
            for slot in self._pool.on_gpus[device]
        ]

    def after_placing(self, waiting: float) -> None:
        for packer in self._packers.values():
            packer.follow(self._running)
        self._tenancy.negotiate(waiting, self._avoided)

    def _room_measured(self, event: events.GpuRoom) -> None:
        if slot := self._pool.slots.get(event.slot):
            self.gpu_faults.oom_retry.measured(slot.device, event)

    def _slot_added(self, event: events.SlotAdded) -> None:
        self._pool.add(event.slot, event.spec)
        device = self._pool.slots[event.slot].device
        self.is_needed |= bool(event.spec.gpus)
        if event.spec.leases:
            self._tenancy.add(device)
        if event.spec.packed and device not in self._packers:
            self._packers[device] = AutoShare(
                device, self._outbox, self._pool, self._capacity, self._footprints
            )
