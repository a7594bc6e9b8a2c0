"""What a release pickled loads with plain `pickle.load`, and works.

tests/support/release_fixtures.py made the fixtures. If a test here fails after a move or a rename,
add a line to procpool_tune/moved.py, or a `__setstate__` for an attribute. Never remake a fixture.
"""

import gc
import json
import pickle
import shutil
import sys
import warnings
from pathlib import Path

import pytest
from support import released_program as program
from support.marks import slow
from support.processes import ROOT, python
from support.sweeps import records, run, statuses

import procpool_tune as pt
from procpool_tune.integrations.ray_tune import tune

RELEASES = ROOT / "tests/fixtures/releases"
every_release = pytest.mark.parametrize("release", sorted(p.name for p in RELEASES.iterdir()))
X = {"x": pt.uniform(0, 1)}


def releases_with(name):
    found = sorted(path.parent.name for path in RELEASES.glob(f"*/{name}"))
    assert found
    return pytest.mark.parametrize("release", found)


@pytest.fixture(autouse=True)
def copy_the_fixtures(release):
    shutil.copytree(RELEASES / release, ".", dirs_exist_ok=True)


def load(name):
    with open(f"{name}.pkl", "rb") as file:
        return pickle.load(file)


def expected(name):
    return json.loads(Path("expected.json").read_text())[name]


@every_release
def test_a_process_that_has_not_imported_the_package_can_load_a_pickle():
    python("-c", "import pickle; pickle.load(open('results.pkl', 'rb')).best")


@every_release
def test_each_public_function_and_class_is_found():
    assert all(value is getattr(pt, name) for name, value in load("names").items())


@every_release
def test_each_class_of_ray_tune_is_found():
    assert all(value is getattr(tune, name) for name, value in load("ray_names").items())


@every_release
def test_a_space_gives_the_configs_that_it_gave():
    assert program.configs_of(load("space")) == expected("configs")


@every_release
def test_results_say_of_each_trial_what_they_said():
    assert list(map(program.facts_of, load("results"))) == expected("trials")


@every_release
@pytest.mark.needs_extras
def test_results_rank_and_show_their_trials():
    results = load("results")
    assert results.best.id == 1 and [trial.id for trial in results.top(3)] == [1, 0]
    assert results.pareto_front == [results.best] and results.seed == 0
    assert "1 failed" in repr(results) and "<table" in results._repr_html_()
    assert list(results.to_dataframe()["config/case"]) == [1, 0, 2]
    assert (results.best.origin, results.best.confirmation, results.best.confirms) == (None,) * 3


@every_release
def test_results_have_their_history_without_their_folder():
    shutil.rmtree("sweep")
    assert [report["loss"] for report in load("results").best.history] == [1, 1 / 2, 1 / 3]


@every_release
def test_results_can_be_pickled_again():
    copy = pickle.loads(pickle.dumps(load("results")))
    assert list(map(program.facts_of, copy)) == expected("trials")


@every_release
def test_results_can_be_learnt_from():
    space = {"case": pt.randint(0, 2)}
    with warnings.catch_warnings(action="ignore", category=pt.SweepWarning):
        later = run(lambda config: 9.0, space, metric="loss", learn_from=[load("results")])
    assert records(later.path, "sweep")[0]["learnt"]["sweeps"]


@every_release
def test_results_with_two_objectives_have_their_front():
    assert [trial.id for trial in load("results_with_two_objectives").pareto_front] == [0, 1]


@releases_with("results_with_confirm.pkl")
def test_results_have_their_confirmation():
    best = load("results_with_confirm").best
    assert best.config["case"] == 1 and best.confirmation.values == [1 + 1 / 3] * 2


@every_release
def test_a_trial_says_what_it_said():
    assert program.facts_of(load("trial")) == expected("trials")[1]


def attributes_by_class(root):
    """The names of the attributes that instances of each of our classes have, below `root`."""
    found, seen, waiting = {}, set(), [root]
    while waiting:
        value = waiting.pop()
        is_ours = type(value).__module__.startswith("procpool_tune")
        if id(value) not in seen and (is_ours or isinstance(value, dict | list | tuple)):
            seen.add(id(value))
            if is_ours:
                found.setdefault(type(value), set()).update(getattr(value, "__dict__", ()))
            waiting += gc.get_referents(value)
    return found


@every_release
def test_loaded_results_lack_no_attribute_that_new_results_have():
    """A renamed attribute could otherwise go unnoticed until a rarely used method reads it."""
    old = attributes_by_class(load("results"))
    new = attributes_by_class(pickle.loads(pickle.dumps(pt.load("sweep"))))
    # Earlier releases did not keep these, and each has a default on the class.
    added = {"earlier_best", "cause", "progress", "has_adaptive_trials"}
    lacking = {kind: new[kind] - old.get(kind, new[kind]) - added for kind in new}
    assert not any(lacking.values()), lacking


