"""`rank_by` and `constraints` decide which trial wins, alike in results and in every view."""

import json
import math

import pytest
from click.testing import CliRunner
from support.sweeps import run, save, saved

import procpool_tune as pt
from procpool_tune.cli import main


def cli(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False).output


def report_curve(config):
    for loss in config["curve"]:
        save(loss, loss=loss)


# Trial 0 has the best loss at any step, and trial 1 the best at its last step.
CURVES = {"curve": pt.grid_search([[0.5, 0.1, 0.6, 0.9], [0.6, 0.5, 0.45, 0.44], [0.3, math.nan]])}


@pytest.mark.needs_extras
@pytest.mark.filterwarnings("ignore:checkpoints take")
def test_rank_by_best_holds_for_results_checkpoints_and_views():
    results = run(
        report_curve, CURVES, rank_by="best", checkpoint_budget=1, max_workers=1, path="out"
    )
    for opened in (results, pt.load("out")):
        assert [trial.id for trial in opened.top(9)] == [0, 2, 1]
        assert saved(checkpoint=opened.best.best_checkpoint) == 0.1
    assert results.best.metrics["loss"] == 0.9 and results.to_dataframe()["loss"][0] == 0.1
    assert "loss=0.1, training_iteration=2" in cli("best", "out")
    assert "Best: loss=0.1 (trial 0)" in cli("status", "out")
    cli("report", "out")
    assert "Best: loss=0.1 (trial 0)" in (results.path / "report.html").read_text()


def test_by_default_the_last_report_wins_and_status_names_a_trial_that_was_once_better():
    assert run(report_curve, CURVES, path="out").best.id == 1
    assert "Trial 0 reached 0.1, and then got worse" in cli("status", "out")


def test_rank_by_changes_through_learn_from_and_not_through_a_resume():
    run(report_curve, CURVES, path="out")
    with pytest.raises(ValueError, match=r"(?s)rank_by: was .*learn_from"):
        run(report_curve, CURVES, path="out", resume=True, rank_by="best")
    assert run(report_curve, CURVES, learn_from="out", num_samples=0, rank_by="best").best.id == 0


def run_with_constraints(constraints, **options):
    """Run four trials, of which only trial 2 reports an `ms` of 5 or less."""
    reports = [{"loss": 1, "ms": 9}, {"loss": 2}, {"loss": 3, "ms": 5}, {"loss": 0, "ms": math.nan}]
    options |= {"constraints": constraints, "metric": "loss", "max_workers": 1}
    return run(lambda config: config["r"], {"r": pt.grid_search(reports)}, **options)


def test_a_constraint_on_a_metric_that_no_trial_reports_is_named():
    with pytest.warns(pt.SweepWarning, match="no trial has reported 'sm'"):
        results = run_with_constraints("sm<=5")
    with pytest.raises(pt.SweepError, match=r"meets the constraints \(sm <= 5\)"):
        _ = results.best


def test_a_trial_that_breaks_or_lacks_a_constraint_neither_wins_nor_meets_a_target():
    results = run_with_constraints([" ms <=5.0", "loss >= -1e3"], stop=pt.Target(2.5), path="out")
    assert results.top(4) == results.pareto_front == [results[2]] and len(results) == 4
    assert "3 cannot be the best" in cli("status", "out")
    exported = json.loads(cli("export", "out", "--format", "json"))
    assert [trial["feasible"] for trial in exported] == [False, False, True, False]


def test_a_constraint_that_is_measured_after_training_holds_for_the_best_report():
    options = {"metric": "loss", "rank_by": "best", "constraints": ["ms <= 5"]}
    assert run(lambda config: report_curve(config) or {"ms": 1}, CURVES, **options).best.id == 0


def test_asha_does_not_stop_a_feasible_trial_for_being_worse_than_infeasible_ones():
    def train(config):
        for _ in range(3):
            pt.report(loss=config["n"], size=-config["n"])

    space = {"n": pt.grid_search([0, 1, 2, 3, 4])}
    options = {"metric": "loss", "scheduler": "asha", "max_workers": 1}
    best = run(train, space, constraints=["size <= -3"], **options).best
    assert (best.id, best.status) == (3, "completed")


@pytest.mark.parametrize(
    ("reports", "held"),
    [
        ([(1, False), (2, True)], None),
        ([(2, True), (1, False), (None, True)], 3),
        ([(1, False), (1, True), (1, True)], 2),
    ],
)
def test_best_checkpoint_belongs_to_the_best_report_or_is_none(reports, held):
    """Each report is a loss, and whether it comes with a checkpoint. `held` is a step."""

    def train(config):
        for step, (loss, is_saved) in enumerate(reports, 1):
            metrics = {} if loss is None else {"loss": loss}
            save(step, **metrics) if is_saved else pt.report(metrics)

    (trial,) = run(train)
    assert (trial.best_checkpoint and saved(checkpoint=trial.best_checkpoint)) == held
    assert trial.best_metrics["loss"] == 1


def test_several_objectives_give_a_pareto_front():
    points = [(1, 1), (2, 3), (3, 2), (3, 4), (math.nan, 9)]
    options = {"metric": ["cost", "gain"], "mode": ["min", "max"]}
    results = run(lambda config: config["p"], {"p": pt.grid_search(points)}, **options)
    assert [trial.id for trial in results.pareto_front] == [0, 1, 3]
    with pytest.raises(pt.SweepError, match="pareto_front"):
        _ = results.best
