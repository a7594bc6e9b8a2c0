"""What is particular to the Gaussian process. test_contract.py has what it shares with the rest."""

import math
import random
import statistics

import numpy as np
import pytest
import threadpoolctl
from scipy.optimize import approx_fprime
from support.searching import SQUARE, Search, bowl

import procpool_tune as pt
from benchmarks.real_runs import proposer
from benchmarks.real_search import wasted_on_a_bowl
from benchmarks.timed_sweep import TimedSweep
from procpool_tune.search.gp import extrapolation
from procpool_tune.search.gp.gaussian_process import GaussianProcess
from procpool_tune.space.space import Space

BOX = {name: pt.uniform(0, 1) for name in "abcdef"}


def best(configs):
    return min(map(bowl, configs))


def test_the_gradient_of_the_fit_matches_finite_differences():
    rng, process = np.random.default_rng(0), GaussianProcess(np.array([True, True]))
    rows = rng.random((12, 3))
    process.fit(rows[:, :2], rng.normal(size=12), uncertainties=rows[:, 2])
    gaps = ((rows.T[:, :, None] - rows.T[:, None, :]) ** 2).reshape(3, -1)
    settings = rng.normal(size=6)
    numeric = approx_fprime(settings, lambda s: process._negative_log_posterior(s, gaps)[0], 1e-6)
    assert process._negative_log_posterior(settings, gaps)[1] == pytest.approx(
        numeric, rel=1e-3, abs=1e-3
    )


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-12, 0), (1e100, 0), (1, -1e6)])
def test_30_trials_come_near_the_optimum_whatever_the_scale_and_sign_of_the_loss(scale, shift):
    assert best(Search("gp", SQUARE).run(lambda c: shift + scale * bowl(c), 30)) < 0.03


@pytest.mark.parametrize("loss", [0.0, None])
def test_the_search_spreads_out_while_all_results_are_alike(loss):
    configs = Search("gp", SQUARE).run(lambda c: (None,) if loss is None else loss, 40)
    assert len({(int(3 * c["x"]), int(3 * c["y"])) for c in configs[10:]}) >= 7


def test_the_search_finds_a_narrow_valley_in_a_plateau_beside_a_cliff():
    def loss(c):
        gap = math.hypot(c["x"] - 0.6, c["y"] - 0.3)
        return 1e9 if c["x"] > 0.8 else min(gap / 0.15, 1.0)

    found = [min(map(loss, Search("gp", SQUARE, seed=s).run(loss, 60))) for s in range(3)]
    assert max(found) < 1 and statistics.median(found) < 0.2


def test_the_early_loss_of_a_cut_short_trial_does_not_distract_the_search():
    configs = Search("gp", SQUARE).run(
        lambda c: ((-100.0,), 1, True) if c["x"] < 0.5 else ((bowl(c),), 9), 40
    )
    assert best(configs) < 0.05 and sum(config["x"] < 0.5 for config in configs[10:]) < 15


def test_the_first_trials_are_near_a_guess():
    configs = Search("gp", BOX, points=[dict.fromkeys(BOX, 0.75)]).run(bowl, 8)
    assert statistics.median(map(bowl, configs[1:])) < 0.7


def test_the_search_recovers_from_a_bad_guess():
    assert best(Search("gp", BOX, points=[dict.fromkeys(BOX, 0.05)]).run(bowl, 60)) < 0.2


def test_the_search_learns_from_trials_of_which_none_has_ended():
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
    def curve(level, steps, status):
        made = extrapolation.Curve(np.zeros(1))
        for step in range(1, steps + 1):
            made.add(pt.Observation(0, {}, (level + slope * step,), step))
        made.status = status
        return made

    ended = [curve(level, 4, extrapolation.CurveStatus.FINISHED) for level in (-10, -9, -8)]
    values, uncertainties, _ = extrapolation.estimate(
        [*ended, curve(-9, 1, extrapolation.CurveStatus.RUNNING)], 0
    )
    assert values[3] == pytest.approx(values[1]) and uncertainties[3] > 0 == uncertainties[1]


def test_the_best_paused_trials_stay_distinct_though_the_only_finished_one_is_poor():
    def curve(loss, status):
        made = extrapolation.Curve(np.zeros(1))
        for step in (1, 2):
            made.add(pt.Observation(0, {}, (loss,), step))
        made.status = status
        return made

    paused = [curve(x, extrapolation.CurveStatus.CUT_SHORT) for x in (0.1, 0.2, 0.9, 1.01)]
    values, _, _ = extrapolation.estimate(
        [*paused, curve(1, extrapolation.CurveStatus.FINISHED)], 0
    )
    assert values[1] - values[0] > values[4] - values[2] > 0


