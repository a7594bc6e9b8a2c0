"""Errors and memory on a GPU are put down to their real cause. NVML is simulated here."""

import os
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest
from support import sweeps
from support.simulated_nvml import GB, SimulatedNvml
from support.sweeps import meet, run_on_gpus, statuses
from support.waiting import wait_until

import procpool_tune as pt
from procpool_tune.core.outcomes import blames_device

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
def test_torch_s_advice_on_assertions_does_not_decide_who_is_blamed(error, is_the_gpu_suspected):
    assert blames_device(f"RuntimeError: CUDA error: {error}{ADVICE}") is is_the_gpu_suspected


def test_reporting_a_failure_imports_nothing(monkeypatch):
    SimulatedNvml(monkeypatch, count=1)

    def train(config):
        sys.addaudithook(lambda event, facts: event == "import" and print("imported", facts[0]))
        return {"é": [1]}["é"][0] + config.no_such_attribute

    (trial,) = run_on_gpus(train)
    assert trial.error.startswith("AttributeError") and trial.log == ""


def test_a_gpu_that_the_trial_does_not_have_is_explained_and_blames_no_card(monkeypatch):
    SimulatedNvml(monkeypatch, count=2)
    (trial,) = run_on_gpus(lambda config: fail("CUDA error: invalid device ordinal"))
    assert "GPUs count from 0" in trial.error and trial.attempts == 1
    (trial,) = sweeps.run(lambda config: fail("No CUDA GPUs are available"))
    assert "gpus_per_trial=0" in trial.error


def test_memory_that_the_caller_holds_is_named_as_the_script_s(monkeypatch):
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
    results = run_on_gpus(lambda config: meet(2), num_samples=2, gpus_per_trial=0.5, timeout=30)
    assert statuses(results) == ["completed"] * 2


def test_memory_of_a_child_in_its_own_session_is_the_trial_s(monkeypatch):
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
