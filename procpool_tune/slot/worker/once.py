"""What a trial does for the worker's whole life: imports, and calls of `per_worker` functions.

Neither happens again for a reused worker's next trial. So what it changes is kept, and it draws no
random number from the trial that happened to come first. The draws are kept apart in a worker that
is never reused too, so that a result does not depend on what the template had imported.
"""

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from ...system.modules import is_own_file
from ..isolation import seeding
from ..isolation.imports import ImportWatch
from . import shutdown
from .reset import Reset
from .session import Session

_PER_WORKER_MODULE = f"{__package__}.caching"


class OncePerWorker:
    def __init__(self, session: Session, imports: ImportWatch, reset: Reset | None) -> None:
        """`reset` is None in a worker that is never reused."""
        self._session = session
        self._imports = imports
        self._reset = reset
        self.worker_pid = os.getpid()
        self.was_called = False
        """Whether a trial has called a `per_worker` function, and so has asked for reuse."""
        self.files: list[Any] = []
        """The files that such functions have opened for writing."""
        self._results: dict[Hashable, Any] = {}
        self._one_call_at_a_time = threading.RLock()
        self._depth = 0
        imports.around = self._importing
        imports.after.append(self._seed_if_imported_by_a_thread)

    def call(self, key: Hashable, call: Callable[[], Any]) -> Any:
        if key in self._results:
            return self._results[key]
        if os.getpid() != self.worker_pid:
            # A trial's child, such as a DataLoader's worker, keeps it for its own life.
            return self._results.setdefault(key, call())
        with self._one_call_at_a_time:
            if key not in self._results:
                self.was_called = True
                keeping = self._reset.keeping_everything() if self._reset else _NOTHING
                with self._session.clock_stopped(), keeping, self._with_own_draws(on_gpus=True):
                    self._results[key] = call()
                    self.files = shutdown.writable_files(shutdown.with_finalizers(gc.get_objects()))
        return self._results[key]

    @contextlib.contextmanager
    def _importing(self, path: str) -> Iterator[None]:
        keeping: Any = _NOTHING
        if self._reset:
            # Looking for changes to arrays is slow. A library makes none, and a worker that has
            # imported the user's module is reused only on request.
            is_requested = self._reset.is_requested or _PER_WORKER_MODULE in sys.modules
            keeping = self._reset.keeping_import(in_arrays=is_requested and is_own_file(path))
        with keeping, self._with_own_draws(on_gpus=is_own_file(path)):
            yield

    @contextlib.contextmanager
    def _with_own_draws(self, on_gpus: bool) -> Iterator[None]:
        seed = 0 if self._depth else self._session.seed
        self._depth += 1
        try:
            with seeding.apart_from_the_trial(self._imports, seed, on_gpus):
                yield
        finally:
            self._depth -= 1

    def _seed_if_imported_by_a_thread(self, module: str) -> None:
        if not self._depth:
            seeding.seed_one(module, self._session.seed)


_NOTHING = contextlib.nullcontext()
