"""Watches the sweep's GPUs through NVML, and tells the core what happens on them.

The driver frees a dead process's memory a little later, and a trial that started meanwhile could
run out. So a slot is handed over (`Released`) only when its last worker has left NVML's list of
processes. In a container that list may be of no use, and the GPU's total is watched for a limited
time instead. The same readings give each trial's peak memory, the room that other programs leave,
and the news that a GPU is lost.

A call to NVML can be slow or never return. So each GPU is read from a thread of its own, and the
supervisor never waits for a reading after the first. A silent GPU is given up only while another
answers, since otherwise the driver as a whole has stalled and may recover.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NamedTuple

from ..model.events import Event, GpuMemory, GpuRoom, Notice, Released, SlotLost, SlotSpec
from ..system.tree import ancestors
from . import nvml

_EVERY_SECONDS = 0.2
_EVERY_SECONDS_WHEN_AWAITED = 0.02
_TRIES, _SECONDS_BETWEEN_TRIES = 3, 0.05

_STRAY_CHECK_SECONDS = 1.0

SILENT_SECONDS = 30.0
_FIRST_READING_SECONDS = 5.0
_NOTICE_SECONDS = 5.0
_ROOM_RESOLUTION = 0.05
"""`GpuRoom` is sent again when the room has changed by this share of the GPU's memory."""
_TOLERANCE = 200 * 2**20
"""A change of a GPU's used memory by fewer bytes than this is taken for noise."""
# A total that stays high may be anyone's doing, so it is waited for only this long.
_GRACE_SECONDS, _GRACE_SECONDS_FOR_MUCH, _MUCH = 1.0, 30.0, 0.25


class Reading(NamedTuple):
    """One look at a GPU's memory. A figure that NVML cannot give is None."""

    began: float
    """The monotonic time before the first call, so the figures are at least this recent."""
    used: int | None
    total: int | None
    processes: dict[int, int | None]
    """The bytes that each process holds, by pid."""


class GpuReader:
    """Reads one GPU again and again from a thread, until it is closed or the GPU is lost."""

    def __init__(
        self,
        position: int,
        on_reading: Callable[[int, Reading], bool],
        on_lost: Callable[[int, str], None],
    ) -> None:
        """Prepare the thread. `on_reading` returns true to have the next reading sooner."""
        self._position = position
        self._on_reading = on_reading
        self._on_lost = on_lost
        self.silent_seconds = 0.0
        """The time since the last reading. `GpuMonitor` adds it up, so a suspension adds little."""
        self.has_read = threading.Event()
        self.wake = threading.Event()
        self.is_closed = False
        self.thread = threading.Thread(target=self._run, name="procpool_tune-gpu", daemon=True)

    def _run(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self.has_read.set)
            library: ModuleType | None
            try:
                library = stack.enter_context(nvml.opened())
            except Exception:
                # Every reading then comes out as unknown, and handovers go unchecked.
                library = None
            while not self.is_closed:
                self.wake.clear()
                try:
                    is_awaited = self._on_reading(self._position, self._read(library))
                except nvml.GpuLostError as error:
                    return self._on_lost(self._position, str(error))
                self.silent_seconds = 0.0
                self.has_read.set()
                self.wake.wait(_EVERY_SECONDS_WHEN_AWAITED if is_awaited else _EVERY_SECONDS)

    def _read(self, library: ModuleType | None, tries: int = _TRIES) -> Reading:
        began = time.monotonic()
        if library is None:
            return Reading(began, None, None, {})
        try:
            used, total = nvml.memory(library, self._position)
        except nvml.GpuLostError:
            if tries == 1:
                raise
            time.sleep(_SECONDS_BETWEEN_TRIES)
            return self._read(library, tries - 1)
        return Reading(began, used, total, nvml.processes(library, self._position) or {})


