"""`ray.init` and its kin, which start nothing, and the options from the command line."""

import os
from typing import Any

import cloudpickle as cloudpickle

from .refusals import refuse

RAY_NAMES = (
    "init",
    "shutdown",
    "is_initialized",
    "put",
    "get",
    "ObjectRef",
    "__version__",
    "cloudpickle",
)
__version__ = "2.61.0"

overrides: dict[str, Any] = {}
"""Arguments of `procpool_tune.run` that win over the script's."""
cluster: dict[str, float | None] = {}
"""What `ray.init` declared, if it has been called."""


def init(
    address: str | None = None,
    *,
    num_cpus: float | None = None,
    num_gpus: float | None = None,
    runtime_env: dict[str, Any] | None = None,
    **settings_of_ray_itself: Any,
) -> None:
    remote = address not in (None, "local")
    refuse("ray.init", 'for a cluster, use procpool_tune.run(backend="ray")', address=remote)
    env = dict(runtime_env or {})
    variables = env.pop("env_vars", {})
    for name in ("working_dir", "excludes"):
        env.pop(name, None)
    refuse("ray.init", f"install or set up {', '.join(env)} beforehand", runtime_env=env)
    os.environ.update(variables)
    cluster.update(cpus=num_cpus, gpus=num_gpus)


def shutdown() -> None:
    cluster.clear()


def is_initialized() -> bool:
    return bool(cluster)


class ObjectRef:
    """It travels with the function, once for the sweep."""

    def __init__(self, value: Any) -> None:
        self.value = value


def put(value: Any) -> ObjectRef:
    return ObjectRef(value)


def get(reference: ObjectRef | list[ObjectRef], timeout: float | None = None) -> Any:
    return [get(item) for item in reference] if isinstance(reference, list) else reference.value
