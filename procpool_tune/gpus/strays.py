"""Warns when a trial turns up on a GPU that is not its slot's.

A trial's Python processes cannot leave their slot's GPUs. Other programs can, such as a compiled
one that a shell script starts with a mask of its own. NVML's lists of processes then show it.
"""

import contextlib
import threading
from collections.abc import Callable

from ..model.events import Event, Notice, SlotSpec
from ..system.tree import ancestors
from . import nvml

_EVERY_SECONDS = 1.0


class StrayWatch:
    """Reads all the machine's GPUs from a thread, since a call to NVML may never return."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._keepers: dict[int, tuple[int, SlotSpec]] = {}
        """By slot: its keeper's pid, and its GPUs."""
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
            while not self._closing.wait(_EVERY_SECONDS):
                for position in range(library.nvmlDeviceGetCount()):
                    if spec := self._slot_that_strayed_to(position, library):
                        return self._emit(Notice(_warning(spec, position), topic="stray"))

    def _slot_that_strayed_to(self, position: int, library: object) -> SlotSpec | None:
        elsewhere = {p: s for p, s in list(self._keepers.values()) if position not in s.watched}
        for pid in (nvml.processes(library, position) or ()) if elsewhere else ():
            for keeper in elsewhere.keys() & ancestors(pid):
                return elsewhere[keeper]
        return None


def _warning(spec: SlotSpec, position: int) -> str:
    return (
        f"a trial that was given GPU {','.join(spec.gpus)} is using GPU {position}, as nvidia-smi "
        "numbers them. One of its programs sets CUDA_VISIBLE_DEVICES in a way that cannot be "
        "corrected, so trials may crowd onto one GPU; remove that setting"
    )
