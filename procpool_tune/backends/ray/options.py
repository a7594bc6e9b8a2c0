"""The `backend` argument of `run`. This module must be importable without Ray."""

from collections.abc import Mapping
from datetime import timedelta
from importlib.util import find_spec
from typing import Any

from ...model import checks
from ...model.errors import needs_extra
from ...model.options import Resources
from ...public import public


@public
class RayBackend:
    """Runs the workers on a Ray cluster. `backend="ray"` is this with its defaults.

    Args:
        address: The cluster to join. By default the Ray that is initialised already, then
            `RAY_ADDRESS`, and otherwise a new local one. Only what was started is shut down.
        runtime_env: Passed to `ray.init`. `{"working_dir": "."}` sends your modules to the nodes.
        autoscale_timeout: Says that the cluster grows on demand, and how long to wait for a first
            node that fits. Without it, a request that no node can meet is refused at once.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        runtime_env: Mapping[str, Any] | None = None,
        autoscale_timeout: float | timedelta | None = None,
    ) -> None:
        if not isinstance(address, str | None):
            raise TypeError(f'address must be a string such as "auto", not {address!r}')
        self.address = address
        self.runtime_env = runtime_env
        self.autoscale_timeout = (
            None
            if autoscale_timeout is None
            else checks.seconds("autoscale_timeout", autoscale_timeout)
        )


def backend_for(backend: object, resources: Resources) -> RayBackend | None:
    """Check the `backend` argument, and return its Ray settings, or None for the local backend."""
    if backend == "local":
        return None
    if backend != "ray" and not isinstance(backend, RayBackend):
        raise ValueError(f'backend must be "local", "ray" or a RayBackend, not {backend!r}')
    if resources.packs:
        raise ValueError('gpus_per_trial="auto" needs the local backend; give Ray a fraction')
    with needs_extra('backend="ray"', "ray"):
        if find_spec("ray") is None:
            raise ModuleNotFoundError("No module named 'ray'", name="ray")
    if resources.gpus is not None:
        raise ValueError("gpus cannot choose devices with Ray, which assigns them; drop it")
    return backend if isinstance(backend, RayBackend) else RayBackend()
