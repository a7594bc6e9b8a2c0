"""Once trials are cut short, the Gaussian process explores first and refines last."""

import math
import random
import statistics

import pytest
from support.searching import SQUARE, Search, bowl
from support.sweeps import run

import procpool_tune as pt
from benchmarks.real_runs import proposer
from benchmarks.timed_sweep import TimedSweep
from procpool_tune.model.actions import Ask
from procpool_tune.search.gp import searcher
from procpool_tune.space.space import Space


def gaps(name, trials, plan_length, cuts=lambda number, gap: number > 0 and gap > 0.1):
    """Return how far each suggestion is from the optimum, where the poor trials are cut short."""
    search, found = Search(name, SQUARE), []
    for number in range(trials):
        params = search.proposer.suggest(Ask(number, plan_length)).point.params
        found.append(gap := bowl(params))
        is_cut = cuts(number, gap)
        for step in (1,) if is_cut else (1, 2):
            seen = pt.Observation(number, params, (gap,), step)
            search.proposer.tell(seen, is_running=True)
        search.proposer.tell(seen._replace(cut_short=is_cut))
    return found


@pytest.mark.parametrize("name", ["gp", "auto"])
def test_the_last_of_num_samples_refine_where_a_longer_sweep_still_explores(name):
    ending, going_on = (statistics.median(gaps(name, 30, n)[20:]) for n in (30, 100))
    assert ending < 0.1 and going_on > 0.3


@pytest.mark.parametrize("killed", [(), (0,)])
def test_with_no_scheduler_the_number_of_samples_changes_nothing(killed):
    short, long = (gaps("gp", 15, n, lambda number, _: number in killed) for n in (15, 100))
    assert short == long


def test_the_search_refines_before_no_progress_gives_up(monkeypatch):
    told = []
    monkeypatch.setattr(searcher.GpSearcher, "tell_trials_left", lambda _, n: told.append(n))

    def ever_worse(config):
        return pt.get_context().trial_id

    run(ever_worse, SQUARE, search="gp", num_samples=99, stop=pt.NoProgress(4), max_workers=1)
    assert told == [4, 4, 3, 2, 1]


def test_a_sweep_with_no_end_refines_from_time_to_time(monkeypatch):
    monkeypatch.setattr(searcher, "_CYCLE", 30)
    found = gaps("gp", 40, math.inf)
    assert statistics.median(found[20:30]) < 0.1 < 0.3 < statistics.median(found[30:])


def test_the_model_assumes_less_smoothness_once_a_trial_is_cut_short(monkeypatch):
    made, model = [], searcher.GaussianProcess
    monkeypatch.setattr(
        searcher, "GaussianProcess", lambda *a, **k: made.append(model(*a, **k)) or made[-1]
    )
    gaps("gp", 10, 10)
    before, after = (process._prior[0] for process in made)
    assert after < before


def asks_in_a_time_budget(scheduler, length, seconds):
    """Return the time of each ask, and the trials that it said were left."""
    space, asks, dice = Space.of(SQUARE), [], random.Random(0)

    class Watched(TimedSweep):
        def _carry_out(self, action):
            if isinstance(action, Ask):
                asks.append((self._now, action.trials_left))
            return super()._carry_out(action)

    def curve(config):
        # The losses ignore the config, so that trials come at a steady pace.
        level = dice.random()
        return (level + 1 / step for step in range(1, length + 1))

    Watched(space, curve, length, proposer("cmaes", space, 0), scheduler, False, seconds).run(4)
    return asks


@pytest.mark.parametrize("scheduler", ["auto", "asha"])
def test_the_trials_left_in_time_budget_are_foreseen_and_end_a_full_run_before_it(scheduler):
    asks = asks_in_a_time_budget(scheduler, length := 20, seconds := 200)
    in_time = [left for now, left in asks if now <= seconds - length]
    halfway = len(in_time) // 2
    assert in_time[halfway] == pytest.approx(len(in_time) - halfway, rel=0.4)
    assert in_time[-1] < 5
    assert not any(left for _, left in asks[len(in_time) :])


def test_the_pace_of_the_first_trials_which_all_finish_is_not_taken_for_that_of_the_rest():
    asks = asks_in_a_time_budget("auto", length=50, seconds=200)
    # The first four trials fill the slots until the 50th second, and then trials are stopped.
    to_come = [left for now, left in asks if now >= 50]
    assert min(to_come[:10]) > len(to_come) / 5
