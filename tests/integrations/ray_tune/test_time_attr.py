"""Schedulers that measure progress by a reported number, and not in reports."""

import itertools
import tempfile

import pytest

import procpool_tune as pt
from procpool_tune.integrations.ray_tune import tune


def run(fn, scheduler, xs, **options):
    return tune.run(
        fn,
        config={"x": tune.grid_search(xs)},
        scheduler=scheduler,
        metric="loss",
        mode="min",
        max_concurrent_trials=1,
        storage_path="results",
        verbose=0,
        **options,
    ).trials


def last(trials, name):
    return [trial.last_result[name] for trial in trials]


def half_epochs(config):
    """Reports twice in each epoch, and saves each time."""
    saved = tune.get_checkpoint()
    for half in itertools.count(saved.get_metadata()["half"] + 1 if saved else 0):
        checkpoint = tune.Checkpoint(tempfile.mkdtemp(dir="."))
        checkpoint.set_metadata({"half": half})
        metrics = {"loss": config["x"], "epoch": half // 2, "hours": (half + 1) / 4}
        tune.report(metrics, checkpoint=checkpoint)


def test_asha_judges_once_in_an_epoch():
    trials = run(half_epochs, tune.ASHAScheduler("epoch", max_t=5, grace_period=2), [1, 2, 0])
    assert last(trials, "epoch") == [5, 2, 5]
    assert last(trials, "training_iteration") == [11, 5, 11]


def test_times_may_be_fractions():
    trials = run(half_epochs, tune.ASHAScheduler("hours", max_t=1.25, grace_period=0.4), [1, 2])
    assert last(trials, "hours") == [1.25, 0.5]


def test_hyperband_pauses_at_epochs():
    trials = run(half_epochs, tune.HyperBandScheduler("epoch", max_t=3), [2, 0, 1])
    assert last(trials, "epoch") == [1, 3, 1]


def test_pbt_replaces_trials_only_after_its_burn_in():
    pbt = tune.PopulationBasedTraining(
        "hours",
        perturbation_interval=0.5,
        burn_in_period=1,
        custom_explore_fn=lambda config: {"x": config["x"] / 2},
    )
    trials = run(half_epochs, pbt, [8, 16], stop={"hours": 1.75})
    assert last(trials, "loss") == [2, 4]


def test_the_median_rule_averages_from_the_grace_period_to_the_same_time():
    curves = [
        {1: 100, 2: 4, 3: 2, 9: 0},
        {1: 3.5, 2.5: 5, 3.5: 5, 4: 5},
        {1: 9, 1.5: 9, 2.25: 9, 3: 9},
    ]

    def train(config):
        for time, loss in curves[config["x"]].items():
            tune.report({"at": time, "loss": loss})

    rule = tune.MedianStoppingRule("at", grace_period=2, min_samples_required=1)
    assert last(run(train, rule, [0, 1, 2]), "at") == [9, 3.5, 2.25]


def test_the_median_rule_measures_seconds_by_default():
    def train(config):
        while True:
            tune.report({"loss": config["x"]})

    rule = tune.MedianStoppingRule(grace_period=0.01, min_samples_required=1)
    good, poor = run(train, rule, [1, 2], stop={"time_total_s": 1})
    assert 0.01 <= poor.last_result["time_total_s"] < 1 <= good.last_result["time_total_s"]


def test_a_time_attr_that_is_not_reported_gives_a_warning():
    with pytest.warns(pt.SweepWarning, match="time_attr is 'epochs'"):
        trials = run(half_epochs, tune.ASHAScheduler("epochs"), [1], stop={"epoch": 2})
    assert last(trials, "epoch") == [2]
