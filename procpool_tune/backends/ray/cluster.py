"""Joins or starts Ray, and works out how many actors to ask it for and what each needs.

Ray queues a request that no node can meet, and waits for ever. So the request is compared with the
cluster's nodes first, and is refused at once unless the user has said that the cluster grows.
"""

import contextlib
import logging
import math
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

import ray

from ...model.errors import ResourceError
from ...model.options import Resources
from ...system import resources
from .options import RayBackend


@contextlib.contextmanager
def connected(backend: RayBackend) -> Iterator[None]:
    """Have Ray initialised inside, and shut it down afterwards only if this initialised it."""
    if ray.is_initialized():
        if backend.runtime_env is not None:
            raise ValueError("Ray is initialised already, so give runtime_env to your own ray.init")
        yield
        return
    address = backend.address or os.environ.get("RAY_ADDRESS") or "local"
    with _undoing_changes_to_the_caller():
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            ray.init(
                address,
                runtime_env=dict(backend.runtime_env or {}),
                logging_level=logging.ERROR,
                **({"include_dashboard": False} if address == "local" else {}),  # type: ignore[arg-type]
            )
        except ConnectionError as error:
            raise ResourceError(f"cannot reach Ray at {address!r}: {error}") from error
        try:
            yield
        finally:
            ray.shutdown()


@contextlib.contextmanager
def _undoing_changes_to_the_caller() -> Iterator[None]:
    """Put back the variables, the SIGTERM handler and the exception hook that Ray sets."""
    env, handler, hook = dict(os.environ), signal.getsignal(signal.SIGTERM), sys.excepthook
    try:
        yield
    finally:
        for name in os.environ.keys() - env.keys():
            if name.startswith("RAY_"):
                del os.environ[name]
        sys.excepthook = hook
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


class Demand(NamedTuple):
    """What each slot asks of Ray, and how many there may be."""

    cpus: float
    gpus: float
    most: float
    least: int
    """How many to ask for even if no node has room, so that an autoscaler adds some."""
    hide_gpus: bool
    env: dict[str, str]

    def slots_wanted(self) -> int:
        return int(min(max(_room(self.cpus, self.gpus), self.least), self.most))

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU(s) and {self.gpus:g} GPU(s)"


def plan_demand(backend: RayBackend, asked: Resources, trials: float) -> Demand:
    """Work out what to ask Ray for. Raises ResourceError if the cluster can never provide it."""
    nodes = _nodes()
    total_cpus = sum(cpu for cpu, _ in nodes)
    gpus = (
        float(any(gpu for _, gpu in nodes))
        if asked.gpus_per_trial is None
        else asked.gpus_per_trial
    )
    if 0 < gpus < 1:
        gpus = _fraction(math.floor(1 / gpus + 1e-9))
    grows = backend.autoscale_timeout is not None
    # As on one machine, GPUs alone set the pool's size, and `max_workers` may exceed the CPUs.
    slots_per_cpu = 1 if grows else math.ceil((asked.max_workers or 1) / max(total_cpus, 1))
    cpu_share = asked.cpus_per_trial or (0.0 if gpus else _fraction(slots_per_cpu))
    room = _room(cpu_share, gpus)
    at_once = max(min(asked.max_workers or room, trials), 1)
    share = min([int(total_cpus // at_once), *(int(cpu) for cpu, _ in nodes if cpu)])
    inherited = {
        name: os.environ[name] for name in resources.THREAD_VARIABLES if os.environ.get(name)
    }
    demand = Demand(
        cpus=cpu_share,
        gpus=gpus,
        most=min(asked.max_workers or math.inf, trials),
        least=(asked.max_workers or 1) if grows else 0,
        hide_gpus=asked.gpus_per_trial == 0,
        env=inherited | resources.thread_env(share, asked.cpus_per_trial, inherited),
    )
    if not grows and room < ((asked.max_workers or 1) if gpus else 1):
        found = "; ".join(f"{cpu:g} CPU(s) and {gpu:g} GPU(s)" for cpu, gpu in nodes[:10])
        raise ResourceError(
            f"the Ray cluster has room for {room} worker(s) with {demand} each, "
            f"not {asked.max_workers or 1}. Its {len(nodes)} node(s) have: {found}.\nAsk for less "
            "with gpus_per_trial (a fraction, or 0), cpus_per_trial or max_workers. If the "
            "cluster grows on demand, pass RayBackend(autoscale_timeout=600)."
        )
    return demand


def resized(demand: Demand, workers: int) -> Demand:
    """Return the demand for that many workers. Raises ResourceError if they can never fit."""
    if not demand.least and (room := _room(demand.cpus, demand.gpus)) < workers:
        raise ResourceError(f"the Ray cluster has room for {room} worker(s) with {demand} each")
    return demand._replace(most=workers, least=workers if demand.least else 0)


def _fraction(count: int) -> float:
    """Return the share of a resource that lets `count` actors fit in one unit of it."""
    # Ray counts resources in ten-thousandths.
    return math.floor(10_000 / count) / 10_000


def _nodes() -> list[tuple[float, float]]:
    """Return the CPUs and the GPUs of each live node."""
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    return [(has.get("CPU", 0), has.get("GPU", 0)) for has in alive]


def _room(cpu_share: float, gpu_share: float) -> int:
    """Return how many actors of this size the cluster's nodes could hold."""
    return sum(
        min(
            math.floor(has / need + 1e-9)
            for has, need in zip(node, (cpu_share, gpu_share), strict=True)
            if need
        )
        for node in _nodes()
    )
