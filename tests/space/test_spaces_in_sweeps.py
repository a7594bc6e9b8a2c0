"""Reports and spaces mean what their author would expect."""

import collections
import dataclasses
import functools
import json
import math
from pathlib import Path

import pytest
from support.sweeps import records, run, save, saved, statuses

import procpool_tune as pt


def test_history_in_stop_ends_with_the_current_report():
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
    ("reports", "held"),
    [
        ([(1, False), (2, True)], None),
        ([(2, True), (1, False), (None, True)], 3),
        ([(1, False), (1, True), (1, True)], 2),
    ],
)
def test_best_checkpoint_is_that_of_best_metrics_or_none(reports, held):
    def train(config):
        for step, (loss, is_saved) in enumerate(reports, 1):
            metrics = {} if loss is None else {"loss": loss}
            save(step, **metrics) if is_saved else pt.report(metrics)

    (trial,) = run(train)
    assert (trial.best_checkpoint and saved(checkpoint=trial.best_checkpoint)) == held
    assert trial.best_metrics["loss"] == 1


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
def test_with_no_metric_the_first_name_is_not_taken_for_the_objective(reports, stop, step):
    def train(config):
        for epoch in range(1, 10):
            for metrics in reports(epoch):
                pt.report(metrics)

    assert run(train, stop=stop)[0].step == step


@pytest.mark.filterwarnings("error::procpool_tune.SweepWarning")
@pytest.mark.parametrize("name", ["eval.top.1", "eval/top/1"])
def test_an_objective_inside_a_nested_report(name):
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


def test_hyperopt_s_status_fail_is_a_failure_and_its_loss_the_objective():
    def objective(config):
        return {"loss": config["x"], "status": "ok" if config["x"] else "fail"}

    results = run(objective, {"x": pt.grid_search([0, 2, 1])})
    assert statuses(results) == ["failed", "completed", "completed"] and results.best.id == 2


def test_hyperopt_s_draws_are_rounded_as_hyperopt_rounds_them():
    import numpy
    from hyperopt import hp, pyll

    space = {
        "a": hp.quniform("a", 1, 10, 4),
        "b": hp.qloguniform("b", 0, 3, 5),
        "c": hp.uniformint("c", 0, 3),
    }
    ours = [trial.config for trial in run(lambda config: 0.0, space, num_samples=2000, seed=0)]
    generator = numpy.random.default_rng(0)
    theirs = [pyll.stochastic.sample(space, generator) for _ in ours]
    for name in space:
        a, b = (collections.Counter(config[name] for config in side) for side in (ours, theirs))
        assert a.keys() == b.keys() and all(abs(a[value] - b[value]) < 100 for value in a)
    for search in ("tpe", "hyperopt", "cmaes"):
        best = run(lambda c: c["a"] + c["b"], space, num_samples=40, search=search, seed=0).best
        assert best.metrics["value"] <= 5


def test_a_sweep_stored_with_even_odds_for_a_rounded_draw_goes_on_with_them():
    from hyperopt import hp

    options = {"seed": 0, "resume": True, "max_workers": 1}
    whole = run(lambda c: 0.0, {"a": pt.quniform(1, 10, 4)}, num_samples=9, path="whole", **options)
    run(lambda config: 0.0, {"a": pt.quniform(1, 10, 4)}, path="out", **options)
    header, *rest = records("out")
    header["space"]["items"][0][1]["name"] = "a"
    Path("out/journal.jsonl").write_text("".join(json.dumps(r) + "\n" for r in [header, *rest]))
    space = {"a": hp.quniform("a", 1, 10, 4)}
    resumed = run(lambda config: 0.0, space, num_samples=9, path="out", **options)
    assert [t.config for t in resumed] == [t.config for t in whole] and pt.load("out", space)


