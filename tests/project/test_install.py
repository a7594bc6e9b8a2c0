"""The package works where it is installed, away from the checkout and without torch."""

import shutil
import subprocess
import sys

import pytest
from support.processes import ROOT, python

pytestmark = pytest.mark.needs_extras

SWEEP = """
import importlib.resources, importlib.util, procpool_tune as pt
assert importlib.util.find_spec("torch") is None
assert importlib.util.find_spec("hydra_plugins.procpool_launcher").origin
assert (importlib.resources.files(pt) / "py.typed").is_file() and "venv" in pt.__file__
results = pt.run(lambda c: c["x"], {"x": pt.grid_search([2, 1])}, gpus_per_trial=0, search="tpe",
                 tensorboard=True, path="out")
assert results.best.id == 1 and len(list(results.path.glob("tensorboard/*"))) == 2
"""


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.timeout(600)
def test_a_wheel_and_a_git_url_both_run_a_sweep(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "procpool_tune", source / "procpool_tune")
    shutil.copytree(ROOT / "hydra_plugins", source / "hydra_plugins")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "copy"]):
        call(*git, *command)
    python("-m", "pip", "wheel", "--no-deps", source)
    python("-m", "venv", "--without-pip", "venv")
    pip = [sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-compile"]

    call(*pip, next(tmp_path.glob("*.whl")))
    call("venv/bin/python", "-c", SWEEP)
    shutil.rmtree("out")

    call(*pip, "--force-reinstall", "--no-deps", f"git+{source.as_uri()}")
    call("venv/bin/python", "-c", SWEEP)
    assert "x=1" in call("venv/bin/procpool-tune", "best", "out")
