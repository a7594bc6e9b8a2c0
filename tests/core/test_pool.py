import itertools

import pytest
from support.simulator import Simulation

import procpool_tune as pt
from procpool_tune.core.outbox import Outbox
from procpool_tune.core.pool import TRANSITIONS, Phase, Pool
from procpool_tune.model.events import SlotSpec
from procpool_tune.model.options import Limits


def test_every_phase_can_be_reached_and_left():
    assert set(TRANSITIONS) == set(itertools.chain(*TRANSITIONS.values())) == set(Phase)


def test_a_slot_with_no_worker_cannot_take_a_trial():
    state = Simulation({"x": pt.uniform(0, 1)}, None, trials=1, steps=1).new_state()
    pool = Pool(Outbox(state), Limits())
    pool.add(0, SlotSpec({}))
    with pytest.raises(AssertionError, match="cannot go from empty to busy"):
        pool.occupy(pool.slots[0])
