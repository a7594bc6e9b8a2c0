"""Real processes on simulated GPUs."""

import errno
import gc
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support import sweeps
from support.processes import run_script
from support.simulated_nvml import GB, KINDS, SimulatedNvml, allocate
from support.sweeps import meet, records, statuses
from support.sweeps import run_on_gpus as run
from support.waiting import hang, is_alive, wait_until

import procpool_tune as pt
from procpool_tune.worker.failures import classify

CUDA = "CUDA_VISIBLE_DEVICES"


@pytest.mark.parametrize("mask", ["4,5", "GPU-44aa-bbbb,GPU-55aa-bbbb"])
def test_a_worker_sees_only_its_own_device_from_its_first_import(monkeypatch, mask, warm_start):
    SimulatedNvml(monkeypatch, count=6)
    monkeypatch.setenv(CUDA, mask)
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.syspath_prepend(Path.cwd())
    Path("reads_mask.py").write_text(f"import os; SEEN = os.environ['{CUDA}']")

    def train(config):
        import reads_mask

        meet(2)
        return {"seen": reads_mask.SEEN, "slurm": os.environ.get("SLURM_NTASKS")}

    results = run(train, num_samples=2, warm_start=warm_start)
    assert sorted(t.metrics["seen"] for t in results) == mask.split(",")
    assert all([t.metrics["seen"]] == t.gpus and not t.metrics["slurm"] for t in results)


def test_shared_gpus_are_filled_evenly(monkeypatch):
    SimulatedNvml(monkeypatch, count=2)
    results = run(lambda config: meet(4), num_samples=4, gpus_per_trial=0.25)
    assert sorted(trial.gpus[0] for trial in results) == ["0", "0", "1", "1"]


@pytest.mark.parametrize("kind", [*KINDS, "nothing supported"])
def test_a_killed_trial_s_gpu_is_handed_over(monkeypatch, kind):
    machine = SimulatedNvml(monkeypatch, count=1)
    if kind == "nothing supported":
        for fact in ("UUID", "Name", "ComputeMode", "MemoryInfo", "ComputeRunningProcesses"):
            machine.refuse(f"nvmlDeviceGet{fact}", "FunctionNotFound")
    else:
        getattr(machine, kind)()

    def train(config):
        allocate()
        return pt.get_context().trial_id or hang()

    results = run(train, num_samples=2, timeout=2)
    assert statuses(results) == ["timed_out", "completed"]
    assert results[0].peak_gpu_memory == (2 * GB if kind == "bare" else None)


def test_the_next_trial_waits_until_the_memory_is_back(monkeypatch):
    (gpu,) = SimulatedNvml(monkeypatch, count=1).gpus
    gpu.keeps_dead_memory = True
    monkeypatch.setattr("procpool_tune.gpus.monitor._NOTICE_SECONDS", 1.5)

    def give_back():
        wait_until(lambda: records("out", "warning"))
        Path("back").touch()
        gpu.keeps_dead_memory = False

    def train(config):
        allocate()
        return int(os.path.exists("back")) if pt.get_context().trial_id else os.abort()

    (driver := threading.Thread(target=give_back)).start()
    with pytest.warns(pt.SweepWarning, match="waiting for GPU 0"):
        results = run(train, num_samples=2, path="out")
    driver.join()
    assert results[1].metrics["value"] == 1


