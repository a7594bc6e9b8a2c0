"""Which trial wins, in results, on the command line and in the report."""

import json
import math
import random

import pytest
from click.testing import CliRunner
from support.sweeps import records, run, save, saved, statuses

import procpool_tune as pt
from procpool_tune.cli import main

X = {"x": pt.uniform(0, 1)}


def cli(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False).output


def follow(config):
    for loss in config["curve"]:
        save(loss, loss=loss)


CURVES = {"curve": pt.grid_search([[0.5, 0.1, 0.6, 0.9], [0.6, 0.5, 0.45, 0.44], [0.3, math.nan]])}


@pytest.mark.filterwarnings("ignore:checkpoints take")
def test_rank_by_best_holds_for_results_checkpoints_and_views():
    results = run(follow, CURVES, rank_by="best", checkpoint_budget=1, max_workers=1, path="out")
    for opened in (results, pt.load("out")):
        assert [trial.id for trial in opened.top(9)] == [0, 2, 1]
        assert saved(checkpoint=opened.best.best_checkpoint) == 0.1
    assert results.best.metrics["loss"] == 0.9 and results.to_dataframe()["loss"][0] == 0.1
    assert "loss=0.1, training_iteration=2" in cli("best", "out")
    assert "Best: loss=0.1 (trial 0)" in cli("status", "out")
    cli("report", "out")
    assert "Best: loss=0.1 (trial 0)" in (results.path / "report.html").read_text()


def test_by_default_the_summary_says_that_another_would_win():
    assert run(follow, CURVES, path="out").best.id == 1
    assert "Trial 0 reached 0.1, and then got worse" in cli("status", "out")
    with pytest.raises(ValueError, match=r"(?s)rank_by: was .*learn_from"):
        run(follow, CURVES, path="out", resume=True, rank_by="best")
    assert run(follow, CURVES, learn_from="out", num_samples=0, rank_by="best").best.id == 0


def test_a_trial_that_breaks_or_lacks_a_constraint_never_wins():
    reports = [{"loss": 1, "ms": 9}, {"loss": 2}, {"loss": 3, "ms": 5}, {"loss": 0, "ms": math.nan}]
    space, options = {"r": pt.grid_search(reports)}, {"metric": "loss", "max_workers": 1}
    with pytest.warns(pt.SweepWarning, match="no trial has reported 'sm'"):
        nothing = run(lambda c: c["r"], space, constraints="sm<=5", **options)
    with pytest.raises(pt.SweepError, match="no completed trial keeps to sm <= 5"):
        _ = nothing.best
    options |= {"stop": pt.Target(2.5), "path": "out"}
    results = run(lambda c: c["r"], space, constraints=[" ms <=5.0", "loss >= -1e3"], **options)
    assert results.top(4) == results.pareto_front == [results[2]] and len(results) == 4
    assert "3 cannot be the best" in cli("status", "out")
    exported = json.loads(cli("export", "out", "--format", "json"))
    assert [trial["feasible"] for trial in exported] == [False, False, True, False]


def test_a_constraint_that_is_measured_after_training_holds_for_the_best_report():
    options = {"metric": "loss", "rank_by": "best", "constraints": ["ms <= 5"]}
    assert run(lambda config: follow(config) or {"ms": 1}, CURVES, **options).best.id == 0


def test_a_target_finishes_the_runs_that_confirm_its_trial():
    def train(config):
        for step in range(1, 99):
            pt.report(loss=abs(step - 3))

    results = run(train, metric="loss", stop=pt.Target(0), confirm=pt.Confirm(1, 2))
    assert results.best.confirmation.values == [0, 0]


def test_asha_does_not_cut_the_feasible_for_the_sake_of_the_rest():
    def train(config):
        for _ in range(3):
            pt.report(loss=config["n"], size=-config["n"])

    space = {"n": pt.grid_search([0, 1, 2, 3, 4])}
    options = {"metric": "loss", "scheduler": "asha", "max_workers": 1}
    best = run(train, space, constraints=["size <= -3"], **options).best
    assert (best.id, best.status) == (3, "completed")


