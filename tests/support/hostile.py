"""Fixtures for the views and the command line."""

import math

import pytest

import procpool_tune as pt

from .sweeps import run

HOSTILE = "=[red]</script><img src=x onerror=window.hit=1>\x1b]0;title\x07é"


@pytest.fixture(scope="session")
def hostile():
    """A finished sweep with markup, a formula and escape codes wherever text can go."""

    def train(config):
        print(HOSTILE)
        if config["n"] == 3:
            raise ValueError(HOSTILE)
        for step in (2, 1):
            loss = math.nan if config["n"] == 4 else config["n"] + step
            pt.report({HOSTILE: loss, "note": HOSTILE, "status": 7, "nested": {"a": step}})

    space = {
        "n": pt.grid_search(range(8)),
        HOSTILE: pt.choice([HOSTILE, HOSTILE + "2"]),
        "opt": {"lr": pt.loguniform(0.01, 1), "none": None, "名前": "値", "flag": True},
    }
    return lambda **options: run(train, space, metric=HOSTILE, path="out", seed=0, **options)


@pytest.fixture
def text():
    return HOSTILE
