"""A trial continues from its last whole checkpoint, and only checkpoints worth keeping stay."""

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


def test_a_crash_while_a_checkpoint_is_copied_leaves_the_previous_one():
    def train(config):
        save("whole", loss=1)
        shutil.copyfile = lambda source, target, **_: Path(target).write_text('"ha') and os._exit(1)
        save("half", loss=0)

    (trial,) = run(train)
    assert (trial.status, saved(checkpoint=trial.checkpoint)) == ("crashed", "whole")
    assert on_disk(trial) == ["step-1-attempt-1"]


def test_the_best_and_the_latest_checkpoints_are_kept():
    def train(config):
        for loss in (5, 1, 4, 3, 2):
            save(loss, loss=loss)

    (trial,) = run(train, checkpoints_per_trial=2)
    assert on_disk(trial) == [f"step-{step}-attempt-1" for step in (2, 4, 5)]
    assert [saved(checkpoint=c) for c in (trial.best_checkpoint, trial.checkpoint)] == [1, 2]


def run_with_budget(budget):
    """Run five trials, each of which saves a checkpoint of 1,000 bytes."""

    def train(config):
        save("x" * 998, loss=config["loss"])

    space = {"loss": pt.grid_search([3, 1, 5, 4, 2])}
    return run(train, space, checkpoint_budget=budget, max_workers=1)


def test_the_budget_drops_the_checkpoints_of_the_worst_trials_first():
    results = run_with_budget("2kB")
    assert [t.config["loss"] for t in results if t.checkpoint] == [1, 2]
    assert [t.config["loss"] for t in results if on_disk(t)] == [1, 2]


def test_the_best_checkpoint_is_kept_with_a_warning_even_over_the_budget():
    with pytest.warns(pt.SweepWarning, match="over checkpoint_budget"):
        results = run_with_budget(1)
    assert [t.config["loss"] for t in results if on_disk(t)] == [1]


def test_a_checkpoint_that_is_not_a_folder_fails_its_trial():
    (trial,) = run(lambda config: pt.report(checkpoint="model.pt"))
    assert "checkpoint must be a folder" in trial.error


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


def saves_but_never_restores(config):
    for epoch in (1, 2, 3):
        save(epoch, epoch=epoch)
    if pt.get_context().attempt == 1:
        os.abort()


def test_a_retry_that_ignores_its_checkpoint_counts_its_steps_from_one():
    (retried,) = run(saves_but_never_restores, max_retries=1)
    assert steps(retried) == [(1, 1), (2, 2), (3, 3)]


def test_pbt_stops_the_sweep_if_the_function_ignores_its_checkpoint():
    space, scheduler = {"x": pt.uniform(0, 1)}, pt.PBT(interval=2)
    with pytest.raises(pt.SweepError, match=r"load the folder from get_checkpoint\(\)"):
        run(saves_but_never_restores, space, num_samples=2, scheduler=scheduler)
