import ctypes
import math
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.processes import python, run_script
from support.sweeps import run, statuses
from support.waiting import hang, wait_for_file, wait_until

import procpool_tune as pt

X = {"x": pt.grid_search([3, 1, 2])}


def yielding(config):
    yield 9
    yield config["x"]


@pytest.mark.parametrize(
    ("fn", "name"),
    [
        (lambda config: config["x"], "value"),
        (lambda config: {"loss": config["x"]}, "loss"),
        (lambda config: pt.report(loss=config["x"]), "loss"),
        (lambda config: pt.report({"val/loss": config["x"]}), "val/loss"),
        (yielding, "value"),
    ],
)
def test_the_objective_is_inferred(fn, name):
    assert run(fn, X).best.metrics[name] == 1
    assert run(fn, X, mode="max").best.id == 0


def test_zero_is_a_result():
    assert run(lambda config: config["x"] - 1.0, X).best.metrics["value"] == 0


def test_reports_are_numbered_and_the_return_is_merged():
    def train(config):
        for loss in (3, 1, 2):
            pt.report(loss=loss, note="é")
        return {"test": 0.5}

    (trial,) = run(train, metric="loss")
    assert [(r["training_iteration"], r["loss"]) for r in trial.history] == [(1, 3), (2, 1), (3, 2)]
    assert trial.metrics == {"loss": 2, "note": "é", "test": 0.5, "training_iteration": 3}
    assert trial.best_metrics["loss"] == 1


def test_best_says_why_there_is_none():
    with pytest.raises(pt.SweepError, match="no single objective.*'a', 'b'"):
        _ = run(lambda _: {"a": 1, "b": 2}).best
    with pytest.raises(pt.SweepError, match="1 failed.*ZeroDivisionError"):
        _ = run(lambda _: 1 / 0).best


@pytest.mark.parametrize(
    ("stop", "steps"),
    [
        ({"training_iteration": 4}, 4),
        ({"loss": 7}, 3),
        ({"accuracy": 5}, 5),
        (lambda trial, metrics: metrics["accuracy"] == 2, 2),
    ],
)
def test_stop_ends_a_trial_at_the_right_step(stop, steps):
    def train(config):
        for step in range(1, 10):
            pt.report(loss=10 - step, accuracy=step)

    results = run(train, metric="loss", stop=stop)
    assert (results.best.status, len(results.best.history)) == ("stopped", steps)


def test_time_budget_interrupts_and_returns():
    def train(config):
        return 1.0 if pt.get_context().trial_id == 0 else hang()

    results = run(train, num_samples=None, time_budget=3, max_workers=1)
    assert statuses(results) == ["completed", "interrupted"]


def test_a_seed_fixes_the_configs_and_each_trials_generators():
    def train(config):
        import numpy

        return config["x"] + random.random() + numpy.random.rand()

    def values(**options):
        results = run(train, {"x": pt.uniform(0, 1)}, num_samples=4, **options)
        return [trial.metrics["value"] for trial in results], results.seed

    first, drawn_seed = values()
    assert len(set(first)) == 4
    assert values(seed=drawn_seed, max_workers=1)[0] == first != values()[0]


def test_the_pool_is_bounded_reused_and_recycled():
    def pids(**options):
        return {t.metrics["value"] for t in run(lambda _: os.getpid(), num_samples=6, **options)}

    assert len(pids(max_trials_per_worker=float("inf"))) <= 2
    assert len(pids(max_workers=1, max_trials_per_worker=2)) == 3
    assert len(pids(max_trials_per_worker=1)) == 6


def test_output_from_python_c_and_children_goes_to_its_own_trial(capfd):
    def train(config):
        print("python", config["x"])
        print("stderr", file=sys.stderr)
        ctypes.CDLL(None).puts(b"from C \xff")
        subprocess.run(["echo", "child"])

    for trial in run(train, X, max_workers=1):
        assert trial.log == f"python {trial.config['x']}\nstderr\nfrom C \ufffd\nchild\n"
    assert capfd.readouterr() == ("", "")


def test_report_works_from_threads_and_forks_and_raises_in_other_programs():
    def train(config):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: pt.report(n=n), range(50)))
        child = multiprocessing.get_context("fork").Process(target=lambda: pt.report(n=50))
        child.start()
        child.join()
        subprocess.run([sys.executable, "-c", "import procpool_tune; procpool_tune.report(n=0)"])

    (trial,) = run(train)
    assert sorted(report["n"] for report in trial.history) == list(range(51))
    assert "RuntimeError: report() was called in a new program" in trial.log


def test_outside_a_sweep_a_function_can_be_called_by_hand():
    assert (pt.report(loss=1), pt.get_checkpoint(), pt.get_context().trial_id) == (None, None, 0)


def test_load_works_during_and_after_a_sweep_that_runs_on_a_side_thread(tmp_path):
    def train(config):
        pt.report(loss=math.nan, shape=(1, 2))
        wait_for_file("go")

    def first_report():
        return os.path.exists("out/trials") and (trials := pt.load("out")) and trials[0].history

    thread = threading.Thread(
        target=run, args=[lambda c: print() or train(c)], kwargs={"path": "out"}
    )
    thread.start()
    (report,) = wait_until(first_report)
    assert math.isnan(report["loss"]) and report["shape"] == (1, 2)
    assert statuses(pt.load("out")) == ["running"]
    (tmp_path / "go").touch()
    thread.join()
    assert statuses(pt.load("out")) == ["completed"]


def test_a_function_from_the_command_line_or_standard_input_runs():
    source = (
        "import procpool_tune as pt\nclass Model:\n  size = 7\n"
        "print(pt.run(lambda c: Model.size, {}, gpus_per_trial=0).best.metrics['value'])"
    )
    assert python("-c", source).stdout == python("-", input=source).stdout == "7\n"


def test_run_leaves_its_caller_as_it_found_it():
    run_script("""
        import logging, multiprocessing, os, random, signal, sys, threading, warnings
        import psutil
        import procpool_tune as pt

        def state():
            me = psutil.Process()
            return (dict(os.environ), [signal.getsignal(n) for n in (1, 2, 15, 17)],
                    multiprocessing.get_start_method(allow_none=True), random.getstate(),
                    list(logging.root.handlers), logging.root.level, me.num_fds(), me.children(),
                    threading.enumerate(), sys.stderr, os.getcwd())

        def no_ports(trial, metrics):
            assert not psutil.Process().net_connections("inet")

        before = state()
        space = {"x": pt.uniform(0, 1), "y": pt.sample_from(random.random)}
        pt.run(lambda c: pt.report(loss=c["x"]), space, num_samples=5, search="tpe",
               tensorboard=True, stop=no_ports, gpus_per_trial=0)
        assert state() == before
        assert not {"torch", "ray", "tensorboardX"} & set(sys.modules)
    """)


def test_a_model_returned_after_reporting_is_ignored_and_results_can_be_pickled():
    results = pickle.loads(pickle.dumps(run(lambda config: pt.report(loss=1) or object(), X)))
    assert results.best.history == [{"loss": 1, "training_iteration": 1}]
    assert "must return or yield" in run(lambda config: object())[0].error
