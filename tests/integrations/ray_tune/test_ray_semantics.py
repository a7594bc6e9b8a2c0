"""Where Ray's meanings differ from ours, the translation keeps Ray's."""

import json
import math
import os
import random
import tempfile
from pathlib import Path

import optuna
import pytest

from procpool_tune.integrations.ray_tune import optuna_spaces, spaces, tune
from procpool_tune.space.space import Space


def run(fn, **options):
    return tune.run(fn, **{"storage_path": "results", "verbose": 0, **options})


def test_stop_fires_at_or_above_whatever_the_mode_and_on_done():
    def train(config):
        for step in range(1, 10):
            tune.report({"loss": step, "done": step == config["done_at"]})

    space = {"done_at": tune.grid_search([2, 99])}
    analysis = run(train, config=space, metric="loss", mode="min", stop={"loss": 4})
    assert [trial.last_result["training_iteration"] for trial in analysis.trials] == [2, 4]
    assert all(trial.last_result["done"] for trial in analysis.trials)


def test_each_config_of_a_grid_gets_its_own_draw_process_and_folder():
    space = {
        "grid": {"grid_search": [1, 2, 3]},
        "x": tune.loguniform(1, 9, base=2),
        "y": tune.sample_from(lambda spec: spec.config.grid * 0 + random.random()),
    }
    analysis = run(
        lambda config: {"pid": os.getpid(), "cwd": os.getcwd()}, config=space, num_samples=2
    )
    frame = analysis.results_df
    distinct = [frame[name].nunique() for name in ("config/grid", "config/x", "config/y", "pid")]
    assert distinct == [3, 6, 6, 6]
    assert list(frame["cwd"]) == [trial.path for trial in analysis.trials]


def test_a_trial_that_asha_cuts_short_still_competes_with_one_that_reaches_100_steps():
    def train(config):
        for step in range(200):
            yield {"loss": config["start"] + config["slope"] * step}

    search = tune.BasicVariantGenerator([{"start": 0, "slope": 1}, {"start": 5, "slope": 0}], 1)
    results = tune.Tuner(
        train,
        param_space={"start": tune.randint(0, 9), "slope": tune.randint(0, 9)},
        tune_config=tune.TuneConfig(
            "min", "loss", search, tune.schedulers.ASHAScheduler(), num_samples=2
        ),
        run_config=tune.RunConfig(storage_path="results", verbose=0),
    ).fit()
    assert [result.metrics["training_iteration"] for result in results] == [100, 1]
    assert results.get_best_result().config["start"] == 5
    assert results.get_best_result(scope="all").config["start"] == 0
    assert list(results.get_dataframe("loss", "min")["loss"]) == [0, 5]


def test_a_retry_continues_and_every_checkpoint_is_kept():
    def train(config, offset):
        start = tune.get_checkpoint().get_metadata()["step"] if tune.get_checkpoint() else 0
        for step in range(start + 1, 5):
            with tempfile.TemporaryDirectory() as folder:
                (checkpoint := tune.Checkpoint.from_directory(folder)).set_metadata({"step": step})
                tune.report({"score": offset - abs(step - 2)}, checkpoint=checkpoint)
            assert step != 3

    trainable = tune.with_resources(tune.with_parameters(train, offset=10), {"CPU": 1, "gpu": 0})
    options = tune.RunConfig(
        storage_path="results", failure_config=tune.FailureConfig(max_failures=1)
    )
    (result,) = results = tune.Tuner(trainable, run_config=options).fit()
    assert (results.num_errors, len(result.best_checkpoints)) == (0, 4)
    assert result.get_best_checkpoint("score", "max").get_metadata() == {"step": 2}
    assert result.metrics_dataframe["time_total_s"].is_monotonic_increasing


def test_a_retry_gets_what_was_saved_in_the_older_checkpoint_dir():
    def train(config, checkpoint_dir=None):
        if checkpoint_dir:
            return len(Path(checkpoint_dir, "state").read_text())
        with tune.checkpoint_dir(step=0) as folder:
            Path(folder, "state").write_text("four")
        tune.report(0)
        raise RuntimeError

    assert run(train, max_failures=1, mode="max").best_result["_metric"] == 4


def test_run_raises_if_a_trial_has_failed():
    with pytest.raises(tune.TuneError, match="did not complete"):
        run(lambda config: 1 / 0)


def test_fail_fast_ends_the_sweep_at_the_first_failure():
    options = {"fail_fast": True, "raise_on_failed_trial": False, "max_concurrent_trials": 1}
    (trial,) = run(lambda config: 1 / 0, num_samples=9, **options).trials
    assert "ZeroDivisionError" in str(trial.error)


def test_stop_all_ends_an_endless_sweep():
    class Enough(tune.Stopper):
        def stop_all(self):
            return True

    options = {"num_samples": -1, "max_concurrent_trials": 1}
    assert len(run(lambda config: {"a": 1}, stop=Enough(), **options).trials) == 1


def test_a_plateau_stopper_ignores_a_plateau_within_its_grace_period():
    plateau = tune.TrialPlateauStopper("a", num_results=2, grace_period=3)
    (trial,) = run(lambda config: ({"a": a} for a in (1, 1, 5, 7, 7, 7)), stop=plateau).trials
    assert trial.last_result["training_iteration"] == 5


