"""A leader's mean counts only if most of its further runs ended well."""

from pathlib import Path

import pytest
from support.sweeps import run

import procpool_tune as pt


@pytest.mark.filterwarnings("ignore::procpool_tune.SweepWarning")
@pytest.mark.parametrize(("good_runs", "winner"), [(2, "steady"), (3, "fragile")])
def test_confirm_needs_a_majority_of_good_runs(good_runs, winner):
    def train(config):
        if config["kind"] == "steady":
            return 1.0
        Path(f"fragile-{pt.get_context().trial_id}").touch()
        # The first call is the search's own, and not a further run.
        if len(list(Path().glob("fragile-*"))) > 1 + good_runs:
            raise ValueError("diverged")
        return 0.0

    space = {"kind": pt.grid_search(["fragile", "steady"])}
    results = run(train, space, confirm=pt.Confirm(top=2, seeds=4), max_workers=1)
    assert results[0].confirmation.values == [0.0] * good_runs
    assert results.best.config["kind"] == winner
