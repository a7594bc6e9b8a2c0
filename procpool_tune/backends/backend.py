"""The interface between the supervisor and a backend, and the choice of one.

A backend only carries out actions and reports events. Retries, recycling and scheduling are decided
above it, in the core, so they work alike on every backend. tests/backends/test_backend_contract.py
checks what each must do.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Protocol

from ..gpus.planning import plan_pool
from ..model.actions import WorkerAction
from ..model.events import Event
from ..model.options import Limits, Resources
from ..store.files import TrialLog
from .local import LocalBackend
from .ray.options import RayBackend


class Backend(Protocol):
    """A pool of slots, in each of which one worker at a time can run.

    A backend announces each slot with `SlotAdded`, and follows each `StartWorker` with exactly one
    `Exited`.
    """

    def execute(self, action: WorkerAction) -> None:
        """Carry out an action without blocking. With `leases`, it may also be a `LeaseAction`."""

    def poll(self, seconds: float) -> list[Event]:
        """Return the events since the last call, waiting at most `seconds` for a first one."""

    def resize(self, asked: Resources) -> None:
        """Change the pool, or raise ResourceError. `SlotAdded` and `Withdrawn` events follow."""

    def wake(self) -> None:
        """End the current `poll`. Safe from any thread, and from a signal handler."""

    def close(self) -> None:
        """End every process, in bounded time. Idle workers get a moment to exit in good order."""


Opener = Callable[[int, Path, str], Backend]
"""Opens a backend, given the job's descriptor, the sweep's folder and the sweep's name."""


@contextlib.contextmanager
def prepared(
    ray: RayBackend | None, asked: Resources, trials: float, limits: Limits, sweep: str
) -> Iterator[tuple[Opener, list[str]]]:
    """Check that the resources can be had, and yield an opener for the backend and any warnings.

    Checking is apart from opening, so that a ResourceError comes before the sweep has begun.
    `sweep` is the text that marks the sweep's processes.
    """
    if ray is None:
        pool = plan_pool(asked, trials, os.environ)

        def open_local(job: int, folder: Path, name: str) -> Backend:
            return LocalBackend(pool, job, str(folder), partial(TrialLog, folder), sweep, name)

        yield open_local, pool.warnings
        return
    from .ray.cluster import connected, plan_demand
    from .ray.pool import RayPool

    with connected(ray):
        wait = ray.autoscale_timeout or max(limits.startup_timeout, Limits().startup_timeout)
        demand = plan_demand(ray, asked, trials)
        yield (lambda job, folder, _: RayPool(demand, wait, job, folder)), []
