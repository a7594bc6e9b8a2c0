"""What every backend promises. test_ray.py runs this file again, on real Ray."""

import contextlib
import ctypes
import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from support import sweeps
from support.sweeps import recycle_reasons, save, saved, statuses
from support.waiting import hang, is_alive

import procpool_tune as pt
from procpool_tune.system.tree import MARKER

BACKEND = os.environ.get("PROCPOOL_TUNE_TEST_BACKEND", "local")
FIRST_IS_BAD = {"bad": pt.grid_search([True, False])}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    if BACKEND == "ray":
        import ray

        assert os.environ["RAY_USAGE_STATS_REPORT_URL"] == "disabled"
        ray.init(address="local", include_dashboard=False, num_cpus=2, num_gpus=2)
    yield
    if BACKEND == "ray":
        assert ray.is_initialized()
        ray.shutdown()


def run(fn, space=None, **options):
    results = sweeps.run(fn, space, backend=BACKEND, **options)
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            assert MARKER not in process.environ() or not is_alive(process.pid)
    return results


def test_a_command_reports_continues_and_is_killed():
    source = """if True:
        import sys, time, procpool_tune as pt
        from support.sweeps import save, saved
        save(saved(0) + 1, loss=saved(0))
        time.sleep(999 * (sys.argv[1] == "True" and pt.get_context().attempt == 1))
    """
    fn = pt.command([sys.executable, "-c", source, "{bad}"])
    results = run(fn, FIRST_IS_BAD, timeout=4, max_retries=1)
    assert [[report["loss"] for report in trial.history] for trial in results] == [[0, 1], [0]]


@pytest.mark.parametrize(
    ("options", "processes"), [({"max_trials_per_worker": 1}, {30}), (sweeps.REUSE, {1, 2})]
)
def test_trials_run_on_the_main_thread_of_new_or_reused_workers(options, processes):
    def train(config, data):
        print("config", config["x"])
        pt.report(loss=config["x"] + data.sum() + config["thing"].real)
        data += 1
        main = threading.current_thread() is threading.main_thread()
        return {
            "pid": os.getpid(),
            "facts": [main, os.environ["CUDA_VISIBLE_DEVICES"], os.getcwd()],
        }

    import numpy

    space = {"x": pt.uniform(0, 1), "thing": pt.sample_from(lambda: 1j)}
    fn = pt.with_parameters(train, data=numpy.zeros(1_000_000))
    results = run(fn, space, num_samples=30, metric="loss", search="tpe", **options)
    assert len({trial.metrics["pid"] for trial in results}) in processes
    for trial in results:
        assert (
            trial.metrics["loss"] == trial.config["x"]
            and trial.log == f"config {trial.config['x']}\n"
        )
        assert trial.metrics["facts"] == [True, "", os.getcwd()]


def test_a_hung_tree_is_killed_and_its_stack_is_shown():
    def train(config):
        if config["bad"]:
            pt.report(child=subprocess.Popen(["sleep", "1000"], start_new_session=True).pid)
            ctypes.PyDLL(None).sleep(1_000)

    results = run(train, FIRST_IS_BAD, timeout=1, max_workers=1)
    assert statuses(results) == ["timed_out", "completed"] and "PyDLL" in results[0].error
    assert not is_alive(results[0].metrics["child"])


def test_crashes_and_exceptions_cost_one_trial_and_one_worker():
    space = {"act": pt.grid_search([os.abort, lambda: 1 / 0, int])}
    results = run(lambda config: config["act"](), space, max_workers=1, **sweeps.REUSE)
    assert statuses(results) == ["crashed", "failed", "completed"]
    assert recycle_reasons(results) == ["a trial raised ZeroDivisionError"]


def test_checkpoints_and_files_reach_the_sweep_and_a_retry():
    def train(config):
        context = pt.get_context()
        (context.directory / f"note-{context.attempt}").write_text("kept")
        if context.attempt == 1:
            Path("big/inner").mkdir(parents=True)
            Path("big/inner/weights").write_bytes(bytes(range(256)) * 160_000)
            pt.report(size=0, checkpoint="big")
            os.abort()
        weights = (pt.get_checkpoint() / "inner/weights").read_bytes()
        save("last", size=weights.count(bytes(range(256))))

    (trial,) = run(train, max_retries=1)
    assert [report["size"] for report in trial.history] == [0, 160_000]
    assert saved(checkpoint=trial.checkpoint) == "last"
    assert sorted(path.name for path in trial.directory.glob("note-*")) == ["note-1", "note-2"]


def test_a_scheduler_pauses_stops_and_continues_trials():
    def train(config):
        for epoch in range(saved(0) + 1, 10):
            save(epoch, loss=config["x"] / epoch)

    space = {"x": pt.grid_search([3, 1, 2])}
    results = run(train, space, scheduler=pt.HyperBand(max_t=3))
    assert [trial.step for trial in results] == [1, 3, 1] and results.best.metrics["loss"] == 1 / 3


def test_a_stopped_sweep_resumes():
    assert statuses(run(lambda c: Path("out/stop").touch() or hang(), path="out")) == [
        "interrupted"
    ]
    with pytest.warns(pt.SweepWarning, match="has changed"):
        assert run(lambda config: 1.0, path="out", resume=True).best.attempts == 2


def test_a_request_that_cannot_be_met_is_refused(tmp_path):
    with pytest.raises(pt.ResourceError, match="gpus_per_trial"):
        run(print, gpus_per_trial=64)
    assert not list(tmp_path.iterdir())
