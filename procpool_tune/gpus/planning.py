"""Plans the local pool: how many slots it has, and each slot's GPUs and environment.

A slot is a place for one worker. Its GPUs and its thread counts are fixed here, as environment
variables, because libraries read those once when they start. A slot has a group of whole GPUs, a
share of one, or none, in which case the CPUs decide the number of slots.

Planning starts no process and takes no lease, so `doctor` can show the same pool that `run` would
use. A request that can never be met fails here, with an error that names the fix.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..model.checks import format_size
from ..model.errors import CALLER_ADVICE, ResourceError
from ..model.events import SlotSpec
from ..model.options import Resources
from ..model.spelling import spelled, uses_flags
from ..system import resources
from ..system.cuda import has_gpu_context
from ..system.resources import unused_ports
from . import devices, leases
from .devices import Device, Inventory

MOST_WORKERS = 4_096
FULL = 0.75
"""The share of a GPU's memory at which it counts as another program's."""
LEASED = "PROCPOOL_TUNE_LEASED"
"""The variable that lists a slot's GPUs, so that a sweep inside a trial does not wait for them."""
_MOST_PACKED = 16
"""The most trials that share one GPU under `gpus_per_trial="auto"`."""
_WORTH_A_WARNING = 0.1
"""The share of a GPU's memory that the script may hold without being told so."""
SHARING_ENV = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
"""These keep JAX and TensorFlow from taking most of a shared GPU's memory at their first call."""


class PoolPlan(NamedTuple):
    """The slots of a pool, and the warnings that planning them gave."""

    slots: list[SlotSpec]
    warnings: list[str]
    extra_slots: Sequence[SlotSpec] = ()
    """Slots on further GPUs, to be used in place of GPUs that are taken or lost."""


