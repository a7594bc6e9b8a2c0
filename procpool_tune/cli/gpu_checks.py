"""`procpool-tune doctor --deep`: proves on this machine's GPUs what a sweep relies on.

Each free GPU gets one small, ordinary sweep. Its trials use the GPU through torch, and some of them
go wrong on purpose. A check passes if its trial ends as it should and the next one runs well.
"""

import os
import signal
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

from ..api import run
from ..gpus import leases
from ..gpus.devices import Device, Inventory
from ..model.checks import format_size
from ..model.errors import SweepError, SweepWarning
from ..model.status import Status
from ..model.trial import Trial
from ..space.distributions import grid_search
from ..system.cuda import gpu_driver_started
from ..worker.trial_api import report

_ACTIONS = [*["use"] * 4, "fill, be killed", "fill", "assert", "use", "overflow", "use"]
_MOST_IN_USE = 0.2
"""The share of a GPU's memory, such as a desktop's, at which it still counts as free."""
_SHARE_TO_FILL = 0.6
"""More than half, so that it can be done again only if the memory has come back."""
_SECONDS_FOR_A_TRIAL = 60
_IMPORTED_BY = os.getpid()


class Check(NamedTuple):
    """The outcome of one check on one GPU."""

    name: str
    passed: bool | None
    """None if it cannot be tried on this GPU."""
    details: str


def why_not_free(inventory: Inventory, device: Device) -> str | None:
    if leases.is_taken(inventory.identity(device)):
        return "a sweep holds it"
    gpu = device.gpu
    if gpu and gpu.memory and (gpu.used or 0) > _MOST_IN_USE * gpu.memory:
        return f"other programs hold {format_size(gpu.used or 0)} of it"
    return None


def check_all(devices: Sequence[Device]) -> list[list[Check]]:
    """Check the GPUs at the same time, as a sweep would use them."""
    with (
        warnings.catch_warnings(action="ignore", category=SweepWarning),
        ThreadPoolExecutor(len(devices)) as threads,
    ):
        return list(threads.map(_check, devices))


def _check(device: Device) -> list[Check]:
    # Where NVML has no figures, the GPU's memory may be the host's, and filling it can freeze that.
    can_fill = bool(device.gpu and device.gpu.memory)
    actions = [a for a in _ACTIONS if can_fill or not a.startswith(("fill", "overflow"))]
    with tempfile.TemporaryDirectory(prefix="procpool_tune-doctor-") as folder:
        try:
            results = run(
                _trial,
                {"action": grid_search(actions)},
                metric="began",
                gpus=[device.entry],
                max_workers=1,
                max_trials_per_worker=1,
                timeout=_SECONDS_FOR_A_TRIAL,
                path=folder,
                progress=False,
            )
        except SweepError as error:
            return [Check("a sweep", False, str(error))]
        return list(_judge(device, list(results)))


def _trial(config: dict[str, str]) -> None:
    import torch

    report(
        began=time.time(),
        # In a fork, this is the id of the template.
        imported_by=_IMPORTED_BY,
        driver_was_started=gpu_driver_started(),
    )
    copied = torch.tensor([7]).cuda().cpu().item()
    properties = torch.cuda.get_device_properties(0)
    uuid = f"GPU-{getattr(properties, 'uuid', '')}"
    report(count=torch.cuda.device_count(), uuid=uuid, copied=copied, ready=time.time())
    action, held = config["action"], []
    if action.startswith("fill"):
        size = int(_SHARE_TO_FILL * properties.total_memory)
        held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        report(filled=size, filled_at=time.time())
    if action.endswith("be killed"):
        os.kill(os.getpid(), signal.SIGKILL)
    elif action == "assert":
        torch.tensor([1.0]).cuda()[torch.tensor([99]).cuda()].cpu()
    elif action == "overflow":
        torch.empty(2 * properties.total_memory, dtype=torch.uint8, device="cuda")


def _judge(device: Device, trials: list[Trial]) -> Iterator[Check]:
    first = trials[0]
    if first.status != Status.COMPLETED or _facts(first)["copied"] != 7:
        yield Check("using the GPU", False, _outcome(first))
        return
    yield _pinning(device, _facts(first))
    yield _warm_fork(trials[:4])
    pairs = {trial.config["action"]: (trial, after) for trial, after in pairwise(trials)}
    judges: dict[str, tuple[str, Callable[[Trial, Trial], tuple[bool, str]]]] = {
        "fill, be killed": ("memory after a kill", _memory_came_back),
        "assert": ("a device-side assert", _assert_was_named),
        "overflow": ("running out of memory", _overflow_was_named),
    }
    for action, (name, judge) in judges.items():
        if action not in pairs:
            yield Check(name, None, "NVML gives no memory figures for this GPU")
        elif (after := pairs[action][1]).status != Status.COMPLETED:
            yield Check(name, False, f"the next trial did not run well: {_outcome(after)}")
        else:
            yield Check(name, *judge(*pairs[action]))


def _facts(trial: Trial) -> dict[str, Any]:
    """Return everything that the trial reported, over all its steps."""
    return {name: value for step in trial.history for name, value in step.items()}


def _pinning(device: Device, seen: dict[str, Any]) -> Check:
    expected = device.gpu.uuid if device.gpu and seen["uuid"] != "GPU-" else None
    details = f"a trial sees {seen['count']} GPU(s), and cuda:0 is {seen['uuid']}"
    if expected is None:
        return Check("pinning", seen["count"] == 1, f"{details}, which NVML cannot confirm")
    is_right = seen["count"] == 1 and seen["uuid"] == expected
    return Check("pinning", is_right, details if is_right else f"{details}, and not {expected}")


def _warm_fork(trials: list[Trial]) -> Check:
    name, seen = "a warm fork", [_facts(trial) for trial in trials]
    if failed := [trial for trial in trials if trial.status != Status.COMPLETED]:
        return Check(name, False, _outcome(failed[0]))
    whole = statistics.median(b["ready"] - a["ready"] for a, b in pairwise(seen))
    context = statistics.median(one["ready"] - one["began"] for one in seen[1:])
    cost = f"a new process costs {whole:.2f} s, of which starting CUDA takes {context:.2f} s"
    if len({one["imported_by"] for one in seen}) > 1:
        return Check(name, False, f"importing torch makes a fork unsafe here, so {cost}")
    if any(one["driver_was_started"] for one in seen):
        return Check(name, False, "a worker was forked after the driver had started")
    return Check(name, True, cost)


def _memory_came_back(killed: Trial, after: Trial) -> tuple[bool, str]:
    if "filled" not in _facts(killed):
        return False, _outcome(killed)
    seconds = _facts(after)["began"] - _facts(killed)["filled_at"]
    return True, f"{format_size(_facts(killed)['filled'])} was free again within {seconds:.2f} s"


def _assert_was_named(trial: Trial, after: Trial) -> tuple[bool, str]:
    return trial.status == Status.FAILED and "assert" in _outcome(trial), _outcome(trial)


def _overflow_was_named(trial: Trial, after: Trial) -> tuple[bool, str]:
    return trial.status == Status.OUT_OF_MEMORY, _outcome(trial)


def _outcome(trial: Trial) -> str:
    headline = (trial.error or "it raised no error").partition("\n")[0]
    return f"the trial's status was {trial.status} ({headline[:120]})"
