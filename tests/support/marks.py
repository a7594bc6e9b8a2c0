"""Shorthand for marking one case of a parametrized test."""

import pytest


def slow(*values):
    """Return a case that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)
