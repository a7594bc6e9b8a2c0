"""What a trial reports or returns becomes its metrics, and decides the objective and `stop`."""

import math
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.sweeps import records, run, save, saved, statuses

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
def test_a_single_metric_is_the_objective_however_it_is_reported(fn, name):
    assert run(fn, X).best.metrics[name] == 1
    assert run(fn, X, mode="max").best.id == 0


def test_a_returned_zero_counts_as_a_result():
    assert run(lambda config: config["x"] - 1.0, X).best.metrics["value"] == 0


def test_reports_are_numbered_and_the_returned_dict_joins_the_last_metrics():
    def train(config):
        for loss in (3, 1, 2):
            pt.report(loss=loss, note="é")
        return {"test": 0.5}

    (trial,) = run(train, metric="loss")
    assert [(r["training_iteration"], r["loss"]) for r in trial.history] == [(1, 3), (2, 1), (3, 2)]
    assert trial.metrics == {"loss": 2, "note": "é", "test": 0.5, "training_iteration": 3}
    assert trial.best_metrics["loss"] == 1


def test_best_names_the_metrics_if_none_is_the_objective():
    with pytest.raises(pt.SweepError, match="no single objective.*'a', 'b'"):
        _ = run(lambda _: {"a": 1, "b": 2}).best


def test_best_names_the_failure_if_no_trial_completed():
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


def test_an_object_returned_after_a_report_is_ignored():
    results = run(lambda config: pt.report(loss=1) or object(), X)
    assert results.best.history == [{"loss": 1, "training_iteration": 1}]


def test_an_object_returned_with_no_report_fails_the_trial():
    assert "must return or yield" in run(lambda config: object())[0].error


def test_report_works_from_threads_and_forks():
    def train(config):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: pt.report(n=n), range(50)))
        child = multiprocessing.get_context("fork").Process(target=lambda: pt.report(n=50))
        child.start()
        child.join()

    (trial,) = run(train)
    assert sorted(report["n"] for report in trial.history) == list(range(51))


def test_report_raises_in_a_program_that_a_trial_starts():
    def train(config):
        subprocess.run([sys.executable, "-c", "import procpool_tune; procpool_tune.report(n=0)"])

    (trial,) = run(train)
    assert "RuntimeError: report() was called in a new program" in trial.log
    assert trial.history == []


def test_the_history_that_stop_and_schedulers_see_ends_with_the_current_report():
    """The first attempt fails, and its reports are not part of the second attempt's history."""
    seen = []

    def train(config):
        is_first = pt.get_context().attempt == 1
        for loss in (100, 101, 102) if is_first else (1, 2):
            pt.report(loss=loss)
        assert not is_first

    def stop(trial, metrics):
        seen.append([report["loss"] for report in trial.history])

    class Replayed(pt.Scheduler):
        def on_report(self, trial, loss):
            stop(trial, None)
            return pt.Decision.CONTINUE

    run(train, stop=stop, max_retries=1, path="out")
    run(train, scheduler=Replayed(), path="out", resume=True)
    assert seen == [[100], [100, 101], [100, 101, 102], [1], [1, 2]] * 2


@pytest.mark.parametrize(
    ("reports", "stop", "step"),
    [
        (lambda n: [{"epoch": n}, {"loss": 1 / n}], {"epoch": 5}, 9),
        (lambda n: [{"accuracy": n / 10}, {"loss": 1 / n}], {"accuracy": 0.5}, 9),
        (lambda n: [{"epoch": n}], {"epoch": 4.5}, 5),
        (lambda n: [{"loss": 1 / n}], {"loss": 0.25}, 4),
        (lambda n: [{"errors": 10 - n}], {"errors": 6.5}, 4),
        (lambda n: [{"epoch": n - 1}], pt.Target(0.1), 9),
    ],
)
def test_without_metric_stop_does_not_take_the_first_reported_name_for_the_objective(
    reports, stop, step
):
    def train(config):
        for epoch in range(1, 10):
            for metrics in reports(epoch):
                pt.report(metrics)

    assert run(train, stop=stop)[0].step == step


@pytest.mark.needs_extras
@pytest.mark.filterwarnings("error::procpool_tune.SweepWarning")
@pytest.mark.parametrize("name", ["eval.top.1", "eval/top/1"])
def test_the_objective_may_be_a_path_into_a_nested_report(name):
    def train(config):
        for step in range(1, 9):
            save(step, eval={"top": {1: config["x"] * step, 5: 0}})
            pt.report(train={"loss": 1})

    options = {"metric": name, "mode": "max", "stop": {name: 15}, "search": "tpe"}
    results = run(train, {"x": pt.grid_search([1, 4, 3, 1.5])}, **options)
    best = results.best
    assert (best.config["x"], best.metrics[name], saved(checkpoint=best.best_checkpoint)) == (
        4,
        16,
        4,
    )
    assert results[0].metrics[name] == 8 and "eval.top.1" in results.to_dataframe()
    assert results.importances(name) and f"{name}=16" in repr(results)


def test_a_returned_dict_is_read_as_hyperopt_reads_it():
    """A `status` of "fail" is a failure, and `loss` is the objective."""

    def objective(config):
        return {"loss": config["x"], "status": "ok" if config["x"] else "fail"}

    results = run(objective, {"x": pt.grid_search([0, 2, 1])})
    assert statuses(results) == ["failed", "completed", "completed"] and results.best.id == 2


@pytest.mark.needs_extras
def test_a_tensor_becomes_a_float_unless_it_is_a_vector_given_as_the_objective():
    def train(config):
        import numpy
        import torch

        loss = torch.ones(config["size"], requires_grad=True) * 2
        pt.report(loss=loss, half=numpy.float16(0.5), curve=numpy.arange(2))

    scalar, vector = run(train, {"size": pt.grid_search([1, 3])}, metric="loss", max_workers=1)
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
    results = run(train, {"x": pt.uniform(0, 1)}, num_samples=35, **options)
    assert results.best.id >= 25 and results.best.status == "completed"


def test_a_misspelt_metric_is_reported_while_the_first_trial_runs():
    def train(config):
        pt.report(val_loss=1)
        pt.report(val_loss=1)

    with pytest.warns(pt.SweepWarning, match="'val_los' so far; the names seen are: 'val_loss'"):
        results = run(train, metric="val_los")
    events = [record["event"] for record in records(results.path)]
    assert events.index("warning") < events.index("end")
