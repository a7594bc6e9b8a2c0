"""Past 1,000 results both TPEs switch to a cheaper method, which must keep what they know."""

import random

import numpy as np
import pytest
from hyperopt import tpe
from support.searching import SQUARE, Search

import procpool_tune as pt
from procpool_tune.search.hyperopt import HyperoptSearcher
from procpool_tune.space.space import Space


@pytest.mark.parametrize(("objectives", "best"), [(1, 30), (2, 120)])
def test_tpe_keeps_its_best_results_past_a_thousand(objectives, best):
    # The first results are the best by far, and fill TPE's good set. The others lead towards 0.
    search, rng = Search("tpe", {"x": pt.uniform(0, 1)}, objectives), random.Random(0)
    for number in range(10_000):
        x = rng.uniform(0.89, 0.91) if number < best else rng.uniform(0, 1)
        loss = x - 10 * (number < best)
        search.proposer.tell(pt.Observation(number, {"x": x}, (loss,) * objectives))
    # Each suggestion fails, so that it teaches nothing about where the good results are.
    configs = search.run(lambda config: (None,), 100, first=10_000)
    assert sum(config["x"] > 0.8 for config in configs[-20:]) >= 18


def test_tpe_keeps_the_front_when_it_samples_its_history(monkeypatch):
    monkeypatch.setattr("procpool_tune.search.tpe._MOST_MODELLED", 60)
    monkeypatch.setattr("procpool_tune.search.tpe._BEST_KEPT", 30)
    search = Search("tpe", SQUARE, objectives=2)
    search.run(lambda c: ((round(c["x"], 1) + c["y"], 1 - round(c["x"], 1) + c["y"]),), 300)
    chosen = search.proposer.searcher._worth_modelling()
    lowest = min(search.told, key=lambda told: told.params["y"])
    assert len(chosen) <= 60 and lowest.trial_id in chosen


def test_hyperopt_on_arrays_suggests_what_hyperopt_does():
    searcher, space = HyperoptSearcher(), Space.of({"x": pt.uniform(0, 1)})
    searcher.setup(space, 1, 0)
    for trial_id in range(60):
        params = searcher.ask(trial_id, {})
        searcher._record(trial_id, params, abs(params["x"] - 0.3))
    (document,) = tpe.suggest([60], searcher._domain, searcher._history, 5, verbose=False)
    ours = searcher._columns.suggest("x", space.dimensions["x"], np.random.default_rng(5))
    assert [ours] == document["misc"]["vals"]["d0"]


def test_hyperopt_goes_on_learning_in_a_large_sweep():
    searcher = HyperoptSearcher()
    searcher.setup(Space.of({"x": pt.uniform(0, 1), "c": pt.choice("abc".partition("b"))}), 1, 0)
    for n in range(1_100):
        searcher._record(
            n, params := {"x": n * 0.618 % 1, "c": n % 3}, abs(params["x"] - 0.3) + n % 3
        )
    asked = [searcher.ask(n, {}) for n in range(1_100, 1_120)]
    assert sum(params["c"] == 0 and abs(params["x"] - 0.3) < 0.1 for params in asked) > 15
