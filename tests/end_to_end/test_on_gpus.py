"""Sweeps whose trials use CUDA through torch.

`make test` runs them on simulated GPUs, but for those that need a kernel's result. `make test-gpu`
runs all of them on hardware, and needs an NVIDIA GPU with nothing else on it.
"""

import os
import time
from pathlib import Path

import pytest
from support import simulated_cuda
from support.sweeps import records, statuses
from support.waiting import hang, wait_until

import procpool_tune as pt
from procpool_tune.gpus import devices

DEVICES = [device for device in devices.take_inventory(os.environ).devices if device.gpu]
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not DEVICES, reason="no GPU: run these under support.simulated_cuda"),
]
# Where NVML has no figures, the GPU's memory is the host's, and filling it can freeze the machine.
has_own_memory = pytest.mark.skipif(
    not (DEVICES and DEVICES[0].gpu.memory), reason="the GPU has no memory of its own"
)
FIRST_IS_BAD = {"bad": pt.grid_search([True, False])}


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """On simulated GPUs, each test has a machine and logs of its own. On hardware, this is None."""
    if not simulated_cuda.is_active():
        return None
    machine = simulated_cuda.Machine(f"{tmp_path}-gpus")
    monkeypatch.setenv(simulated_cuda.FOLDER, str(machine.folder))
    return machine


@pytest.fixture
def run(warm_start):
    def run(fn, space, **options):
        options = {"gpus": [DEVICES[0].entry], **options}
        results = pt.run(fn, space, progress=False, warm_start=warm_start, **options)
        assert not any("fell back" in record["text"] for record in records(results.path, "warning"))
        return results

    return run


def fill(share):
    import torch

    size = int(torch.cuda.get_device_properties(0).total_memory * share)
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def test_torch_sees_exactly_the_pinned_gpu(run, machine):
    def train(config):
        import torch

        torch.ones(2**20, device="cuda")
        uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
        return {"count": torch.cuda.device_count(), "uuid": uuid}

    uuids = {device.entry: device.gpu.uuid for device in DEVICES}
    for trial in run(train, {}, num_samples=2 * len(DEVICES), gpus=list(uuids)):
        assert (trial.metrics["count"], trial.metrics["uuid"]) == (1, uuids[trial.gpus[0]])
        assert trial.peak_gpu_memory > 0
    if machine:
        assert os.getpid() not in {start.pid for start in machine.driver_starts()}
        assert not machine.forks_after_start()


@has_own_memory
def test_memory_is_free_again_after_sigkill(run):
    def train(config):
        held = fill(0.7)
        pt.report(bytes=len(held))
        if config["bad"]:
            hang()

    results = run(train, FIRST_IS_BAD, stall_timeout=30)
    assert statuses(results) == ["timed_out", "completed"] and results[0].step == 1


def test_a_device_side_assert_costs_one_trial(run):
    def train(config):
        import torch

        index = torch.tensor([99 if config["bad"] else 0], device="cuda")
        values = torch.ones(3, device="cuda")
        if config["bad"]:
            # A simulated kernel does not read the index, so it has to be told to fail.
            simulated_cuda.fail_next_kernel(simulated_cuda.DEVICE_SIDE_ASSERT)
        return values[index].item()

    assert statuses(run(train, FIRST_IS_BAD)) == ["failed", "completed"]


@has_own_memory
def test_out_of_memory_while_sharing_is_rerun_alone(run):
    def train(config):
        try:
            held = fill(0.6)
        finally:
            Path(f"tried-{pt.get_context().trial_id}").touch()
        wait_until(lambda: len(list(Path().glob("tried-*"))) == 2, seconds=120)
        return len(held)

    results = run(train, {}, num_samples=2, gpus_per_trial=0.5)
    assert statuses(results) == ["completed"] * 2 and max(t.attempts for t in results) == 2


def test_a_data_loader_feeds_cuda(run):
    def train(config):
        import torch

        loader = torch.utils.data.DataLoader(range(100), 10, num_workers=2, pin_memory=True)
        return sum(batch.cuda().cpu().sum() for batch in loader)

    assert [trial.metrics["value"] for trial in run(train, {}, num_samples=2)] == [4_950] * 2


@pytest.mark.needs_kernels
@pytest.mark.skipif(simulated_cuda.is_active(), reason="simulated kernels compute nothing")
def test_a_tensor_that_the_gpu_computed_can_be_the_result(run):
    def train(config):
        import torch

        return torch.arange(100, device="cuda").sum()

    assert [trial.metrics["value"] for trial in run(train, {}, num_samples=2)] == [4_950] * 2


@has_own_memory
def test_a_data_set_that_per_worker_keeps_on_the_gpu_is_no_leak(run):
    data = pt.per_worker(lambda: fill(0.1))
    results = run(
        lambda config: len(data()) and os.getpid(), {}, num_samples=3, max_trials_per_worker=100
    )
    assert len({trial.metrics["value"] for trial in results}) == 1


def test_torch_compile_costs_no_worker(run):
    def train(config):
        import torch

        torch.compile(lambda x: x.sin() + 1)(torch.ones(9, device="cuda"))
        return os.getpid()

    results = run(train, {}, num_samples=3, max_trials_per_worker=100)
    assert len({trial.metrics["value"] for trial in results}) == 1


@has_own_memory
def test_auto_shares_a_gpu_among_small_trials(run):
    def train(config):
        held = fill(0.02)
        for _ in range(100):
            time.sleep(0.05)
            pt.report(first=held[0].item())

    results = run(train, {}, num_samples=12, gpus_per_trial="auto", max_workers=4)
    assert statuses(results) == ["completed"] * 12
    assert max(record["trials"] for record in records(results.path, "packing")) == 4
