"""The backend that runs workers on this machine.

It passes each action to the right slot, and gathers the slots' events. On GPUs it also joins in the
events of two helpers: the monitor, which watches memory from a thread of its own, and the client
that takes turns on the GPUs with other sweeps.
"""

import math
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..gpus.planning import PoolPlan, plan_pool
from ..model import actions, events
from ..model.errors import ResourceError, SweepError
from ..model.options import Resources
from ..system.ipc import Poller
from .slot import KEEPER_REPLY_SECONDS, Log, SlotEnvironment, SlotProcess

if TYPE_CHECKING:
    # A sweep on CPUs is spared these imports.
    from ..gpus.lease_client import LeaseClient
    from ..gpus.monitor import GpuMonitor

_EXIT_GRACE_SECONDS = 3.0
_MOST_STARTED_SERIALLY, _MOST_STARTED_AT_ONCE = 4, 32


class LocalBackend:
    """A `Backend` whose slots are processes on this machine."""

    def __init__(
        self,
        pool: PoolPlan,
        job: int,
        root: str,
        open_log: Callable[[int], Log],
        sweep: str = "unmarked",
        name: str = "",
    ) -> None:
        """`sweep` marks the processes, and `name` is what other sweeps call this one."""
        self._name, self._root = name, root
        self._poller = Poller()
        self.wake = self._poller.wake
        self._events: list[events.Event] = []
        self._from_monitor: deque[events.Event] = deque()
        self._monitor: GpuMonitor | None = None
        self._leases: LeaseClient | None = None
        # A trial is not a SLURM task. Lightning, told that it is, would requeue the whole job.
        env = {name: value for name, value in os.environ.items() if name != "SLURM_NTASKS"}
        self._environment = SlotEnvironment(
            job=job,
            root=root,
            sweep=sweep,
            env=env,
            poller=self._poller,
            emit=self._emit,
            open_log=open_log,
            leases=lambda spec: self._leases.descriptors(spec) if self._leases else [],
        )
        self._slots: list[SlotProcess] = []
        self._withdrawn: set[int] = set()
        self._to_start: list[SlotProcess] = []
        """The slots whose workers are yet to start. They are gathered so as to start together."""
        self._force_at = math.inf
        """The soonest time at which a keeper's answer to a kill is overdue."""
        self._apply_plan(pool)

    def resize(self, asked: Resources) -> None:
        pool = plan_pool(asked, math.inf, self._environment.env)
        if bool(pool.slots[0].leases) != bool(self._leases):
            raise ResourceError(
                "a running sweep cannot move to those GPUs, since it cannot take turns with other "
                "sweeps on them as it does on its current ones; stop it, and resume it with those "
                "GPUs"
            )
        self._apply_plan(pool)

    def execute(self, action: actions.WorkerAction | actions.LeaseAction) -> None:
        if isinstance(action, actions.LeaseAction):
            assert self._leases is not None
            return self._leases.execute(action)
        slot = self._slots[action.slot]
        if slot in self._to_start:
            self._start_workers()
        if type(action) is actions.Assign:
            slot.assign(action.assignment)
        elif type(action) is actions.Prefetch:
            slot.prefetch(action.assignment)
        elif type(action) is actions.CancelPrefetch:
            slot.cancel_prefetch()
        elif type(action) is actions.Answer:
            slot.answer(action)
        elif type(action) is actions.StartWorker:
            self._to_start.append(slot)
        elif type(action) is actions.Retire:
            slot.retire()
        elif type(action) is actions.RemoveSlot:
            slot.let_keeper_exit()
        else:
            slot.kill()
            self._force_at = min(self._force_at, slot.force_at)

    def poll(self, seconds: float) -> list[events.Event]:
        if self._to_start:
            self._start_workers()
        if self._leases is not None:
            self._leases.act_if_due()
        self._poller.run(0 if self._events else seconds)
        if self._force_at < math.inf and time.monotonic() >= self._force_at:
            for slot in self._slots:
                if slot.force_at <= time.monotonic():
                    slot.end_keeper()
            self._force_at = min(slot.force_at for slot in self._slots)
        if self._monitor is not None:
            self._read_monitor(self._monitor)
        new_events, self._events = self._events, []
        return new_events

    def close(self) -> None:
        try:
            for slot in self._slots:
                if slot.is_idle:
                    slot.retire()
                else:
                    slot.let_keeper_exit()
            self._wait_while(lambda slot: slot.is_idle, _EXIT_GRACE_SECONDS)
            for slot in self._slots:
                slot.let_keeper_exit()
            self._wait_while(lambda slot: slot.has_keeper, KEEPER_REPLY_SECONDS / 2)
        finally:
            for slot in self._slots:
                slot.end_keeper()
            for part in (self._leases, self._monitor):
                if part is not None:
                    part.close()
            self._poller.close()

    def _apply_plan(self, pool: PoolPlan) -> None:
        """Add and withdraw slots to match a plan. A slot whose GPUs are still in the plan stays."""
        unmatched = defaultdict[events.Gpus, list[int]](list)
        for slot in self._slots:
            if slot.id not in self._withdrawn:
                unmatched[slot.spec.gpus].append(slot.id)
        new: dict[int, events.SlotSpec] = {}
        for spec in (*pool.slots, *pool.extra_slots):
            if unmatched[spec.gpus]:
                del unmatched[spec.gpus][0]
            else:
                new[len(self._slots)] = spec
                self._slots.append(SlotProcess(len(self._slots), spec, self._environment))
        going = [slot for ids in unmatched.values() for slot in ids]
        self._withdrawn.update(going)
        self._events += [*map(events.SlotAdded, new, new.values()), *map(events.Withdrawn, going)]
        if watched := {slot: spec for slot, spec in new.items() if spec.watched}:
            from ..gpus.monitor import GpuMonitor

            self._monitor = self._monitor or GpuMonitor(self._emit_from_thread)
            self._monitor.add(watched)
        if pool.slots[0].leases:
            from ..gpus.lease_client import LeaseClient

            self._leases = self._leases or LeaseClient(
                self._name, self._root, self._fullness, self._emit
            )
            self._leases.adopt(pool)

    def _fullness(self, spec: events.SlotSpec, since: float) -> float | None:
        return self._monitor.fullness(spec, since) if self._monitor else 0.0

    def _read_monitor(self, monitor: "GpuMonitor") -> None:
        monitor.check_for_silence()
        arrived = [self._from_monitor.popleft() for _ in range(len(self._from_monitor))]
        self._events += arrived
        if self._leases is not None and any(type(event) is events.Released for event in arrived):
            # Check the GPU before a new worker starts there, in case another program has filled it.
            self._leases.poll_now()
            self._leases.act_if_due()

    def _start_workers(self) -> None:
        slots, self._to_start = self._to_start, []
        try:
            if sum(not slot.has_keeper for slot in slots) <= _MOST_STARTED_SERIALLY:
                for slot in slots:
                    slot.start()
            else:
                from concurrent.futures import ThreadPoolExecutor

                # Serially, each launch would wait for a CPU behind the earlier ones' imports.
                with ThreadPoolExecutor(min(len(slots), _MOST_STARTED_AT_ONCE)) as threads:
                    list(threads.map(SlotProcess.start, slots))
        except OSError as error:
            raise SweepError(
                f"cannot start a worker: {error}. Lower max_workers, or raise the limit (ulimit)."
            ) from error
        for slot in slots:
            if self._monitor is not None and slot.spec.watched:
                self._monitor.started(slot.id, slot.session_id)

    def _wait_while(self, condition: Callable[[SlotProcess], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while any(map(condition, self._slots)) and (left := deadline - time.monotonic()) > 0:
            self._poller.run(left)
            self._events.clear()

    def _emit(self, event: events.Event) -> None:
        """Queue a slot's event, and keep the GPU monitor up to date with the slot's worker."""
        monitor = self._monitor
        if monitor and isinstance(event, events.Ready):
            monitor.ready(event.slot, event.pid)
        elif monitor and isinstance(event, events.Finished | events.Exited):
            seen = monitor.take_peak(event.slot)
            event = event._replace(peak_gpu_memory=event.peak_gpu_memory or seen)
            if isinstance(event, events.Exited):
                monitor.exited(event.slot)
        self._events.append(event)

    def _emit_from_thread(self, event: events.Event) -> None:
        self._from_monitor.append(event)
        self.wake()
