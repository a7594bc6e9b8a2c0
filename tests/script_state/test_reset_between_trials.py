"""A trial in a reused worker behaves as it would in a new process."""

import functools
import logging
import os
import random
import signal
import sys
import warnings
from pathlib import Path

import pytest
from support import sweeps
from support.processes import run_script
from support.sweeps import recycle_reasons, statuses
from support.waiting import hang

import procpool_tune as pt
from procpool_tune.script_state.reset.leak_check import MEMORY_GROWTH

SEEN = []


@pytest.fixture
def run(run):
    return functools.partial(run, **sweeps.REUSE)


def test_what_a_trial_changes_is_put_back_in_the_same_worker(run):
    class Singleton:
        pass

    def observe():
        return repr(
            [
                os.environ.get("LEFT"),
                os.getcwd(),
                os.umask(0o022),
                signal.getsignal(signal.SIGALRM),
                signal.alarm(0),
                signal.getitimer(signal.ITIMER_PROF),
                hasattr(Singleton, "instance"),
                sys.path,
                sys.stdout is sys.__stdout__,
                sys.getrecursionlimit(),
                warnings.filters,
                logging.root.handlers,
                logging.root.level,
                SEEN,
            ]
        )

    def train(config):
        found = {"state": observe(), "pid": os.getpid(), "draw": random.random()}
        random.seed(0)
        os.environ["LEFT"] = "over"
        os.chdir(pt.get_context().directory)
        os.umask(0o777)
        signal.signal(signal.SIGALRM, print)
        signal.alarm(100)
        sys.path.append("elsewhere")
        sys.stdout = None
        sys.setrecursionlimit(200)
        warnings.simplefilter("error")
        logging.basicConfig(level=logging.DEBUG)
        SEEN.append(1)
        signal.setitimer(signal.ITIMER_PROF, 100)
        Singleton.instance = Singleton()
        return found

    found = [trial.metrics for trial in run(train, num_samples=3, max_workers=1)]
    assert [len({f[key] for f in found}) for key in ("state", "pid", "draw")] == [1, 1, 3]


def test_torchs_settings_and_generator_are_reset():
    def train(config):
        import torch

        state = [torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_num_threads()]
        pt.report(state=repr([*state, torch.backends.cudnn.benchmark]), pid=os.getpid())
        expected = torch.rand(1, generator=torch.Generator().manual_seed(pt.get_context().seed))
        seeded = torch.rand(1) == expected
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        torch.set_num_threads(5)
        torch.backends.cudnn.benchmark = True
        return {"seeded": seeded}

    first, second = sweeps.run(train, num_samples=2, max_workers=1, **sweeps.REUSE)
    assert first.metrics == second.metrics and first.metrics["seeded"]


def test_what_an_import_sets_outlives_the_trial_that_imported_it(run, monkeypatch, tmp_path):
    Path("sets_a_variable.py").write_text("import os; os.environ['FROM_IMPORT'] = '1'")
    monkeypatch.syspath_prepend(tmp_path)

    def train(config):
        __import__("sets_a_variable")
        return int(os.environ["FROM_IMPORT"])

    assert statuses(run(train, num_samples=2, max_workers=1)) == ["completed"] * 2


def test_a_poisoned_process_costs_one_trial(run):
    def train(config):
        if hasattr(sys, "poison") or config["x"] == 0:
            sys.poison = True
            raise RuntimeError("CUDA error: device-side assert triggered")

    results = run(train, {"x": pt.grid_search(range(3))}, max_workers=1)
    assert statuses(results) == ["failed", "completed", "completed"]
    assert recycle_reasons(results) == ["a trial raised RuntimeError"]


@pytest.mark.parametrize(("leak", "reason"), [("memory", "memory grew"), ("files", "descriptors")])
def test_a_leak_is_bounded_by_recycling(run, leak, reason):
    def train(config):
        if leak == "memory":
            vars(sys).setdefault("leaked", []).append(b"x" * 5_000_000)
            return len(sys.leaked)
        return os.open(os.devnull, os.O_RDONLY)

    results = run(train, num_samples=2_000, mode="max")
    assert set(statuses(results)) == {"completed"}
    assert results.best.metrics["value"] < 150
    assert {reason in text for text in recycle_reasons(results)} == {True}


def test_an_instant_trial_that_keeps_its_copy_of_an_argument_is_bounded_too(run):
    def train(config, data):
        vars(sys).setdefault("kept", []).append(data)
        return len(sys.kept)

    results = run(pt.with_parameters(train, data=b"x" * 2**25), num_samples=30, mode="max")
    assert results.best.metrics["value"] <= 11
    assert "memory grew" in recycle_reasons(results)[0]


