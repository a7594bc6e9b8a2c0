"""The memory that the processes of a slot share."""

import os

import pytest

from procpool_tune.system.file_io import anonymous_file
from procpool_tune.worker.shared_state import SharedSlotState


@pytest.fixture
def two_mappings():
    descriptor = anonymous_file("test")
    yield SharedSlotState.mapped(descriptor), SharedSlotState.mapped(descriptor)
    os.close(descriptor)


def test_a_field_that_one_side_writes_is_seen_by_the_other(two_mappings):
    ours, theirs = two_mappings
    ours.serial, ours.deadline, ours.is_stopped = 7, 1.5, True
    assert (theirs.serial, theirs.deadline, theirs.is_stopped) == (7, 1.5, True)


def test_a_misspelt_field_cannot_be_written(two_mappings):
    with pytest.raises(AttributeError):
        two_mappings[0].dead_line = 1.5
