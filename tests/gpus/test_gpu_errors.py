"""Errors and memory on a GPU are attributed to their real cause. NVML is simulated here."""

import os
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest
from support import sweeps
from support.simulated_nvml import GB, SimulatedNvml
from support.sweeps import barrier, run_on_gpus, statuses
from support.waiting import wait_until

import procpool_tune as pt
from procpool_tune.core.outcomes import blames_device
from procpool_tune.worker.failures import classify

ADVICE = "\nCompile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."


def fail(text):
    raise RuntimeError(text)


@pytest.mark.parametrize(
    ("error", "is_the_gpu_suspected"),
    [
        ("unspecified launch failure", True),
        ("device-side assert triggered", False),
        ("invalid device ordinal", False),
    ],
)
def test_the_advice_that_torch_appends_does_not_decide_whether_the_gpu_is_suspected(
    error, is_the_gpu_suspected
):
    assert blames_device(f"RuntimeError: CUDA error: {error}{ADVICE}") is is_the_gpu_suspected


def test_reporting_a_failure_imports_nothing(monkeypatch):
    SimulatedNvml(monkeypatch, count=1)

    def train(config):
        sys.addaudithook(lambda event, facts: event == "import" and print("imported", facts[0]))
        return {"é": [1]}["é"][0] + config.no_such_attribute

    (trial,) = run_on_gpus(train)
    assert trial.error.startswith("AttributeError") and trial.log == ""


def test_an_invalid_device_ordinal_is_explained_and_not_retried_on_another_gpu(monkeypatch):
    SimulatedNvml(monkeypatch, count=2)
    (trial,) = run_on_gpus(lambda config: fail("CUDA error: invalid device ordinal"))
    assert "GPUs count from 0" in trial.error and trial.attempts == 1


def test_a_trial_that_uses_cuda_without_a_gpu_is_told_of_gpus_per_trial(monkeypatch):
    SimulatedNvml(monkeypatch, count=2)
    (trial,) = sweeps.run(lambda config: fail("No CUDA GPUs are available"))
    assert "gpus_per_trial=0" in trial.error


def test_memory_that_the_calling_script_holds_gets_one_warning_that_says_so(monkeypatch):
    SimulatedNvml(monkeypatch, count=1)
    Path(f"gpu-0-{os.getpid()}").write_text(str(19 * GB))
    with pytest.warns(pt.SweepWarning, match="this script holds 20.4 GB") as caught:
        run_on_gpus(lambda config: 1)
    assert len(caught) == 1


def test_an_exclusive_gpu_that_the_caller_has_used_is_left_out(monkeypatch):
    SimulatedNvml(monkeypatch, count=2).gpus[0].mode = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    Path(f"gpu-0-{os.getpid()}").write_text("1000")
    with pytest.warns(pt.SweepWarning, match="exclusive compute mode and this script has used it"):
        results = run_on_gpus(lambda config: 1, num_samples=4)
    assert [trial.gpus for trial in results] == [["1"]] * 4


def test_under_mps_an_exclusive_gpu_is_shared(monkeypatch, tmp_path):
    SimulatedNvml(monkeypatch, count=1).gpus[0].mode = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    Path("control").touch()
    results = run_on_gpus(lambda config: barrier(2), num_samples=2, gpus_per_trial=0.5, timeout=30)
    assert statuses(results) == ["completed"] * 2


def test_memory_of_a_child_in_its_own_session_counts_for_the_trial(monkeypatch):
    from procpool_tune.gpus import monitor

    SimulatedNvml(monkeypatch, count=1)
    measure = monitor._measure

    def note_each_look(worker, position, reading):
        measure(worker, position, reading)
        if reading.processes:
            Path("measured").touch()

    def train(config):
        child = subprocess.Popen(["sleep", "100"], start_new_session=True)
        Path(f"gpu-0-{child.pid}").write_text(str(GB))
        wait_until(Path("measured").exists)

    monkeypatch.setattr(monitor, "_measure", note_each_look)
    assert run_on_gpus(train)[0].peak_gpu_memory == GB


@pytest.mark.needs_extras
def test_the_out_of_memory_error_of_each_library_is_recognised():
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
    assert {classify(error) for error in errors} == {"gpu_memory"}


def test_a_failed_allocation_on_the_host_is_not_taken_for_gpu_memory():
    on_host = RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED")
    assert classify(on_host) == "host_memory"


def test_an_exhausted_quota_is_not_taken_for_lack_of_memory():
    assert classify(RuntimeError("RESOURCE_EXHAUSTED: quota for requests")) == "error"
