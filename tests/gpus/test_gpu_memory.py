"""Trials share GPUs as far as memory allows, and each starts only when that memory is free.

The processes are real, and NVML is simulated.
"""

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
from support.simulated_nvml import GB, KINDS, SimulatedNvml, allocate
from support.sweeps import barrier, records, statuses
from support.sweeps import run_on_gpus as run
from support.waiting import hang, is_alive, wait_until

import procpool_tune as pt

CUDA = "CUDA_VISIBLE_DEVICES"


def test_shared_gpus_are_filled_evenly(monkeypatch):
    SimulatedNvml(monkeypatch, count=2)
    results = run(lambda config: barrier(4), num_samples=4, gpus_per_trial=0.25)
    assert sorted(trial.gpus[0] for trial in results) == ["0", "0", "1", "1"]


@pytest.mark.parametrize("kind", [*KINDS, "nothing supported"])
def test_the_gpu_of_a_killed_trial_goes_to_the_next_on_every_kind_of_machine(monkeypatch, kind):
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


def test_a_gpu_whose_memory_never_comes_back_is_set_aside(monkeypatch):
    (gpu,) = SimulatedNvml(monkeypatch, count=1).gpus
    gpu.keeps_dead_memory = True
    monkeypatch.setattr("procpool_tune.core.pool.HANDOVER_SECONDS", 1)
    with (
        pytest.warns(pt.SweepWarning, match="GPU 0 was set aside"),
        pytest.raises(pt.SweepError, match="no worker is left.*memory had not come back"),
    ):
        run(lambda config: allocate() or os.abort(), num_samples=2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_display_that_takes_more_memory_does_not_get_the_gpu_set_aside(monkeypatch, kind):
    getattr(SimulatedNvml(monkeypatch, count=1), kind)()
    monkeypatch.setattr("procpool_tune.core.pool.HANDOVER_SECONDS", 10)

    def train(config):
        allocate()
        Path("display-0").write_text(str(300 * 2**20 * (1 + pt.get_context().trial_id)))

    results = run(train, num_samples=3, max_trials_per_worker=1)
    assert statuses(results) == ["completed"] * 3 and not records(results.path, "warning")


def test_memory_whose_owner_is_unknown_is_waited_for_only_a_while(monkeypatch):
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
        barrier(3)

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
        barrier(2)
        holders = [path for path in Path().glob("gpu-0-*") if is_alive(path.name.split("-")[2])]
        # In the first attempt, the other trial's process may happen to have exited by now.
        is_alone = pt.get_context().attempt > 1 and len(holders) == 1
        if config["big"] and not (fits_alone and is_alone):
            raise RuntimeError("CUDA out of memory. Tried to allocate 20.00 GiB")

    results = run(train, {"big": pt.grid_search([True, False, False])}, gpus_per_trial=0.5)
    assert [(t.status, t.attempts) for t in results] == [(status, 2), *[("completed", 1)] * 2]


def test_a_reused_worker_empties_its_cuda_cache_and_is_replaced_if_live_memory_grows():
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


def test_a_worker_that_cannot_be_launched_stops_the_sweep_and_leaks_no_descriptor(monkeypatch):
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
