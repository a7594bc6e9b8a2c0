"""A sweep draws from a space what its author meant, and refuses what it would never draw."""

import collections
import dataclasses
import functools
import json
from pathlib import Path

import pytest
from support.sweeps import records, run

import procpool_tune as pt


def rounded_hyperopt_space():
    from hyperopt import hp

    return {
        "a": hp.quniform("a", 1, 10, 4),
        "b": hp.qloguniform("b", 0, 3, 5),
        "c": hp.uniformint("c", 0, 3),
    }


def test_a_hyperopt_space_is_rounded_with_the_odds_that_hyperopt_gives():
    import numpy
    from hyperopt import pyll

    space = rounded_hyperopt_space()
    ours = [trial.config for trial in run(lambda config: 0.0, space, num_samples=2000, seed=0)]
    generator = numpy.random.default_rng(0)
    theirs = [pyll.stochastic.sample(space, generator) for _ in ours]
    for name in space:
        a, b = (collections.Counter(config[name] for config in side) for side in (ours, theirs))
        assert a.keys() == b.keys() and all(abs(a[value] - b[value]) < 100 for value in a)


@pytest.mark.parametrize("search", ["tpe", "hyperopt", "cmaes"])
def test_searchers_find_the_low_end_of_a_rounded_hyperopt_space(search):
    space = rounded_hyperopt_space()
    best = run(lambda c: c["a"] + c["b"], space, num_samples=40, search=search, seed=0).best
    assert best.metrics["value"] <= 5


def test_a_sweep_that_stored_hp_quniform_with_even_odds_resumes_with_even_odds():
    from hyperopt import hp

    options = {"seed": 0, "resume": True, "max_workers": 1}
    whole = run(lambda c: 0.0, {"a": pt.quniform(1, 10, 4)}, num_samples=9, path="whole", **options)
    run(lambda config: 0.0, {"a": pt.quniform(1, 10, 4)}, path="out", **options)
    # Make the journal describe `hp.quniform` as a labelled `pt.quniform`.
    header, *rest = records("out")
    header["space"]["items"][0][1]["name"] = "a"
    Path("out/journal.jsonl").write_text("".join(json.dumps(r) + "\n" for r in [header, *rest]))
    space = {"a": hp.quniform("a", 1, 10, 4)}
    resumed = run(lambda config: 0.0, space, num_samples=9, path="out", **options)
    assert [t.config for t in resumed] == [t.config for t in whole] and pt.load("out", space)


@pytest.mark.filterwarnings("error::procpool_tune.SweepWarning")
def test_a_space_written_in_another_order_resumes_with_the_same_trials():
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


def test_distributions_that_sample_from_returns_are_drawn():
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


def test_a_distribution_that_may_be_meant_as_a_value_gets_a_warning():
    from scipy import stats

    fn = pt.with_parameters(lambda config, inner: config["noise"].mean(), inner={"x": RATE})
    with pytest.warns(pt.SweepWarning) as caught:
        assert run(fn, {"noise": stats.norm(3)}).best.metrics["value"] == 3
    assert ["SciPy" in str(w.message) for w in caught] == [True, False]
