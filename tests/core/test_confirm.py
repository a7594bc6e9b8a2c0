"""`confirm` runs the leading configs again with new seeds, and the best mean wins."""

import random
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.processes import isolated
from support.sweeps import records, run, statuses

import procpool_tune as pt
from procpool_tune.cli import main
from procpool_tune.model.confirmation import is_ahead


@pytest.mark.filterwarnings("ignore::procpool_tune.SweepWarning")
@pytest.mark.parametrize(("good_runs", "winner"), [(2, "steady"), (3, "fragile")])
def test_a_mean_counts_only_if_most_of_its_further_runs_ended_well(good_runs, winner):
    def train(config):
        if config["kind"] == "steady":
            return 1 + random.random()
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
    luck = -1 if context.trial_id == 1 else random.Random(context.trial_id).gauss(0, 0.01)
    for _ in range(3):
        pt.report(loss=config["true"] + luck)


def space_with(gap):
    """Return a space in which trial 1 is truly worse than trial 0 by `gap`."""
    return {"true": pt.grid_search([0.0, gap, 3.0])}


@pytest.fixture(scope="module", params=[0.5, 0.0], ids=["clear", "tied"])
def gap(request):
    return request.param


@pytest.fixture(scope="module")
def confirmed(gap, tmp_path_factory):
    """A sweep that trial 1 won by luck, and that was then resumed twice with `confirm`."""
    space = space_with(gap)
    options = {"scheduler": "asha", "path": "out", "resume": True, "seed": 1, "max_workers": 1}
    with pytest.MonkeyPatch.context() as patch, isolated(tmp_path_factory.mktemp("confirm"), patch):
        assert run(lucky_once, space, **options).best.id == 1
        for _ in range(2):
            results = run(lucky_once, space, confirm=pt.Confirm(top=2, seeds=4), **options)
    return results


def test_each_leader_runs_in_full_with_new_seeds_and_a_resume_adds_no_runs(confirmed):
    assert [trial.confirms for trial in confirmed] == [None] * 3 + [1, 1, 0, 0] * 2
    assert statuses(confirmed[3:]) == ["completed"] * 8 and len({t.seed for t in confirmed}) == 7


def test_all_leaders_get_the_same_seeds(confirmed):
    first, second = ([t.seed for t in confirmed if t.confirms == leader] for leader in (0, 1))
    assert first == second


def verdict(train, gaps, **options):
    results = run(train, {"gap": pt.grid_search(gaps)}, seed=0, **options)
    return results, cli("status", str(results.path))


def test_a_small_steady_lead_shows_through_noise_that_the_seeds_share():
    def train(config):
        shared = random.random()
        return shared + config["gap"] * (1 + shared / 10)

    assert "is ahead" in verdict(train, [0, 0.001], confirm=pt.Confirm(2, 4))[1]


def test_a_lead_must_be_clearer_the_more_leaders_there_are():
    leads = [1.0, 2.0, 3.0, 4.0]
    assert is_ahead(leads, leaders=2) and not is_ahead(leads, leaders=5)


def test_seeds_that_change_nothing_are_named_and_get_no_more_runs():
    with pytest.warns(pt.SweepWarning, match="the seeds had no effect"):
        results, said = verdict(lambda c: c["gap"], [0, 1e-9, 1], confirm=pt.Confirm(3, 50))
    assert len(results) == 6 and results.best.id == 0
    assert "The seeds had no effect" in said and "is ahead" not in said


def test_runs_that_differ_only_from_their_leader_show_no_noise_either():
    def train(config):
        return config["gap"] + (pt.get_context().trial_id > 1)

    results, said = verdict(train, [0, 1e-9], confirm=pt.Confirm(2, 3))
    assert "The seeds had no effect" in said and len(results) == 8


def test_a_confirmation_has_the_further_values_their_mean_and_its_error(confirmed):
    values, mean, error = (best := pt.load(confirmed.path).best).confirmation
    assert values == [t.metrics["loss"] for t in confirmed if t.confirms == best.id]
    assert abs(mean) < 0.03 and 0 < error < 0.02 and confirmed[2].confirmation is None


def test_the_best_mean_wins_and_not_the_luckiest_run(confirmed, gap):
    best = pt.load(confirmed.path).best
    assert confirmed.top(3)[0].id == best.id and (best.id == 0 or not gap)


def test_learn_from_carries_a_confirmation_over(confirmed, gap):
    best = pt.load(confirmed.path).best
    carried = run(lucky_once, space_with(gap), learn_from=confirmed.path, num_samples=0).best
    assert (carried.origin.id, carried.confirmation) == (best.id, best.confirmation)


def test_the_command_line_says_whether_the_winner_is_clearly_ahead(confirmed, gap):
    assert ("is ahead" if gap else "cannot be told apart") in cli("status", str(confirmed.path))
    assert "4 of 4 runs count" in cli("best", str(confirmed.path))


def test_no_progress_ends_the_search_and_confirm_still_follows():
    space = {"loss": pt.grid_search([5, 6, 4, 4, 7, 1])}
    options = {"stop": pt.NoProgress(2), "max_workers": 1, "path": "out", "resume": True}
    assert len(run(lambda config: config["loss"], space, **options)) == 5
    for _ in range(2):
        results = run(lambda config: config["loss"], space, confirm=pt.Confirm(1, 2), **options)
    assert [trial.confirms for trial in results[5:]] == [2, 2]
    assert {record["reason"] for record in records("out", "close")} == {"no progress"}


def test_leaders_that_tie_are_given_three_seeds_before_seeds_are_said_to_have_no_effect():
    with pytest.warns(pt.SweepWarning, match="the seeds had no effect"):
        results, _ = verdict(lambda config: 1, [0, 1, 2], confirm=pt.Confirm(3, 5))
    assert len(results[0].confirmation.values) == 3
