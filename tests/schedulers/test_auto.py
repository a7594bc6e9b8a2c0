"""`scheduler="auto"` judges trials only at steps that have been seen to predict the end."""

import math
import random
import time
from collections import Counter

import pytest
from support import sweeps
from support.simulator import Simulation

import procpool_tune as pt
from benchmarks.real_runs import proposer
from benchmarks.timed_sweep import TimedSweep
from procpool_tune.model import actions, events
from procpool_tune.schedulers.registry import scheduler_for
from procpool_tune.space.space import Space
from procpool_tune.views.summary import ranking_notes

pytestmark = pytest.mark.long_simulation

SPACE = {"x": pt.uniform(0, 1)}


def timed(
    loss, length=48, seconds=1_000, workers=1, checkpoints=False, seed=0, kind=TimedSweep, **policy
):
    """Run a sweep in which each step takes a second, and `loss(x, step, dice)` is reported."""
    space, dice = Space.of(SPACE), random.Random(seed)

    def curve(config):
        return (loss(config["x"], step, dice) for step in range(1, length + 1))

    search = proposer("random", space, seed)
    sweep = kind(space, curve, length, search, "auto", checkpoints, seconds, **policy)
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


def test_an_evaluation_before_training_seldom_stops_any_trial():
    def loss(x, step, dice):
        return 9 + dice.random() if step == 1 else x

    runs = [steps(timed(loss, seed=seed)) for seed in range(30)]
    counts = Counter(step for run in runs for step in run)
    # In about one sweep in ten, the first values agree with the later ones by chance, for a while.
    assert sum(1 in run for run in runs) <= 5 and counts[4] > 0.6 * counts.total()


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
    assert {trial.status for trial in sweep.state.trials} <= {"completed", "stopped", "paused"}
    assert best(sweep).step == 48 and sweep._sweep.stop_reason == "time_budget"
    assert max(record["time"] for record in sweep.records if record["event"] == "trial") > 180


class SlowToStart(TimedSweep):
    """A sweep of one worker, in which each call of the function takes some time to set up."""

    set_up = 3

    def _carry_out(self, action):
        if isinstance(action, actions.Assign):
            self._called_at = self._now
        event = super()._carry_out(action)
        if isinstance(event, events.Finished):
            return event._replace(duration=float(self._now - self._called_at))
        return event

    def _step(self, slot):
        is_training = self._now > self._called_at + self.set_up
        return super()._step(slot) if is_training else events.Notice("")


@pytest.mark.parametrize("kind", [TimedSweep, SlowToStart])
def test_one_worker_finishes_the_best_trial_whenever_the_time_budget_ends(kind):
    for seconds in range(72, 440, 8):
        sweep = timed(faithful, 24, seconds, checkpoints=True, seed=seconds, kind=kind)
        assert best(sweep).step == 24, seconds


@pytest.mark.parametrize("seed", [22, 23, 24])
def test_the_leader_of_an_early_rung_finishes_before_a_worse_trial_that_got_further(seed):
    class VerySlowToStart(SlowToStart):
        set_up = 15

    sweep = timed(faithful, 50, 400, checkpoints=True, seed=seed, kind=VerySlowToStart)
    assert best(sweep).step == 50


def most_paused_at_once(records):
    paused, most = set(), 0
    for record in records:
        paused.discard(record.get("trial") if record["event"] in ("resume", "end") else None)
        if record["event"] == "end" and record["status"] == "paused":
            paused.add(record["trial"])
        most = max(most, len(paused))
    return most


def test_pausing_spends_less_on_trials_that_are_later_beaten():
    def full_runs(checkpoints):
        runs = [timed(faithful, 48, 400, 4, checkpoints, seed) for seed in range(5)]
        return sum(steps(run).count(48) for run in runs)

    assert full_runs(checkpoints=True) < 0.95 * full_runs(checkpoints=False)


def test_with_checkpoints_one_trial_finishes_while_the_others_pause_and_none_is_stopped():
    sweep = timed(faithful, seconds=400, workers=4, checkpoints=True)
    ends = [record for record in sweep.records if record["event"] == "end"]
    early = Counter(record["status"] for record in ends if record["time"] <= 48)
    assert early["completed"] == 1 and early["paused"] > 10
    statuses = [record["status"] for record in ends]
    assert statuses[: statuses.index("stopped")].count("completed") >= 4


def test_few_trials_wait_once_the_rungs_are_proven():
    sweep = timed(faithful, seconds=2_000, checkpoints=True)
    assert 1 <= sum(trial.status == "paused" for trial in sweep.state.trials) <= 3 * 4


