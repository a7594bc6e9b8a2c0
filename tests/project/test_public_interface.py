"""The public names, their signatures and the command line's help change only on purpose."""

import pytest
from support.processes import python
from support.public_interface import RECORD

pytestmark = pytest.mark.needs_extras


def test_the_public_interface_is_the_recorded_one():
    # A new process keeps the integrations' frameworks out of the other tests.
    source = "from support.public_interface import *; print(public_interface(), end='')"
    advice = "if that is meant, run: PYTHONPATH=tests python -m support.public_interface"
    assert python("-c", source).stdout.splitlines() == RECORD.read_text().splitlines(), advice
