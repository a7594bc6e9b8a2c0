"""`confirm` runs the leading configs again with new seeds, and the best mean wins."""

import random
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.sweeps import records, run, statuses

import procpool_tune as pt
from procpool_tune.cli import main


@pytest.mark.filterwarnings("ignore::procpool_tune.SweepWarning")
@pytest.mark.parametrize(("good_runs", "winner"), [(2, "steady"), (3, "fragile")])
def test_a_mean_counts_only_if_most_of_its_further_runs_ended_well(good_runs, winner):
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


def cli(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False).output


def test_a_target_ends_each_confirming_run_as_it_ended_the_first():
    def train(config):
        for step in range(1, 99):
            pt.report(loss=abs(step - 3))

    results = run(train, metric="loss", stop=pt.Target(0), confirm=pt.Confirm(1, 2))
    assert results.best.confirmation.values == [0, 0]


def lucky_once(config):
    """Report the config's true loss with a little noise, but much lower in trial 1."""
    context = pt.get_context()
    luck = -1 if context.trial_id == 1 else random.gauss(0, 0.01)
    for _ in range(3):
        pt.report(loss=config["true"] + luck)


@pytest.mark.parametrize(
    ("second", "conclusion"), [(0.5, "is ahead"), (0.0, "cannot be told apart")]
)
def test_the_best_mean_wins_and_not_the_luckiest_run(second, conclusion):
    space = {"true": pt.grid_search([0.0, second, 3.0])}
    options = {"scheduler": "asha", "path": "out", "resume": True, "seed": 1, "max_workers": 1}
    assert run(lucky_once, space, **options).best.id == 1
    # The second resume must add no further runs.
    for _ in range(2):
        results = run(lucky_once, space, confirm=pt.Confirm(top=2, seeds=4), **options)
    assert [trial.confirms for trial in results] == [None] * 3 + [1] * 4 + [0] * 4
    assert statuses(results[3:]) == ["completed"] * 8 and len({t.seed for t in results}) == 11
    values, mean, error = (best := pt.load("out").best).confirmation
    assert values == [t.metrics["loss"] for t in results if t.confirms == best.id]
    assert abs(mean) < 0.03 and 0 < error < 0.02 and results[2].confirmation is None
    assert results.top(3)[0].id == best.id and (best.id == 0 or not second)
    carried = run(lucky_once, space, learn_from="out", num_samples=0).best
    assert (carried.origin.id, carried.confirmation) == (best.id, best.confirmation)
    assert conclusion in cli("status", "out") and "4 of 4 runs count" in cli("best", "out")


def test_no_progress_ends_the_search_and_confirm_still_follows():
    space = {"loss": pt.grid_search([5, 6, 4, 4, 7, 1])}
    options = {"stop": pt.NoProgress(2), "max_workers": 1, "path": "out", "resume": True}
    assert len(run(lambda config: config["loss"], space, **options)) == 5
    for _ in range(2):
        results = run(lambda config: config["loss"], space, confirm=pt.Confirm(1, 2), **options)
    assert [trial.confirms for trial in results[5:]] == [2, 2]
    assert {record["reason"] for record in records("out", "close")} == {"no progress"}
