"""Checks that a backend can meet a request, and gives the means to open it."""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ..gpus.planning import plan_pool
from ..model.options import Limits, Resources
from ..store.logs import TrialLog
from .base import Backend
from .local import LocalBackend
from .ray.options import RayBackend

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
