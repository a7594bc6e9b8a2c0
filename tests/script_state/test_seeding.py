"""Finding the generators whose seed came from the operating system."""

import random

from procpool_tune.script_state import seeding


def test_a_zero_byte_of_entropy_is_not_taken_for_the_seed_of_every_generator(monkeypatch):
    # `SystemRandom` draws single bytes, so one draw in 256 is 0.
    monkeypatch.setattr(seeding, "_entropy", {0})
    monkeypatch.setattr(seeding, "_generators", {})
    seeding.find_among([random.Random(1)])
    assert not seeding._generators
