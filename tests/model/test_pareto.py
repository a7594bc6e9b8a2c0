"""The k-d tree gives the same Pareto front as comparing every pair of points."""

import random

import pytest

from procpool_tune.model.pareto import ParetoFront


@pytest.mark.parametrize("objectives", [1, 2, 3, 5])
@pytest.mark.parametrize("noise", [0, 3, 100])
def test_the_front_is_the_set_that_nothing_dominates(objectives, noise):
    rng, front, points, dominated = random.Random(0), ParetoFront(), [], []
    for number in range(400):
        others = [rng.randrange(40) for _ in range(objectives - 1)]
        points.append((rng.randint(0, noise) - sum(others), *others))
        dominated += front.add(number, points[-1], cut_short=number < 50 or number % 9 == 0)
    full = {n: point for n, point in enumerate(points) if n >= 50 and n % 9}
    expected = [
        n
        for n, ours in full.items()
        if not any(o != ours and all(map(int.__le__, o, ours)) for o in full.values())
    ]
    assert sorted(number for number, _, _ in front) == expected
    assert sorted(dominated + expected) == list(range(400))


def test_a_trial_that_ran_in_full_displaces_a_better_one_that_was_cut_short():
    front = ParetoFront()
    front.add(0, (0.0, 0.0), cut_short=True)
    assert front.add(1, (1.0, 1.0), cut_short=False) == [0]
    assert list(front) == [(1, (1.0, 1.0), False)]
