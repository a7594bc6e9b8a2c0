"""`scheduler="auto"` judges trials only at steps that have been seen to predict the end."""

import math
import random
from collections import Counter

import pytest
from support import sweeps

import procpool_tune as pt
from benchmarks.real_runs import proposer
from benchmarks.timed_sweep import TimedSweep
from procpool_tune.space.space import Space

SPACE = {"x": pt.uniform(0, 1)}


def timed(loss, length=48, seconds=1_000, workers=1, checkpoints=False, seed=0):
    """Run a sweep in which each step takes a second, and `loss(x, step, dice)` is reported."""
    space, dice = Space.of(SPACE), random.Random(seed)

    def curve(config):
        return (loss(config["x"], step, dice) for step in range(1, length + 1))

    search = proposer("random", space, seed)
    sweep = TimedSweep(space, curve, length, search, "auto", checkpoints, seconds)
    sweep.run(workers)
    return sweep


def steps(sweep):
    return [trial.step for trial in sweep.state.trials]


def best(sweep):
    return min(sweep.state.trials, key=lambda trial: trial.params["x"])


def faithful(x, step, dice):
    return x + 1 / step


def test_where_every_step_predicts_the_end_most_training_is_saved_and_the_best_finishes():
    sweep = timed(faithful)
    assert steps(sweep)[:4] == [48] * 4 and set(steps(sweep)) == {1, 4, 16, 48}
    assert len(steps(sweep)) > 5 * 1_000 / 48 and best(sweep).step == 48


@pytest.mark.parametrize(("length", "rungs"), [(2, set()), (3, {1}), (10, {2}), (30, {2, 8})])
def test_the_rungs_follow_from_the_length_of_a_full_run(length, rungs):
    assert set(steps(timed(faithful, length, 40 * length))) == {*rungs, length}


def test_an_evaluation_before_training_stops_hardly_any_trial():
    def loss(x, step, dice):
        return 9 + dice.random() if step == 1 else x

    counts = Counter(step for seed in range(20) for step in steps(timed(loss, seed=seed)))
    assert counts[1] < 0.03 * counts.total() and counts[4] > 0.6 * counts.total()


def test_steps_that_are_only_noise_stop_hardly_any_trial():
    def loss(x, step, dice):
        return x if step > 40 else dice.random()

    counts = Counter(step for seed in range(30) for step in steps(timed(loss, seed=seed)))
    assert counts[48] > 0.95 * counts.total()


def test_no_trial_is_stopped_where_quick_starters_end_badly():
    assert set(steps(timed(lambda x, step, dice: x if step > 20 else -x))) == {48}


def test_a_rung_that_the_first_trials_favoured_by_chance_goes_out_of_use():
    def loss(x, step, dice):
        nonlocal reports
        reports += 1
        return x if step > 4 or reports <= 4 * 48 else -x

    reports = 0
    late = steps(timed(loss, seconds=3_000))[-40:]
    assert min(late) == 16


def test_a_diverged_trial_is_stopped_at_a_rung():
    trials = timed(lambda x, step, dice: math.inf if x > 0.8 else x).state.trials
    assert max(trial.step for trial in trials[30:] if trial.params["x"] > 0.8) < 48


@pytest.mark.parametrize("checkpoints", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_the_time_budget_cuts_off_no_trial_and_the_leader_finishes(checkpoints, seed):
    sweep = timed(faithful, seconds=250, workers=4, checkpoints=checkpoints, seed=seed)
    assert {trial.status for trial in sweep.state.trials} == {"completed", "stopped"}
    assert best(sweep).step == 48 and sweep._sweep.stop_reason == "time_budget"
    assert max(record["time"] for record in sweep.records if record["event"] == "trial") > 180


def test_pausing_spends_less_on_trials_that_are_later_beaten_and_few_wait_at_once():
    def improving(x, step, dice):
        return x

    def counts(checkpoints):
        runs = [timed(improving, 48, 400, 4, checkpoints, seed) for seed in range(5)]
        return sum(len(run.state.trials) for run in runs), runs

    (stopping, _), (pausing, runs) = counts(False), counts(True)
    assert pausing > stopping
    for run in runs:
        paused, most = set(), 0
        for record in run.records:
            paused.discard(record.get("trial"))
            if record["event"] == "end" and record["status"] == "paused":
                paused.add(record["trial"])
            most = max(most, len(paused))
        assert 1 <= most <= 5


def test_a_leader_does_not_wait_for_the_end_of_a_long_sweep():
    sweep = timed(faithful, seconds=3_000, checkpoints=True)
    assert min(record["time"] for record in sweep.records if record["event"] == "resume") < 1_500


def training(saves, continues):
    def train(config):
        saved = pt.get_checkpoint() if continues else None
        for step in range(int((saved / "step").read_text()) if saved else 0, 6):
            folder = pt.new_checkpoint() if saves else None
            if folder:
                (folder / "step").write_text(str(step + 1))
            pt.report(loss=config["x"] + 1 / (step + 1), checkpoint=folder)

    return train


OPTIONS = {"metric": "loss", "scheduler": "auto", "max_workers": 1, "seed": 0, "resume": True}


@pytest.mark.parametrize(("saves", "continues"), [(True, True), (True, False), (False, True)])
def test_only_a_trial_that_saves_and_continues_is_paused(saves, continues):
    results = sweeps.run(training(saves, continues), SPACE, num_samples=25, path="out", **OPTIONS)
    assert bool(sweeps.records("out", "resume")) == (saves and continues)
    assert {(trial.status, trial.step) for trial in results} == {("completed", 6), ("stopped", 2)}
    assert results.best.config["x"] == min(trial.config["x"] for trial in results)


def test_a_resumed_sweep_stops_the_same_trials():
    train = training(saves=False, continues=False)
    whole = sweeps.run(train, SPACE, num_samples=30, path="whole", **OPTIONS)
    for count in (5, 17, 30):
        parts = sweeps.run(train, SPACE, num_samples=count, path="parts", **OPTIONS)
    assert [trial.step for trial in parts] == [trial.step for trial in whole]


def test_a_time_budget_that_is_shorter_than_a_trial_starts_none_and_says_so():
    def slow(config):
        import time

        time.sleep(1.5)
        pt.report(loss=1)

    sweeps.run(slow, path="out", **OPTIONS)
    with pytest.warns(match="a full one takes longer than all of time_budget"):
        results = sweeps.run(slow, num_samples=9, time_budget=1.4, path="out", **OPTIONS)
    assert len(results) == 1 and sweeps.records("out", "close")[-1]["reason"] == "time_budget"