def test_a_gpu_that_does_not_come_back_is_set_aside(monkeypatch):
    (gpu,) = SimulatedNvml(monkeypatch, count=1).gpus
    gpu.keeps_dead_memory = True
    monkeypatch.setattr("procpool_tune.core.pool.HANDOVER_SECONDS", 1)
    with (
        pytest.warns(pt.SweepWarning, match="GPU 0 was set aside"),
        pytest.raises(pt.SweepError, match="no worker slot is left.*memory had not come back"),
    ):
        run(lambda config: allocate() or os.abort(), num_samples=2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_display_that_grows_costs_no_gpu(monkeypatch, kind):
    getattr(SimulatedNvml(monkeypatch, count=1), kind)()
    monkeypatch.setattr("procpool_tune.core.pool.HANDOVER_SECONDS", 10)

    def train(config):
        allocate()
        Path("display-0").write_text(str(300 * 2**20 * (1 + pt.get_context().trial_id)))

    results = run(train, num_samples=3, max_trials_per_worker=1)
    assert statuses(results) == ["completed"] * 3 and not records(results.path, "warning")


def test_much_memory_that_may_be_anyone_s_is_waited_for_only_a_while(monkeypatch):
    SimulatedNvml(monkeypatch, count=1).like_a_container()
    monkeypatch.setattr("procpool_tune.gpus.monitor._GRACE_SECONDS_FOR_MUCH", 1.5)
    monkeypatch.setattr("procpool_tune.gpus.monitor._NOTICE_SECONDS", 1.1)
    with pytest.warns(pt.SweepWarning, match="waiting for GPU 0 to free its memory"):
        results = run(
            lambda config: Path("display-0").write_text(str(10 * GB)),
            num_samples=2,
            max_trials_per_worker=1,
        )
    assert statuses(results) == ["completed"] * 2


@pytest.mark.parametrize("kind", ["bare", "like_a_container"])
def test_auto_adds_trials_while_they_fit(monkeypatch, kind):
    getattr(SimulatedNvml(monkeypatch, count=1), kind)()

    def train(config):
        allocate(7 * GB)
        while max((record["trials"] for record in records("out", "packing")), default=1) < 3:
            time.sleep(0.05)
            pt.report(loss=1)
        meet(3)

    results = run(train, num_samples=6, gpus_per_trial="auto", max_workers=8, path="out")
    assert statuses(results) == ["completed"] * 6
    assert [record["trials"] for record in records("out", "packing")][:2] == [2, 3]


def test_auto_stays_at_one_with_no_memory_figures(monkeypatch):
    SimulatedNvml(monkeypatch, count=1).like_shared_memory()
    with pytest.warns(pt.SweepWarning, match="no memory figures for GPU 0.*stays at one"):
        results = run(lambda c: os.getppid(), num_samples=9, gpus_per_trial="auto", max_workers=4)
    assert len({trial.metrics["value"] for trial in results}) == 1


@pytest.mark.parametrize(("fits_alone", "status"), [(True, "completed"), (False, "out_of_memory")])
def test_out_of_memory_on_a_shared_gpu_is_rerun_alone_once(monkeypatch, fits_alone, status):
    SimulatedNvml(monkeypatch, count=1)

    def train(config):
        allocate()
        meet(2)
        holders = [path for path in Path().glob("gpu-0-*") if is_alive(path.name.split("-")[2])]
        if config["big"] and not (fits_alone and len(holders) == 1):
            raise RuntimeError("CUDA out of memory. Tried to allocate 20.00 GiB")

    results = run(train, {"big": pt.grid_search([True, False, False])}, gpus_per_trial=0.5)
    assert [(t.status, t.attempts) for t in results] == [(status, 2), *[("completed", 1)] * 2]


def test_each_library_s_out_of_memory_is_recognised():
    import torch

    errors = [
        torch.cuda.OutOfMemoryError("Tried to allocate"),
        type("XlaRuntimeError", (RuntimeError,), {})("RESOURCE_EXHAUSTED: Out of memory while"),
        type("ResourceExhaustedError", (Exception,), {})("failed to allocate memory"),
        RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("CUDA driver error: out of memory"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED"),
        RuntimeError(
            "NCCL error: unhandled cuda error\nLast error:\nCuda failure 2 'out of memory'"
        ),
        RuntimeError("Failed copying input tensor: Dst tensor is not initialized."),
        RuntimeError("HIP out of memory. Tried to allocate 2.00 GiB"),
    ]
    on_host = RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED")
    assert classify(on_host) == "host_memory"
    assert {classify(error) for error in errors} == {"gpu_memory"}
    assert classify(RuntimeError("RESOURCE_EXHAUSTED: quota for requests")) == "error"


def test_cached_memory_is_given_back_and_growth_costs_the_worker():
    def train(config):
        from types import SimpleNamespace

        held = vars(sys).setdefault("held", {"live": 0, "cache": 0})
        found = held["cache"]
        held.update(live=held["live"] + 100 * 2**20, cache=GB)
        sys.modules["torch.cuda"] = SimpleNamespace(
            is_initialized=lambda: True,
            device_count=lambda: 1,
            empty_cache=lambda: held.update(cache=0),
            reset_peak_memory_stats=lambda device: None,
            memory_allocated=lambda device: held["live"],
            max_memory_reserved=lambda device: held["cache"],
        )
        return found

    results = sweeps.run(train, num_samples=4, max_workers=1, **sweeps.REUSE)
    assert {(t.metrics["value"], t.peak_gpu_memory) for t in results} == {(0, GB)}
    assert sweeps.recycle_reasons(results) == ["it kept 315 MB of GPU memory"]


def test_a_launcher_that_reruns_the_script_starts_no_second_sweep():
    done = run_script("""
        import subprocess, sys
        import procpool_tune as pt

        results = pt.run(lambda c: subprocess.call([sys.executable, sys.argv[0]]), {},
                         gpus_per_trial=0)
        print(results[0].metrics["value"], results[0].log)
    """)
    assert done.stdout.startswith("1 ") and 'strategy="ddp_fork"' in done.stdout
    assert len(list(Path("sweeps").iterdir())) == 1


def test_a_launch_that_fails_raises_its_own_error_and_leaves_nothing_open(monkeypatch):
    SimulatedNvml(monkeypatch)
    launch, launched = subprocess.Popen, []

    def runs_out(*arguments, **options):
        if launched:
            raise OSError(errno.EAGAIN, "no more processes")
        launched.append(launch(*arguments, **options))
        return launched[0]

    monkeypatch.setattr(subprocess, "Popen", runs_out)
    before = len(os.listdir("/proc/self/fd"))
    with pytest.raises(pt.SweepError, match="cannot start a worker: .*no more processes"):
        run(repr, num_samples=4)
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) <= before
