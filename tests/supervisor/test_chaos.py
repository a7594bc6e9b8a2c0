"""A sweep whose workers and supervisor are killed at random loses no result."""

import pytest

from benchmarks import chaos_schedulers
from benchmarks.chaos import chaos


@pytest.mark.parametrize("reuse", [False, True], ids=["new processes", "reuse"])
def test_a_small_chaos_run_loses_nothing(reuse):
    wrong, done = chaos(trials=400, restarts=3, seed=1, timeout=4, reuse=reuse)
    assert wrong == dict.fromkeys(wrong, 0)
    assert done["supervisors killed"] >= 2 and done["failed"] and done["crashed"]


@pytest.mark.slow
def test_a_pbt_sweep_under_chaos_ends_as_an_undisturbed_one_does():
    wrong, done = chaos_schedulers.chaos("PBT", trials=8, restarts=2, seed=0)
    assert set(wrong.values()) == {0} and done["supervisors killed"] > 0


@pytest.mark.slow
def test_the_automatic_scheduler_decides_under_chaos_as_if_it_was_never_killed():
    wrong, done = chaos_schedulers.chaos("auto", trials=24, restarts=2, seed=0)
    assert set(wrong.values()) == {0} and done["supervisors killed"] > 0
