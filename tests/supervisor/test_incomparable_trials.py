"""Trials that cannot be compared are kept apart by `Hints`, or are named in a warning."""

import argparse
import shutil
import time
import warnings
from uuid import uuid4

import pytest
from support.sweeps import records, run, save, saved

import procpool_tune as pt
from procpool_tune.space import mapping
from procpool_tune.space.space import Space

GRID = {"x": pt.grid_search([1, 2])}


def said_on_resume(first, second, space=GRID):
    """Return the warnings of a sweep that begins with one function and goes on with another."""
    run(first, space, path="out")
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        run(second, space, path="out", resume=True, num_samples=2)
    return " ".join(str(warning.message) for warning in seen)


def scaled(config, epochs):
    return config["x"] / epochs


def test_a_bound_argument_that_changed_is_named_with_its_values():
    first, second = (pt.with_parameters(scaled, epochs=epochs) for epochs in (1, 50))
    assert "the argument epochs has changed from 1 to 50" in said_on_resume(first, second)


def reading(**options):
    args = argparse.Namespace(**{"epochs": 1, "token": "a", "resume": False, "run": 0, **options})
    return lambda config: (args.token, args.run, config["x"] / args.epochs)[-1]


def test_an_option_that_the_function_reads_is_named():
    assert "args in <lambda>.epochs has changed" in said_on_resume(reading(), reading(epochs=2))


def test_an_option_that_the_function_does_not_read_is_no_change():
    assert said_on_resume(reading(), reading(resume=True)) == ""


@pytest.mark.parametrize("stamp", [time.time, lambda: f"out/{time.time_ns()}", lambda: uuid4().hex])
def test_the_time_of_the_run_is_no_change(stamp):
    assert said_on_resume(reading(run=stamp()), reading(run=stamp())) == ""


def test_a_text_that_changed_is_named_and_never_stored():
    said = said_on_resume(reading(token="secret-1"), reading(token="secret-2"))
    assert "token has changed since" in said and "secret" not in str(records("out"))


def multiple_of_x(factor):
    return {**GRID, "y": pt.sample_from(lambda config: max(config["x"] * factor, 2))}


def test_only_configs_that_a_changed_sample_from_could_give_are_carried():
    first = run(lambda config: config["y"], multiple_of_x(1))
    with pytest.warns(pt.SweepWarning, match="the sample_from of y has changed"):
        second = run(lambda config: config["y"], multiple_of_x(2), learn_from=first)
    assert [(t.config["y"], t.origin is not None) for t in second] == [(2, True), (4, False)]


class Recording(pt.Searcher):
    def setup(self, space, objectives, seed):
        self.space, self.hints = space, []

    def ask(self, trial_id, fixed):
        return self.space.draw(lambda name, dimension: dimension.at(0), fixed)

    def tell(self, observation):
        self.hints += [observation.losses] * observation.is_related


@pytest.mark.filterwarnings("error")
def test_hints_guide_the_searcher_and_nothing_is_carried_or_passed_over():
    first = run(pt.with_parameters(scaled, epochs=1), GRID)
    longer, searcher = pt.with_parameters(scaled, epochs=-1), Recording()
    second = run(longer, GRID, learn_from=[pt.Hints(first)], search=searcher)
    assert [(t.origin, t.metrics["value"]) for t in second] == [(None, -1), (None, -2)]
    assert searcher.hints == [(1,), (2,)]


def test_hints_are_ranked_as_the_new_sweep_ranks():
    def train(config):
        pt.report(loss=config["x"] * 4)
        pt.report(loss=0)

    first, searcher = run(train, GRID), Recording()
    run(train, GRID, learn_from=pt.Hints(first), search=searcher, rank_by=pt.MeanOfLast(2))
    assert searcher.hints == [(2,), (4,)]


def test_hints_with_no_searcher_are_a_warning():
    first = run(lambda config: config["x"], GRID)
    with pytest.warns(pt.SweepWarning, match="Hints cannot guide random search"):
        run(lambda config: config["x"], GRID, learn_from=pt.Hints(first))


def test_a_sweep_that_carried_trials_cannot_resume_with_them_as_hints():
    first = run(lambda config: config["x"], GRID, path="first")
    run(lambda config: config["x"], GRID, learn_from=first, path="out")
    with pytest.raises(ValueError, match=r"is now \['Hints\(first\)'\]"):
        run(lambda config: config["x"], GRID, learn_from=pt.Hints(first), path="out", resume=True)


def with_files(config):
    print("from", config["x"])
    (pt.get_context().directory / "model").write_text(str(config["x"]))
    save(config["x"], loss=config["x"])


def test_a_carried_trial_has_its_own_files():
    best = run(with_files, GRID, learn_from=run(with_files, GRID), num_samples=0).best
    assert (best.directory / "model").read_text() == "1" and best.log == "from 1\n"
    assert saved(checkpoint=best.checkpoint) == 1


def test_a_later_sweep_in_the_same_folder_is_not_taken_for_the_earlier_one():
    run(with_files, GRID, path="first")
    second = run(with_files, GRID, learn_from="first", num_samples=0)
    shutil.rmtree("first")
    run(with_files, {"x": pt.grid_search([3, 4])}, path="first")
    best = second.best
    assert (best.directory, best.checkpoint, best.best_checkpoint, best.log) == (*[None] * 3, "")
    space = {"x": pt.choice([1, 2, 3, 4])}
    assert len(run(with_files, space, learn_from=["first", second], num_samples=0)) == 4


@pytest.mark.parametrize("option", [lambda n: n, lambda n: {"n": n, "sizes": [n, "a"]}])
def test_finding_a_config_in_a_wide_grid_tries_only_the_option_that_has_it(option, monkeypatch):
    root = Space.of({"x": pt.grid_search(list(map(option, range(1_000))))}).root
    made, make = [], mapping.MappedConfig.__init__
    monkeypatch.setattr(mapping.MappedConfig, "__init__", lambda *a: made.append(make(*a)))
    found = mapping.MappedConfig(root, {"x": option(700)})
    assert (found.params, found.flaws, len(made)) == ({"x": 700}, 0, 2)