@every_release
@pytest.mark.parametrize("file", ["options", slow("used_options")])
def test_schedulers_stop_rules_and_searchers_decide_as_they_did(file):
    for name, options in load(file).items():
        outcome = program.outcome_with(**options)
        if name in ("PBT", "OptunaSearcher"):
            # PBT's mutations have been improved since, and Optuna's draws are Optuna's to change.
            assert [status for _, status, _ in outcome] == ["completed"] * 4
        else:
            assert outcome == expected("outcomes")[name], name


@every_release
def test_enums_and_tuples_keep_their_values():
    values = load("values")
    assert set(values["statuses"]) <= set(pt.Status) and values["statuses"][0] == "pending"
    assert set(values["decisions"]) <= set(pt.Decision)
    assert values["restart"] == pt.Restart(3, {"x": 1})
    assert values["dimensions"] == [pt.Range(0, 1), pt.Normal(0, 1), pt.Options(3)]


@every_release
def test_an_observation_keeps_its_fields(release):
    observation = load("values")["observation"]
    assert type(observation) is pt.Observation and observation == (7, {"x": 0.5}, (1.5,), 3, True)
    assert observation.violations == (() if release == "f47d4ea" else (0.25,))


@every_release
def test_errors_keep_their_classes_and_messages():
    errors = [(type(error), str(error)) for error in load("values")["errors"]]
    assert errors == [(pt.SweepError, "a"), (pt.ResourceError, "b"), (pt.SweepWarning, "c")]


@every_release
def test_a_ray_backend_has_the_attributes_of_a_new_one():
    assert vars(load("values")["backend"]) == vars(pt.RayBackend())


@every_release
def test_a_context_has_its_facts():
    context = load("values")["context"]
    assert (context.trial_id, context.attempt) == (0, 1) and context.directory.is_dir()


@every_release
def test_with_parameters_can_be_called():
    assert load("values")["with_parameters"]() == [0, 1]


@releases_with("command.pkl")
def test_a_per_worker_function_caches():
    load_data = load("values")["per_worker"]
    assert load_data(2) == [0, 1] and load_data(2) is load_data(2)


@releases_with("command.pkl")
def test_a_command_runs():
    best = run(load("command"), {"x": 0.25}).best
    assert best.metrics["loss"] == 0.25 and f"seed {best.seed}" in best.log


@releases_with("search_cv.pkl")
@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.needs_extras
def test_a_fitted_search_cv_predicts_and_can_be_fitted_again():
    search, best = load("search_cv"), expected("best_params")
    assert search.best_params_ == search.results_.best.config == best
    assert list(search.predict([[9]])) == [best["constant"]]
    assert search.fit([[0], [1], [2], [3]], [1, 3, 1, 3]).best_params_ == best


def assert_resumed_with_the_same_code(folder, what):
    """Other digests, such as numpy's, do change with the environment."""
    assert len(records(folder, "session")) == 2 and len(pt.load(folder)) == 4
    assert set(statuses(pt.load(folder))) <= {"completed", "stopped"}
    # A function's checksum is of its bytecode, which differs between versions of Python.
    if what == "the command" or list(sys.version_info[:2]) == expected("python"):
        assert any(what in record["digests"] for record in records(folder, "code"))
        assert not [r["text"] for r in records(folder, "warning") if what in r["text"]]


@every_release
@pytest.mark.filterwarnings("ignore::procpool_tune.SweepWarning")
def test_a_sweep_of_a_function_resumes_and_its_code_has_not_changed():
    run(program.descend, X, num_samples=4, path="function", resume=True)
    assert_resumed_with_the_same_code("function", "the function descend")


@releases_with("command")
def test_a_sweep_of_a_command_resumes_and_its_command_has_not_changed():
    command = pt.command(
        ["echo", "loss={x:.3f}", "seed", "{seed}"], metrics={"loss": r"loss=(\S+)"}
    )
    run(command, X, num_samples=4, path="command", resume=True)
    assert_resumed_with_the_same_code("command", "the command")


@releases_with("sweep_file")
def test_a_sweep_from_a_file_resumes_and_its_command_has_not_changed():
    python("-m", "procpool_tune", "run", "sweep.yaml", "--path=sweep_file", "--resume")
    assert_resumed_with_the_same_code("sweep_file", "the command")


@releases_with("tuner")
@pytest.mark.filterwarnings("ignore::procpool_tune.SweepWarning")
def test_a_tuner_is_restored_and_its_code_has_not_changed():
    grid = tune.Tuner.restore("tuner", program.ray_trainable).fit()
    assert len(grid) == 4 and grid.get_best_result().config["width"] in (8, 16)
    assert_resumed_with_the_same_code("tuner", "the function ray_trainable")


@releases_with("ray_options.pkl")
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::procpool_tune.SweepWarning")
def test_the_other_searchers_and_schedulers_of_a_tuner_run():
    for name, options in load("ray_options").items():
        tuning = tune.TuneConfig(metric="loss", mode="min", num_samples=1, **options)
        running = tune.RunConfig(name=name, storage_path=".", verbose=0)
        space = {"x": tune.uniform(0, 1)}
        tuner = tune.Tuner(
            program.descend, param_space=space, tune_config=tuning, run_config=running
        )
        assert not tuner.fit().errors, name
