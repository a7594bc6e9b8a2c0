"""A `@per_worker` function runs once in each worker, and is no part of any trial.

What it holds or changes stays for later trials, and neither its time nor its random draws count as
the trial's.
"""

import os
import random
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import sweeps
from support.processes import run_script, write_script
from support.sweeps import recycle_reasons, statuses
from support.waiting import hang

import procpool_tune as pt
from procpool_tune.model.events import NEW_PROCESS


def values(results):
    return [trial.metrics.get("value", trial.error) for trial in results]


def test_outside_a_sweep_results_are_cached_by_arguments_hashable_or_not():
    @pt.per_worker
    def load(*arguments, **keywords):
        return object()

    assert load({"a": [1]}, size=2) is load({"a": [1]}, size=2)
    assert len({load(1), load(1.0), load(True), load("1"), load([1]), load(size=1)}) == 6


def test_the_function_keeps_its_name_and_docstring():
    @pt.per_worker
    def load():
        """Loads."""

    assert (load.__name__, load.__doc__) == ("load", "Loads.")


def test_only_a_function_can_be_decorated():
    with pytest.raises(TypeError, match="decorates a function"):
        pt.per_worker(3)


def test_the_function_runs_once_in_each_worker_for_each_argument(warm_start):
    write_script(
        """
        import procpool_tune as pt

        @pt.per_worker
        def in_a_module():
            print("module")
        """,
        "loaders.py",
    )
    done = run_script(f"""
        import dataclasses
        import procpool_tune as pt
        from loaders import in_a_module

        @dataclasses.dataclass
        class Data:
            size: int

        @pt.per_worker
        def load(wanted):
            print("script", wanted.size)
            return Data(wanted.size)

        def train(config):
            in_a_module()
            assert load(Data(config["size"])) == Data(config["size"])

        load(Data(1))
        space = dict(size=pt.grid_search([1, 2, 1, 2]))
        results = pt.run(train, space, max_workers=1, max_trials_per_worker=3, gpus_per_trial=0,
                         warm_start={warm_start})
        print([trial.error or trial.log.split() for trial in results])
    """)
    first, second = ["module", "script", "1"], ["script", "2"]
    assert done.stdout.splitlines()[1] == str([first, second, [], ["module", *second]])


def test_its_memory_files_threads_and_variables_stay_and_are_not_taken_for_leaks(run):
    @pt.per_worker
    def set_up():
        os.environ["SET_ONCE"] = "1"
        threading.Thread(target=hang, daemon=True).start()
        files = [os.open(os.devnull, os.O_RDONLY) for _ in range(300)]
        return files, b"x" * 400_000_000

    def train(config):
        if pt.get_context().trial_id:
            set_up()
        return int(os.environ.get("SET_ONCE", 0))

    results = run(train, num_samples=4, max_workers=1)
    # The first trial never called it, so its worker ended in the usual way.
    assert values(results) == [0, 1, 1, 1] and set(recycle_reasons(results)) <= {NEW_PROCESS}


def test_its_gpu_memory_is_not_taken_for_a_leak():
    @pt.per_worker
    def on_the_gpu():
        sys.modules["torch.cuda"] = SimpleNamespace(
            is_initialized=lambda: True,
            device_count=lambda: 1,
            empty_cache=lambda: None,
            reset_peak_memory_stats=lambda device: None,
            memory_allocated=lambda device: 2**32,
            max_memory_reserved=lambda device: 2**32,
        )

    results = sweeps.run(lambda config: on_the_gpu(), num_samples=3, max_workers=1)
    assert (statuses(results), recycle_reasons(results)) == (["completed"] * 3, [])


def test_what_it_registers_outlives_the_trial():
    write_script("MODELS = {}", "registry.py")
    done = run_script("""
        import procpool_tune as pt
        from registry import MODELS

        TABLE = {}

        @pt.per_worker
        def register():
            MODELS["small"] = TABLE["small"] = 1

        def train(config):
            register()
            MODELS["small"] += 1
            return MODELS["small"] + TABLE["small"]

        results = pt.run(train, {}, num_samples=3, max_workers=1, gpus_per_trial=0)
        print([trial.metrics.get("value", trial.error) for trial in results])
    """)
    assert done.stdout == "[3, 3, 3]\n"


def test_its_random_draws_are_alike_in_every_worker_and_do_not_shift_those_of_the_trial():
    @pt.per_worker
    def split():
        return random.random()

    def train(config):
        return {"split": split() if config["loads"] else None, "draw": random.random()}

    def metrics(loads, **options):
        results = sweeps.run(train, {"loads": loads}, num_samples=3, seed=0, **options)
        return [[trial.metrics[name] for trial in results] for name in ("split", "draw")]

    splits, draws = metrics(True, max_trials_per_worker=1)
    assert len(set(splits)) == 1 and len(set(draws)) == 3
    assert draws == metrics(True, max_workers=1)[1] == metrics(False)[1]


def test_its_time_does_not_count_towards_the_timeouts_of_the_trial(run):
    @pt.per_worker
    def load():
        time.sleep(3)

    (trial,) = run(lambda config: load(), timeout=2, stall_timeout=2)
    assert trial.status == "completed" and trial.duration < 2


def test_a_function_that_hangs_is_killed_at_startup_timeout():
    @pt.per_worker
    def load():
        hang()

    space = {"loads": pt.grid_search([True, False])}
    results = sweeps.run(lambda config: config["loads"] and load(), space, startup_timeout=5)
    assert statuses(results) == ["timed_out", "completed"]
    assert "@per_worker function was still running after startup_timeout=5" in results[0].error


def test_a_function_that_raised_runs_again_at_the_next_call():
    @pt.per_worker
    def load():
        if not Path("tried").exists():
            Path("tried").touch()
            raise OSError("not yet")
        return 1

    def train(config):
        with pytest.raises(OSError):
            load()
        return load()

    assert values(sweeps.run(train)) == [1]