@pytest.mark.parametrize("search", ["random", "tpe", "auto"])
def test_where_costs_no_trial_and_resumes_alike(search):
    space = {**X, "twice": pt.sample_from(lambda c: 2 * c["x"] + random.random())}
    options = {"where": lambda c: c["twice"] > 2.2, "search": search, "seed": 0, "max_workers": 1}
    whole = run(lambda c: c["x"], space, num_samples=14, **options)
    assert len(whole) == 14 and all(trial.config["twice"] > 2.2 for trial in whole)
    for count in (11, 14):
        parts = run(lambda c: c["x"], space, num_samples=count, path="out", resume=True, **options)
    assert [trial.config for trial in parts] == [trial.config for trial in whole]


def test_where_leaves_out_a_grid_s_cells():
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
def test_a_hopeless_where_is_an_error(space, options, cause):
    with pytest.raises(pt.SweepError, match=cause):
        run(repr, space, num_samples=None, time_budget=60, **{"where": lambda c: None, **options})


def lucky_once(config):
    context = pt.get_context()
    luck = -1 if context.trial_id == 1 else random.gauss(0, 0.01)
    for _ in range(3):
        pt.report(loss=config["true"] + luck)


@pytest.mark.parametrize(
    ("second", "conclusion"), [(0.5, "is ahead"), (0.0, "cannot be told apart")]
)
def test_confirm_picks_the_best_mean(second, conclusion):
    space = {"true": pt.grid_search([0.0, second, 3.0])}
    options = {"scheduler": "asha", "path": "out", "resume": True, "seed": 1, "max_workers": 1}
    assert run(lucky_once, space, **options).best.id == 1
    for _ in range(2):
        results = run(lucky_once, space, confirm=pt.Confirm(top=2, seeds=4), **options)
    assert [trial.confirms for trial in results] == [None] * 3 + [1] * 4 + [0] * 4
    assert statuses(results[3:]) == ["completed"] * 8 and len({t.seed for t in results}) == 11
    values, mean, error = (best := pt.load("out").best).confirmation
    assert values == [t.metrics["loss"] for t in results if t.confirms == best.id]
    assert abs(mean) < 0.03 and 0 < error < 0.02 and results[2].confirmation is None
    assert results.top(3)[0].id == best.id and (best.id == 0 or not second)
    carried = run(lucky_once, space, learn_from="out", num_samples=0).best
    assert (carried.origin.id, carried.confirmation) == (best.id, best.confirmation)
    assert conclusion in cli("status", "out") and "4 of 4 runs count" in cli("best", "out")


def test_no_progress_ends_the_search_and_confirm_still_follows():
    space = {"loss": pt.grid_search([5, 6, 4, 4, 7, 1])}
    options = {"stop": pt.NoProgress(2), "max_workers": 1, "path": "out", "resume": True}
    assert len(run(lambda config: config["loss"], space, **options)) == 5
    for _ in range(2):
        results = run(lambda config: config["loss"], space, confirm=pt.Confirm(1, 2), **options)
    assert [trial.confirms for trial in results[5:]] == [2, 2]
    assert {record["reason"] for record in records("out", "close")} == {"no progress"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rank_by": "min"}, "rank_by must be"),
        ({"rank_by": "best", "metric": ["a", "b"]}, "needs one objective"),
        ({"confirm": pt.Confirm(), "scheduler": pt.PBT()}, "confirm cannot go with PBT"),
        ({"where": bool, "scheduler": pt.PBT()}, "where cannot hold PBT"),
        ({"confirm": 3}, "such as Confirm"),
        ({"where": "x > 1"}, "where must be a function"),
        ({"constraints": ["ms < 5"]}, "<= or >="),
        ({"constraints": ["1 <= ms <= 5"]}, "<= or >="),
        ({"constraints": ["ms <= 5ms"]}, "one number"),
        ({"constraints": [bool]}, "a list of texts"),
        ({"rerun": ["failed"]}, "resume=True"),
        ({"rerun": ["running"]}, "statuses out of"),
    ],
)
def test_bad_arguments_are_refused_by_name(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        run(repr, X, **options)