def plan_pool(asked: Resources, trials: float, env: Mapping[str, str]) -> PoolPlan:
    """Plan the pool for a sweep of `trials` trials. Raise ResourceError if it can never be met."""
    warnings: list[str] = []
    if (asked.max_workers or 0) > MOST_WORKERS:
        raise ResourceError(f"max_workers must be at most {MOST_WORKERS:,} on one machine")
    allowed, why = resources.allowance()
    cpu_capacity = max(1, math.floor(allowed / (asked.cpus_per_trial or 1)))
    slots, extra_slots = (
        ([], []) if asked.gpus_per_trial == 0 else _gpu_slots(asked, cpu_capacity, env, warnings)
    )
    if not slots:
        mask = hidden_gpus(env) if asked.gpus_per_trial == 0 else {}
        slots = [SlotSpec(mask)] * min(asked.max_workers or cpu_capacity, MOST_WORKERS)
    if (asked.cpus_per_trial or 0) > allowed:
        warnings.append(
            f"cpus_per_trial is {asked.cpus_per_trial:g}, but the limit is {allowed} ({why})"
        )
    at_once = asked.max_workers or max(1, min(len(slots), trials))
    threads = resources.thread_env(int(allowed // at_once), asked.cpus_per_trial, env)
    every = [
        slot._replace(env={**threads, **slot.env, **rendezvous(port)})
        for slot, port in zip(
            slots + extra_slots, unused_ports(len(slots + extra_slots)), strict=True
        )
    ]
    return PoolPlan(every[: len(slots)], warnings, every[len(slots) :])


def hidden_gpus(env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables that hide every GPU from a process."""
    amd = [
        name
        for name in (devices.HIP, devices.ROCR)
        if name in env or devices.ROCM_DEVICE_FILE.exists()
    ]
    return dict.fromkeys([devices.CUDA, *amd], "")


def rendezvous(port: int) -> dict[str, str]:
    """Return the variables that tell the processes of one distributed trial where to meet."""
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}


def _gpu_slots(
    asked: Resources, cpu_capacity: int, env: Mapping[str, str], warnings: list[str]
) -> tuple[list[SlotSpec], list[SlotSpec]]:
    """Return the slots on GPUs and the extra slots. Both are empty if the sweep is to use CPUs."""
    inventory = devices.take_inventory(env)
    share = asked.gpus_per_trial or 1
    if asked.gpus_per_trial is None and asked.gpus is None:
        if not _has_gpus_to_offer(inventory):
            return [], []
        if inventory.is_rocm and asked.max_workers:
            share = 1 / math.ceil(asked.max_workers / len(inventory.devices))
    usable = _usable_devices(asked, inventory, warnings)
    if asked.packs:
        groups = _packed_groups(usable, asked.max_workers or cpu_capacity, warnings)
    else:
        groups = (
            _whole_groups(usable, int(share))
            if share >= 1
            else _shared_groups(usable, share, warnings)
        )
    if (asked.max_workers or 0) > len(groups) and not asked.packs:
        assert asked.max_workers is not None
        on_each = math.ceil(asked.max_workers / len(usable))
        fraction = f"gpus_per_trial=1/{on_each}".removesuffix("/1")
        if uses_flags():
            fraction = spelled(gpus_per_trial=math.floor(100 / on_each) / 100)
        raise ResourceError(
            f"max_workers={asked.max_workers}, but {len(usable)} GPU(s) hold {len(groups)} "
            f"trial(s) at gpus_per_trial={share:g}.\n{inventory.describe()}\nShare them with a "
            f"fraction such as {fraction}, pass {spelled(gpus_per_trial=0)} to run on CPUs, "
            "or lower max_workers."
        )
    chosen = groups[: asked.max_workers]
    takes_turns = asked.take_turns and _can_take_turns(inventory, usable, env)
    is_unknown = any(device.gpu is None and device.entry.isdigit() for device in usable)
    if takes_turns and is_unknown and inventory.listing.gpus:
        warnings.append(
            "the GPUs are of different models, so it is not known which of them the numbers in "
            f"{devices.CUDA} refer to. Their memory is not watched, and another sweep may use the "
            f"same GPU. Set {devices.ORDER}=PCI_BUS_ID to number them as nvidia-smi does"
        )

    def slot(group: tuple[Device, ...]) -> SlotSpec:
        shared = chosen.count(group) > 1
        sharing = {name: value for name, value in SHARING_ENV.items() if shared and name not in env}
        names = tuple(map(inventory.identity, group))
        return SlotSpec(
            env={**inventory.pin(group), **sharing, LEASED: ",".join(names)},
            gpus=tuple(device.entry for device in group),
            shared=shared,
            watched=tuple(device.gpu.position for device in group if device.gpu),
            leases=names if takes_turns else (),
            packed=shared and asked.packs,
        )

    extra_slots = [group for group in dict.fromkeys(groups) if takes_turns and group not in chosen]
    return list(map(slot, chosen)), list(map(slot, extra_slots))


def _has_gpus_to_offer(inventory: Inventory) -> bool:
    """Return whether a sweep that has not asked for GPUs should get them.

    A driver that finds no GPU is an error, since the sweep would otherwise run on CPUs unnoticed.
    """
    listing = inventory.listing
    if inventory.is_rocm:
        return bool(inventory.devices)
    none_wanted = inventory.mask is not None and not inventory.named
    if none_wanted or not listing.has_driver or not (listing.problem or listing.gpus):
        return False
    if listing.problem or not inventory.devices:
        raise ResourceError(
            f"there is an NVIDIA driver, but no GPU was found.\n{inventory.describe()}\n"
            f"{_advice()} That also needs {spelled(gpus_per_trial=1)}."
        )
    return True


def _advice() -> str:
    named = "--gpus 0" if uses_flags() else "gpus=[0]"
    return (
        f"Pass {spelled(gpus_per_trial=0)} to run on CPUs. `procpool-tune doctor` shows more. If "
        f"a GPU works and was not found, name it with {named} or CUDA_VISIBLE_DEVICES, and it is "
        "used without a check."
    )


def _usable_devices(
    asked: Resources, inventory: Inventory, warnings: list[str]
) -> tuple[Device, ...]:
    """Return the devices to plan on, the idlest first, and warn of those that are in use."""
    usable = devices.choose(inventory, asked.gpus) if asked.gpus else inventory.devices
    share = asked.gpus_per_trial or 1
    if len(usable) < math.ceil(share):
        given = '"auto"' if asked.packs else f"{share:g}"
        raise ResourceError(
            f"gpus_per_trial={given} needs {math.ceil(share)} GPU(s), and {len(usable)} can be "
            f"used.\n{inventory.describe()}\n{_advice()}"
        )
    if (problem := inventory.listing.problem) and not inventory.is_rocm:
        entries = ",".join(device.entry for device in usable)
        warnings.append(
            f"NVML is unavailable ({problem}); using GPU {entries} without checking that it "
            "exists or is free"
        )
    warnings += inventory.ignored if asked.gpus is None else ()
    for device in usable:
        is_leased = asked.take_turns and leases.is_taken(inventory.identity(device))
        if warning := _held_by_caller(device) or (not is_leased and _held_by_another_job(device)):
            warnings.append(warning)
    others = tuple(device for device in usable if not _is_blocked_by_caller(device))
    usable = others if len(others) >= math.ceil(share) else usable
    return tuple(sorted(usable, key=lambda device: in_tenths(_fullness(device))))


def _is_blocked_by_caller(device: Device) -> bool:
    return bool(device.gpu and device.gpu.exclusive and device.gpu.held_by_caller is not None)


def _held_by_caller(device: Device) -> str | None:
    if _is_blocked_by_caller(device):
        return (
            f"GPU {device.entry} is in exclusive compute mode and this script has used it, so no "
            f"trial can. {CALLER_ADVICE}"
        )
    gpu = device.gpu
    if gpu and gpu.memory and (gpu.held_by_caller or 0) > _WORTH_A_WARNING * gpu.memory:
        return (
            f"this script holds {format_size(gpu.held_by_caller or 0)} of GPU {device.entry}'s "
            f"{format_size(gpu.memory)}, which trials cannot use. {CALLER_ADVICE}"
        )
    return None


def _held_by_another_job(device: Device) -> str | None:
    if device.gpu is None or _fullness(device) < FULL:
        return None
    # In a container or under WSL2, NVML cannot say how much of it is this process's.
    may_be_ours = not device.gpu.held_by_caller and has_gpu_context()
    return (
        f"GPU {device.entry} ({device.gpu.name}) is already {_fullness(device):.0%} full, of "
        f"{format_size(device.gpu.memory or 0)}, with another "
        f"program{' or this script' * may_be_ours}, so other GPUs are used first"
    )


def in_tenths(fullness: float) -> int:
    """Round a GPU's fullness, so that the little that a display takes changes no order."""
    return round(10 * fullness)


def _fullness(device: Device) -> float:
    gpu = device.gpu
    return (gpu.used or 0) / gpu.memory if gpu and gpu.memory else 0.0


def _can_take_turns(inventory: Inventory, usable: Sequence[Device], env: Mapping[str, str]) -> bool:
    """Return whether leases can be used. They cannot on GPUs that an outer sweep holds for us."""
    names = set(map(inventory.identity, usable))
    # SLURM renumbers each job's GPUs, so there an index does not say which is meant.
    is_ambiguous = "SLURM_JOB_ID" in env and any(name.startswith("index-") for name in names)
    return names.isdisjoint(env.get(LEASED, "").split(",")) and not is_ambiguous


def _whole_groups(usable: tuple[Device, ...], size: int) -> list[tuple[Device, ...]]:
    """Return one group of `size` whole devices for each slot."""
    if size > 1:
        usable = tuple(device for device in usable if not device.is_mig)
        if len(usable) < size:
            raise ResourceError(
                f"gpus_per_trial={size}, but a process can use only one MIG instance; "
                f"pass {spelled(gpus_per_trial=1)}"
            )
    return [usable[first : first + size] for first in range(0, len(usable) - size + 1, size)]


def _shared_groups(
    usable: tuple[Device, ...], share: float, warnings: list[str]
) -> list[tuple[Device, ...]]:
    """Return one device for each slot, with each device repeated as often as `share` fits in it."""
    exclusive = [device for device in usable if device.gpu and device.gpu.exclusive]
    for device in exclusive:
        warnings.append(
            f"GPU {device.entry} is in exclusive compute mode, so it runs one trial at a time; "
            "`nvidia-smi -c DEFAULT` lets it be shared"
        )
    # The slots go round the GPUs in turn, so that a small pool is spread out too.
    rounds = range(math.floor(1 / share + 1e-9))
    return [(d,) for turn in rounds for d in usable if turn == 0 or d not in exclusive]


def _packed_groups(
    usable: tuple[Device, ...], most: int, warnings: list[str]
) -> list[tuple[Device, ...]]:
    """Return a device for each trial that could run at once. The core decides how many do."""
    measured = [device for device in usable if device.gpu and device.gpu.memory]
    if unmeasured := ", ".join(device.entry for device in usable if device not in measured):
        warnings.append(
            f'NVML has no memory figures for GPU {unmeasured}, so gpus_per_trial="auto" stays at '
            "one trial there; give a fraction to share it"
        )
    groups = _shared_groups(usable, 1 / _MOST_PACKED, warnings)
    further = [group for group in groups[len(usable) :] if group[0] in measured]
    return groups[: len(usable)] + further[: max(most - len(usable), 0)]
