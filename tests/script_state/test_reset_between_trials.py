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
from support.sweeps import recycle_reasons, statuses
from support.waiting import hang

import procpool_tune as pt
from procpool_tune.script_state.reset.leak_check import MEMORY_GROWTH

SEEN = []


@pytest.fixture
def run(run):
    """The usual `run` fixture, but with workers that are reused."""
    return functools.partial(run, **sweeps.REUSE)


@pytest.mark.cold_start
def test_process_state_that_a_trial_changes_is_reset_in_the_same_worker(run):
    """A cold worker has no template, so it must itself record the state to go back to."""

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


@pytest.mark.needs_extras
def test_the_settings_and_the_generator_of_torch_are_reset():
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


def test_a_worker_is_replaced_after_an_error_that_may_have_broken_it(run):
    def train(config):
        if hasattr(sys, "poison") or config["x"] == 0:
            sys.poison = True
            raise RuntimeError("CUDA error: device-side assert triggered")

    results = run(train, {"x": pt.grid_search(range(3))}, max_workers=1)
    assert statuses(results) == ["failed", "completed", "completed"]
    assert recycle_reasons(results) == ["a trial raised RuntimeError"]


@pytest.mark.parametrize(("leak", "reason"), [("memory", "memory grew"), ("files", "descriptors")])
def test_a_worker_that_leaks_is_replaced_before_the_leak_grows_large(run, leak, reason):
    def train(config):
        if leak == "memory":
            vars(sys).setdefault("leaked", []).append(b"x" * 5_000_000)
            return len(sys.leaked)
        return os.open(os.devnull, os.O_RDONLY)

    results = run(train, num_samples=2_000, mode="max")
    assert set(statuses(results)) == {"completed"}
    assert results.best.metrics["value"] < 150
    assert {reason in text for text in recycle_reasons(results)} == {True}


def test_a_leak_of_large_arguments_is_bounded_even_if_trials_are_very_short(run):
    def train(config, data):
        vars(sys).setdefault("kept", []).append(data)
        return len(sys.kept)

    results = run(pt.with_parameters(train, data=b"x" * 2**25), num_samples=30, mode="max")
    assert results.best.metrics["value"] <= 11
    assert "memory grew" in recycle_reasons(results)[0]


def test_stopped_trials_clean_up_and_free_their_memory_and_one_that_hangs_is_killed(
    run, monkeypatch
):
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


def test_changes_to_parameters_and_constants_do_not_reach_the_next_trial(run):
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
