"""Puts a reused worker back as it was before its trial, or finds a reason not to reuse it.

No such reset can be complete, since each library has state of its own. That is why a trial gets a
new process by default. This code serves those who ask for reuse, and is not meant to gain rules.
"""

import contextlib
import faulthandler
import os
import signal
import sys
import time
from collections.abc import Iterator

from ..isolation.baseline import Baseline
from ..isolation.health import Health
from ..world.base import World


class Reset:
    """Make it when the imports are done. A template makes one, which its forks inherit."""

    def __init__(self, world: World, memory_limit: float, is_requested: bool) -> None:
        self.is_requested = is_requested
        """Whether `max_trials_per_worker` asks for reuse."""
        self._world = world
        self._baseline = Baseline()
        self._health = Health(memory_limit)

    def note_new_process(self) -> None:
        self._health.born = time.monotonic()

    @contextlib.contextmanager
    def keeping_everything(self) -> Iterator[None]:
        """What is changed, started or allocated inside is neither undone nor taken for a leak."""
        with (
            self._health.adopting_everything(),
            self._world.adopting_changes(),
            self._baseline.adopting_changes(),
        ):
            yield

    @contextlib.contextmanager
    def keeping_import(self, in_arrays: bool) -> Iterator[None]:
        """The same for an import's threads and changes, and for those `in_arrays` too if asked."""
        with (
            self._health.adopting_threads(),
            self._world.adopting_changes(containers_only=not in_arrays),
            self._baseline.adopting_changes(),
        ):
            yield

    def note_growth_of_template(self) -> contextlib.AbstractContextManager[None]:
        """What a template imports inside is no leak of its later workers."""
        return self._health.adopting_everything()

    def undo_changes(self, output: int) -> str | None:
        """Returns a reason to recycle the worker if some change could not be undone."""
        os.dup2(output, 1)
        os.dup2(output, 2)
        for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
            signal.setitimer(timer, 0)
        faulthandler.cancel_dump_traceback_later()
        stuck = self._baseline.restore() or self._world.put_back()
        return f"a trial changed {stuck}" if stuck else None

    def leak(self, trial_began: float) -> str | None:
        """Returns a reason to recycle the worker if a trial has left too much behind."""
        if "torch.cuda" in sys.modules:
            # The trial may have moved its copy of the script's model to the GPU, which is no leak.
            self._world.drop_copy()
        return self._health.complaint(trial_began) or self._health.release_gpu()
