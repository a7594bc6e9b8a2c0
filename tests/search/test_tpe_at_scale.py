"""Past 1,000 results TPE models only a sample of them, which must include the best."""

import random

import pytest
from support.searching import Search

import procpool_tune as pt


@pytest.mark.parametrize(("objectives", "best"), [(1, 30), (2, 120)])
def test_tpe_keeps_its_best_results_past_a_thousand(objectives, best):
    # The first results are the best by far, and fill TPE's good set. The others lead towards 0.
    search, dice = Search("tpe", {"x": pt.uniform(0, 1)}, objectives), random.Random(0)
    for number in range(10_000):
        x = dice.uniform(0.89, 0.91) if number < best else dice.uniform(0, 1)
        loss = x - 10 * (number < best)
        search.proposer.tell(pt.Observation(number, {"x": x}, (loss,) * objectives))
    # Each suggestion fails, so that it teaches nothing about where the good results are.
    configs = search.run(lambda config: (None,), 100, first=10_000)
    assert sum(config["x"] > 0.8 for config in configs[-20:]) >= 18
