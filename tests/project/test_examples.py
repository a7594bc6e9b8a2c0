import re

import pytest
from support.processes import ROOT, python


@pytest.mark.parametrize(
    ("command", "low", "high"),
    [
        ("quickstart.py", 0.95, 1),
        ("mnist_torch.py --trials 6", 0.95, 1),
        ("torchvision_script/train.py --trials 4 --epochs 5", 0.94, 1),
        ("mnist_lightning.py --trials 3", 0.94, 1),
        ("hyperopt_10k.py --trials 100 --step-seconds 0", -10, -5),
        ("pbt.py", 0, 0.15),
        ("mlflow_logging.py", 0, 25),
    ],
)
def test_an_example_runs_and_finds_a_good_model(command, low, high):
    script, *arguments = command.split()
    done = python(ROOT / "examples" / script, *arguments)
    assert low <= float(re.search(r"(accuracy|loss) (-?[\d.]+)", done.stdout)[2]) <= high
    assert "SweepWarning" not in done.stderr and "first to fail" not in done.stderr


def test_the_readme_s_sweep_runs():
    source = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert "'lr':" in python("-c", source).stdout
