"""`procpool-tune doctor`, which shows what a sweep would find on this machine.

It plans a pool with the same code as `run`, so it cannot disagree with a real sweep. Without
`--deep`, it starts no worker and does not touch CUDA.
"""

import math
import os
import platform
import resource
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from importlib.util import find_spec

import click
import psutil

from .. import __version__
from ..gpus import devices, leases
from ..gpus.nvml import Gpu
from ..gpus.planning import PoolPlan, plan_pool
from ..model import options
from ..model.checks import format_size
from ..model.errors import ResourceError
from ..system import resources
from ..views.text import escape_controls

SHARED_MEMORY = "/dev/shm"
_LITTLE_SHARED_MEMORY = 512 * 2**20
_LITTLE_DISK = 2**30
_DESCRIPTORS_FOR_A_WORKER = 5
_MOST_SLOTS_LISTED = 16


@click.command()
@click.option(
    "--gpus-per-trial",
    metavar="NUMBER|auto",
    help="How many GPUs each trial gets. 0.5 puts two trials on each GPU, auto shares a GPU while "
    "that is faster, and 0 uses none. Default: 1 if there is a GPU.",
)
@click.option("--gpus", help="Which GPUs to use, such as 0,2. Default: all that are visible.")
@click.option(
    "--max-workers",
    type=int,
    help="How many trials to run at once. Default: as many as the GPUs hold, or the CPUs if no "
    "GPU is used.",
)
@click.option(
    "--cpus-per-trial",
    type=float,
    help="How many CPU threads each trial may use. Default: OMP_NUM_THREADS if it is set, or else "
    "an even share of the CPUs.",
)
@click.option(
    "--deep",
    is_flag=True,
    help="Also run test trials on each free GPU. It needs torch, and takes about a minute.",
)
def doctor(
    gpus_per_trial: str | None,
    gpus: str | None,
    max_workers: int | None,
    cpus_per_trial: float | None,
    deep: bool,
) -> None:
    """Check this machine's GPUs, CPUs, memory and disk.

    It shows how many trials a sweep would run at once, and on which GPUs. Give it the options that
    you would give the sweep. Each problem that it finds comes with a fix.

    The exit code is 1 if a sweep would refuse to start. With --deep, it is also 1 if a test fails
    or no GPU could be tested.

    \b
    Examples:
      procpool-tune doctor
      procpool-tune doctor --gpus-per-trial 0.5
    """
    try:
        share = gpus_per_trial if gpus_per_trial in (None, "auto") else float(gpus_per_trial or "")
        asked = options.resources(max_workers, share, gpus, cpus_per_trial)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    inventory = devices.take_inventory(os.environ)
    _section(
        f"procpool_tune {__version__}",
        [f"Python {platform.python_version()}, {platform.platform()}"],
    )
    _section("GPUs", list(_gpu_facts(inventory)))
    if sweeps := list(_sweeps(inventory)):
        _section("Sweeps that use GPUs", sweeps)
    _section("Machine", list(_machine_facts()))
    try:
        pool = plan_pool(asked._replace(take_turns=True), math.inf, os.environ)
    except ResourceError as error:
        _section("Problems", [f"run() would raise ResourceError: {error}"])
        sys.exit(1)
    _section(f"Pool: {len(pool.slots)} worker(s)", list(_slots(pool)))
    _section("Problems", [*pool.warnings, *_problems(inventory, pool)] or ["none"])
    if deep and not _check_deeply(inventory, asked):
        sys.exit(1)


def _check_deeply(inventory: devices.Inventory, asked: options.Resources) -> bool:
    """Run test trials on the free GPUs. Returns whether any GPU was checked and none failed."""
    from . import gpu_checks

    chosen = devices.choose(inventory, asked.gpus) if asked.gpus else inventory.devices
    reasons = {device: gpu_checks.why_not_free(inventory, device) for device in chosen}
    free = [device for device, reason in reasons.items() if reason is None]
    lines = [f"GPU {d.entry} is left out: {reason}" for d, reason in reasons.items() if reason]
    if not free:
        lines.append("No GPU is free, so nothing was tried.")
    elif find_spec("torch") is None:
        lines, free = ["The trials use torch, which is missing. Run: pip install torch"], []
    else:
        entries = ", ".join(device.entry for device in free)
        lines.append(f"Running test trials on GPU {entries}, with torch {version('torch')}")
    _section("Deep checks", lines)
    results = gpu_checks.check_all(free) if free else []
    labels = {True: "passed", False: "FAILED", None: "not tried"}
    for device, checks in zip(free, results, strict=True):
        _section(
            f"GPU {device.entry}", [f"{labels[c.passed]}: {c.name}: {c.details}" for c in checks]
        )
    return bool(free) and all(check.passed is not False for checks in results for check in checks)


