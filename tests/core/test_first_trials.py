"""A sweep that is going nowhere is told so within its first trials, and a sound one is not."""

import math
import random

import pytest
from support.sweeps import records, run, save

import procpool_tune as pt

X = {"x": pt.uniform(0, 1)}
pytestmark = pytest.mark.filterwarnings("ignore::procpool_tune.SweepWarning")


def warned_after(text, fn, space=X, **options):
    """Return how many trials had ended when a warning with this text came, or None if none did."""
    options = {"num_samples": 30, "max_workers": 1, "seed": 0, **options}
    ended = 0
    for record in records(run(fn, space, **options).path):
        ended += record["event"] == "end"
        if record["event"] == "warning" and text in record["text"]:
            return ended
    return None


def test_an_objective_that_never_comes_is_named_after_one_trial():
    assert warned_after("must log it to W&B", lambda c: {"acc": 1}, metric="loss") == 1


def test_a_sweep_with_no_end_and_no_objective_stops():
    with pytest.raises(pt.SweepError, match="has no end, and 5 trials .* no value for 'loss'"):
        run(lambda c: {"acc": 1}, X, metric="loss", num_samples=None, time_budget=math.inf)


def test_a_sweep_with_no_end_goes_on_once_any_trial_has_given_the_objective():
    def train(config):
        return {"loss": 1} if pt.get_context().trial_id == 3 else None

    endless = {"num_samples": None, "time_budget": math.inf, "max_workers": 1}
    assert len(run(train, X, metric="loss", stop=pt.NoProgress(20), **endless)) > 20


def test_configs_that_all_give_one_value_are_noticed():
    assert warned_after("differ in x. Those parameters may not", lambda config: 0.5) == 5


def test_repeats_of_one_config_may_give_one_value():
    assert warned_after("may not be reaching", lambda config: 0.5, {"x": 1}) is None


def curve(config, steps=8):
    for step in range(1, steps + 1):
        pt.report(loss=config["x"] + 1 / step)


@pytest.mark.parametrize("step_by", [None, "epoch"])
@pytest.mark.parametrize("give", [pt.report, dict], ids=["reported", "returned"])
def test_a_scheduler_that_sees_one_step_for_each_trial_is_noticed(step_by, give):
    def train(config):
        pt.report(epoch=30)
        return give(loss=config["x"])

    options = {"metric": "loss", "scheduler": "asha", "step_by": step_by, "num_samples": 5}
    assert warned_after("only once", train, **options) == 3


def test_a_first_rung_that_no_trial_passes_is_noticed():
    assert warned_after("Lower grace_period", curve, scheduler=pt.ASHA(grace_period=9)) == 3


@pytest.mark.parametrize("noise", [0, 0.01], ids=["fixed seed", "own seeds"])
def test_a_rung_before_any_training_is_noticed(noise):
    def train(config):
        pt.report(loss=5 + config["width"] / 1000 + random.gauss(0, noise))
        curve(config)

    space = {**X, "width": pt.choice([1, 2, 3])}
    assert warned_after("tell nothing", train, space, scheduler="asha", num_samples=60) < 40


def test_a_counter_keeps_an_evaluation_before_training_from_any_rung():
    def train(config):
        for epoch in range(5):
            pt.report(loss=config["x"] if epoch else 9 - config["x"], epoch=epoch)

    space = {"x": pt.grid_search([3, 2, 1])}
    options = {"metric": "loss", "scheduler": "asha", "step_by": "epoch", "max_workers": 1}
    assert run(train, space, **options).best.config["x"] == 1


def test_a_budget_that_governs_no_checkpoint_is_noticed():
    assert warned_after("limits nothing", curve, checkpoint_budget="1GB", num_samples=3) == 1


def test_a_sound_sweep_gets_no_warning_though_its_trials_differ_little():
    def train(config):
        curve({"x": config["x"] / 100})
        save(0)

    assert warned_after("", train, scheduler="asha", checkpoint_budget="1GB") is None
