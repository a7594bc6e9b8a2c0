"""Searchers hear of every trial, resume where they were, and never hold up the sweep."""

import functools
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
from procpool_tune.search.gp.searcher import GpSearcher

X = {"x": pt.uniform(0, 1)}


class Recording(pt.Searcher):
    """Suggests a tenth of the trial's id as each quantile, and keeps what it is told."""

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
    # The trials complete, are stopped, report NaN, time out and crash.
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


def continues_from_checkpoints(config):
    saved = pt.get_checkpoint()
    for step in range(int((saved / "step").read_text()) if saved else 0, 12):
        (folder := pt.new_checkpoint()).joinpath("step").write_text(str(step + 1))
        pt.report(loss=config["x"], checkpoint=folder)


WITH_A_PAUSE = {"num_samples": 2, "max_workers": 1, "scheduler": "auto", "metric": "loss"}


def test_auto_hears_that_a_trial_has_paused_and_again_after_a_resume(monkeypatch):
    told = []
    monkeypatch.setattr(GpSearcher, "tell_pause", lambda _, seen: told.append(seen))
    for resume in (False, True):
        run(continues_from_checkpoints, X, search="auto", path="out", resume=resume, **WITH_A_PAUSE)
        assert {(seen.trial_id, seen.step) for seen in told} == {(1, 4)}
        told.clear()


def test_a_pause_repeats_no_step_to_a_searcher_of_your_own():
    class Watching(Recording):
        def tell_progress(self, observation):
            seen.append((observation.trial_id, observation.step))

    seen = []
    run(continues_from_checkpoints, X, search=Watching(), path="out", **WITH_A_PAUSE)
    assert seen == [(trial, step) for trial in range(2) for step in (*range(1, 9), 10, 12)]


def test_auto_suggests_after_a_resume_what_it_would_have():
    def train(config):
        for step in range(1, 6):
            pt.report(loss=abs(config["x"] - 0.3) + 1 / step)

    class EndsEarly(pt.ASHA):
        def on_end(self, trial, loss):
            return pt.Decision.END_SWEEP if trial.id == 13 else pt.Decision.CONTINUE

    # With this many samples, the sweep ends early while it is still exploring.
    options = {"search": "auto", "num_samples": 30, "seed": 0, "max_workers": 1}
    whole = run(train, X, scheduler="asha", **options)
    assert len(run(train, X, scheduler=EndsEarly(), path="out", **options)) == 14
    resumed = run(train, X, scheduler="asha", path="out", resume=True, **options)
    assert [trial.config for trial in resumed] == [trial.config for trial in whole]


def test_auto_imports_no_scipy_in_workers_and_no_torch_in_the_caller():
    done = run_script("""
        import sys
        import procpool_tune as pt

        for _ in range(2):
            fn = lambda config: int("scipy" in sys.modules)
            results = pt.run(fn, {}, search="auto", gpus_per_trial=0)
            print(results[0].metrics["value"], "torch" in sys.modules)
    """)
    assert done.stdout == "0 False\n" * 2


def test_a_slow_searcher_does_not_delay_a_timeout():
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


def test_a_searcher_stops_the_sweep_if_it_cannot_tell_which_metric_is_the_objective():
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
def test_each_searcher_draws_valid_configs_from_a_hyperopt_space(search):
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


def test_importances_rank_the_parameters_by_their_effect():
    def train(c):
        return {"loss": 10 * c["big"] + 2 * c["small"], "other": c["none"]}

    space = {name: pt.uniform(0, 1) for name in ("none", "small", "big")}
    space["branch"] = pt.choice([{"inner": pt.randint(0, 9)}, None])
    results = run(train, space, num_samples=400, metric=["loss", "other"], seed=0)
    shares = pt.load(results.path).importances()
    assert list(shares)[:2] == ["big", "small"] and sum(shares.values()) == pytest.approx(1)
    assert set(shares) == {"none", "small", "big", "branch", "branch[0].inner"}
    assert next(iter(results.importances("other"))) == "none"


def test_importances_need_at_least_four_trials():
    with pytest.raises(pt.SweepError, match="at least 4 trials"):
        run(lambda config: 1.0, X).importances()


@pytest.mark.parametrize("search", ["tpe", "hyperopt", "cmaes", "nsga2"])
def test_with_one_worker_a_resumed_searcher_suggests_what_it_would_have(search):
    space = {"x": pt.uniform(0, 1), "n": pt.randint(0, 9)}
    options = {"search": search, "seed": 0, "max_workers": 1, "resume": True}
    sweep = functools.partial(run, lambda c: math.sin(9 * c["x"]) + c["n"], space, **options)
    sweep(num_samples=26, path="out")
    resumed, whole = sweep(num_samples=40, path="out"), sweep(num_samples=40, path="whole")
    assert [t.config for t in resumed] == [t.config for t in whole]
    # Nor is a config repeated if the sweep then goes on with TPE.
    assert len({t.config["x"] for t in sweep(num_samples=45, path="out", search="tpe")}) == 45
