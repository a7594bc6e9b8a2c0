"""Reads one GPU from a thread of its own, since a call to NVML can be slow or never return."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from . import nvml

_EVERY_SECONDS = 0.2
_EVERY_SECONDS_WHEN_AWAITED = 0.02
_TRIES, _SECONDS_BETWEEN_TRIES = 3, 0.05


class Reading(NamedTuple):
    began: float
    used: int | None
    total: int | None
    processes: dict[int, int | None]


class GpuReader:
    def __init__(
        self,
        position: int,
        on_reading: Callable[[int, Reading], bool],
        on_lost: Callable[[int, str], None],
    ) -> None:
        """`on_reading` returns whether the next one is awaited."""
        self._position = position
        self._on_reading = on_reading
        self._on_lost = on_lost
        self.silent_seconds = 0.0
        """Its owner counts them up, so that a suspension adds none."""
        self.has_read = threading.Event()
        self.nudge = threading.Event()
        self.is_closed = False
        self.thread = threading.Thread(target=self._run, name="procpool_tune-gpu", daemon=True)

    def _run(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self.has_read.set)
            try:
                library = stack.enter_context(nvml.opened())
            except Exception:
                # Every reading then comes out as unknown, and handovers go unchecked.
                library = None
            while not self.is_closed:
                self.nudge.clear()
                try:
                    is_awaited = self._on_reading(self._position, self._read(library))
                except nvml.GpuLostError as error:
                    return self._on_lost(self._position, str(error))
                self.silent_seconds = 0.0
                self.has_read.set()
                self.nudge.wait(_EVERY_SECONDS_WHEN_AWAITED if is_awaited else _EVERY_SECONDS)

    def _read(self, library: Any, tries: int = _TRIES) -> Reading:
        began = time.monotonic()
        try:
            used, total = nvml.memory(library, self._position)
        except nvml.GpuLostError:
            if tries == 1:
                raise
            time.sleep(_SECONDS_BETWEEN_TRIES)
            return self._read(library, tries - 1)
        return Reading(began, used, total, nvml.processes(library, self._position) or {})
