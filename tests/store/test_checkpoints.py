import os
import shutil
from pathlib import Path

import pytest
from support.sweeps import run, save, saved, statuses
from support.waiting import hang

import procpool_tune as pt


def on_disk(trial):
    return sorted(path.name for path in trial.directory.glob("checkpoints/*"))


def steps(trial):
    return [(report["training_iteration"], report["epoch"]) for report in trial.history]


def test_a_retry_continues_from_the_checkpoint_with_no_doubled_steps():
    def train(config):
        for epoch in range(saved(0) + 1, 7):
            save(epoch, epoch=epoch) if epoch % 2 == 0 else pt.report(epoch=epoch)
            print(epoch, end="")
            if epoch == 3 and pt.get_context().attempt == 1:
                os.abort()

    (trial,) = run(train, max_retries=1)
    assert steps(trial) == [(n, n) for n in range(1, 7)] and trial.log == "1233456"


def test_a_resumed_sweep_continues_from_the_checkpoint():
    def train(config):
        for epoch in range(saved(0) + 1, 4):
            save(epoch, epoch=epoch)
            if pt.get_context().attempt == 1:
                Path("out/stop").touch()
                hang()

    assert statuses(run(train, path="out")) == ["interrupted"]
    (trial,) = run(train, path="out", resume=True)
    assert (trial.status, steps(trial)) == ("completed", [(1, 1), (2, 2), (3, 3)])


def test_a_kill_while_publishing_leaves_the_last_whole_checkpoint():
    def train(config):
        save("whole", loss=1)
        shutil.copyfile = lambda source, target, **_: Path(target).write_text('"ha') and os._exit(1)
        save("half", loss=0)

    (trial,) = run(train)
    assert (trial.status, saved(checkpoint=trial.checkpoint)) == ("crashed", "whole")
    assert on_disk(trial) == ["step-1-attempt-1"]


def test_the_best_and_the_latest_are_kept():
    def train(config):
        for loss in (5, 1, 4, 3, 2):
            save(loss, loss=loss)

    (trial,) = run(train, checkpoints_per_trial=2)
    assert on_disk(trial) == [f"step-{step}-attempt-1" for step in (2, 4, 5)]
    assert [saved(checkpoint=c) for c in (trial.best_checkpoint, trial.checkpoint)] == [1, 2]


def test_the_budget_drops_the_worst_first_and_never_the_best():
    def train(config):
        save("x" * 998, loss=config["loss"])

    space = {"loss": pt.grid_search([3, 1, 5, 4, 2])}
    results = run(train, space, checkpoint_budget="2kB", max_workers=1)
    assert [t.config["loss"] for t in results if t.checkpoint] == [1, 2]
    assert [t.config["loss"] for t in results if on_disk(t)] == [1, 2]
    with pytest.warns(pt.SweepWarning, match="over checkpoint_budget"):
        results = run(train, space, checkpoint_budget=1, max_workers=1)
    assert [t.config["loss"] for t in results if on_disk(t)] == [1]


def test_a_checkpoint_that_is_no_folder_fails_its_trial():
    (trial,) = run(lambda config: pt.report(checkpoint="model.pt"))
    assert "checkpoint must be a folder" in trial.error


def climb(config):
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
    heir = next(trial for trial in evolved if trial.parent is not None)
    step, parent = heir.lineage[-1]
    inherited = evolved[parent].history[step - 1]["height"]
    assert heir.history[step]["height"] == pytest.approx(inherited + heir.config["rate"])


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


def test_a_disk_too_full_for_a_checkpoint_stops_the_sweep_and_blames_no_trial():
    def train(config):
        if os.path.exists("full"):
            shutil.copyfile = lambda *_, **__: os.write(os.open("/dev/full", os.O_WRONLY), b"x")
        save("state", loss=1)

    Path("full").touch()
    with pytest.raises(pt.SweepError, match="disk is full.*resume=True"):
        run(train, path="out")
    Path("full").unlink()
    assert statuses(run(train, path="out", resume=True)) == ["completed"]


def test_a_function_that_saves_but_never_restores():
    def train(config):
        for epoch in (1, 2, 3):
            save(epoch, epoch=epoch)
        if pt.get_context().attempt == 1:
            os.abort()

    (retried,) = run(train, max_retries=1)
    assert steps(retried) == [(1, 1), (2, 2), (3, 3)]
    with pytest.raises(pt.SweepError, match=r"Continue from get_checkpoint\(\)"):
        run(train, {"x": pt.uniform(0, 1)}, num_samples=2, scheduler=pt.PBT(interval=2))
