"""Trials are compared at equal progress: equal evaluations, or equal values of `step_by`."""

import json

import pytest
from support.sweeps import run, save, saved

import procpool_tune as pt


def in_order(train, points, **options):
    """Run one trial for each of the configs, one after another."""
    return run(train, pt.grid_search(points), metric="loss", max_workers=1, **options)


def with_batches(config):
    for epoch in range(1, 9):
        for _ in range(config["batches"]):
            pt.report(train_loss=1.0, epoch=epoch)
        pt.report(loss=config["level"] + 1 / epoch)


BATCHES = [{"batches": 1, "level": 0.2}, {"batches": 7, "level": 0.1}, {"batches": 3, "level": 5}]


@pytest.mark.parametrize("step_by", [None, "epoch"])
@pytest.mark.parametrize(
    "scheduler",
    [pt.ASHA(grace_period=2, reduction_factor=2), pt.MedianStopping(grace_period=2, min_samples=1)],
    ids=["asha", "median"],
)
def test_reports_without_the_objective_do_not_bring_a_rung_nearer(scheduler, step_by):
    results = in_order(with_batches, BATCHES, scheduler=scheduler, step_by=step_by)
    assert [trial.progress for trial in results] == [8, 8, 2]
    assert [trial.step for trial in results] == [16, 64, 8]


@pytest.mark.parametrize("step_by", [None, "epoch"])
def test_max_t_waits_for_the_objective(step_by):
    (trial,) = in_order(with_batches, BATCHES[1:2], scheduler=pt.ASHA(max_t=3), step_by=step_by)
    assert trial.history[-1]["loss"] == 0.1 + 1 / 3


def test_training_iteration_counts_every_report():
    options = {"scheduler": pt.ASHA(max_t=3), "step_by": "training_iteration"}
    assert in_order(with_batches, BATCHES[1:2], **options)[0].step == 3


def at_intervals(config):
    for count in range(config["every"], 101, config["every"]):
        pt.report(loss=config["level"] + 1 / count, count=count)


def test_a_trial_is_judged_at_its_first_value_at_or_past_a_rung():
    points = [{"every": 10, "level": 0}, {"every": 7, "level": 1}, {"every": 25, "level": 1}]
    scheduler = pt.ASHA(grace_period=10, reduction_factor=2)
    results = in_order(at_intervals, points, scheduler=scheduler, step_by="count")
    assert [trial.progress for trial in results] == [100, 14, 25]


def test_a_value_that_passes_several_rungs_meets_only_the_peers_at_the_highest():
    points = [{"every": 50, "level": 0.001}, {"every": 1, "level": 0}]
    scheduler = pt.ASHA(reduction_factor=7)
    assert in_order(at_intervals, points, scheduler=scheduler, step_by="count")[1].progress == 100


def test_plateau_measures_patience_on_the_counter():
    def train(config):
        for count in range(99):
            pt.report(loss=1, epoch=count / 4)

    assert in_order(train, [{}], stop=pt.Plateau(2), step_by="epoch")[0].progress == 2


class Listening(pt.Searcher):
    def setup(self, space, objectives, seed):
        self.space, self.steps = space, []

    def ask(self, trial_id, fixed):
        return self.space.draw(lambda name, dimension: dimension.at(0.5), fixed)

    def tell_progress(self, observation):
        self.steps.append(observation.step)

    tell = tell_progress


def test_a_searcher_is_told_progress_and_not_the_count_of_reports():
    run(with_batches, BATCHES[1], metric="loss", search=(searcher := Listening()))
    assert searcher.steps == [*range(1, 9), 8]


def resumable(config):
    for epoch in range((saved() or 0) + 1, 9):
        pt.report(train_loss=1)
        if epoch == 5 and config.get("fails") and pt.get_context().attempt == 1:
            pt.report(loss=99, epoch=epoch * 10)
            raise RuntimeError
        save(epoch, loss=config["x"] / epoch, epoch=epoch * 10)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("step_by", "progress"), [(None, 8), ("epoch", 80)])
def test_a_retry_goes_back_to_the_progress_and_the_mean_of_its_checkpoint(step_by, progress):
    options = {"max_retries": 1, "step_by": step_by, "rank_by": pt.MeanOfLast(8)}
    results = in_order(resumable, [{"x": 840, "fails": True}, {"x": 841}], **options)
    assert (results.best.id, results[0].attempts, results[0].progress) == (0, 2, progress)