class StrayWatch:
    """Warns, once, when a trial turns up on a GPU that is not its slot's.

    A trial's Python processes cannot leave their slot's GPUs. Other programs can, such as a
    compiled one that a shell script starts with a mask of its own. NVML's lists of processes then
    show it. They are read for all the machine's GPUs from a thread, since a call to NVML may never
    return.
    """

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._keepers: dict[int, tuple[int, SlotSpec]] = {}
        """For each slot, its keeper's pid and its spec."""
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="procpool_tune-strays", daemon=True)
        self._thread.start()

    def note_keeper(self, slot: int, pid: int, spec: SlotSpec) -> None:
        # Unless all of its GPUs are known to NVML, no GPU can be said to be another's.
        if len(spec.watched) == len(spec.gpus):
            self._keepers[slot] = pid, spec

    def close(self, seconds: float) -> None:
        self._closing.set()
        self._thread.join(seconds)

    def _run(self) -> None:
        # A GPU that gives errors is the concern of the reader that watches it.
        with contextlib.suppress(Exception), nvml.opened() as library:
            while not self._closing.wait(_STRAY_CHECK_SECONDS):
                for position in range(library.nvmlDeviceGetCount()):
                    if spec := self._slot_that_strayed_to(position, library):
                        return self._emit(Notice(_stray_warning(spec, position), topic="stray"))

    def _slot_that_strayed_to(self, position: int, library: ModuleType) -> SlotSpec | None:
        elsewhere = {p: s for p, s in list(self._keepers.values()) if position not in s.watched}
        for pid in (nvml.processes(library, position) or ()) if elsewhere else ():
            for keeper in elsewhere.keys() & ancestors(pid):
                return elsewhere[keeper]
        return None


def _stray_warning(spec: SlotSpec, position: int) -> str:
    return (
        f"a trial that was given GPU {','.join(spec.gpus)} is using GPU {position}, as nvidia-smi "
        "numbers them. One of its programs sets CUDA_VISIBLE_DEVICES in a way that cannot be "
        "corrected, so trials may crowd onto one GPU; remove that setting"
    )


class _Worker:
    """What is known of one worker's use of its GPUs. GPUs go by their positions in NVML."""

    def __init__(self, spec: SlotSpec, keeper: int, before: Mapping[int, Reading]) -> None:
        self.spec = spec
        self.keeper = keeper
        self.pid: int | None = None
        self.before = dict(before)
        """Each GPU's last reading before the worker started."""
        self.last_used: dict[int, int] = {}
        self.seen_pids: set[int] = set()
        self.held: dict[int, int] = {}
        """The bytes that the worker's processes hold on each GPU."""
        self.peak: int | None = None
        self.exited_at: float | None = None
        self.unreleased = set(spec.watched)
        """The GPUs on which the worker may still hold memory."""
        self.is_announced = False


