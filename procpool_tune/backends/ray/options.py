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
    """For `backend`: runs the workers on a Ray cluster. `backend="ray"` uses its defaults.

    It needs the `ray` extra. Every node needs the same Python and the same procpool_tune. See
    docs/guides/several-machines.md.

    Args:
        address: The address of the cluster to join, such as `"auto"`. By default, the sweep uses
            the Ray that you have initialised, or else the one that `RAY_ADDRESS` names. If there is
            neither, it starts Ray on this machine. It shuts down only what it started.
        runtime_env: A runtime environment to pass to `ray.init`. For example,
            `{"working_dir": "."}` sends your modules to the nodes.
        autoscale_timeout: How long to wait for the first node that can hold a trial, in seconds or
            as a `timedelta`. Set it if the cluster grows on demand. By default, `run` raises
            `ResourceError` at once if no node can hold a trial.

    Raises:
        TypeError: `address` is not a string.
        ValueError: `autoscale_timeout` is not above 0.

    Examples:
        ```python
        # Pass this to run, as backend=cluster.
        cluster = pt.RayBackend("auto", runtime_env={"working_dir": "."})
        ```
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
        raise ValueError(
            'gpus_per_trial="auto" needs the local backend; with Ray, pass a number such as 0.5'
        )
    with needs_extra('backend="ray"', "ray"):
        if find_spec("ray") is None:
            raise ModuleNotFoundError("No module named 'ray'", name="ray")
    if resources.gpus is not None:
        raise ValueError("gpus cannot choose devices with Ray, which assigns them; remove gpus")
    return backend if isinstance(backend, RayBackend) else RayBackend()
