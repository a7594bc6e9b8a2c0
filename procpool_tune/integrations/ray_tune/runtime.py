"""The names at the top level of `ray`, such as `init` and `put`, and the command line's options.

No cluster is started. `init` records the CPUs and GPUs that a script declares, which then limit the
size of the pool, and `put` only wraps a value.
"""

import os
from typing import Any

import cloudpickle as cloudpickle

from ...gpus import devices
from ...system import resources
from .unsupported import refuse

RAY_NAMES = (
    "init",
    "shutdown",
    "is_initialized",
    "put",
    "get",
    "ObjectRef",
    "__version__",
    "cloudpickle",
    "available_resources",
    "cluster_resources",
)
"""The names that the `ray` module takes from this one."""
__version__ = "2.61.0"

overrides: dict[str, Any] = {}
"""Arguments of `procpool_tune.run` from the command line, which override the script's."""
cluster: dict[str, float | None] = {}
"""The CPUs and GPUs that `ray.init` declared. It is empty unless `init` has been called."""


class RayContext:
    """The result of `init`. It describes a local cluster with no dashboard."""

    dashboard_url, ray_version = None, __version__
    address_info = property(
        lambda self: {"address": "local", "node_ip_address": "127.0.0.1", "webui_url": None}
    )

    def __getitem__(self, key: str) -> object:
        return self.address_info[key]

    def __enter__(self) -> "RayContext":
        return self

    def __exit__(self, *_: object) -> None:
        shutdown()

    disconnect = __exit__


def cluster_resources() -> dict[str, float]:
    gpus = cluster.get("gpus")
    gpus = len(devices.take_inventory(os.environ).devices) if gpus is None else gpus
    amounts = {"CPU": cluster.get("cpus") or resources.allowance()[0], "GPU": gpus}
    return {name: float(amount) for name, amount in amounts.items() if amount}


available_resources = cluster_resources


def init(
    address: str | None = None,
    *,
    num_cpus: float | None = None,
    num_gpus: float | None = None,
    runtime_env: dict[str, Any] | None = None,
    **settings_of_ray_itself: object,
) -> RayContext:
    remote = address not in (None, "local")
    refuse("ray.init", 'for a cluster, use procpool_tune.run(backend="ray")', address=remote)
    env = dict(runtime_env or {})
    variables = env.pop("env_vars", {})
    # These two say which files to copy to other machines, and there are no other machines.
    for name in ("working_dir", "excludes"):
        env.pop(name, None)
    refuse("ray.init", f"install or set up {', '.join(env)} beforehand", runtime_env=env)
    os.environ.update(variables)
    cluster.update(cpus=num_cpus, gpus=num_gpus)
    return RayContext()


def shutdown() -> None:
    cluster.clear()


def is_initialized() -> bool:
    return bool(cluster)


class ObjectRef:
    """A reference from `put`. It holds the value, which is sent with the trainable once a sweep."""

    def __init__(self, value: object) -> None:
        self.value = value


def put(value: object) -> ObjectRef:
    return ObjectRef(value)


def get(reference: ObjectRef | list[ObjectRef], timeout: float | None = None) -> Any:
    return [get(item) for item in reference] if isinstance(reference, list) else reference.value
