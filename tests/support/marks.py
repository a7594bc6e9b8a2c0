import pytest


def slow(*values, **options):
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def slow_if(is_slow, *values):
    return slow(*values) if is_slow else pytest.param(*values)