def _section(title: str, entries: list[str]) -> None:
    lines = [f"  {escape_controls(line)}" for entry in entries for line in entry.split("\n")]
    click.echo("\n".join([click.style(title, bold=True), *lines]))


def _gpu_facts(inventory: devices.Inventory) -> Iterator[str]:
    yield inventory.describe()
    yield from map(_gpu_line, inventory.listing.gpus)
    for name in (devices.ORDER, devices.HIP, devices.ROCR, "SLURM_JOB_ID"):
        if name in os.environ and name != inventory.variable:
            yield f"{name} is {os.environ[name]!r}."


def _gpu_line(gpu: Gpu) -> str:
    facts = [gpu.name, gpu.uuid, gpu.problem, "exclusive mode" if gpu.exclusive else None]
    if gpu.memory and gpu.used is not None:
        facts.append(f"{format_size(gpu.used)} of {format_size(gpu.memory)} in use")
    return f"GPU {gpu.position}: " + ", ".join(filter(None, [*facts, *gpu.mig]))


def _sweeps(inventory: devices.Inventory) -> Iterator[str]:
    entries = {inventory.identity(device): device.entry for device in inventory.devices}

    def listed(groups: Iterable[tuple[str, ...]]) -> str:
        return ", ".join(entries.get(gpu, gpu) for group in groups for gpu in group)

    for claim in filter(None, leases.read_claims().values()):
        facts = [f"holds GPU {listed(claim.held)}"] if claim.held else []
        wanted = [group for group in claim.usable if group not in claim.held]
        if wanted and len(claim.held) < claim.wants:
            facts.append(f"is waiting for GPU {listed(wanted)}")
        yield f"{claim.describe(time.time())}: {' and '.join(facts) or 'needs none now'}"


def _machine_facts() -> Iterator[str]:
    count, why = resources.allowance()
    memory = psutil.virtual_memory()
    yield f"CPUs: {count}, set by {why}"
    yield f"Memory: {format_size(memory.available)} free of {format_size(memory.total)}"
    if os.path.isdir(SHARED_MEMORY):
        free = format_size(shutil.disk_usage(SHARED_MEMORY).free)
        yield f"Shared memory: {free} free in {SHARED_MEMORY}"
    yield f"Disk: {format_size(shutil.disk_usage('.').free)} free in this folder"


def _slots(pool: PoolPlan) -> Iterator[str]:
    for number, slot in enumerate(pool.slots[:_MOST_SLOTS_LISTED]):
        sharing = " (shared, if that helps)" if slot.packed else " (shared)" * slot.shared
        where = f"GPU {','.join(slot.gpus)}{sharing}" if slot.gpus else "no GPU"
        threads = {**os.environ, **slot.env}["OMP_NUM_THREADS"]
        yield f"worker {number}: {where}, {threads} thread(s)"
    if len(pool.slots) > _MOST_SLOTS_LISTED:
        yield f"and {len(pool.slots) - _MOST_SLOTS_LISTED} more"


def _problems(inventory: devices.Inventory, pool: PoolPlan) -> Iterator[str]:
    try:
        for gpu in {gpu for slot in (*pool.slots, *pool.extra_slots) for gpu in slot.leases}:
            leases.Lease(gpu).close()
    except OSError as error:
        yield leases.why_not(error)
    if not inventory.listing.has_driver and not any(slot.gpus for slot in pool.slots):
        yield (
            "No NVIDIA driver was found, so trials run on CPUs. If there is a GPU: install the "
            "driver (for WSL2, on Windows); start Docker with --gpus all; for ROCm, pass gpus=[0]."
        )
    if (
        os.path.isdir(SHARED_MEMORY)
        and shutil.disk_usage(SHARED_MEMORY).free < _LITTLE_SHARED_MEMORY
    ):
        yield (
            "Shared memory is small, so DataLoader workers may die of a bus error. Start Docker "
            "with --shm-size=8g, or use num_workers=0."
        )
    if shutil.disk_usage(".").free < _LITTLE_DISK:
        yield "This disk is nearly full. Free some of it, or give run() a path on another."
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if 0 <= files < (needed := 64 + _DESCRIPTORS_FOR_A_WORKER * len(pool.slots)):
        yield f"Only {files} files may be open, too few for this pool. Run: ulimit -n {2 * needed}"