def test_stopped_trials_run_finally_and_a_stubborn_one_is_killed(run, monkeypatch):
    monkeypatch.setattr("procpool_tune.core.attempts.STOP_GRACE_SECONDS", 2)

    def train(config):
        cycle = [b"x" * 100_000_000]
        cycle.append(cycle)
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
        try:
            pt.report(resident=resident)
        except BaseException:
            if config["x"] == 0:
                hang()
            raise
        finally:
            print("cleaned up")

    space = {"x": pt.grid_search(range(12))}
    results = run(train, space, stop={"training_iteration": 1}, max_workers=1, mode="max")
    assert set(statuses(results)) == {"stopped"}
    assert [trial.log for trial in results] == [""] + ["cleaned up\n"] * 11
    resident = [trial.metrics["resident"] for trial in results]
    assert max(resident) - min(resident) < MEMORY_GROWTH + 100_000_000


def test_no_trial_can_corrupt_anothers_parameters(run):
    import numpy as np

    def train(config, array, items):
        total = array.sum() + len(items) + len(config["constant"])
        array += 1
        items.append(1)
        config["constant"].append(1)
        return total

    fn = pt.with_parameters(train, array=np.zeros(1_000_000), items=[])
    results = run(fn, {"constant": []}, num_samples=3, max_workers=1)
    assert [trial.metrics["value"] for trial in results] == [0, 0, 0]


def test_a_data_loader_over_a_dataset_from_main_works(warm_start):
    done = run_script(f"""
        import multiprocessing, sys, threading, torch
        import procpool_tune as pt

        if sys.version_info >= (3, 14):
            # Its default, forkserver, cannot send this dataset in a direct call either.
            multiprocessing.set_start_method("fork")

        class Numbers(torch.utils.data.Dataset):
            def __init__(self):
                self.lock, self.double = threading.Lock(), lambda n: 2 * n
            def __len__(self):
                return 10
            def __getitem__(self, n):
                return self.double(n)

        def train(config):
            return sum(torch.utils.data.DataLoader(Numbers(), num_workers=2))

        results = pt.run(train, dict(), num_samples=2, max_workers=1, gpus_per_trial=0,
                         warm_start={warm_start})
        print([trial.metrics.get("value", trial.error) for trial in results])
    """)
    assert done.stdout == "[90, 90]\n"


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_children_that_are_not_forks_can_use_the_script_s_names(method, warm_start):
    done = run_script(f"""
        import dataclasses, multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        import procpool_tune as pt

        FACTOR = 3

        @dataclasses.dataclass
        class Answer:
            value: int

        def in_a_child(function, argument):
            with ProcessPoolExecutor(1, multiprocessing.get_context({method!r})) as pool:
                return pool.submit(function, argument).result()

        def scaled(n):
            return Answer(FACTOR * n)

        def by_a_grandchild(n):
            return in_a_child(scaled, n)

        def train(config):
            assert in_a_child(scaled, 1) == Answer(3)
            return in_a_child(by_a_grandchild, 2).value

        results = pt.run(train, dict(), num_samples=2, max_workers=1, gpus_per_trial=0,
                         warm_start={warm_start})
        print([trial.metrics.get("value", trial.error) for trial in results])
    """)
    assert done.stdout == "[6, 6]\n"


def test_a_class_with_a_cached_property_can_be_sent():
    class Data:
        @functools.cached_property
        def rows(self):
            return []

    def train(config):
        (data := Data()).rows.append(1)
        return len(data.rows)

    assert sweeps.run(train).best.metrics["value"] == 1


def test_a_module_edited_during_the_sweep_is_noticed(monkeypatch, tmp_path):
    Path("edited_model.py").write_text("SIZE = 1")
    monkeypatch.syspath_prepend(tmp_path)

    def train(config):
        import edited_model

        Path("edited_model.py").write_text("SIZE = 22")
        return edited_model.SIZE

    with pytest.warns(pt.SweepWarning, match="the module edited_model has changed"):
        sweeps.run(train, num_samples=2, max_workers=1, max_trials_per_worker=1)


def test_replay_reruns_a_trial_here_with_its_config_and_seed():
    def train(config):
        return config["x"] + random.random() + pt.get_context().trial_id

    trial = pt.load(sweeps.run(train, {"x": pt.uniform(0, 1)}, num_samples=2).path)[1]
    assert pt.replay(train, trial) == trial.metrics["value"]
    with pytest.raises(ZeroDivisionError):
        pt.replay(lambda config: 1 / 0, trial)
