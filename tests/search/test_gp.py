"""What is particular to the Gaussian process. test_contract.py has what it shares with the rest."""

import math
import statistics

import numpy as np
import pytest
import threadpoolctl
from scipy.optimize import approx_fprime
from support.searching import SQUARE, Search, bowl

import procpool_tune as pt
from procpool_tune.search.base import is_milestone
from procpool_tune.search.gp import extrapolation
from procpool_tune.search.gp.gaussian_process import GaussianProcess

BOX = {name: pt.uniform(0, 1) for name in "abcdef"}


def best(configs):
    return min(map(bowl, configs))


def test_the_gradient_of_the_fit_is_right():
    dice, process = np.random.default_rng(0), GaussianProcess(np.array([True, True]))
    rows = dice.random((12, 2))
    process.fit(rows, dice.normal(size=12), dice.random(12))
    gaps = ((rows.T[:, :, None] - rows.T[:, None, :]) ** 2).reshape(2, -1)
    settings = dice.normal(size=5)
    numeric = approx_fprime(settings, lambda s: process._surprise(s, gaps)[0], 1e-6)
    assert process._surprise(settings, gaps)[1] == pytest.approx(numeric, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-12, 0), (1e100, 0), (1, -1e6)])
def test_it_is_near_in_30_trials_whatever_the_losses_size_and_sign(scale, shift):
    assert best(Search("gp", SQUARE).run(lambda c: shift + scale * bowl(c), 30)) < 0.03


@pytest.mark.parametrize("loss", [0.0, None])
def test_it_spreads_out_while_all_results_are_alike(loss):
    configs = Search("gp", SQUARE).run(lambda c: (None,) if loss is None else loss, 40)
    assert len({(int(3 * c["x"]), int(3 * c["y"])) for c in configs[10:]}) >= 7


def test_it_finds_a_narrow_valley_in_a_plateau_beside_a_cliff():
    def loss(c):
        gap = math.hypot(c["x"] - 0.6, c["y"] - 0.3)
        return 1e9 if c["x"] > 0.8 else min(gap / 0.15, 1.0)

    found = [min(map(loss, Search("gp", SQUARE, seed=s).run(loss, 60))) for s in range(3)]
    assert max(found) < 1 and statistics.median(found) < 0.2


def test_a_cut_short_trial_s_early_loss_does_not_distract_it():
    configs = Search("gp", SQUARE).run(
        lambda c: ((-100.0,), 1, True) if c["x"] < 0.5 else ((bowl(c),), 9), 40
    )
    assert best(configs) < 0.05 and sum(config["x"] < 0.5 for config in configs[10:]) < 15


def test_it_starts_near_a_guess_and_recovers_from_a_bad_one():
    good = Search("gp", BOX, points=[dict.fromkeys(BOX, 0.75)]).run(bowl, 8)
    assert statistics.median(map(bowl, good[1:])) < 0.7
    assert best(Search("gp", BOX, points=[dict.fromkeys(BOX, 0.05)]).run(bowl, 60)) < 0.2


def test_it_learns_from_trials_of_which_none_has_ended():
    search, gaps = Search("gp", SQUARE), []
    for number in range(30):
        point = search.proposer.propose(number)
        gaps.append(bowl(point.params))
        for step in (1, 2):
            seen = pt.Observation(number, point.params, (gaps[-1] - 5 + step,), step)
            search.proposer.tell(seen, is_running=True)
    assert min(gaps) < 0.05


@pytest.mark.parametrize("slope", [-1, 1])
def test_an_early_trial_is_expected_to_go_the_way_that_others_went(slope):
    def curve(level, steps, fate):
        made = extrapolation.Curve(np.zeros(1))
        for step in range(1, steps + 1):
            made.add(pt.Observation(0, {}, (level + slope * step,), step))
        made.fate = fate
        return made

    ended = [curve(level, 4, extrapolation.Fate.FINISHED) for level in (-10, -9, -8)]
    values, doubts, _ = extrapolation.estimate(
        [*ended, curve(-9, 1, extrapolation.Fate.RUNNING)], 0
    )
    assert values[3] == pytest.approx(values[1]) and doubts[3] > 0 == doubts[1]


def test_it_uses_one_blas_thread_and_puts_the_count_back(monkeypatch):
    def counts():
        return {
            p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"
        }

    seen, fit = set(), GaussianProcess.fit
    monkeypatch.setattr(GaussianProcess, "fit", lambda *args: seen.update(counts()) or fit(*args))
    with threadpoolctl.threadpool_limits(2, "blas"):
        Search("gp", SQUARE).run(bowl, 10)
        assert (seen, counts()) == ({1}, {2})


def test_auto_leaves_it_for_tpe_in_a_long_or_a_wide_sweep(monkeypatch):
    sizes, fit = [], GaussianProcess.fit
    monkeypatch.setattr("procpool_tune.search.auto._GP_TRIALS", 20)
    monkeypatch.setattr(
        GaussianProcess, "fit", lambda *args: sizes.append(len(args[1])) or fit(*args)
    )
    Search("auto", {str(n): pt.uniform(0, 1) for n in range(60)}).run(bowl, 12)
    assert not sizes
    configs = Search("auto", SQUARE).run(bowl, 60)
    assert max(sizes) == 19 and statistics.median(map(bowl, configs[20:])) < 0.3


def test_tpe_keeps_the_front_when_it_samples_its_history(monkeypatch):
    monkeypatch.setattr("procpool_tune.search.tpe._MOST_MODELLED", 60)
    monkeypatch.setattr("procpool_tune.search.tpe._BEST_KEPT", 30)
    search = Search("tpe", SQUARE, objectives=2)
    search.run(lambda c: ((round(c["x"], 1) + c["y"], 1 - round(c["x"], 1) + c["y"]),), 300)
    chosen = search.proposer.searcher._worth_modelling()
    lowest = min(search.told, key=lambda told: told.params["y"])
    assert len(chosen) <= 60 and lowest.trial_id in chosen


def test_a_million_reports_give_a_searcher_under_a_hundred():
    assert sum(is_milestone(step, step - 1) for step in range(1, 10**6)) < 100