def test_no_more_than_100_trials_wait_at_a_rung_that_is_only_plausible():
    sweep = timed(faithful, length=1_000, seconds=900, workers=4, checkpoints=True)
    # A trial that repeats its first steps still waits at the furthest rung that it has reached.
    furthest = Counter()
    for record in sweep.records:
        if record["event"] == "report":
            furthest[record["trial"]] = max(furthest[record["trial"]], record["step"])
    waiting = Counter(furthest[t.id] for t in sweep.state.trials if t.status == "paused")
    assert max(waiting.values()) == 100


@pytest.mark.parametrize("crossing", [8, 20])
def test_trials_that_paused_at_a_misleading_rung_go_on_in_their_order(crossing):
    def loss(x, step, dice):
        return x if step > crossing else -x

    trials = timed(loss, seconds=400, workers=4, checkpoints=True).state.trials
    assert all(trial.step > crossing for trial in trials[:20])


def test_trials_wait_at_the_rung_below_when_the_length_of_a_run_moves_the_rungs():
    sweep = timed(faithful, length=24, seconds=400, workers=4, checkpoints=True)
    assert 4 in steps(sweep) and set(steps(sweep)[-20:]) <= {2, 8, 24}
    assert best(sweep).step == 24


def test_a_leader_does_not_wait_for_the_end_of_a_long_sweep():
    sweep = timed(faithful, seconds=3_000, checkpoints=True)
    assert min(record["time"] for record in sweep.records if record["event"] == "resume") < 1_500


def training(saves, continues, saves_at=range(6)):
    def train(config):
        saved = pt.get_checkpoint() if continues else None
        for step in range(int((saved / "step").read_text()) if saved else 0, 6):
            folder = pt.new_checkpoint() if saves and step in saves_at else None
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
        time.sleep(1.5)
        pt.report(loss=1)

    sweeps.run(slow, path="out", **OPTIONS)
    with pytest.warns(match="a full one takes longer than all of time_budget"):
        results = sweeps.run(slow, num_samples=9, time_budget=1.4, path="out", **OPTIONS)
    assert len(results) == 1 and sweeps.records("out", "close")[-1]["reason"] == "time_budget"


def test_a_trial_is_not_paused_at_a_rung_at_which_it_saved_nothing():
    results = sweeps.run(training(True, True, (0, 5)), SPACE, num_samples=25, path="out", **OPTIONS)
    assert not sweeps.records("out", "resume")
    assert {(trial.status, trial.step) for trial in results} == {("completed", 6), ("stopped", 2)}


@pytest.mark.parametrize("rule", [pt.NoProgress(20), pt.Target(0.17)])
def test_no_trial_is_paused_where_a_rule_could_end_the_sweep_before_it_continues(rule):
    sweeps.run(training(True, True), SPACE, num_samples=25, path="out", stop=rule, **OPTIONS)
    assert "paused" not in {record["status"] for record in sweeps.records("out", "end")}


def simulated(curve=lambda config, step: config["x"] + 1 / step, **options):
    options = {"trials": 40, "steps": 12, "runs_inline": True, **options}
    schedulers, ranking = [scheduler_for("auto")], {"step_by": None}
    return Simulation(SPACE, curve, schedulers=schedulers, ranking=ranking, **options).run()


def until_two_are_paused(journal):
    paused = set()
    for count, record in enumerate(journal, 1):
        if record["event"] == "end" and record["status"] == "paused":
            paused.add(record["trial"])
        elif record["event"] == "resume":
            paused.remove(record["trial"])
        if len(paused) == 2:
            return journal[:count], paused
    raise AssertionError("no two trials were paused at once")


def test_leaders_with_no_time_to_finish_stay_paused_and_finish_after_a_resume():
    past, paused = until_two_are_paused(simulated().journal)
    late = simulated(past=past, time_budget=0.1)
    assert late.sweep.stop_reason == "time_budget"
    assert {late.trials[id].status for id in paused} == {"paused"}
    resumed = simulated(past=late.journal, trials=len(late.trials))
    assert {resumed.trials[id].status for id in paused} == {"completed"}


def test_paused_trials_go_by_loss_after_a_rerun_has_taken_the_evidence_away():
    past, _ = until_two_are_paused(simulated().journal)
    rerun = {"event": "rerun", "trials": [0, 1], "time": 0}
    done = simulated(past=[*past, rerun], trials=80)
    assert min(done.trials, key=lambda trial: trial.config["x"]).status == "completed"


@pytest.mark.parametrize("trials", [8, 20, 60])
def test_when_the_search_is_over_the_best_trial_finishes_wherever_it_waits(trials):
    done = simulated(trials=trials, steps=48)
    assert min(done.trials, key=lambda trial: trial.config["x"]).status == "completed"
    assert Counter(trial.status for trial in done.trials).keys() == {"completed", "stopped"}


def test_few_trials_are_paused_under_a_checkpoint_budget_which_cannot_free_their_files():
    free, limited = (simulated(trials=80, **o) for o in ({}, {"checkpoint_budget": 10**6}))
    assert 1 <= most_paused_at_once(limited.journal) <= 2 * 4 + 1
    assert most_paused_at_once(free.journal) > 20


