"""The configs that each kind of entry in a space gives."""

import math
import random
import statistics
from collections import Counter

import numpy as np
import pytest
from support.sweeps import run

import procpool_tune as pt
from procpool_tune.search.plan import Plan
from procpool_tune.search.proposer import Proposer
from procpool_tune.space.space import Space


def configs(entries, num_samples, points=None, seed=0):
    space = Space.of(entries)
    plan = Plan(space, num_samples, points)
    proposer = Proposer(space, plan, None, seed)
    return [space.config(proposer.propose(index)) for index in range(plan.total)]


def draws(entry, count=3_000):
    return [config["x"] for config in configs({"x": entry}, count)]


@pytest.mark.parametrize(
    ("entry", "values"),
    [
        (pt.randint(-1, 3), [-1, 0, 1, 2]),
        (pt.qrandint(0, 10, 5), [0, 5, 10]),
        (pt.qrandint(0, 3, 1), [0, 1, 2]),
        (pt.lograndint(1, 5), [1, 2, 3, 4]),
        (pt.qlograndint(2, 8, 2), [2, 4, 6, 8]),
        (pt.quniform(0.1, 0.4, 0.1), [0.1, 0.2, 0.3, 0.4]),
        (pt.qloguniform(0.5, 2, 0.5), [0.5, 1.0, 1.5, 2.0]),
        (pt.choice(np.array([3, 4])), [3, 4]),
    ],
    ids=repr,
)
def test_a_discrete_distribution_gives_exactly_its_values(entry, values):
    assert list(map(repr, sorted(set(draws(entry))))) == list(map(repr, values))


def test_uniform_fills_its_range_and_excludes_the_upper_bound():
    values = draws(pt.uniform(2, 4))
    assert 2 <= min(values) < 2.01 and 3.99 < max(values) < 4


def test_loguniform_is_centred_on_the_middle_order_of_magnitude():
    values = draws(pt.loguniform(1e-4, 1))
    assert statistics.median(map(math.log10, values)) == pytest.approx(-2, abs=0.15)


def test_randn_has_the_given_mean_and_standard_deviation():
    values = draws(pt.randn(5, 2))
    assert (statistics.mean(values), statistics.stdev(values)) == pytest.approx((5, 2), abs=0.15)


def test_qrandn_gives_only_multiples_of_q():
    assert {value % 0.5 for value in draws(pt.qrandn(0, 3, 0.5))} == {0}


def test_dimensions_are_drawn_independently():
    drawn = configs({"a": pt.uniform(0, 1), "b": pt.uniform(0, 1)}, 3_000)
    assert abs(statistics.correlation(*([c[key] for c in drawn] for key in "ab"))) < 0.06


def test_each_sample_runs_once_for_every_combination_of_the_grid():
    space = {"a": pt.grid_search([1, 2]), "in": [pt.grid_search(["x", "y", "z"])], "r": pt.randn()}
    drawn = configs(space, 2)
    assert Counter((c["a"], c["in"][0]) for c in drawn) == {
        (a, b): 2 for a in (1, 2) for b in "xyz"
    }
    assert len({config["r"] for config in drawn}) == 2


def test_a_choice_among_spaces_draws_only_the_entries_of_the_chosen_one():
    options = [{"kind": "sgd", "momentum": pt.uniform(0, 1)}, {"kind": "adam"}]
    shapes = {(c["x"]["kind"], len(c["x"])) for c in configs({"x": pt.choice(options)}, 50)}
    assert shapes == {("sgd", 2), ("adam", 1)}


def test_sample_from_may_read_entries_that_come_after_it():
    space = {
        "c": pt.sample_from(lambda spec: spec.config.b + 1),
        "b": pt.sample_from(lambda config: config["a"] * 2),
        "a": pt.randint(0, 100),
    }
    assert all(config["c"] == 2 * config["a"] + 1 for config in configs(space, 5))


def test_the_seed_decides_what_sample_from_draws_from_the_global_generators():
    space = {"noise": pt.sample_from(lambda: random.random() + np.random.rand())}
    assert configs(space, 5) == configs(space, 5) != configs(space, 5, seed=1)


def test_points_to_evaluate_come_first_and_count_towards_num_samples():
    space = {"x": pt.uniform(0, 1), "act": pt.choice(["relu", "tanh"])}
    drawn = configs(space, 3, [{"x": 0.25, "act": "tanh"}, {"x": 0.5}])
    assert (len(drawn), drawn[0], drawn[1]["x"]) == (3, {"x": 0.25, "act": "tanh"}, 0.5)


def test_objects_reach_the_trial_and_are_loaded_as_labels_unless_the_space_is_given():
    class Doubler:
        factor = 2

    space = {"kind": pt.choice([Doubler]), "thing": object(), "shape": (1, 2), 3: math.inf}
    results = run(lambda config: config["kind"]().factor * len(config["shape"]), space)
    assert results.best.metrics["value"] == 4
    assert results[0].config["kind"] is pt.load(results.path, space)[0].config["kind"] is Doubler
    labelled = {"kind": "Doubler", "thing": "<object object>", "shape": (1, 2), 3: math.inf}
    assert pt.load(results.path)[0].config == labelled
