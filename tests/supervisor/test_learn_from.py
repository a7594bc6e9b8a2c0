"""`learn_from` builds on earlier sweeps, and never changes them.

A trial whose config fits the new space is carried over with its results. Any other trial only
informs the searcher.
"""

import os
import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.processes import ROOT, run_script
from support.sweeps import records, run, save, saved, statuses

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


def train(config):
    for step in (1, 2):
        save(step, loss=config["x"] + 1 / step)


def grid(*values, **more):
    return {"x": pt.grid_search(values), **more}


def contents(folder):
    return {
        p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in Path(folder).rglob("*")
    }


def test_trials_that_fit_are_carried_and_their_cells_are_not_run_again():
    old = run(train, grid(1, 2, 3), path="old")
    ended = []

    class Ends(pt.Callback):
        def on_trial_end(self, trial):
            ended.append(trial.id)

    # A sweep that is named twice counts once.
    new = run(train, grid(4, 3, 1), learn_from=[old, "old"], callbacks=[Ends()])
    assert [(t.config["x"], t.origin) for t in new] == [
        (1, (old.path, 0)),
        (3, (old.path, 2)),
        (4, None),
    ]
    assert new.best.history == old[0].history and saved(checkpoint=new.best.best_checkpoint) == 2
    assert ended == [2]


def run_new_sweep(old):
    options = {"learn_from": [old, "old"], "path": "new", "resume": True, "tensorboard": True}
    return run(train, grid(4, 3, 1), **options)


def test_the_earlier_sweep_is_not_changed():
    old = run(train, grid(1, 2, 3), path="old")
    before = contents("old")
    run_new_sweep(old)
    assert contents("old") == before


@pytest.mark.needs_extras
def test_status_and_report_cover_carried_trials():
    old = run(train, grid(1, 2, 3), path="old")
    run_new_sweep(old)
    assert "carried over: 2" in CliRunner().invoke(main, ["status", "new"]).output
    assert CliRunner().invoke(main, ["report", "new"]).exit_code == 0


def test_a_trial_that_two_earlier_sweeps_hold_is_carried_once_from_where_it_ran():
    old = run(train, grid(1, 2, 3), path="old")
    new = run_new_sweep(old)
    third = run(train, grid(1, 2, 4), learn_from=["new", "old"], search="independent")
    assert [trial.origin for trial in third] == [(new.path, 2), (old.path, 0), (old.path, 1)]


def test_deleting_the_earlier_sweep_costs_a_resume_only_the_carried_checkpoints():
    old = run(train, grid(1, 2, 3), path="old")
    run_new_sweep(old)
    shutil.rmtree("old")
    again = run_new_sweep(old)
    assert len(again) == 3 and again.best.checkpoint is None and len(again.best.history) == 2


def test_the_same_seed_draws_no_carried_config_again():
    options = {"seed": 0, "num_samples": 4}
    space = {"x": pt.uniform(0, 1)}
    new = run(train, space, learn_from=run(train, space, **options), **options)
    assert len({trial.config["x"] for trial in new}) == len(new) == 8


def test_trials_that_do_not_fit_are_mapped_into_the_new_space_for_the_searcher():
    points = [(0.5, "a"), (1.1, "a"), (9, "b"), (0.2, "gone"), (9, "gone")]
    old = run(
        train,
        {"x": pt.uniform(0, 9), "kind": pt.choice(["gone", "a", "b"]), "dropped": pt.randint(0, 9)},
        points_to_evaluate=[{"x": x, "kind": kind} for x, kind in points],
    )
    space = {"kind": pt.choice(["b", "a"]), "x": pt.uniform(0, 1), "new": pt.uniform(5, 6)}
    for resume in (False, True):
        searcher = Recording()
        new = run(train, space, learn_from=old, search=searcher, path="new", resume=resume)
        *related, own = searcher.told
        assert all(told.is_related and 5 <= told.params["new"] <= 6 for told in related)
        assert [told.losses[0] - 0.5 for told in related] == pytest.approx([0.5, 1.1, 9, 0.2])
        assert [told.params["kind"] for told in related[:3]] == [1, 1, 0]
        assert [related[n].params["x"] for n in (0, 1, 3)] == [0.5, 1, 0.2]
        assert len(new) == 1 and not own.is_related
    assert records("new", "sweep")[0]["learnt"]["unused"] == 1


@pytest.mark.parametrize("search", ["auto", "tpe", "cmaes", "nsga2", "hyperopt", "optuna"])
def test_every_searcher_accepts_earlier_trials_together_with_constraints(search):
    def fn(config):
        return {"loss": config["x"], "size": 1 - config["x"]}

    options = {"metric": "loss", "constraints": ["size <= 0.5"], "num_samples": 12}
    old = run(fn, {"x": pt.uniform(0, 2)}, **options)
    search = pt.OptunaSearcher() if search == "optuna" else search
    space = {"x": pt.uniform(0.3, 1), "y": pt.uniform(0, 1)}
    new = run(fn, space, learn_from=old, search=search, **options)
    assert statuses(new) == ["completed"] * 12 and new.best.config["x"] >= 0.5


def test_a_scheduler_compares_new_trials_with_the_carried_ones():
    new = run(train, grid(1, 5), learn_from=run(train, grid(1)), scheduler="asha")
    assert (new[1].status, new[1].step) == ("stopped", 1)


@pytest.mark.filterwarnings("ignore:the space's object")
def test_objects_that_cannot_be_told_apart_are_not_carried():
    first, second = (lambda: 1), (lambda: 2)
    old = run(train, grid(1, f=pt.grid_search([first, second]), kind=dict))
    new = run(train, grid(1, 2, f=pt.grid_search([second, first]), kind=dict), learn_from=old)
    assert [trial.origin for trial in new] == [None] * 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mode": "max"}, "cannot be compared"),
        ({"metric": "accuracy"}, "cannot be compared"),
        ({"learn_from": "missing"}, "learn_from: .*no such folder"),
        ({"path": "old/inner"}, "never writes"),
        ({"gpus_per_trial": 99}, "99"),
    ],
)
def test_a_sweep_that_cannot_start_says_why_and_leaves_no_folder(options, cause):
    run(train, grid(1), path="old")
    with pytest.raises((ValueError, pt.ResourceError), match=cause):
        run(train, grid(1), **{"learn_from": "old", "path": "new", **options})
    assert not os.path.exists("new")


def test_a_function_that_differs_from_the_earlier_one_gets_a_warning():
    run(train, grid(1), path="old")
    with pytest.warns(pt.SweepWarning, match="has changed since an earlier sweep ran it"):
        run(lambda config: {"loss": 0}, grid(2), learn_from="old")


def test_the_guide_to_refining_a_sweep_finds_and_confirms_the_best_config():
    page = (ROOT / "docs/guides/refine.md").read_text()
    script = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    done = run_script(script.replace("seed=0)", "seed=0, gpus_per_trial=0)"))
    assert done.returncode == 0, done.stderr
    best = pt.load("second").best
    assert best.config["width"] in (128, 160) and 0.01 < best.config["lr"] < 0.1
    assert len(best.confirmation.values) == 5 and "With new seeds" in done.stderr
