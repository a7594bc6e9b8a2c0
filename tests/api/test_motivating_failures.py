"""The failures of other tuning setups that this project exists to prevent.

They are Lightning off the main thread, noise and stray processes at exit, resources that grow
through a long sweep, a trial that cannot be killed, and a GPU that is not found.
"""

import os
import signal
import threading

import psutil
import pytest
from support.processes import run_script, started_here
from support.simulated_nvml import SimulatedNvml
from support.sweeps import records, run, statuses

import procpool_tune as pt


@pytest.mark.needs_extras
def test_lightning_trains_on_the_main_thread_and_installs_its_signal_handlers():
    def train(config):
        import lightning
        import torch

        class Line(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1, 1)

            def training_step(self, x):
                loss = (self.layer(x) - 2 * x).square().mean()
                handled = signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
                pt.report(loss=loss, lightning_installed_handlers=handled)
                return loss

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), config["lr"])

        trainer = lightning.Trainer(max_epochs=5, logger=False, enable_checkpointing=False)
        trainer.fit(Line(), torch.utils.data.DataLoader(torch.randn(32, 1), batch_size=8))
        return {"main": threading.current_thread() is threading.main_thread()}

    results = run(train, {"lr": pt.grid_search([1e-5, 0.1])}, metric="loss", max_workers=1)
    assert statuses(results) == ["completed"] * 2, results[0].error
    assert results.best.config == {"lr": 0.1}
    assert all(t.metrics["main"] and t.metrics["lightning_installed_handlers"] for t in results)


def test_a_script_with_tensorboard_and_no_main_guard_runs_once_and_exits_cleanly(tmp_path):
    done = run_script("""
        import procpool_tune as pt

        print("once")
        pt.run(lambda config: pt.report(score=config["x"]), {"x": pt.grid_search([1, 2])},
               tensorboard=True, progress=False, gpus_per_trial=0, path="out")
    """)
    assert (done.stdout, done.stderr, started_here()) == ("once\n", "", [])
    assert len(list(tmp_path.glob("out/tensorboard/*/events.out.tfevents.*"))) == 2


@pytest.mark.long_simulation
def test_a_long_sweep_leaks_no_processes_descriptors_or_threads():
    def train(config):
        for step in range(10):
            pt.report(loss=1 / (0.1 + config["width"] * step / 100) + config["height"] / 10)

    usage = {}

    def measure(trial, metrics):
        if trial.id % 100 == 50 and trial.id not in usage:
            family = [psutil.Process(), *started_here()]
            counts = [(1, p.num_fds(), p.num_threads()) for p in family]
            usage[trial.id] = [sum(column) for column in zip(*counts, strict=True)]

    space = {
        "width": pt.uniform(0, 20),
        "height": pt.uniform(-100, 100),
        "activation": pt.choice(["relu", "tanh"]),
    }
    results = run(
        train,
        space,
        num_samples=1_500,
        search="hyperopt",
        scheduler="asha",
        max_workers=4,
        stop=measure,
        seed=0,
    )
    assert len(results) == 1_500
    assert set(statuses(results)) == {"completed", "stopped"}
    assert results.best.config["height"] < -90
    # A worker that is reading /proc just then has one more descriptor.
    for early, late in zip(usage[250], usage[1_450], strict=True):
        assert late <= early + 4
    assert usage[1_450][0] == usage[250][0]


def test_a_loop_that_ignores_sigterm_is_killed_and_the_rest_finish():
    def train(config):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while config["x"] == 1:
            pass
        return os.getpid()

    results = run(train, {"x": pt.grid_search(range(4))}, timeout=1, max_workers=1)
    assert statuses(results) == ["completed", "timed_out", "completed", "completed"]
    assert "SIGKILL" in results[1].error
    assert results[0].metrics["value"] != results[2].metrics["value"]
    assert [r["reason"] for r in records(results.path, "worker") if "reason" in r] == ["timeout"]


def test_a_gpu_on_wsl2_is_found_without_proc(monkeypatch):
    SimulatedNvml(monkeypatch, count=1).like_wsl2()
    results = pt.run(lambda _: {"mask": os.environ["CUDA_VISIBLE_DEVICES"]}, {}, progress=False)
    assert results[0].metrics["mask"] == "0"


def test_a_request_for_gpus_that_cannot_be_met_says_what_was_found(monkeypatch, tmp_path):
    SimulatedNvml(monkeypatch, count=0).fail_to_start("LibraryNotFound")
    with pytest.raises(pt.ResourceError) as caught:
        run(print, gpus_per_trial=1)
    for part in ("Looked for GPUs through NVML", "Library Not Found", "gpus=[0]"):
        assert part in str(caught.value)
    assert not list(tmp_path.iterdir())
