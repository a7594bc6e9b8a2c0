"""Whole scripts through `procpool-tune from-ray`. Ray's examples come from the installed Ray."""

import importlib.util
from pathlib import Path

import pytest
from support.marks import slow
from support.processes import python, write_script

import procpool_tune as pt

EXAMPLES = Path(importlib.util.find_spec("ray").origin).parent / "tune" / "examples"


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))


def from_ray(*arguments, **options):
    return python("-m", "procpool_tune", "from-ray", *arguments, **options)


def only_sweep():
    (folder,) = Path("ray_results").iterdir()
    return pt.load(folder)


@pytest.mark.parametrize(
    ("name", "trials"),
    [
        ("tune_basic_example", 10),
        ("async_hyperband_example", 20),
        ("custom_func_checkpointing", 5),
        slow("hyperopt_conditional_search_space_example", 10),
        slow("optuna_example", 10),
        ("pbt_function", 8),
        slow("hyperband_function_example", 20),
        slow("logging_example", 5),
        slow("optuna_define_by_run_example", 10),
        slow("optuna_multiobjective_example", 10),
        ("hyperband_example", 20),
        ("pbt_example", 8),
    ],
)
def test_an_example_from_ray_runs_unchanged(name, trials):
    # Most of them sleep, so many workers make them quick.
    done = from_ray("--max-workers", 10, EXAMPLES / f"{name}.py", "--smoke-test")
    assert "Best hyperparameters" in done.stdout and "Warning" not in done.stderr
    results = only_sweep()
    assert len(results) == trials and {t.status for t in results} <= {"completed", "stopped"}


def test_an_old_script_gains_a_timeout_and_its_own_modules_work_in_workers():
    write_script(
        """
        import time
        from ray import tune

        def train(config, reporter):
            assert "import_shim" in __import__("sys").path[0]
            time.sleep(1000 * (config["act"] == "hang"))
            reporter(neg_loss=1)
            tune.report(neg_loss=2)
        """,
        "my_model.py",
    )
    script = """
        import sys
        import ray
        from hyperopt import hp
        from ray.tune import run
        from ray.tune.schedulers import AsyncHyperBandScheduler
        from ray.tune.suggest.hyperopt import HyperOptSearch
        from my_model import train

        ray.init()
        space = {"width": hp.uniform("w", 0, 20), "act": hp.choice("act", ["relu", "hang"])}
        search = HyperOptSearch(space, max_concurrent=4, metric="neg_loss", mode="max",
                                points_to_evaluate=[{"w": 1, "act": 0}, {"w": 4, "act": 1}])
        analysis = run(train, search_alg=search, num_samples=2, raise_on_failed_trial=False,
                       scheduler=AsyncHyperBandScheduler(metric="neg_loss", mode="max"))
        print(sys.argv[1:], analysis.best_config, [trial.status for trial in analysis.trials])
    """
    done = from_ray("--timeout", 1, write_script(script), "--timeout", "mine")
    assert (
        done.stdout
        == "['--timeout', 'mine'] {'width': 1.0, 'act': 'relu'} ['TERMINATED', 'ERROR']\n"
    )
    assert only_sweep()[1].status == "timed_out"


@pytest.mark.parametrize(
    ("line", "alternative"),
    [
        ("from ray.tune.schedulers.pb2 import PB2; PB2()", "PopulationBasedTraining"),
        ("from ray.rllib.algorithms import PPO; from ray import tune; tune.run(PPO)", "PPO"),
        ("from ray.tune.search.bayesopt import BayesOptSearch as S; S()", "OptunaSearch"),
        ("import ray; ray.remote(len)", 'backend="ray"'),
        ("import ray; ray.init(address='auto')", 'backend="ray"'),
    ],
)
def test_using_an_unsupported_name_raises_and_suggests_an_alternative(line, alternative):
    last_line = from_ray(write_script(line), expect=1).stderr.splitlines()[-1]
    assert "is not supported" in last_line and alternative in last_line


@pytest.mark.slow
def test_the_lightning_callback_reports_renamed_metrics_and_saves_under_the_given_name():
    script = """
        import lightning, torch
        from ray import train, tune
        from ray.tune.integration.pytorch_lightning import TuneReportCheckpointCallback

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1, 1)
            def training_step(self, x):
                return self.layer(x).sum()
            def validation_step(self, x):
                self.log("ptl/epoch", float(self.current_epoch))
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        def fit(config):
            callback = TuneReportCheckpointCallback({"epoch": "ptl/epoch"}, filename="saved")
            data = torch.utils.data.DataLoader(torch.ones(2, 1))
            lightning.Trainer(callbacks=[callback], logger=False).fit(Model(), data, data)

        (result,) = tune.Tuner(fit, run_config=train.RunConfig(stop={"epoch": 2})).fit()
        with result.checkpoint.as_directory() as folder:
            print(list(result.metrics_dataframe["epoch"]), torch.load(f"{folder}/saved")["epoch"])
    """
    assert from_ray(write_script(script)).stdout == "[0.0, 1.0, 2.0] 2\n"
