"""Watches the pool's GPUs from a thread, since a call to NVML can be slow or never return."""

import contextlib
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..model.events import Event, Notice, Released, SlotLost, SlotSpec
from . import nvml

_EVERY_SECONDS = 0.2
_EVERY_SECONDS_IN_HANDOVER = 0.02
_LOOKS_BEFORE_NOTICE = 250
_TOLERANCE = 200 * 2**20


class _Reading(NamedTuple):
    used: int | None
    processes: dict[int, int | None]


class _Worker:
    """What is known of one worker's use of its GPUs."""

    def __init__(self, session: int, before: Mapping[int, _Reading]) -> None:
        self.session = session
        self.before = before
        self.latest = before
        self.pids: set[int] = set()
        self.peak: int | None = None
        self.looks_since_exit: int | None = None


class GpuWatch:
    """Notes peak memory, confirms that a dead worker's memory is back, and notices a lost GPU."""

    def __init__(self, specs: Mapping[int, SlotSpec], emit: Callable[[Event], None]) -> None:
        self._specs = dict(specs)
        self._emit = emit
        self._workers: dict[int, _Worker] = {}
        self._readings: dict[int, _Reading] = {}
        self._nudge = threading.Event()
        self._has_looked = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="procpool_tune-gpus", daemon=True)
        self._thread.start()
        self._has_looked.wait(5)

    def started(self, slot: int, session: int) -> None:
        self._workers[slot] = _Worker(session, self._readings)

    def take_peak(self, slot: int) -> int | None:
        """The most that a slot's processes were seen to hold since this was last called."""
        if (worker := self._workers.get(slot)) is None:
            # Its launch failed, or that of a slot which was started with it.
            return None
        peak, worker.peak = worker.peak, None
        return peak

    def exited(self, slot: int) -> None:
        if worker := self._workers.get(slot):
            worker.looks_since_exit = 0
            self._nudge.set()

    def close(self) -> None:
        self._closed = True
        self._nudge.set()
        self._thread.join(1)

    def _run(self) -> None:
        with contextlib.ExitStack() as stack:
            try:
                library = stack.enter_context(nvml.opened())
            except Exception:
                # Every reading then comes out as unknown, and handovers go unchecked.
                library = None
            while not self._closed:
                self._nudge.clear()
                waiting = self._look(library)
                self._has_looked.set()
                self._nudge.wait(_EVERY_SECONDS_IN_HANDOVER if waiting else _EVERY_SECONDS)

    def _look(self, library: Any) -> bool:
        """Returns whether a handover is under way."""
        # Taken first, so that a handover is judged on readings from after the exit.
        workers = [(slot, w, w.looks_since_exit) for slot, w in list(self._workers.items())]
        self._readings = self._read(library)
        waiting = False
        for slot, worker, looks in workers:
            if (spec := self._specs.get(slot)) is None or looks == -1:
                continue
            if looks is None:
                self._measure(worker, spec)
            elif all(self._is_back(worker, spec, position) for position in spec.watched):
                worker.looks_since_exit = -1
                self._emit(Released(slot))
            else:
                waiting, worker.looks_since_exit = True, looks + 1
                if looks == _LOOKS_BEFORE_NOTICE:
                    self._emit(Notice(f"waiting for GPU {','.join(spec.gpus)} to free its memory"))
        return waiting

    def _read(self, library: Any) -> dict[int, _Reading]:
        readings = {}
        for position in {p for spec in self._specs.values() for p in spec.watched}:
            try:
                used = nvml.memory_used(library, position)
                readings[position] = _Reading(used, nvml.processes(library, position) or {})
            except nvml.GpuLostError as error:
                for slot, spec in list(self._specs.items()):
                    if position in spec.watched:
                        del self._specs[slot]
                        reason = f"GPU {','.join(spec.gpus)} was set aside: {error}"
                        self._emit(SlotLost(slot, reason))
        return readings

    def _measure(self, worker: _Worker, spec: SlotSpec) -> None:
        worker.latest = self._readings
        held = [
            (pid, used)
            for position in spec.watched
            for pid, used in self._readings[position].processes.items()
            if _session_of(pid) == worker.session
        ]
        worker.pids.update(pid for pid, _ in held)
        if total := sum(used or 0 for _, used in held):
            worker.peak = max(worker.peak or 0, total)

    def _is_back(self, worker: _Worker, spec: SlotSpec, position: int) -> bool:
        now, before = self._readings[position], worker.before.get(position)
        if not worker.pids.isdisjoint(now.processes):
            return False
        # On a shared GPU the total says nothing about one worker.
        if spec.shared or now.used is None or before is None or before.used is None:
            return True
        # Someone else's job may have grown or arrived meanwhile. Ours are all dead by now.
        others = [pid for pid in now.processes if _session_of(pid) is not None]
        if any(now.processes[pid] is None for pid in others):
            return True
        growth = sum((now.processes[p] or 0) - (before.processes.get(p) or 0) for p in others)
        if now.used - max(growth, 0) <= before.used + _TOLERANCE:
            return True
        # Where processes cannot be told apart, a fall since the worker lived is taken for its own.
        last_seen = worker.latest[position].used or 0
        return not worker.pids and now.used < last_seen - _TOLERANCE


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid) if pid > 0 else None
    except (OSError, OverflowError):
        return None