def test_the_model_learns_where_early_estimates_are_wrong():
    def error_at_the_slow_end(uncertainty):
        x, process = np.tile(np.linspace(0, 1, 12), 2), GaussianProcess(np.array([True]))
        is_early = np.arange(24) < 12
        # Early estimates say that a high x is bad, and final values that it is good.
        process.fit(x[:, None], np.where(is_early, x, -x), uncertainty * is_early)
        return abs(process.predict(np.array([[1.0, uncertainty]]))[0][0] - 1)

    assert error_at_the_slow_end(1.0) < 0.1 < 0.5 < error_at_the_slow_end(0.0)


def test_a_cut_short_trial_counts_as_pending_so_that_it_is_not_repeated(monkeypatch):
    counts, add = [], GaussianProcess.add_pending
    monkeypatch.setattr(
        GaussianProcess, "add_pending", lambda *args: counts.append(len(args[1])) or add(*args)
    )
    Search("gp", SQUARE).run(lambda c: ((bowl(c),), 1, True), 10)
    assert counts == [7, 8, 9]


def test_the_search_uses_one_blas_thread_and_puts_the_count_back(monkeypatch):
    def counts():
        return {
            p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"
        }

    seen, fit = set(), GaussianProcess.fit
    monkeypatch.setattr(GaussianProcess, "fit", lambda *args: seen.update(counts()) or fit(*args))
    with threadpoolctl.threadpool_limits(2, "blas"):
        Search("gp", SQUARE).run(bowl, 10)
        assert (seen, counts()) == ({1}, {2})


@pytest.fixture
def fitted_sizes(monkeypatch):
    """The number of rows in each fit of a Gaussian process."""
    sizes, fit = [], GaussianProcess.fit
    monkeypatch.setattr(
        GaussianProcess, "fit", lambda *args: sizes.append(len(args[1])) or fit(*args)
    )
    return sizes


def test_auto_fits_no_gaussian_process_in_a_wide_space(fitted_sizes):
    Search("auto", {str(n): pt.uniform(0, 1) for n in range(60)}).run(bowl, 12)
    assert not fitted_sizes


def test_auto_hands_over_to_tpe_which_knows_the_earlier_results(fitted_sizes, monkeypatch):
    monkeypatch.setattr("procpool_tune.search.registry._GP_TRIALS", 20)
    configs = Search("auto", SQUARE).run(bowl, 60)
    assert max(fitted_sizes) == 19 and statistics.median(map(bowl, configs[20:])) < 0.3


def test_few_trials_are_wasted_on_a_bowl():
    assert statistics.mean(wasted_on_a_bowl("auto", seed, 50) for seed in range(3)) < 0.15


def test_parameters_that_do_not_matter_are_mostly_kept_from_the_ends_of_their_ranges():
    runs = [Search("gp", BOX, seed=s).run(lambda c: (c["a"] - 0.3) ** 2, 40) for s in range(4)]
    idle = [config[name] for configs in runs for config in configs[10:] for name in "bcdef"]
    assert sum(not 0.02 < value < 0.98 for value in idle) < 0.45 * len(idle)


def test_the_first_trials_cover_the_middle_of_each_range_evenly():
    first = Search("gp", BOX).run(bowl, 7)
    tenths = [sorted(int(10 * c[name] - 1.5) for c in first) for name in BOX]
    assert tenths == [[*range(7)]] * len(BOX)
    assert all(0.15 <= value <= 0.85 for config in first for value in config.values())


@pytest.mark.long_simulation
def test_under_a_scheduler_most_values_stay_inside_their_ranges_though_few_configs_learn():
    space = Space.of({name: pt.uniform(0, 1) for name in "abcde"})

    def share_at_an_end(seed):
        dice = random.Random(seed)

        def curve(config):
            gap = math.hypot(config["a"] - 0.7, config["b"] - 0.4)
            rate = math.exp(-((gap / 0.2) ** 2)) / 3
            return (gap / 5 + 2.2 * math.exp(-rate * s) + dice.gauss(0, 0.01) for s in range(1, 25))

        sweep = TimedSweep(space, curve, 24, proposer("gp", space, seed), "auto", True, 96)
        sweep.run(4)
        values = [value for trial in sweep.state.trials[10:] for value in trial.params.values()]
        return statistics.mean(not 0.01 < value < 0.99 for value in values)

    # Without the prior against the ends, this share is about 0.29.
    assert statistics.mean(map(share_at_an_end, range(6))) < 0.18
