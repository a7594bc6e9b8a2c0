import random

import pytest

from procpool_tune.model.pareto import ParetoFront


@pytest.mark.parametrize("objectives", [1, 2, 3, 5])
@pytest.mark.parametrize("noise", [0, 3, 100])
def test_it_is_the_set_that_nothing_dominates(objectives, noise):
    dice, front, points, beaten = random.Random(0), ParetoFront(), [], []
    for number in range(400):
        others = [dice.randrange(40) for _ in range(objectives - 1)]
        points.append((dice.randint(0, noise) - sum(others), *others))
        beaten += front.add(number, points[-1], cut_short=number < 50 or number % 9 == 0)
    full = {n: point for n, point in enumerate(points) if n >= 50 and n % 9}
    expected = [
        n
        for n, ours in full.items()
        if not any(o != ours and all(map(int.__le__, o, ours)) for o in full.values())
    ]
    assert sorted(number for number, _, _ in front) == expected
    assert sorted(beaten + expected) == list(range(400))
