"""A sweep full of text that a browser, a spreadsheet or a terminal would act on if not escaped."""

import math

import pytest

import procpool_tune as pt

from .sweeps import run

HOSTILE = "=[red]</script><img src=x onerror=window.hit=1>\x1b]0;title\x07é"


@pytest.fixture(scope="session")
def hostile():
    """A function that runs the sweep in the folder `out`, and returns its results.

    Markup, a formula and escape codes are wherever text can go. Of the eight trials, trial 3 fails,
    trial 4 reports NaN, and trial 0 is the best.
    """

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
    """The hostile text, which is also the name of the sweep's objective."""
    return HOSTILE
