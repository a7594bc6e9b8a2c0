"""`run` keeps to its limits and its seed, works from anywhere, and leaves its caller as it was."""

import ctypes
import math
import os
import pickle
import random
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.processes import python, run_script
from support.sweeps import run, statuses
from support.waiting import hang, wait_for_file, wait_until

import procpool_tune as pt

X = {"x": pt.grid_search([3, 1, 2])}


def test_time_budget_interrupts_the_running_trial_and_run_returns():
    def train(config):
        return 1.0 if pt.get_context().trial_id == 0 else hang()

    results = run(train, num_samples=None, time_budget=3, max_workers=1)
    assert statuses(results) == ["completed", "interrupted"]


def test_a_seed_fixes_the_configs_and_the_random_draws_of_each_trial():
    def train(config):
        import numpy

        return config["x"] + random.random() + numpy.random.rand()

    def values(**options):
        results = run(train, {"x": pt.uniform(0, 1)}, num_samples=4, **options)
        return [trial.metrics["value"] for trial in results], results.seed

    first, drawn_seed = values()
    assert len(set(first)) == 4
    assert values(seed=drawn_seed, max_workers=1)[0] == first != values()[0]


def count_processes(**options):
    results = run(lambda _: os.getpid(), num_samples=6, **options)
    return len({trial.metrics["value"] for trial in results})


def test_reused_workers_are_no_more_than_max_workers():
    assert count_processes(max_workers=2, max_trials_per_worker=math.inf) <= 2


def test_a_worker_is_replaced_after_max_trials_per_worker():
    assert count_processes(max_workers=1, max_trials_per_worker=2) == 3
    assert count_processes(max_trials_per_worker=1) == 6


def test_output_from_python_c_and_children_goes_to_its_own_trial(capfd):
    def train(config):
        print("python", config["x"])
        print("stderr", file=sys.stderr)
        ctypes.CDLL(None).puts(b"from C \xff")
        subprocess.run(["echo", "child"])

    for trial in run(train, X, max_workers=1):
        assert trial.log == f"python {trial.config['x']}\nstderr\nfrom C \ufffd\nchild\n"
    assert capfd.readouterr() == ("", "")


def test_the_calls_that_a_trial_makes_are_harmless_outside_a_sweep():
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


def test_results_can_be_pickled():
    results = pickle.loads(pickle.dumps(run(lambda config: pt.report(loss=1), X)))
    assert results.best.history == [{"loss": 1, "training_iteration": 1}]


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


def test_replay_runs_a_trial_in_this_process_with_its_config_and_seed():
    def train(config):
        return config["x"] + random.random() + pt.get_context().trial_id

    trial = pt.load(run(train, {"x": pt.uniform(0, 1)}, num_samples=2).path)[1]
    assert pt.replay(train, trial) == trial.metrics["value"]


def test_replay_lets_an_exception_reach_its_caller():
    (trial,) = run(lambda config: 1.0)
    with pytest.raises(ZeroDivisionError):
        pt.replay(lambda config: 1 / 0, trial)
