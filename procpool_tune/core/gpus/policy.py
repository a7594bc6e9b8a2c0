"""Joins the policies that limit the use of each GPU: leases, suspected faults and sharing.

Each policy has its own reason to keep trials off a GPU, and none knows of the others. Each states
its wish as a limit on the GPU's open slots, and `SlotLimits` keeps to the lowest. Placement sees
only which slots are open, so it needs to know nothing of leases or sharing.
"""

import math

from ...model import events
from ..attempts import Attempt
from ..context import Context
from ..pool import Device, SlotLimits
from .auto_share import AutoShare, PeakMemoryModel
from .lease_state import LeaseState

_SUSPECT = "its GPU is under suspicion"


class GpuPolicy:
    """Runs the GPU policies before and after trials are placed, and passes them their events."""

    def __init__(self, context: Context, running: dict[int, Attempt]) -> None:
        self._outbox = context.outbox
        self._pool = context.pool
        self._faults = context.gpu_faults
        self._running = running
        self._limits = SlotLimits(context.pool)
        self.leases = LeaseState(context.outbox, context.pool, self._limits)
        self._peaks = PeakMemoryModel()
        """One model serves every GPU, since a trial needs the same memory wherever it runs."""
        self._auto_shares: dict[Device, AutoShare] = {}
        self._avoided: set[Device] = set()
        self.is_needed = False
        """Whether any slot has had a GPU. Until one has, a step can skip these policies."""

    def slot_added(self, event: events.SlotAdded) -> None:
        self._pool.add(event.slot, event.spec)
        device = self._pool.slots[event.slot].device
        self.is_needed |= bool(event.spec.gpus)
        if event.spec.leases:
            self.leases.add(device)
        if event.spec.packed and device not in self._auto_shares:
            self._auto_shares[device] = AutoShare(
                device, self._outbox, self._pool, self._limits, self._peaks
            )

    def memory_measured(self, event: events.GpuMemory) -> None:
        # Only this machine's GPUs are shared automatically, and its node has no name.
        self._auto_shares["", event.gpus].measured(event)

    def room_measured(self, event: events.GpuRoom) -> None:
        if slot := self._pool.slots.get(event.slot):
            self._faults.oom_retry.measured(slot.device, event)

    def observe_events(self, new_events: list[events.Event]) -> None:
        """Time the trials' steps. Call this before the events are handled."""
        for share in self._auto_shares.values():
            share.observe_events(new_events)

    def before_placing(self, waiting: float) -> list[events.SlotLost]:
        """Open and close slots, and return the events that give up those on faulty GPUs.

        `waiting` is the number of trials that have yet to start.
        """
        faulty = self._faults.faulty()
        avoided = self._faults.avoided(self.leases.not_held, waiting)
        for device in avoided ^ self._avoided:
            self._limits.set_limit(device, _SUSPECT, 0 if device in avoided else math.inf)
        self._avoided = avoided
        for share in self._auto_shares.values():
            share.decide(waiting > 0)
        self.leases.drain(avoided)
        self._limits.enforce()
        return [
            events.SlotLost(slot.id, f"GPU {','.join(slot.spec.gpus)} was set aside: {why}")
            for device, why in faulty.items()
            for slot in self._pool.on_gpus[device]
        ]

    def after_placing(self, waiting: float) -> None:
        """Take note of the attempts that have started, and ask for or give back leases."""
        for share in self._auto_shares.values():
            share.track(self._running)
        self.leases.negotiate(waiting, self._avoided)
