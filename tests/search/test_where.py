"""`where` rejects configs before they become trials."""

import json
import random

import pytest
from click.testing import CliRunner
from support.sweeps import run

import procpool_tune as pt
from procpool_tune.cli import main

X = {"x": pt.uniform(0, 1)}


def cli(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False).output


@pytest.mark.parametrize("search", ["random", "tpe", "auto"])
def test_a_rejected_config_costs_no_trial_and_a_resume_rejects_the_same_ones(search):
    space = {**X, "twice": pt.sample_from(lambda c: 2 * c["x"] + random.random())}
    options = {"where": lambda c: c["twice"] > 2.2, "search": search, "seed": 0, "max_workers": 1}
    whole = run(lambda c: c["x"], space, num_samples=14, **options)
    assert len(whole) == 14 and all(trial.config["twice"] > 2.2 for trial in whole)
    for count in (11, 14):
        parts = run(lambda c: c["x"], space, num_samples=count, path="out", resume=True, **options)
    assert [trial.config for trial in parts] == [trial.config for trial in whole]


def test_rejected_cells_of_a_grid_are_left_out_and_not_counted():
    space = {"width": pt.grid_search([6, 8]), "heads": pt.grid_search([2, 3, 4, 5])}
    options = {"where": lambda c: c["width"] % c["heads"] == 0, "path": "out", "resume": True}
    for count in (1, 1, 2):
        results = run(lambda c: 0, space, num_samples=count, **options)
        cells = [tuple(trial.config.values()) for trial in results]
        assert cells == [(6, 2), (6, 3), (8, 2), (8, 4)] * count
        assert json.loads(cli("status", "out", "--json"))["total"] == 4 * count


@pytest.mark.parametrize(
    ("space", "options", "cause"),
    [
        (X, {}, "rejects nearly every config"),
        (X, {"search": "auto"}, "rejects nearly every config"),
        ({"g": pt.grid_search([1, 2]), **X}, {}, "rejects nearly every config"),
        (X, {"points_to_evaluate": [{"x": 0.5}]}, r"rejects points_to_evaluate\[0\]"),
        (X, {"where": lambda c: c["y"]}, "where raised KeyError"),
    ],
)
def test_a_where_that_rejects_everything_or_raises_stops_the_sweep(space, options, cause):
    with pytest.raises(pt.SweepError, match=cause):
        run(repr, space, num_samples=None, time_budget=60, **{"where": lambda c: None, **options})
