"""Schedulers stop, pause and clone real trials, and a scheduler's own error loses nothing."""

import pytest
from support.sweeps import run, save, saved, statuses

import procpool_tune as pt


def steps(trial):
    return [(report["training_iteration"], report["epoch"]) for report in trial.history]


def climb(config):
    """Gain `rate` in height at each of 12 epochs, with a checkpoint at each."""
    state = saved({"height": 0, "epoch": 0})
    while state["epoch"] < 12:
        state = {"height": state["height"] + config["rate"], "epoch": state["epoch"] + 1}
        save(state, **state)


def test_pbt_runs_a_population_larger_than_the_pool_and_records_its_lineage():
    options = {"metric": "height", "mode": "max", "num_samples": 6, "seed": 0}
    space = {"rate": pt.loguniform(0.01, 1)}
    plain, evolved = (
        run(climb, space, **options),
        run(climb, space, scheduler=pt.PBT(interval=3), **options),
    )
    assert min(t.metrics["height"] for t in evolved) > 3 * min(t.metrics["height"] for t in plain)
    for trial in pt.load(evolved.path):
        assert trial.status == "completed" and steps(trial) == [(n, n) for n in range(1, 13)]
        heights = [report["height"] for report in trial.history]
        assert heights[-1] - heights[-2] == pytest.approx(trial.config["rate"])
    clone = next(trial for trial in evolved if trial.parent is not None)
    step, parent = clone.lineage[-1]
    inherited = evolved[parent].history[step - 1]["height"]
    assert clone.history[step]["height"] == pytest.approx(inherited + clone.config["rate"])


def test_hyperband_finds_the_best_with_few_steps():
    space = {"rate": pt.grid_search([4, 9, 2, 7, 1, 8, 3, 6, 5])}
    results = run(climb, space, metric="height", mode="max", scheduler=pt.HyperBand(max_t=9))
    assert results.best.metrics["height"] == 81 and sum(t.step for t in results) == 21


def test_a_scheduler_that_raises_stops_the_sweep_cleanly():
    class Breaks(pt.Scheduler):
        def on_report(self, trial, loss):
            raise KeyError("oops")

    with pytest.raises(pt.SweepError, match="on_report raised KeyError"):
        run(lambda config: pt.report(loss=1), scheduler=Breaks(), path="out")
    assert statuses(pt.load("out")) == ["interrupted"]
