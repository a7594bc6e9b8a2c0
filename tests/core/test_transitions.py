"""Slots and trials change only as their tables of transitions allow."""

import itertools

import pytest
from support.simulator import Simulation

import procpool_tune as pt
from procpool_tune.core.outbox import Outbox
from procpool_tune.core.pool import TRANSITIONS, Phase, Pool
from procpool_tune.model import status
from procpool_tune.model.events import SlotSpec
from procpool_tune.model.options import Limits


def new_outbox():
    return Outbox(Simulation({"x": pt.uniform(0, 1)}, None, trials=1, steps=1).new_state())


def test_every_phase_can_be_reached_and_left():
    assert set(TRANSITIONS) == set(itertools.chain(*TRANSITIONS.values())) == set(Phase)


def test_a_slot_with_no_worker_cannot_take_a_trial():
    pool = Pool(new_outbox(), Limits())
    pool.add(0, SlotSpec({}))
    with pytest.raises(AssertionError, match="cannot go from empty to busy"):
        pool.occupy(pool.slots[0])


def test_every_status_can_be_reached_and_left():
    table = status.TRANSITIONS
    assert set(table) == set(itertools.chain(*table.values())) == set(pt.Status)


def test_a_trial_that_never_started_cannot_complete():
    outbox = new_outbox()
    outbox.record({"event": "trial", "trial": 0, "seed": 0, "params": {"x": 0.5}})
    with pytest.raises(AssertionError, match="cannot go from pending to completed"):
        outbox.record_end(outbox.state.trials[0], pt.Status.COMPLETED, 1.0, {})
