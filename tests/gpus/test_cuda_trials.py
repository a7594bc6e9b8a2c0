"""Sweeps whose trials use CUDA through torch.

`make test` runs them on simulated GPUs, except for those that need a kernel's result. `make
test-gpu` runs all of them on hardware, and needs an NVIDIA GPU with nothing else on it.
"""

import json
import os
import time
from pathlib import Path

import pytest
from support import simulated_cuda
from support.processes import python, run_script, start_script, write_script
from support.sweeps import records, recycle_reasons, statuses
from support.waiting import hang, wait_for_file, wait_until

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
on_simulated_gpus = pytest.mark.skipif(
    not simulated_cuda.is_active(), reason="it reads the simulated driver's logs"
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
    """Runs a sweep on the first GPU, and fails if a warm start falls back to cold ones."""

    def run(fn, space, **options):
        options = {"gpus": [DEVICES[0].entry], **options}
        results = pt.run(fn, space, progress=False, warm_start=warm_start, **options)
        assert not any("fell back" in record["text"] for record in records(results.path, "warning"))
        return results

    return run


def fill(share):
    """Allocate that share of the GPU's memory."""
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

    results = run(train, FIRST_IS_BAD)
    assert statuses(results) == ["failed", "completed"]
    assert "assert" in results[0].error.partition("\n")[0] and "values[index]" in results[0].error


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


def test_a_data_loader_with_workers_and_pinned_memory_works(run):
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
def test_a_data_set_that_per_worker_keeps_on_the_gpu_is_not_taken_for_a_leak(run):
    data = pt.per_worker(lambda: fill(0.1))
    results = run(
        lambda config: len(data()) and os.getpid(), {}, num_samples=3, max_trials_per_worker=100
    )
    assert len({trial.metrics["value"] for trial in results}) == 1


def test_torch_compile_does_not_prevent_reuse(run):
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


def test_a_global_model_that_trials_move_to_the_gpu_is_not_taken_for_a_leak():
    source = """
        import os, torch, procpool_tune as pt

        model = torch.nn.Linear(8500, 8500)
        pt.run(lambda config: model.to("cuda") and 1, {}, num_samples=2, max_workers=1, path="out",
               max_trials_per_worker=9)
    """
    run_script(source)
    assert not recycle_reasons(pt.load("out"))


NETWORK = """
    import os, torch

    IMPORTED_BY, WIDTH = os.getpid(), 1
    DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    COUNT = torch.cuda.device_count()
"""
SWEEP_OF_NETWORK = """
    import json, os, network, procpool_tune as pt

    network.WIDTH = 64

    def train(config):
        network.torch.optim.Adam(network.torch.nn.Linear(2, 2).to(network.DEVICE).parameters())
        facts = [network.WIDTH, network.DEVICE, network.COUNT]
        return dict(facts=facts, importer=network.IMPORTED_BY, pid=os.getpid(), parent=os.getppid())

    results = pt.run(train, {}, num_samples=4, gpus=[1], progress=False)
    print(json.dumps([os.getpid(), [trial.metrics or trial.error for trial in results]]))
"""


@on_simulated_gpus
def test_a_module_that_asks_whether_cuda_is_available_stays_warm(machine):
    write_script(NETWORK, "network.py")
    _, seen = json.loads(run_script(SWEEP_OF_NETWORK).stdout)
    assert [trial["facts"] for trial in seen] == [[64, "cuda", 1]] * 4
    assert {trial["importer"] for trial in seen} == {trial["parent"] for trial in seen}
    assert [(c.gpu, c.pid) for c in machine.contexts()] == [(1, trial["pid"]) for trial in seen]


@on_simulated_gpus
def test_a_module_that_starts_cuda_is_never_forked_and_touches_no_other_gpu(machine):
    write_script(NETWORK + "    weights = torch.ones(3).to(DEVICE)", "network.py")
    caller, seen = json.loads(run_script(SWEEP_OF_NETWORK).stdout)
    assert [trial["facts"] for trial in seen] == [[64, "cuda", 1]] * 4
    assert all(trial["importer"] == trial["pid"] for trial in seen)
    assert [context.pid for context in machine.contexts() if context.gpu == 0] == [caller]
    assert not machine.forks_after_start()
    # The first worker was the template itself. The rest come from a template of the libraries.
    assert len({trial["parent"] for trial in seen[1:]} - {seen[0]["parent"]}) == 1


USES_GPU_AT_IMPORT = "from support.simulated_cuda import without_torch; without_torch.allocate(1)"


@on_simulated_gpus
def test_an_import_that_uses_a_gpu_waits_for_its_lease(machine):
    machine.set(gpus=1)
    write_script(USES_GPU_AT_IMPORT, "network.py")
    first = start_script("""
        import procpool_tune as pt
        from support.waiting import wait_for_file
        pt.run(lambda config: open("holding", "w").close() or wait_for_file("go"), {})
    """)
    wait_for_file("holding")
    second = start_script("import network, procpool_tune as pt; pt.run(lambda c: 1, {})")
    assert "waiting for GPU 0" in second.stderr.readline()
    assert [context.pid for context in machine.contexts()] == [second.pid]
    Path("go").touch()
    for script in (first, second):
        script.communicate()
    assert (first.returncode, second.returncode) == (0, 0)


@on_simulated_gpus
def test_a_needed_module_that_cannot_be_imported_again_stops_the_sweep(machine):
    write_script(USES_GPU_AT_IMPORT + "; WIDTH = 1", "network.py")
    source = (
        "import network, procpool_tune as pt; pt.run(lambda c: network.WIDTH, {}, gpus_per_trial=0)"
    )
    assert "cannot import network, which fn needs" in run_script(source, expect=1).stderr
    assert len(machine.contexts()) == 1


def test_doctor_checks_each_free_gpu(machine):
    if machine:
        # Only the check of an assert launches a kernel.
        machine.set(next_kernel_error=simulated_cuda.DEVICE_SIDE_ASSERT)
        (machine.folder / "display-1").write_text(str(10 * 2**30))
    output = python("-m", "procpool_tune", "doctor", "--deep").stdout
    assert "a new process costs" in output and "FAILED" not in output
    if machine:
        assert output.count("passed: ") == 5 and "GPU 1 is left out" in output


@on_simulated_gpus
def test_doctor_says_which_check_has_failed():
    output = python("-m", "procpool_tune", "doctor", "--deep", "--gpus", "1", expect=1).stdout
    assert "FAILED: a device-side assert" in output and output.count("passed: ") == 4
