"""`hydra/launcher=procpool`, on unchanged apps and the real Hydra."""

import importlib
import shutil
from pathlib import Path

import pytest
from support.processes import python, run_confined, write_script
from support.sweeps import statuses

import procpool_tune as pt
from procpool_tune.options import POOL_OPTIONS

APP = """
    import logging, os, sys, time
    import hydra
    from hydra.core.hydra_config import HydraConfig
    from omegaconf import OmegaConf

    OmegaConf.register_new_resolver("double", lambda x: 2 * x)

    @hydra.main(config_path=".", config_name="config", version_base="1.3")
    def main(config):
        with open(hydra.utils.get_original_cwd() + "/ran", "a") as file:
            print(config.x, file=file)
        if config.x == 8:
            time.sleep(999)
        logging.getLogger().info("job %s in %s", HydraConfig.get().job.get("num"), os.getcwd())
        print("procpool_tune" in sys.modules)
        return config.y / config.x * config.x

    main()
"""


@pytest.fixture(autouse=True)
def app():
    write_script(APP, "app.py")
    Path("config.yaml").write_text("x: 1\ny: ${double:${x}}\nz: 0")


def multirun(*overrides, expect=0, runner=python):
    launch = ("-m", "hydra/launcher=procpool", "hydra.sweep.dir=out")
    return runner("app.py", *launch, *overrides, **({"expect": expect} if expect else {}))


def ran():
    values = sorted(Path("ran").read_text().split())
    Path("ran").unlink()
    return values


def test_each_job_has_hydra_s_folder_log_and_resolvers_and_our_views_show_its_overrides():
    done = multirun("x=1,2", "hydra.job.chdir=true", "hydra.launcher.mode=max")
    for number in range(2):
        folder = Path("out", str(number)).absolute()
        assert f"job {number} in {folder}" in (folder / "app.log").read_text()
        assert (folder / ".hydra/overrides.yaml").read_text() == f"- x={number + 1}\n"
    best = pt.load("out/.procpool/0").best
    assert (best.config, best.metrics["value"]) == ({"x": 2}, 4)
    assert "Warning" not in done.stderr


def test_a_job_that_raises_or_hangs_fails_the_multirun_after_the_others_have_run():
    done = multirun(
        "x=0,8,1", "hydra.launcher.timeout=4s", "hydra.launcher.max_workers=3", expect=1
    )
    assert statuses(pt.load("out/.procpool/0")) == ["failed", "timed_out", "completed"]
    assert "ZeroDivisionError: " in done.stderr and "resume" not in done.stderr


def test_running_again_skips_the_jobs_that_completed_with_the_same_config():
    multirun("x=1,0", expect=1)
    assert ran() == ["0", "1"]
    multirun("x=1,2,3")
    assert ran() == ["2", "3"]
    multirun("x=1", "z=5")
    assert ran() == ["1"]
    # The job before this one has written over the folder of the first.
    multirun("x=1,2")
    assert ran() == ["1"]


def test_a_job_runs_again_if_its_folder_has_gone_or_a_variable_that_it_reads_has_changed(
    monkeypatch,
):
    Path("config.yaml").write_text("x: 1\ny: 1\nz: ${oc.env:DATA,none}")
    multirun("x=1,2")
    shutil.rmtree("out/1")
    multirun("x=1,2")
    assert ran() == ["1", "2", "2"]
    monkeypatch.setenv("DATA", "other")
    multirun("x=1,2")
    assert ran() == ["1", "2"]


def test_an_edit_runs_a_finished_multirun_again_and_continues_one_that_failed():
    multirun("x=1,0", expect=1)
    write_script(APP.replace("/ config.x", ""), "app.py")
    assert "has changed" in multirun("x=1,0").stdout and ran() == ["0", "0", "1"]
    write_script(APP.replace("/ config.x", "+ 1"), "app.py")
    multirun("x=1,0")
    assert ran() == ["0", "1"]


def test_an_app_that_does_not_use_the_launcher_does_not_import_us():
    assert python("app.py").stdout.splitlines()[-1] == "False"


def test_the_launcher_s_settings_are_those_of_run():
    settings = importlib.import_module("hydra_plugins.procpool_launcher").SETTINGS
    assert set(settings) == {*POOL_OPTIONS, "timeout", "metric", "mode"} - {"path"}


@pytest.mark.slow
def test_jobs_run_on_ray():
    multirun("x=1,2", "hydra.launcher.backend=ray", runner=run_confined)
    assert [trial.metrics["value"] for trial in pt.load("out/.procpool/0")] == [2, 4]
