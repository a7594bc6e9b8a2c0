"""`rerun` runs finished trials again, and their earlier outcomes no longer count anywhere."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.sweeps import run, save, saved, statuses

import procpool_tune as pt
from procpool_tune.cli import main


class Recording(pt.Searcher):
    """A searcher that keeps what it is told."""

    def setup(self, space, objectives, seed):
        self.space, self.told = space, []

    def ask(self, trial_id, fixed):
        return self.space.draw(lambda _, dimension: dimension.at(trial_id * 0.618 % 1), fixed)

    def tell(self, observation):
        self.told.append(observation)


def grid(*values, **more):
    return {"x": pt.grid_search(values), **more}


def buggy_until_fixed(config):
    """Until the file `fixed` exists, fail for x=1 and report a wrong, winning loss for x=3."""
    is_fixed = os.path.exists("fixed")
    save(is_fixed, loss=-9 if config["x"] == 3 and not is_fixed else config["x"])
    assert is_fixed or config["x"] != 1


def sweep(**options):
    return run(buggy_until_fixed, grid(1, 2, 3), path="out", resume=True, **options)


def test_status_suggests_rerun_for_failed_trials():
    sweep()
    assert "rerun=['failed']" in CliRunner().invoke(main, ["status", "out"]).output


def test_a_trial_that_does_not_exist_is_refused():
    sweep()
    with pytest.raises(ValueError, match="there is no trial 3"):
        sweep(rerun=[3])


def test_the_new_outcome_replaces_the_old_in_results_searcher_checkpoints_and_status():
    searcher = Recording()
    assert sweep(search=searcher).best.id == 2
    Path("fixed").touch()
    results = sweep(search=searcher, rerun=["failed", 2])
    for opened in (results, pt.load("out")):
        assert [(t.attempts, t.error, len(t.history)) for t in opened] == [
            (2, None, 1),
            (1, None, 1),
            (2, None, 1),
        ]
        assert opened.best.id == 0 and saved(checkpoint=opened[2].best_checkpoint) is True
    assert sorted(told.losses for told in searcher.told) == [(1,), (2,), (3,)]
    assert len(list(Path("out").glob("trials/*/checkpoints/*"))) == 3
    status = json.loads(CliRunner().invoke(main, ["status", "out", "--json"]).output)
    assert (status["best"]["trial"], status["failures"], status["finished"]) == (0, {}, 3)


@pytest.mark.parametrize(
    "options", [{"scheduler": "asha"}, {"stop": pt.Target(0)}, {"stop": pt.NoProgress(2)}]
)
def test_schedulers_stop_rules_and_later_sweeps_forget_the_old_outcome(options):
    def buggy(config):
        for _ in range(2):
            pt.report(loss=config["x"] if os.path.exists("fixed") else -99)

    space, options = grid(5, 4, 3, 2), {**options, "max_workers": 1, "metric": "loss"}
    run(buggy, space, path="out", **options)
    run(buggy, space, learn_from="out", num_samples=0, metric="loss", path="copy")
    Path("fixed").touch()
    for rerun in (["completed", "stopped"], None):
        results = run(buggy, space, path="out", resume=True, rerun=rerun, **options)
        assert statuses(results) == ["completed"] * 4
    options = {"metric": "loss", "where": lambda config: config["x"] > 2}
    learnt = run(buggy, space, learn_from=["copy", "out"], **options)
    assert [trial.metrics["loss"] for trial in learnt] == [5, 4, 3]
