"""Each file in scripts/ defines `train`, which must give the same in a trial as in the script."""

import json
import shutil
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from support.processes import python, run_confined, write_script

SCRIPTS = Path(__file__).with_name("scripts")
NAMES = sorted(path.stem for path in SCRIPTS.glob("*.py"))
SLOW = ("torch_seed_everything", "torch_model_at_the_top")
NEED_EXTRAS = (
    "environment_registered_by_an_import",
    "library_patched",
    "library_settings",
    "names_looked_up_by_a_library",
    "torch",
)
REUSE = {"max_trials_per_worker": 9}
ENDING = """

import json as _json, os as _os, pathlib as _pathlib, warnings as _warnings
import procpool_tune as _pt

def _trial(config):
    return dict(value=0, seen=repr(train(config)), pid=_os.getpid())

_warnings.simplefilter("error", _pt.SweepWarning)
_found = []
for _options in {options!r}:
    _trials = _pt.run(_trial, dict(x=_pt.grid_search([3, 2, 3])), metric="value", max_workers=1,
                      gpus_per_trial=0, progress=False, **_options)
    assert not (_errors := [_t.error for _t in _trials if _t.error]), _errors[0]
    if "max_trials_per_worker" in _options:
        assert _trials[0].metrics["pid"] == _trials[2].metrics["pid"], "the worker was not reused"
    _found += [_trials[0].metrics["seen"], _trials[2].metrics["seen"]]
_pathlib.Path("found.json").write_text(_json.dumps([repr(train(dict(x=3))), *_found]))
"""
AS_CELLS = """
    import sys
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    for cell in open(sys.argv[1]).read().split("\\n\\n\\n"):
        shell.run_cell(cell, store_history=True).raise_error()
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copytree(SCRIPTS / "project", tmp_path / "project")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))


def source(name, *options):
    return (SCRIPTS / f"{name}.py").read_text() + ENDING.format(options=options)


def check_that_all_agree():
    direct, *in_trials = json.loads(Path("found.json").read_text())
    Path("found.json").unlink()
    assert in_trials and in_trials == [direct] * len(in_trials)


def case(name):
    marks = [pytest.mark.slow] * (name in SLOW)
    marks += [pytest.mark.needs_extras] * name.startswith(NEED_EXTRAS)
    return pytest.param(name, marks=marks)


@pytest.mark.parametrize("name", [case(name) for name in NAMES if not name.startswith("rerun")])
def test_from_a_script_in_new_processes_and_in_a_reused_one(name):
    python(write_script(source(name, {}, {"warm_start": False, **REUSE})))
    check_that_all_agree()


@pytest.mark.parametrize("name", [n for n in NAMES if not n.startswith(("rerun", "torch"))])
@pytest.mark.slow
def test_from_cells(name):
    python(write_script(AS_CELLS, "shell.py"), write_script(source(name, REUSE)))
    check_that_all_agree()


@pytest.mark.needs_extras
def test_from_a_notebook_kernel():
    cells = source("torch_model_at_the_top", {}).split("\n\n\n")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.execute(notebook, timeout=200, extra_arguments=["--HistoryManager.enabled=False"])
    check_that_all_agree()


@pytest.mark.parametrize(
    "name", ["rerun_absl_flags", "rerun_resolver", "model_registry", "closures_that_share_state"]
)
@pytest.mark.parametrize("reuse", [{}, REUSE], ids=["new", "reused"])
def test_with_rerun_script(name, reuse, warm_start):
    # A script that is run again stops at its first call of `run`, so each has only one.
    python(write_script(source(name, {"rerun_script": True, "warm_start": warm_start, **reuse})))
    check_that_all_agree()


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_on_ray():
    on_ray = {"backend": "ray"}
    cases = {
        "config_module_changed_by_the_script": on_ray,
        "variable_set_before_an_import": on_ray,
        "model_registry": {**on_ray, "warm_start": True},
        "rerun_absl_flags": {**on_ray, "rerun_script": True},
    }
    for name, options in cases.items():
        write_script(source(name, options), f"{name}.py")
    host = f"""
        import os, subprocess
        import ray

        address = ray.init(address="local", include_dashboard=False).address_info["address"]
        for name in {list(cases)}:
            env = dict(os.environ, RAY_ADDRESS=address)
            subprocess.run([{sys.executable!r}, name + ".py"], env=env, check=True)
            os.rename("found.json", name + ".json")
        ray.shutdown()
    """
    run_confined(write_script(host))
    for name in cases:
        Path(f"{name}.json").rename("found.json")
        check_that_all_agree()
