"""What a trial does for the worker's whole life: imports, and calls of `per_worker` functions.

Neither happens again for the next trial. So what it changes is kept, and it draws no random number
from the trial that happened to come first.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from ...system.modules import is_own_file
from ..isolation import seeding
from ..isolation.baseline import Baseline
from ..isolation.health import Health
from ..isolation.imports import ImportWatch
from ..world.base import World
from .session import Session


class OncePerWorker:
    def __init__(
        self,
        *,
        session: Session,
        world: World,
        imports: ImportWatch,
        baseline: Baseline,
        health: Health,
    ) -> None:
        self._session = session
        self._world = world
        self._imports = imports
        self._baseline = baseline
        self._health = health
        self._pid = os.getpid()
        self._results: dict[Hashable, Any] = {}
        self._one_call_at_a_time = threading.RLock()
        self._depth = 0
        imports.around = self._importing
        imports.after.append(self._seed_if_imported_by_a_thread)

    def call(self, key: Hashable, call: Callable[[], Any]) -> Any:
        if key in self._results:
            return self._results[key]
        if os.getpid() != self._pid:
            # A trial's child, such as a DataLoader's worker, keeps it for its own life.
            return self._results.setdefault(key, call())
        with self._one_call_at_a_time:
            if key not in self._results:
                with (
                    self._session.clock_stopped(),
                    self._health.adopting_everything(),
                    self._world.adopting_changes(),
                    self._apart(),
                ):
                    self._results[key] = call()
        return self._results[key]

    @contextlib.contextmanager
    def _importing(self, path: str) -> Iterator[None]:
        # A library may register something, but changes none of the script's arrays.
        world = self._world.adopting_changes(containers_only=not is_own_file(path))
        with self._health.adopting_threads(), world, self._apart():
            yield

    @contextlib.contextmanager
    def _apart(self) -> Iterator[None]:
        seed = 0 if self._depth else self._session.seed
        self._depth += 1
        try:
            with (
                self._baseline.adopting_changes(),
                seeding.apart_from_the_trial(self._imports, seed),
            ):
                yield
        finally:
            self._depth -= 1

    def _seed_if_imported_by_a_thread(self, module: str) -> None:
        if not self._depth:
            seeding.seed_one(module, self._session.seed)