def test_a_created_name_reaches_the_trial_its_loggers_and_a_link_to_its_files():
    seen = []

    class New(tune.LoggerCallback):
        def log_trial_result(self, iteration, trial, result):
            seen.append((str(trial), result["name"]))

    class Old(tune.Logger):
        def close(self):
            seen.append(self.config)

    def name(trial):
        return f"../{trial.trainable_name}_{trial.config['x']}"

    options = {"trial_name_creator": name, "trial_dirname_creator": name, "name": "same"}
    for _ in range(2):
        run(
            lambda c: {"name": tune.get_trial_name()},
            config={"x": 1},
            callbacks=[New()],
            loggers=[Old],
            **options,
        )
    assert seen.count(("../lambda_1", "../lambda_1")) == seen.count({"x": 1}) == 2
    folder = Path("results/same-2/trials/.._lambda_1")
    assert json.loads((folder / "params.json").read_text()) == {"x": 1}
    assert "../lambda_1" in (folder / "progress.csv").read_text()


def test_pbt_fills_in_the_space_and_lets_values_leave_their_range():
    def train(config):
        tune.get_checkpoint()
        while True:
            tune.report(
                {"score": config["lr"]}, checkpoint=tune.Checkpoint(tempfile.mkdtemp(dir="."))
            )

    pbt = tune.PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=1,
        burn_in_period=3,
        hyperparam_mutations={"lr": tune.uniform(1, 2)},
        resample_probability=0,
        perturbation_factors=[2],
        synch=True,
    )
    options = {"metric": "score", "mode": "max", "stop": {"training_iteration": 5}}
    best = run(train, scheduler=pbt, num_samples=2, reuse_actors=True, **options).best_trial
    assert 4 <= best.config["lr"] < 8


@pytest.mark.parametrize(
    ("points", "expected"),
    [([1, 0], [2, 1]), ([1, 4], [1, 4])],
    ids=["by index", "by value"],
)
def test_points_give_a_choice_by_index_or_by_value(points, expected):
    converted = spaces.points_by_value([{"n": n} for n in points], {"n": tune.choice([1, 2, 4])})
    assert [point["n"] for point in converted] == expected


def test_a_define_by_run_function_keeps_its_conditions_and_bounds():
    def define(trial):
        trial.suggest_categorical("act", ["a", "b"])
        if trial.suggest_categorical("opt", ["sgd", "adam"]) == "sgd":
            trial.suggest_float("momentum", 0, 1)
        trial.suggest_int("depth", 1, 3)
        return {"steps": 9}

    space = Space.of(optuna_spaces.from_function(define))
    assert {name: shape.size for name, shape in space.dimensions.items()} == {
        "opt": 2, "act": 2, "momentum": None, "depth": 3
    }  # fmt: skip


def test_the_steps_of_an_optuna_distribution_count_from_its_lower_bound():
    stepped = {"n": optuna.distributions.IntDistribution(1, 7, step=3)}
    assert optuna_spaces.from_distributions(stepped)["n"].arguments == ([1, 4, 7],)


def test_a_define_by_run_function_that_computes_with_a_number_is_refused():
    with pytest.raises(NotImplementedError, match="computes with a suggested number"):
        optuna_spaces.from_function(lambda trial: range(trial.suggest_int("layers", 1, 3)))


@pytest.mark.parametrize(
    ("attempt", "name"),
    [
        (lambda: tune.MedianStoppingRule(hard_stop=False), "hard_stop"),
        (lambda: tune.ConcurrencyLimiter(tune.OptunaSearch(), 2, batch=True), "batch"),
        (lambda: run(len, checkpoint_freq=1), "checkpoint_frequency"),
        (lambda: tune.Repeater(), "Repeater"),
        (lambda: tune.RunConfig(storage_path="s3://bucket"), "storage_path"),
        (lambda: tune.with_resources(print, {"tpu": 1}), "tpu"),
        (lambda: tune.Tuner("PPO"), "not a function"),
        (lambda: tune.run(math.sqrt, restore="old"), "restore"),
    ],
)
def test_an_option_that_would_change_results_is_never_ignored(attempt, name):
    with pytest.raises(NotImplementedError, match=f"{name}.* is not supported"):
        attempt()


def test_a_nested_objective_and_the_fields_that_ray_adds_reach_schedulers_and_stop():
    def train(config):
        for _ in range(9):
            tune.report({"eval": {"loss": config["x"]}, "timesteps_this_iter": 10})

    options = {"metric": "eval/loss", "mode": "min", "max_concurrent_trials": 1}
    with pytest.warns(match="stop names 'typo'"):
        analysis = run(
            train,
            config={"x": tune.grid_search([1, 2])},
            scheduler=tune.ASHAScheduler(),
            stop={"timesteps_total": 30, "typo": 1},
            **options,
        )
    assert [trial.last_result["training_iteration"] for trial in analysis.trials] == [3, 1]


def test_resume_takes_the_latest_sweep_of_that_name():
    paths = [
        run(len, name="same", resume=resume).experiment_path for resume in (False, False, True)
    ]
    assert [Path(path).name for path in paths] == ["same", "same-2", "same-2"]


def test_under_pbt_each_result_has_the_config_that_gave_it():
    class Model(tune.Trainable):
        def step(self):
            return {"score": self.config["lr"]}

        def save_checkpoint(self, folder):
            return {}

        def load_checkpoint(self, state):
            pass

    mutations = {"lr": tune.uniform(0, 1)}
    pbt = tune.PopulationBasedTraining(
        "training_iteration", "score", "max", 2, hyperparam_mutations=mutations, synch=True
    )
    trials = run(Model, scheduler=pbt, num_samples=4, stop={"training_iteration": 6}).trials
    assert any(len({row["score"] for row in trial.results}) > 1 for trial in trials)
    assert all(row["config"]["lr"] == row["score"] for trial in trials for row in trial.results)
