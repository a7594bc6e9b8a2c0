"""A GPU that fails, or that another program fills, costs no trial while another GPU works.

The processes are real, and NVML is simulated.
"""

import os
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.simulated_nvml import GB, SimulatedNvml
from support.sweeps import records, statuses
from support.sweeps import run_on_gpus as run
from support.waiting import hang, wait_for_file, wait_until

import procpool_tune as pt
from procpool_tune.gpus import monitor
from procpool_tune.model.events import SlotLost, SlotSpec

pytestmark = pytest.mark.long_simulation

CUDA = "CUDA_VISIBLE_DEVICES"


@pytest.mark.parametrize("error", ["GpuIsLost", "Unknown"])
def test_a_gpu_lost_mid_sweep_costs_no_trial(monkeypatch, error):
    SimulatedNvml(monkeypatch, count=2)

    def train(config):
        if os.environ[CUDA] == "1":
            Path("lose-gpu-1").write_text(error)
            hang()
        wait_for_file("lose-gpu-1")

    with pytest.warns(pt.SweepWarning, match="GPU 1 was set aside.*fallen off the bus"):
        results = run(train, num_samples=4)
    assert [(t.status, t.gpus) for t in results] == [("completed", ["0"])] * 4


@pytest.mark.parametrize("count", [1, 2])
def test_a_gpu_that_stops_answering_is_blamed_only_if_another_answers(monkeypatch, count):
    gpu = SimulatedNvml(monkeypatch, count).gpus[-1]
    monkeypatch.setattr("procpool_tune.gpus.monitor.SILENT_SECONDS", 2)

    class HangsTheDriver(pt.Callback):
        def on_trial_start(self, trial):
            gpu.answers.clear()
            Path("hung").touch()

    def train(config):
        wait_for_file("hung")
        if os.environ[CUDA] == "1":
            hang()

    with pytest.warns(pt.SweepWarning, match="set aside: NVML" if count > 1 else "unchecked"):
        results = run(train, num_samples=4, max_trials_per_worker=1, callbacks=[HangsTheDriver()])
    gpu.answers.set()
    assert [(t.status, t.gpus) for t in results] == [("completed", ["0"])] * 4


@pytest.mark.parametrize("options", [{}, {"gpus_per_trial": 0.5}, {"max_workers": 1}])
def test_a_gpu_on_which_trials_fail_at_once_costs_none_of_them(monkeypatch, options):
    SimulatedNvml(monkeypatch, count=3)

    def train(config):
        if os.environ[CUDA] == "0":
            raise RuntimeError("CUDA error: unspecified launch failure")
        if "max_workers" not in options:
            wait_until(lambda: records("out", "warning"))

    with warnings.catch_warnings(action="ignore", category=pt.SweepWarning):
        results = run(train, num_samples=30, path="out", **options)
    assert statuses(results) == ["completed"] * 30
    assert 0 < sum(trial.attempts > 1 for trial in results) <= 6
    assert "max_workers" in options or "GPU 0 was set aside" in records("out", "warning")[1]["text"]


def test_a_gpu_on_which_the_imports_fail_does_not_end_the_sweep(monkeypatch):
    SimulatedNvml(monkeypatch, count=2)
    monkeypatch.syspath_prepend(Path.cwd())
    Path("touches_cuda.py").write_text(
        f"import os\nif os.environ.get('{CUDA}') == '0':\n"
        "    raise RuntimeError('CUDA driver initialization failed')\n"
        "from support import sweeps, waiting\n"
        "def train(config): waiting.wait_until(lambda: sweeps.records('out', 'warning'))"
    )
    import touches_cuda

    with pytest.warns(pt.SweepWarning, match="CUDA driver initialization failed"):
        results = run(touches_cuda.train, num_samples=4, path="out")
    del sys.modules["touches_cuda"]
    assert [(t.status, t.gpus) for t in results] == [("completed", ["1"])] * 4


def test_after_the_whole_driver_stalls_a_gpu_that_answers_later_is_not_set_aside(monkeypatch):
    gpus, events, now = SimulatedNvml(monkeypatch, count=2).gpus, [], [time.monotonic()]
    monkeypatch.setattr(monitor, "time", SimpleNamespace(monotonic=lambda: now[0]))
    (watcher := monitor.GpuMonitor(events.append)).add(
        {n: SlotSpec({}, (str(n),), watched=(n,)) for n in (0, 1)}
    )

    def lost_after(seconds):
        for _ in range(seconds):
            now[0] += 1
            watcher.check_for_silence()
        return [event.slot for event in events if isinstance(event, SlotLost)]

    for gpu in gpus:
        gpu.answers.clear()
    wait_until(lambda: all(gpu.is_asked for gpu in gpus))
    assert lost_after(100) == []
    gpus[0].used_by_others = 12 * GB
    gpus[0].answers.set()
    wait_until(lambda: watcher.fullness(SlotSpec({}, watched=(0,)), time.monotonic() - 0.1))
    assert lost_after(5) == []
    gpus[1].answers.set()
    watcher.close()


def test_an_only_gpu_that_keeps_failing_gets_a_warning(monkeypatch):
    SimulatedNvml(monkeypatch, count=1)

    def train(config):
        raise RuntimeError("CUDA error: unspecified launch failure")

    with pytest.warns(pt.SweepWarning, match="3 trials in a row .* GPU 0.*may be failing"):
        assert statuses(run(train, num_samples=3)) == ["failed"] * 3


@pytest.mark.parametrize(("count", "status"), [(1, "out_of_memory"), (2, "completed")])
def test_a_trial_that_runs_out_of_memory_beside_another_program_moves_to_a_free_gpu(
    monkeypatch, count, status
):
    SimulatedNvml(monkeypatch, count).gpus[0].used_by_others = 16 * GB

    def train(config):
        if os.environ[CUDA] == "0":
            raise RuntimeError("CUDA out of memory. Tried to allocate 12.00 GiB")
        wait_until(lambda: records("out", "warning"))

    with pytest.warns(pt.SweepWarning, match="on GPU 0, where other programs hold 17.2 GB"):
        assert statuses(run(train, num_samples=4, path="out")) == [status] * 4
