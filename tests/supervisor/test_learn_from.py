"""`learn_from` and `rerun`."""

import json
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


class Listening(pt.Searcher):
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
    before, ended = contents("old"), []

    class Ends(pt.Callback):
        def on_trial_end(self, trial):
            ended.append(trial.id)

    options = {"learn_from": [old, "old"], "path": "new", "resume": True, "tensorboard": True}
    new = run(train, grid(4, 3, 1), callbacks=[Ends()], **options)
    assert [(t.config["x"], t.origin) for t in new] == [
        (1, (old.path, 0)),
        (3, (old.path, 2)),
        (4, None),
    ]
    assert new.best.history == old[0].history and saved(checkpoint=new.best.best_checkpoint) == 2
    assert ended == [2] and contents("old") == before
    assert "2 fit this space" in CliRunner().invoke(main, ["status", "new"]).output
    assert CliRunner().invoke(main, ["report", "new"]).exit_code == 0
    chain = run(train, grid(1, 2, 4), learn_from=["new", "old"], search="independent")
    assert [trial.origin for trial in chain] == [(new.path, 2), (old.path, 0), (old.path, 1)]
    shutil.rmtree("old")
    again = run(train, grid(4, 3, 1), **options)
    assert len(again) == 3 and again.best.checkpoint is None and len(again.best.history) == 2


def test_the_same_seed_draws_no_carried_config_again():
    options = {"seed": 0, "num_samples": 4}
    space = {"x": pt.uniform(0, 1)}
    new = run(train, space, learn_from=run(train, space, **options), **options)
    assert len({trial.config["x"] for trial in new}) == len(new) == 8


def test_the_others_teach_the_searcher_what_they_can():
    points = [(0.5, "a"), (1.1, "a"), (9, "b"), (0.2, "gone"), (9, "gone")]
    old = run(
        train,
        {"x": pt.uniform(0, 9), "kind": pt.choice(["gone", "a", "b"]), "dropped": pt.randint(0, 9)},
        points_to_evaluate=[{"x": x, "kind": kind} for x, kind in points],
    )
    space = {"kind": pt.choice(["b", "a"]), "x": pt.uniform(0, 1), "new": pt.uniform(5, 6)}
    for resume in (False, True):
        searcher = Listening()
        new = run(train, space, learn_from=old, search=searcher, path="new", resume=resume)
        *lessons, own = searcher.told
        assert all(told.is_related and 5 <= told.params["new"] <= 6 for told in lessons)
        assert [told.losses[0] - 0.5 for told in lessons] == pytest.approx([0.5, 1.1, 9, 0.2])
        assert [told.params["kind"] for told in lessons[:3]] == [1, 1, 0]
        assert [lessons[n].params["x"] for n in (0, 1, 3)] == [0.5, 1, 0.2]
        assert len(new) == 1 and not own.is_related
    assert records("new", "sweep")[0]["learnt"]["unused"] == 1


@pytest.mark.parametrize("search", ["auto", "tpe", "cmaes", "nsga2", "hyperopt", "optuna"])
def test_every_searcher_takes_lessons_and_constraints(search):
    def fn(config):
        return {"loss": config["x"], "size": 1 - config["x"]}

    options = {"metric": "loss", "constraints": ["size <= 0.5"], "num_samples": 12}
    old = run(fn, {"x": pt.uniform(0, 2)}, **options)
    search = pt.OptunaSearcher() if search == "optuna" else search
    space = {"x": pt.uniform(0.3, 1), "y": pt.uniform(0, 1)}
    new = run(fn, space, learn_from=old, search=search, **options)
    assert statuses(new) == ["completed"] * 12 and new.best.config["x"] >= 0.5


def test_a_scheduler_starts_with_their_curves():
    new = run(train, grid(1, 5), learn_from=run(train, grid(1)), scheduler="asha")
    assert (new[1].status, new[1].step) == ("stopped", 1)


@pytest.mark.filterwarnings("ignore:the space's object")
def test_objects_that_cannot_be_told_apart_are_not_carried():
    first, second = (lambda: 1), (lambda: 2)
    old = run(train, grid(1, f=pt.grid_search([first, second]), kind=dict))
    new = run(train, grid(1, 2, f=pt.grid_search([second, first]), kind=dict), learn_from=old)
    assert [trial.origin for trial in new] == [None] * 4


def test_what_cannot_be_compared_is_refused_and_leaves_nothing():
    run(train, grid(1), path="old")
    for options, cause in [
        ({"mode": "max"}, "cannot be compared"),
        ({"metric": "accuracy"}, "cannot be compared"),
        ({"learn_from": "missing"}, "learn_from: .*no such folder"),
        ({"path": "old/inner"}, "never writes"),
        ({"gpus_per_trial": 99}, "99"),
    ]:
        with pytest.raises((ValueError, pt.ResourceError), match=cause):
            run(train, grid(1), **{"learn_from": "old", "path": "new", **options})
        assert not os.path.exists("new")
    with pytest.warns(pt.SweepWarning, match="has changed since an earlier sweep ran it"):
        run(lambda config: {"loss": 0}, grid(2), learn_from="old")


def test_rerun_replaces_an_outcome_everywhere():
    def buggy(config):
        is_fixed = os.path.exists("fixed")
        save(is_fixed, loss=-9 if config["x"] == 3 and not is_fixed else config["x"])
        assert is_fixed or config["x"] != 1

    options = {"path": "out", "resume": True, "search": (searcher := Listening())}
    assert run(buggy, grid(1, 2, 3), **options).best.id == 2
    assert "rerun=['failed']" in CliRunner().invoke(main, ["status", "out"]).output
    with pytest.raises(ValueError, match="there is no trial 3"):
        run(buggy, grid(1, 2, 3), rerun=[3], **options)
    Path("fixed").touch()
    results = run(buggy, grid(1, 2, 3), rerun=["failed", 2], **options)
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
def test_schedulers_and_later_sweeps_forget_what_was_rerun(options):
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


def test_the_manual_s_page_runs():
    page = (ROOT / "docs/loop.md").read_text()
    script = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    done = run_script(script.replace("seed=0)", "seed=0, gpus_per_trial=0)"))
    assert done.returncode == 0, done.stderr
    best = pt.load("second").best
    assert best.config["width"] in (128, 160) and 0.01 < best.config["lr"] < 0.1
    assert len(best.confirmation.values) == 5 and "With new seeds" in done.stderr
