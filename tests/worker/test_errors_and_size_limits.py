"""Awkward functions, exceptions, metrics and sizes."""

import functools
import math
import sys
import threading
from pathlib import Path

import pytest
from support import sweeps
from support.processes import run_script
from support.sweeps import records, statuses
from support.waiting import hang

import procpool_tune as pt
from procpool_tune import limits


def test_an_object_that_cannot_be_pickled_is_named(tmp_path):
    settings = {"big": bytes(10_000_000), "lock": threading.Lock()}
    with pytest.raises(TypeError, match=r"settings -> 'lock' \(a lock\)"):
        sweeps.run(lambda config: settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:warm_start fell back")
def test_a_function_that_cannot_be_loaded_stops_the_sweep_at_once(run, monkeypatch, tmp_path):
    Path("vanishing.py").write_text("def helper(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "vanishing", raising=False)
    from vanishing import helper

    Path("vanishing.py").unlink()
    big = bytes(10_000_000)
    with pytest.raises(pt.SweepError, match="No module named 'vanishing'"):
        run(lambda config: (helper(), len(big)), num_samples=100, path="out")
    assert sum(r["change"] == "starting" for r in records("out", "worker")) <= 2


def test_an_import_that_hangs_meets_startup_timeout(run):
    class Hangs:
        def __reduce__(self):
            return hang, ()

    with pytest.raises(pt.SweepError, match="startup_timeout=1 s"):
        run(print, {"x": Hangs()}, startup_timeout=1)


def test_any_exception_comes_back_as_text(run):
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(threading.Lock())

    class Mute(BaseException):
        def __str__(self):
            raise ValueError

    def train(config):
        raise [Awkward(1, 2), Mute(), ValueError("x" * 5_000_000), OSError("\udcff")][config["n"]]

    results = run(train, {"n": pt.grid_search(range(4))})
    for trial, name in zip(results, ["Awkward", "Mute", "ValueError", "OSError"], strict=True):
        assert trial.status == "failed" and name in trial.error and "raise [Awkward" in trial.error
        assert len(trial.error) < limits.ERROR_CHARACTERS + 100


def test_tensors_become_floats_and_a_vector_objective_is_refused():
    def train(config):
        import numpy
        import torch

        loss = torch.ones(config["size"], requires_grad=True) * 2
        pt.report(loss=loss, half=numpy.float16(0.5), curve=numpy.arange(2))

    scalar, vector = sweeps.run(
        train, {"size": pt.grid_search([1, 3])}, metric="loss", max_workers=1
    )
    assert repr(scalar.history) == repr(
        [{"loss": 2.0, "half": 0.5, "curve": [0, 1], "training_iteration": 1}]
    )
    assert vector.status == "failed" and "'loss' must be a single number" in vector.error


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("search", ["random", "tpe", "hyperopt"])
def test_values_that_are_not_finite_are_never_best(search, mode):
    def train(config):
        odd = [math.nan, math.inf, -math.inf, None, 10**400]
        number = pt.get_context().trial_id
        for _ in range(3):
            pt.report(loss=odd[number % 5] if number < 25 else config["x"])

    options = {"search": search, "scheduler": "asha", "metric": "loss", "mode": mode}
    results = sweeps.run(train, {"x": pt.uniform(0, 1)}, num_samples=35, **options)
    assert results.best.id >= 25 and results.best.status == "completed"


def test_a_misspelt_metric_is_reported_while_the_first_trial_runs():
    def train(config):
        pt.report(val_loss=1)
        pt.report(val_loss=1)

    with pytest.warns(pt.SweepWarning, match="'val_los' so far; the names seen are: 'val_loss'"):
        results = sweeps.run(train, metric="val_los")
    events = [record["event"] for record in records(results.path)]
    assert events.index("warning") < events.index("end")


def test_a_large_constant_is_not_stored_for_each_trial(run):
    import numpy as np

    results = run(lambda c: c["data"].sum(), {"data": np.ones(12_500_000)}, num_samples=10)
    assert {trial.metrics["value"] for trial in results} == {12_500_000}
    assert (results.path / "journal.jsonl").stat().st_size < 20_000


def test_errors_show_the_users_source_and_nested_classes_work(warm_start):
    done = run_script(f"""
        import collections, time
        import procpool_tune as pt

        def train(config):
            class Tally:
                counts = collections.Counter()
            if config["hang"]:
                time.sleep(len(Tally.counts) + 1000)
            raise KeyError("mine")

        for trial in pt.run(train, dict(hang=pt.grid_search([0, 1])), timeout=1, gpus_per_trial=0,
                            warm_start={warm_start}):
            print(trial.error)
    """)
    assert 'sweep.py", line 10, in train\n    raise KeyError("mine")' in done.stdout
    assert 'sweep.py", line 9 in train\n    time.sleep(len(' in done.stdout


@pytest.mark.parametrize(
    ("make", "refusal"),
    [
        (lambda: "x" * 9_000_000, "over the limit of 8,388,608"),
        (lambda: [0] * 200_000, "more than 100,000 values"),
        (lambda: eval("[" * 50 + "]" * 50), "more than 32 levels"),
    ],
)
def test_a_report_past_a_limit_fails_its_trial(make, refusal):
    (trial,) = sweeps.run(lambda config: pt.report(big=make()))
    assert trial.status == "failed" and refusal in trial.error


def test_endless_output_is_cut_with_a_mark():
    def train(config):
        print("first")
        for _ in range(30):
            print("x" * 1_000_000)
        print("last")

    log = sweeps.run(train)[0].log
    assert log.startswith("first") and log.endswith("last\n") and "bytes of output truncated" in log
    assert len(log) < limits.LOG_HEAD_BYTES + limits.LOG_TAIL_BYTES + 100


def test_a_flood_of_reports_costs_the_supervisor_no_memory():
    done = run_script("""
        import procpool_tune as pt

        def train(config):
            for n in range(100_000):
                pt.report({f"new name {n}": "x" * 2000})

        results = pt.run(train, {}, gpus_per_trial=0, progress=False)
        print(results[0].step)
        print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
    """)
    steps, kilobytes = map(int, done.stdout.split())
    assert steps == 100_000 and kilobytes < 100_000


def test_a_flood_does_not_save_another_trial_from_its_deadline(run):
    def train(config):
        while config["floods"]:
            pt.report(n=1)
        hang()

    results = run(train, {"floods": pt.grid_search([True, False])}, timeout=1)
    assert statuses(results) == ["timed_out"] * 2 and results[0].step > 100


def test_a_cached_helper_works(run):
    @functools.cache
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    assert run(lambda config: factorial(5)).best.metrics["value"] == 120