@pytest.mark.filterwarnings("error")
def test_pbt_pauses_by_the_counter():
    options = {"metric": "loss", "step_by": "epoch", "num_samples": 2}
    results = run(resumable, {"x": pt.uniform(1, 2)}, scheduler=pt.PBT(interval=25), **options)
    assert {step for trial in results for step, _ in trial.lineage} == {6, 10}


def test_a_counter_that_is_missing_is_a_warning():
    with pytest.warns(pt.SweepWarning, match="step_by is 'round'.*twice without it"):
        in_order(with_batches, BATCHES[:1], step_by="round")


def test_a_counter_that_goes_back_is_a_warning_and_progress_does_not():
    def train(config):
        for epoch in (1, 2, 3, 1):
            pt.report(loss=1, epoch=epoch)

    with pytest.warns(pt.SweepWarning, match="went back from 3 to 1 in trial 0"):
        assert in_order(train, [{}], step_by="epoch")[0].progress == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step_by": 3, "metric": "loss"}, "step_by must name"),
        ({"step_by": "epoch"}, "step_by needs metric="),
        ({"step_by": "loss", "metric": "loss"}, "step_by names the objective"),
        ({"rank_by": pt.MeanOfLast(2), "metric": ["a", "b"]}, "MeanOfLast needs one objective"),
    ],
)
def test_what_cannot_work_is_refused_by_name(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(with_batches, **options)


def test_a_resume_with_another_counter_is_refused():
    in_order(with_batches, BATCHES[:1], step_by="epoch", path="out")
    with pytest.raises(ValueError, match='step_by: was "epoch", is now null'):
        in_order(with_batches, BATCHES[:1], path="out", resume=True)


def test_a_sweep_from_before_step_by_goes_on_counting_every_report():
    options = {"scheduler": pt.ASHA(max_t=4), "path": "out", "resume": True}
    journal = in_order(with_batches, BATCHES[:1], **options).path / "journal.jsonl"
    header = json.loads(journal.read_text().partition("\n")[0])
    del header["step_by"]
    journal.write_text(json.dumps(header | {"format": 2}) + "\n")
    assert in_order(with_batches, BATCHES[:1], **options)[0].step == 4


def test_learn_from_measures_earlier_trials_on_the_new_counter():
    first = in_order(at_intervals, [{"every": 10, "level": 0}])
    points = [{"every": 10, "level": 0}, {"every": 5, "level": 1}]
    options = {"step_by": "count", "scheduler": pt.ASHA(grace_period=10), "learn_from": first}
    assert [trial.progress for trial in in_order(at_intervals, points, **options)] == [100, 10]


def from_a_list(config):
    for loss in config["losses"]:
        pt.report(loss=loss)
        pt.report(other=0)


LUCKY_AND_STEADY = [{"losses": [5, 5, 5, 5, 0]}, {"losses": [9, 9, 2, 2, 2]}]


@pytest.mark.needs_extras
def test_mean_of_last_ranks_the_results_and_the_table():
    results = in_order(from_a_list, LUCKY_AND_STEADY, rank_by=pt.MeanOfLast(2))
    stored = pt.load(results.path)
    assert [trial.id for trial in stored.top(2)] == [1, 0] and stored[0].metrics["loss"] == 0
    assert list(stored.to_dataframe()["loss"]) == [2.5, 2]


def test_mean_of_last_is_what_a_scheduler_compares():
    points = [{"losses": [2, 2, 2]}, {"losses": [0, 3, 3]}, {"losses": [9, 0, 0]}]
    options = {"rank_by": pt.MeanOfLast(2), "scheduler": pt.ASHA(grace_period=2)}
    assert [trial.progress for trial in in_order(from_a_list, points, **options)] == [3, 3, 2]


def test_a_target_needs_a_whole_mean():
    options = {"rank_by": pt.MeanOfLast(3), "stop": pt.Target(1)}
    assert in_order(from_a_list, [{"losses": [0, 9, 0, 0, 0, 0]}], **options)[0].progress == 5


@pytest.mark.needs_extras
def test_a_returned_value_replaces_that_of_the_last_report_in_the_mean():
    def train(config):
        pt.report(loss=2)
        pt.report(loss=9)
        return {"loss": 4}

    assert list(in_order(train, [{}], rank_by=pt.MeanOfLast(5)).to_dataframe()["loss"]) == [3]
