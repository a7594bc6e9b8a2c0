"""Checks that a backend can meet a request, and gives the means to open it.

What the supervisor needs of a backend. Retries, recycling and scheduling live above it.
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
    """Announces its slots with `SlotAdded`, and follows each `StartWorker` with one `Exited`."""

    def execute(self, command: WorkerAction) -> None:
        """Must not block. One whose slots have `leases` also takes a `LeaseCommand`."""

    def poll(self, seconds: float) -> list[Event]:
        """What has happened, waiting at most that long for something to."""

    def resize(self, asked: Resources) -> None:
        """`SlotAdded` and `Withdrawn` follow, unless it raises ResourceError."""

    def wake(self) -> None:
        """End the current `poll`. Safe from any thread, and from a signal handler."""

    def close(self) -> None:
        """End every process, in bounded time. Idle workers get a moment to exit in good order."""


Opener = Callable[[int, Path, str], Backend]
"""Takes the job's descriptor, and the sweep's folder and name."""


@contextlib.contextmanager
def prepared(
    ray: RayBackend | None, asked: Resources, trials: float, limits: Limits, sweep: str
) -> Iterator[tuple[Opener, list[str]]]:
    """An opener, and warnings. Raises ResourceError for what can never be had."""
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
