"""One deterministic script, on real Ray Tune and on ours, must print the same."""

import json
from pathlib import Path

from support.processes import python, run_confined, write_script

SCRIPT = """
    import collections, importlib.util, json, multiprocessing, os, sys
    import numpy as np
    import ray
    from ray import tune

    here, seen = os.getcwd(), {}
    multiprocessing.set_start_method("spawn")
    ray.init(address="local", include_dashboard=False, num_cpus=1)

    def fit(name, trainable, space, **options):
        running = tune.RunConfig(name, f"{here}/{sys.argv[1]}", verbose=0, **options)
        tuning = tune.TuneConfig(metric="score", mode="max", reuse_actors=True)
        tuner = tune.Tuner(trainable, param_space=space, tune_config=tuning, run_config=running)
        grid = tuner.fit()
        return grid, sorted(grid, key=lambda result: result.path)

    def function(config):
        config["edited"] = config["b"] + 1
        facts = [os.environ["TUNE_ORIG_WORKING_DIR"] == here, list(config)]
        facts += [multiprocessing.get_start_method(), bool(importlib.util.find_spec("ray.tune"))]
        for step in range(9):
            numbers = {"score": config["b"] * step, "training_iteration": 10 * step}
            tune.report({**numbers, "array": np.ones(2), "facts": facts})
            if config["a"] == 4 and config["b"] == 2:
                raise KeyError("mine")

    space = {"b": tune.grid_search([1, 2]), "a": tune.grid_search([3, 4])}
    grid, results = fit("function", function, space, stop={"training_iteration": 25})
    seen["configs"] = [result.config for result in results]
    seen["steps"] = [result.metrics["training_iteration"] for result in results]
    seen["array"], seen["facts"] = repr(results[0].metrics["array"]), results[0].metrics["facts"]
    seen["errors"] = [isinstance(result.error, KeyError) for result in results]
    seen["best"], first_id = grid.get_best_result().config, results[0].metrics["trial_id"]

    class Counter(tune.Trainable):
        def setup(self, config, start):
            self.count = start
        def step(self):
            self.count += self.config["by"]
            if self.iteration == 3 and not os.path.exists(f"{self.logdir}/failed"):
                open(f"{self.logdir}/failed", "w").close()
                raise ValueError
            return {"score": self.count}
        def save_checkpoint(self, folder):
            with open(f"{folder}/count", "w") as file:
                file.write(str(self.count))
        def load_checkpoint(self, folder):
            self.count = int(open(f"{folder}/count").read())

    counter = tune.with_parameters(Counter, start=100)
    grid, (result,) = fit(
        "class", counter, {"by": 2}, stop={"training_iteration": 5},
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=2),
        failure_config=tune.FailureConfig(max_failures=1),
    )
    seen["class"] = [result.metrics["score"], open(f"{result.checkpoint.path}/count").read()]
    seen["saved"] = [metrics["training_iteration"] for _, metrics in result.best_checkpoints]
    seen["new ids"] = result.metrics["trial_id"] != first_id
    seen["restorable"] = [tune.Tuner.can_restore(path) for path in (grid.experiment_path, here)]
    restored = tune.Tuner.restore(grid.experiment_path, counter)
    seen["restored"] = restored.get_results()[0].metrics["score"]
    draws = collections.Counter(tune.quniform(0, 1, 0.25).sample(size=20_000))
    seen["odds"] = [round(8 * draws[value] / 20_000) for value in sorted(draws)]
    seen["domains"] = [tune.loguniform(1, 2).lower, tune.choice([1, 2]).categories]
    print("seen", json.dumps(seen))
"""


def seen(done):
    return json.loads(next(line for line in done.stdout.splitlines() if line[:5] == "seen ")[5:])


def test_a_script_sees_what_it_would_under_ray():
    script = write_script(SCRIPT)
    ours = seen(python("-m", "procpool_tune", "from-ray", script, "ours"))
    assert ours == seen(run_confined(script, "theirs"))


def test_a_pbt_sweep_restarts_only_lagging_trials_and_can_be_restored_to_rerun_its_errors():
    Path("package").mkdir()
    source = """
        import os, tempfile
        from ray import tune
        from support.waiting import wait_for_file

        here = os.getcwd()

        def train(config):
            number, _ = tune.get_trial_id()[-1], tune.get_checkpoint()
            for epoch in range(4):
                weights = tune.Checkpoint(tempfile.mkdtemp(dir="."))
                open(f"{here}/began {number}", "w").close()
                tune.report({"score": -int(number), "epoch": epoch}, checkpoint=weights)
                wait_for_file(f"{here}/began 0"), wait_for_file(f"{here}/began 1")
            assert os.path.exists(f"{here}/mended")

        pbt = tune.PopulationBasedTraining(
            "training_iteration", perturbation_interval=1, hyperparam_mutations={"x": [1, 2]}
        )
        grid = tune.Tuner(
            train,
            param_space={"lr": tune.grid_search([9, 1])},
            tune_config=tune.TuneConfig("max", "score", scheduler=pbt),
            run_config=tune.RunConfig(storage_path=here, verbose=0),
        ).fit()
        print(list(grid[0].metrics_dataframe["epoch"]), grid.num_errors)
        open("mended", "w").close()
        restored = tune.Tuner.restore(grid.experiment_path, train, restart_errored=True)
        print(restored.fit().num_errors)
    """
    write_script(source, "package/__main__.py")
    done = python("-m", "procpool_tune", "from-ray", "--max-workers=2", "-m", "package")
    assert done.stdout == "[0, 1, 2, 3] 2\n0\n"
