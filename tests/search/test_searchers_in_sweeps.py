import math
import os
import threading

import optuna
import pytest
from hyperopt import hp
from hyperopt.pyll import scope
from support.processes import run_script
from support.sweeps import records, run, statuses
from support.waiting import hang, wait_until

import procpool_tune as pt

X = {"x": pt.uniform(0, 1)}


class Recording(pt.Searcher):
    def setup(self, space, objectives, seed):
        self.space, self.told = space, []

    def ask(self, trial_id, fixed):
        return self.space.draw(lambda name, dimension: dimension.at(trial_id / 10), fixed)

    def tell(self, observation):
        self.told.append(observation)


def test_a_searcher_learns_how_each_trial_ended_and_again_after_a_resume():
    def train(config):
        number = pt.get_context().trial_id
        for _ in range(3):
            pt.report(score=[5, 1, math.nan, 9, 9][number])
        return [None, None, None, hang, os.abort][number]() if number > 2 else None

    searcher = Recording()
    options = {"search": searcher, "scheduler": "asha", "mode": "max", "path": "out"}
    expected = [((-5,), 3, False), ((-1,), 1, True), (None, 1, True), *[(None, 3, False)] * 2]
    for resume in (False, True):
        run(train, X, num_samples=5, max_workers=1, timeout=1, resume=resume, **options)
        assert [observation[2:] for observation in searcher.told] == expected


def test_a_searcher_sees_running_trials_and_again_after_a_resume():
    class Watching(Recording):
        def tell_progress(self, observation):
            self.told.append((observation.step, *observation.losses))

    def train(config):
        for step in range(1, 17):
            pt.report(score=step)

    searcher = Watching()
    for resume in (False, True):
        run(train, X, search=searcher, mode="max", path="out", resume=resume)
        assert searcher.told[:-1] == [(step, -step) for step in (*range(1, 9), 10, 12, 14, 16)]


def test_auto_goes_on_after_a_resume_as_it_would_have_and_loads_nothing_into_workers():
    def train(config):
        for step in range(1, 6):
            pt.report(loss=abs(config["x"] - 0.3) + 1 / step)

    options = {"search": "auto", "scheduler": "asha", "seed": 0, "max_workers": 1}
    whole = run(train, X, num_samples=16, **options)
    run(train, X, num_samples=12, path="out", **options)
    resumed = run(train, X, num_samples=16, path="out", resume=True, **options)
    assert [trial.config for trial in resumed] == [trial.config for trial in whole]
    done = run_script("""
        import sys
        import procpool_tune as pt

        for _ in range(2):
            fn = lambda config: int("scipy" in sys.modules)
            results = pt.run(fn, {}, search="auto", gpus_per_trial=0)
            print(results[0].metrics["value"], "torch" in sys.modules)
    """)
    assert done.stdout == "0 False\n" * 2


def test_a_slow_searcher_delays_no_kill():
    class WaitsForTheKill(Recording):
        def ask(self, trial_id, fixed):
            if trial_id == 1:
                assert threading.current_thread() is not threading.main_thread()
                wait_until(lambda: records("out", "end"))
            return super().ask(trial_id, fixed)

    options = {"search": WaitsForTheKill(), "timeout": 1, "path": "out", "num_samples": 2}
    results = run(lambda config: config["x"] or hang(), X, **options)
    assert statuses(results) == ["timed_out", "completed"]


def test_a_searcher_that_raises_stops_the_sweep_cleanly():
    class Breaks(Recording):
        def ask(self, trial_id, fixed):
            return super().ask(trial_id, fixed) if trial_id < 2 else 1 / 0

    with pytest.raises(pt.SweepError, match="searcher raised ZeroDivisionError"):
        run(lambda config: 1.0, X, num_samples=9, search=Breaks(), max_workers=1, path="out")
    assert statuses(pt.load("out")) == ["completed"] * 2


def test_a_searcher_needs_one_metric():
    with pytest.raises(pt.SweepError, match="name one with metric="):
        run(lambda config: {"a": 1, "b": 2}, X, num_samples=9, search="tpe")


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_an_optuna_sampler_that_runs_out_ends_the_sweep(capfd):
    searcher = pt.OptunaSearcher(optuna.samplers.BruteForceSampler())
    space = {"n": pt.randint(0, 3)}
    results = run(lambda c: c["n"], space, num_samples=50, search=searcher, max_workers=1)
    assert {trial.config["n"] for trial in results} == {0, 1, 2} and len(results) <= 4
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("search", ["auto", "hyperopt", "random", "tpe"])
def test_native_hyperopt_spaces(search):
    space = {
        "lr": hp.loguniform("rate", math.log(1e-4), math.log(1e-1)),
        "depth": scope.int(hp.quniform("depth", 2, 8, 2)),
        "width": hp.uniformint("width", 1, 3),
        "shifted": 10 + hp.randint("shifted", 3),
        "scale": hp.lognormal("scale", 0, 1),
        "model": hp.pchoice("model", [(0.7, {"c": hp.normal("c", 0, 1)}), (0.3, ("tree", 1))]),
    }
    configs = [
        t.config for t in run(lambda c: c["lr"], space, num_samples=40, search=search, seed=0)
    ]
    assert all(1e-4 <= c["lr"] <= 1e-1 and c["scale"] > 0 for c in configs)
    assert {repr(c["depth"]) for c in configs} <= {"2", "4", "6", "8"}
    assert {repr(c["width"]) for c in configs} <= {"1", "2", "3"}
    assert {c["shifted"] for c in configs} == {10, 11, 12}
    assert {type(c["model"]) for c in configs} == {dict, tuple}


def test_several_objectives_give_a_pareto_front():
    points = [(1, 1), (2, 3), (3, 2), (3, 4), (math.nan, 9)]
    options = {"metric": ["cost", "gain"], "mode": ["min", "max"]}
    results = run(lambda config: config["p"], {"p": pt.grid_search(points)}, **options)
    assert [trial.id for trial in results.pareto_front] == [0, 1, 3]
    with pytest.raises(pt.SweepError, match="pareto_front"):
        _ = results.best


def test_importances_find_what_matters():
    def train(c):
        return {"loss": 10 * c["big"] + 2 * c["small"], "other": c["none"]}

    space = {name: pt.uniform(0, 1) for name in ("none", "small", "big")}
    space["branch"] = pt.choice([{"inner": pt.randint(0, 9)}, None])
    results = run(train, space, num_samples=400, metric=["loss", "other"], seed=0)
    shares = pt.load(results.path).importances()
    assert list(shares)[:2] == ["big", "small"] and sum(shares.values()) == pytest.approx(1)
    assert set(shares) == {"none", "small", "big", "branch", "branch[0].inner"}
    assert next(iter(results.importances("other"))) == "none"
    with pytest.raises(pt.SweepError, match="at least 4 trials"):
        run(lambda config: 1.0, X).importances()