@pytest.mark.filterwarnings("error::procpool_tune.SweepWarning")
def test_a_space_typed_in_another_order_resumes_with_the_same_trials():
    def space(order):
        inner = order([("f", pt.grid_search([min, max])), ("g", pt.grid_search([abs, round]))])
        entries = [("a", pt.grid_search([1, 2])), ("x", pt.uniform(0, 1)), ("y", pt.uniform(0, 1))]
        return dict(order([*entries, ("inner", pt.grid_search([dict(inner), None]))]))

    def train(config):
        return {"value": pt.get_context().trial_id, "got": repr(config)}

    options = {"metric": "value", "mode": "max", "seed": 0, "max_workers": 1, "resume": True}
    whole = run(train, space(list), path="whole", **options)
    assert len(run(train, space(list), stop=pt.Target(2), path="out", **options)) == 3
    resumed = run(train, space(reversed), path="out", **options)
    assert [(t.config, t.metrics) for t in resumed] == [(t.config, t.metrics) for t in whole]


@pytest.mark.parametrize("search", ["tpe", "hyperopt", "cmaes", "nsga2"])
def test_with_one_worker_a_resumed_searcher_suggests_what_it_would_have(search):
    space = {"x": pt.uniform(0, 1), "n": pt.randint(0, 9)}
    options = {"search": search, "seed": 0, "max_workers": 1, "resume": True}
    sweep = functools.partial(run, lambda c: math.sin(9 * c["x"]) + c["n"], space, **options)
    sweep(num_samples=26, path="out")
    resumed, whole = sweep(num_samples=40, path="out"), sweep(num_samples=40, path="whole")
    assert [t.config for t in resumed] == [t.config for t in whole]
    assert len({t.config["x"] for t in sweep(num_samples=45, path="out", search="tpe")}) == 45


def test_distributions_inside_what_sample_from_gives_are_drawn():
    from hyperopt import hp

    def layers(config):
        return [{"width": pt.choice([8, 16]), "p": hp.uniform("p", 2, 3)}] * config["n"]

    space = {"n": pt.randint(2, 4), "layers": pt.sample_from(layers)}
    for trial in run(lambda c: sum(x["width"] for x in c["layers"]), space, num_samples=3):
        assert trial.status == "completed" and len(trial.config["layers"]) == trial.config["n"]
        assert all(2 <= layer["p"] < 3 for layer in trial.config["layers"])


@dataclasses.dataclass(slots=True)
class Holder:
    held: object


RATE = pt.uniform(0, 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: run(repr, {"a": Holder(Holder([RATE]))}),
        lambda: run(repr, {"a": pt.choice([functools.partial(print, lr=RATE)])}),
        lambda: run(repr, {"a": collections.deque([RATE])}),
        lambda: run(repr, {"a": collections.ChainMap({"lr": RATE})}),
        lambda: run(repr, {"a": [{"grid_search": [1, 2]}]}),
        lambda: run(repr, {"a": pt.sample_from(lambda: Holder(RATE))}),
        lambda: run(repr, {"a": pt.sample_from(int)}, points_to_evaluate=[{"a": RATE}]),
        lambda: run(repr, {"a": RATE}, scheduler=pt.PBT(mutations={"a": [RATE]})),
        lambda: run(pt.with_parameters(lambda config, lr: lr, lr=RATE)),
    ],
)
def test_a_distribution_that_nothing_would_draw_is_refused(call):
    with pytest.raises((TypeError, ValueError, pt.SweepError), match="would not be drawn"):
        call()
    assert not any(records(folder, "start") for folder in Path().glob("sweeps/*"))


def test_a_distribution_that_may_be_meant_as_it_is_gets_a_warning():
    from scipy import stats

    fn = pt.with_parameters(lambda config, inner: config["noise"].mean(), inner={"x": RATE})
    with pytest.warns(pt.SweepWarning) as caught:
        assert run(fn, {"noise": stats.norm(3)}).best.metrics["value"] == 3
    assert ["SciPy" in str(w.message) for w in caught] == [True, False]