class GpuMonitor:
    """Turns the readings of the sweep's GPUs into events for the core.

    The readers' threads call into it, so its state is under a lock, and `emit` must be safe to call
    from any thread.
    """

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._specs: dict[int, SlotSpec] = {}
        self._emit = emit
        self._lock = threading.RLock()
        self._workers: dict[int, _Worker] = {}
        self._readings: dict[int, Reading] = {}
        self._without_us: dict[int, Reading] = {}
        """The last reading of each GPU at which none of the sweep's workers was on it."""
        self._rooms: dict[int, tuple[int, int, int]] = {}
        """For each GPU, the fields of the last `GpuRoom` that was sent."""
        self._lagging: dict[int, float] = {}
        """The seconds of each GPU's silence during which another has answered."""
        self._readers: dict[int, GpuReader] = {}
        self._checked_at = time.monotonic()
        self._strays = StrayWatch(emit)

    def add(self, specs: Mapping[int, SlotSpec]) -> None:
        """Start watching these slots' GPUs, and wait a limited time for the first readings."""
        positions = {position for spec in specs.values() for position in spec.watched}
        with self._lock:
            self._specs.update(specs)
            self._rooms.clear()
            new = (p for p in positions if p not in self._readers or self._readers[p].is_closed)
            added = {p: GpuReader(p, self._take_reading, self._lose) for p in new}
            self._readers.update(added)
        readers, self._checked_at = added.values(), time.monotonic()
        for reader in readers:
            reader.thread.start()
        for reader in readers:
            reader.has_read.wait(self._checked_at + _FIRST_READING_SECONDS - time.monotonic())

    def started(self, slot: int, keeper: int) -> None:
        with self._lock:
            if spec := self._specs.get(slot):
                self._workers[slot] = _Worker(spec, keeper, self._readings)
                self._strays.note_keeper(slot, keeper, spec)

    def ready(self, slot: int, pid: int) -> None:
        if worker := self._workers.get(slot):
            worker.pid = pid

    def take_peak(self, slot: int) -> int | None:
        """Return the most that a slot's processes were seen to hold since this was last called."""
        with self._lock:
            if (worker := self._workers.get(slot)) is None:
                return None
            peak, worker.peak = worker.peak, None
            return peak

    def exited(self, slot: int) -> None:
        with self._lock:
            if worker := self._workers.get(slot):
                worker.exited_at = time.monotonic()
                for position in worker.spec.watched:
                    self._readers[position].wake.set()

    def fullness(self, spec: SlotSpec, since: float) -> float | None:
        """Return the share of a slot's fullest GPU that other programs hold.

        The result is None if a reading is older than `since`.
        """
        readings = list(filter(None, map(self._without_us.get, spec.watched)))
        if any(reading.began < since for reading in readings):
            return None
        return max(((r.used or 0) / r.total for r in readings if r.total), default=0.0)

    def check_for_silence(self) -> None:
        """Deal with GPUs whose readers have stopped answering. The backend calls this often."""
        now = time.monotonic()
        passed, self._checked_at = min(now - self._checked_at, 1.0), now
        readers = [(p, r) for p, r in self._readers.items() if not r.is_closed]
        some_answer = any(reader.silent_seconds < SILENT_SECONDS / 2 for _, reader in readers)
        silence = f"NVML has not answered for {SILENT_SECONDS:g} s"
        for position, reader in readers:
            reader.silent_seconds += passed
            lagging = self._lagging.get(position, 0.0) + passed * some_answer
            self._lagging[position] = min(lagging, reader.silent_seconds)
            if self._lagging[position] >= SILENT_SECONDS:
                self._lose(position, silence)
            elif (
                reader.silent_seconds >= SILENT_SECONDS
                and not some_answer
                and any(worker.exited_at for worker in list(self._workers.values()))
            ):
                self._emit(
                    Notice(f"{silence}, so trials start on GPUs whose free memory is unchecked")
                )
                self._take_reading(position, Reading(now, None, None, {}))

    def close(self) -> None:
        deadline = time.monotonic() + 1
        self._strays.close(seconds=1)
        for reader in self._readers.values():
            reader.is_closed = True
            reader.wake.set()
        for reader in self._readers.values():
            reader.thread.join(max(deadline - time.monotonic(), 0))

    def _lose(self, position: int, why: str) -> None:
        with self._lock:
            self._readers[position].is_closed = True
            for slot, spec in list(self._specs.items()):
                if position in spec.watched:
                    del self._specs[slot]
                    self._workers.pop(slot, None)
                    self._emit(SlotLost(slot, f"GPU {','.join(spec.gpus)} was set aside: {why}"))

    def _take_reading(self, position: int, reading: Reading) -> bool:
        """Act on a reading, and return whether a handover is under way on that GPU."""
        with self._lock:
            self._readings[position] = reading
            here = {s: w for s, w in self._workers.items() if position in w.unreleased}
            living = {slot: worker for slot, worker in here.items() if worker.exited_at is None}
            for worker in here.values():
                if worker.exited_at is None:
                    _measure(worker, position, reading)
                elif worker.exited_at <= reading.began:
                    self._hand_over(worker, position, reading, reading.began - worker.exited_at)
            remaining = sum(position in worker.unreleased for worker in here.values())
            if not remaining:
                self._without_us[position] = reading
            for slot in (slot for slot, worker in here.items() if not worker.unreleased):
                del self._workers[slot]
                self._emit(Released(slot))
            if remaining == len(living):
                self._emit_room(position, reading, [w.held[position] for w in living.values()])
            if any(worker.spec.packed for worker in living.values()) and remaining == len(living):
                self._emit_memory(position, reading, living)
            return remaining > len(living)

    def _hand_over(self, worker: _Worker, position: int, now: Reading, waited: float) -> None:
        """Release a dead worker's GPU if its memory is back. Tell the user if that takes long."""
        if not (
            _is_still_listed(worker, position, now) or _may_linger(worker, position, now, waited)
        ):
            worker.unreleased.remove(position)
        elif waited > _NOTICE_SECONDS and not worker.is_announced:
            worker.is_announced = True
            self._emit(Notice(f"waiting for GPU {','.join(worker.spec.gpus)} to free its memory"))

    def _emit_room(self, position: int, now: Reading, ours: list[int]) -> None:
        """Send `GpuRoom` if the memory that other programs leave has changed much."""
        if now.used is None or now.total is None or not all(ours):
            return
        room = now.total - max(now.used - sum(ours), 0)
        told, *_ = self._rooms.get(position, (-now.total,))
        if abs(room - told) > _ROOM_RESOLUTION * now.total:
            self._rooms[position] = room, now.total, now.processes.get(os.getpid()) or 0
            for slot, spec in self._specs.items():
                if position in spec.watched:
                    rooms = (self._rooms[p] for p in spec.watched if p in self._rooms)
                    self._emit(GpuRoom(slot, *min(rooms)))

    def _emit_memory(self, position: int, now: Reading, living: Mapping[int, _Worker]) -> None:
        """Send `GpuMemory`, from which the core decides how many trials share the GPU."""
        before = self._without_us.get(position)
        if now.used is None or now.total is None or before is None:
            return
        held = {slot: worker.held.get(position, 0) for slot, worker in living.items()}
        others = max(now.used - sum(held.values()), 0)
        if not any(held.values()):
            # Processes cannot be told apart, so what has been added is shared out evenly.
            others = min(before.used or 0, now.used)
            held = dict.fromkeys(living, (now.used - others) // len(living))
        self._emit(GpuMemory(next(iter(living.values())).spec.gpus, now.total - others, held))


def _measure(worker: _Worker, position: int, reading: Reading) -> None:
    """Update a living worker's figures from a reading, counting its keeper's descendants."""
    ours = {p: size for p, size in reading.processes.items() if worker.keeper in ancestors(p)}
    worker.seen_pids.update(ours)
    worker.last_used[position] = reading.used or 0
    worker.held[position] = sum(size or 0 for size in ours.values())
    worker.peak = max(worker.peak or 0, sum(worker.held.values())) or None


def _is_still_listed(worker: _Worker, position: int, now: Reading) -> bool:
    """Return whether NVML still lists one of a dead worker's processes."""
    if not worker.seen_pids.isdisjoint(now.processes):
        return True
    # The worker may have died between two readings. In a container, an older job may have its pid.
    before = worker.before.get(position)
    return worker.pid in now.processes and not (before and worker.pid in before.processes)


def _may_linger(worker: _Worker, position: int, now: Reading, waited: float) -> bool:
    """Return whether the GPU's total suggests that a dead worker's memory is not back yet.

    This applies only to a worker that never appeared in NVML's list of processes.
    """
    before = worker.before.get(position)
    if worker.seen_pids or worker.spec.shared or before is None:
        return False
    if now.used is None or now.total is None or before.used is None:
        return False
    if now.used < worker.last_used.get(position, 0) - _TOLERANCE:
        return False
    growth_of_others = sum(
        (size or 0) - (before.processes.get(pid) or 0)
        for pid, size in now.processes.items()
        if ancestors(pid)
    )
    excess = now.used - before.used - max(growth_of_others, 0)
    grace = _GRACE_SECONDS_FOR_MUCH if excess > _MUCH * now.total else _GRACE_SECONDS
    return excess > _TOLERANCE and waited < grace
