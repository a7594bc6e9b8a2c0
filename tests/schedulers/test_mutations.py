"""How PBT perturbs one value of a config."""

import random

import pytest

import procpool_tune as pt
from procpool_tune.schedulers.pbt import Mutations
from procpool_tune.space.space import Space

pytestmark = pytest.mark.long_simulation


@pytest.mark.parametrize(
    ("source", "value", "moves"),
    [
        (pt.randint(1, 10), 2, {1, 3}),
        (pt.randint(1, 10), 1, {2}),
        (pt.randint(-5, 5), 0, {-1, 1}),
        (pt.randint(1, 1000), 100, {80, 120}),
        (pt.quniform(0, 0.5, 0.1), 0.2, {0.1, 0.3}),
        (pt.uniform(0, 1), 0.0, {0.04}),
        (lambda: 7, 1, {2}),
        ([8, 16, 32], 32, {16}),
        (pt.randint(3, 4), 3, {3}),
    ],
)
def test_a_perturbed_value_moves_wherever_there_is_room(source, value, moves):
    mutations, rng = Mutations({"k": source}, Space.of({"k": 0})), random.Random(0)
    made = {mutations.apply({"k": value}, rng, 0, (0.8, 1.2))["k"] for _ in range(30)}
    assert {round(move, 9) for move in made} == moves
