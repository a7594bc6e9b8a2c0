import re

import pytest
from support.marks import slow
from support.processes import ROOT, python

import procpool_tune as pt

pytestmark = pytest.mark.needs_extras


@pytest.mark.parametrize(
    ("command", "low", "high"),
    [
        ("quickstart.py", 0.95, 1),
        slow("mnist_torch.py --trials 6", 0.95, 1),
        slow("torchvision_script/train.py --trials 4 --epochs 5", 0.94, 1),
        slow("mnist_lightning.py --trials 3", 0.94, 1),
        ("hyperopt_10k.py --trials 100 --step-seconds 0", -10, -5),
        ("boosting.py xgboost --trials 4", 0, 0.12),
        ("boosting.py lightgbm --trials 4", 0, 0.12),
        slow("keras_digits.py --trials 1", 0.85, 1),
        ("optuna_study.py --trials 6", 0.9, 1),
        ("sklearn_search.py", 0.98, 1),
        slow("transformers_finetune.py --trials 1", 0.75, 1),
        slow("pbt.py", 0, 0.15),
        slow("mlflow_logging.py", 0, 25),
    ],
)
def test_an_example_runs_and_finds_a_good_model(command, low, high, monkeypatch):
    # Beside other tests, a second thread would spin while it waits for a core.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    script, *arguments = command.split()
    done = python(ROOT / "examples" / script, *arguments)
    assert low <= float(re.search(r"(accuracy|loss) (-?[\d.]+)", done.stdout)[2]) <= high
    assert "SweepWarning" not in done.stderr and "first to fail" not in done.stderr


def sweep_file(name, *options):
    file = ROOT / "examples" / name / "sweep.yaml"
    done = python("-m", "procpool_tune", "run", file, "--path=out", "--seed=0", *options)
    assert "Warning" not in done.stderr
    return pt.load("out")


def test_the_argparse_script_is_tuned_and_cut_short():
    results = sweep_file("argparse_script", "--num-samples=12")
    assert results.best.metrics["accuracy"] > 0.95 and results.best.step == 27
    assert {3} <= {trial.step for trial in results if trial.status == "stopped"} <= {3, 9, 27}


def test_each_trial_of_the_hydra_app_has_its_own_folder():
    results = sweep_file("hydra_app", "--warm-start")
    assert len(results) == 4 and results.best.metrics["accuracy"] > 0.96
    for trial in results:
        logged = (trial.directory / "hydra/train.log").read_text()
        assert logged.count("accuracy") == 1 and f"{trial.metrics['accuracy']:.4f}" in logged


def test_the_shell_script_is_swept():
    assert re.search("bytes at level [6-9]", python(ROOT / "examples/shell_script/sweep.py").stdout)