def test_runs_that_end_at_once_do_not_shorten_the_length_of_a_full_run():
    def train(config):
        for step in range(1, 2 if config["x"] > 0.7 else 25):
            pt.report(loss=config["x"] + 1 / step)

    results = sweeps.run(train, SPACE, num_samples=200, path="out", **OPTIONS)
    assert sum(trial.step == 24 for trial in results[100:]) < 8


@pytest.mark.parametrize(("workers", "checkpoints"), [(1, False), (1, True), (4, True)])
@pytest.mark.parametrize("seed", range(3))
def test_time_is_left_for_confirm_though_trials_are_still_paused(workers, checkpoints, seed):
    def loss(x, step, dice):
        return x + dice.random() / 99

    confirm = {"confirm_top": 2, "confirm_seeds": 3}
    sweep = timed(loss, 48, 200 + 600 // workers, workers, checkpoints, seed, **confirm)
    further = [trial.status for trial in sweep.state.trials if trial.confirms is not None]
    assert further == ["completed"] * 6 and not sweep.state.warnings


@pytest.mark.parametrize("kept", [1, 2])
def test_a_trial_that_paused_at_its_last_epoch_has_an_epoch_to_train_when_it_goes_on(
    kept, tmp_path
):
    def train(config):
        saved = pt.get_checkpoint()
        for epoch in range(int((saved / "epoch").read_text()) if saved else 0, 4):
            loss = config["x"] + 1 / (epoch + 1)
            (folder := pt.new_checkpoint()).joinpath("epoch").write_text(str(epoch + 1))
            pt.report(loss=loss, checkpoint=folder)
        # No trial returns, and so shows the length of a run, until the third has been paused.
        while '"paused"' not in (tmp_path / "out/journal.jsonl").read_text():
            time.sleep(0.01)
        return {"last": loss}

    options = OPTIONS | {"max_workers": 3, "checkpoints_per_trial": kept, "timeout": 60}
    results = sweeps.run(train, SPACE, num_samples=3, path=tmp_path / "out", **options)
    assert [trial.metrics["last"] for trial in results] == [t.config["x"] + 1 / 4 for t in results]
    assert {(trial.status, len(trial.history)) for trial in results} == {("completed", 4)}


def test_a_trial_that_repeats_a_step_is_not_paused_there_again():
    class FirstTwoHang(TimedSweep):
        def _step(self, slot):
            assignment, step = self._running[slot]
            return None if assignment.trial_id < 2 and step == 4 else super()._step(slot)

        def _settle(self, new_events):
            super()._settle([event for event in new_events if event])

    sweep = timed(faithful, 48, 30, 3, checkpoints=True, kind=FirstTwoHang)
    paused = [(r["trial"], r["step"]) for r in sweep.records if r.get("halt") == "pause"]
    assert any(record["event"] == "resume" for record in sweep.records)
    assert len(paused) == len(set(paused))


def test_a_function_that_fails_as_it_continues_is_told_what_to_check():
    def train(config):
        if pt.get_checkpoint():
            raise KeyError("optimizer")
        for step in range(1, 13):
            (folder := pt.new_checkpoint()).joinpath("step").write_text(str(step))
            pt.report(loss=config["x"], checkpoint=folder)

    with pytest.warns(match="trial 2 failed as it continued from its pause at step 4, before any"):
        sweeps.run(train, SPACE, num_samples=3, path="out", **OPTIONS)


def test_other_trials_train_to_their_end_in_place_of_first_ones_that_fail():
    class FirstTwoFail(TimedSweep):
        def _step(self, slot):
            assignment, step = self._running[slot]
            if assignment.trial_id >= 2 or step < 70:
                return super()._step(slot)
            del self._running[slot]
            return events.Finished(slot, "failed", float(step), error="out of memory")

    sweep = timed(faithful, 100, 350, checkpoints=True, kind=FirstTwoFail)
    assert steps(sweep)[:3] == [70, 70, 100]


def test_a_kill_changes_no_outcome_while_a_rung_gains_and_loses_trust():
    def loss(config, step):
        return config["x"] + 1 / step + 0.7 * random.Random(f"{config['x']}{step}").random()

    def outcomes(**options):
        done = simulated(loss, trials=30, steps=16, **options)
        return [(trial.status, trial.step) for trial in done.trials], done.journal

    whole, journal = outcomes()
    for count, record in enumerate(journal, 1):
        if record["event"] == "resume" and "more" not in record:
            assert outcomes(past=journal[:count])[0] == whole


def test_the_summary_says_that_paused_trials_are_not_ranked():
    past, _ = until_two_are_paused(simulated().journal)
    notes = ranking_notes(simulated(past=past, time_budget=0.1).state)
    assert notes == ["Not ranked, since still paused: 2. A resume can continue them."]
