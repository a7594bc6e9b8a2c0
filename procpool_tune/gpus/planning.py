"""Works out the local pool: how many slots, and each one's GPUs and thread counts."""

import math
import os
from collections.abc import Mapping
from typing import NamedTuple

from ..model.errors import ResourceError
from ..model.events import SlotSpec
from ..model.options import Resources, format_size
from ..system import cpus
from ..system.ports import unused_ports
from . import devices
from .devices import Device, Inventory

MOST_WORKERS = 4_096
_FULL = 0.75
_OVERRIDES = (
    "Pass gpus_per_trial=0 to run on CPUs. `procpool-tune doctor` shows more. Where NVML is "
    "unavailable, gpus=[0] or CUDA_VISIBLE_DEVICES names the devices to take on trust."
)
SHARING_ENV = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
"""JAX and TensorFlow otherwise take most of a GPU's memory at their first call."""


class PoolPlan(NamedTuple):
    slots: list[SlotSpec]
    warnings: list[str]


def plan_pool(asked: Resources, trials: float, env: Mapping[str, str]) -> PoolPlan:
    """Raises ResourceError for a request that can never be met."""
    warnings: list[str] = []
    if (asked.max_workers or 0) > MOST_WORKERS:
        raise ResourceError(f"max_workers must be at most {MOST_WORKERS:,} on one machine")
    allowed, why = cpus.allowance()
    slots = [] if asked.gpus_per_trial == 0 else _gpu_slots(asked, env, warnings)
    if not slots:
        mask = hidden_gpus(env) if asked.gpus_per_trial == 0 else {}
        fit = max(1, math.floor(allowed / (asked.cpus_per_trial or 1)))
        slots = [SlotSpec(mask)] * min(asked.max_workers or fit, MOST_WORKERS)
    if (asked.cpus_per_trial or 0) > allowed:
        warnings.append(f"cpus_per_trial is {asked.cpus_per_trial:g}, but {why} allows {allowed}")
    at_once = asked.max_workers or max(1, min(len(slots), trials))
    threads = cpus.thread_env(int(allowed // at_once), asked.cpus_per_trial, env)
    return PoolPlan(
        [
            slot._replace(env={**threads, **slot.env, **rendezvous(port)})
            for slot, port in zip(slots, unused_ports(len(slots)), strict=True)
        ],
        warnings,
    )


def hidden_gpus(env: Mapping[str, str]) -> dict[str, str]:
    rocm = [v for v in (devices.HIP, devices.ROCR) if v in env or os.path.exists("/dev/kfd")]
    return dict.fromkeys([devices.CUDA, *rocm], "")


def rendezvous(port: int) -> dict[str, str]:
    """Where the processes of one distributed trial meet."""
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}


def _gpu_slots(asked: Resources, env: Mapping[str, str], warnings: list[str]) -> list[SlotSpec]:
    inventory = devices.take_inventory(env)
    survey = inventory.survey
    if asked.gpus_per_trial is None and asked.gpus is None:
        none_wanted = inventory.mask is not None and not inventory.named
        if none_wanted or not survey.has_driver or not (survey.problem or survey.gpus):
            return []
        if survey.problem or not inventory.devices:
            raise ResourceError(
                f"there is an NVIDIA driver, but no GPU was found.\n{inventory.account()}\n"
                f"{_OVERRIDES} That also needs gpus_per_trial=1."
            )
    usable = devices.choose(inventory, asked.gpus) if asked.gpus else inventory.devices
    share = asked.gpus_per_trial or 1
    if len(usable) < math.ceil(share):
        raise ResourceError(
            f"gpus_per_trial={share:g} needs {math.ceil(share)} GPU(s), and {len(usable)} can be "
            f"used.\n{inventory.account()}\n{_OVERRIDES}"
        )
    if survey.problem:
        entries = ",".join(device.entry for device in usable)
        warnings.append(f"NVML is unavailable ({survey.problem}); taking GPU {entries} on trust")
    warnings += inventory.ignored if asked.gpus is None else ()
    warnings += filter(None, map(occupied, usable))
    usable = tuple(sorted(usable, key=lambda device: occupied(device) is not None))
    groups = _whole(usable, int(share)) if share >= 1 else _shared(usable, share, warnings)
    if (asked.max_workers or 0) > len(groups):
        assert asked.max_workers is not None
        fraction = f"1/{math.ceil(asked.max_workers / len(usable))}".removesuffix("/1")
        raise ResourceError(
            f"max_workers={asked.max_workers}, but {len(usable)} GPU(s) hold {len(groups)} "
            f"trial(s) at gpus_per_trial={share:g}.\n{inventory.account()}\nShare them with a "
            f"fraction such as gpus_per_trial={fraction}, pass gpus_per_trial=0 to run on CPUs, "
            "or lower max_workers."
        )
    groups = groups[: asked.max_workers]
    return [_slot(group, groups.count(group) > 1, inventory, env) for group in groups]


def _whole(usable: tuple[Device, ...], size: int) -> list[tuple[Device, ...]]:
    if size > 1:
        usable = tuple(device for device in usable if not device.is_mig)
        if len(usable) < size:
            raise ResourceError(
                f"gpus_per_trial={size}, but a process can use only one MIG instance; "
                "pass gpus_per_trial=1"
            )
    return [usable[first : first + size] for first in range(0, len(usable) - size + 1, size)]


def _shared(
    usable: tuple[Device, ...], share: float, warnings: list[str]
) -> list[tuple[Device, ...]]:
    exclusive = [device for device in usable if device.gpu and device.gpu.exclusive]
    for device in exclusive:
        warnings.append(
            f"GPU {device.entry} is in exclusive compute mode, so it runs one trial at a time; "
            "`nvidia-smi -c DEFAULT` lets it be shared"
        )
    # One round over the GPUs after another, so that a small pool is spread out too.
    rounds = range(math.floor(1 / share + 1e-9))
    return [(d,) for turn in rounds for d in usable if turn == 0 or d not in exclusive]


def _slot(
    group: tuple[Device, ...], shared: bool, inventory: Inventory, env: Mapping[str, str]
) -> SlotSpec:
    entries = tuple(device.entry for device in group)
    polite = {name: value for name, value in SHARING_ENV.items() if shared and name not in env}
    watched = tuple(device.gpu.position for device in group if device.gpu)
    return SlotSpec({**inventory.pin(entries), **polite}, entries, shared=shared, watched=watched)


def occupied(device: Device) -> str | None:
    """A warning, if another job has taken most of this GPU."""
    gpu = device.gpu
    if gpu is None or not gpu.memory or (gpu.used or 0) < _FULL * gpu.memory:
        return None
    return (
        f"GPU {device.entry} ({gpu.name}) is already {(gpu.used or 0) / gpu.memory:.0%} full, of "
        f"{format_size(gpu.memory)}, with another job; leave it out with gpus=[...]"
    )
