"""A Python script that is forked from a template."""

import sys
from pathlib import Path

import pytest
from support import sweeps
from support.processes import write_script

import procpool_tune as pt

HELPER = """
    import os, sys
    BACKEND, is_late_one_loaded = os.environ["BACKEND"], "rich" in sys.modules
    import rich
"""
SELF_PORTRAIT = """
    import atexit, multiprocessing, os, sys, threading
    was_imported = "click" in sys.modules
    import click
    os.environ["BACKEND"] = "mine"
    import helper

    def square(x):
        return x * x

    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.map(square, [3]), helper.BACKEND, sys.argv[1:], sys.path[0][-3:])
        helper.unclosed = open(sys.argv[1], "w")
        helper.unclosed.write(f"{was_imported} {helper.is_late_one_loaded}")
        atexit.register(print, "exit handler")
        threading.Timer(0.1, print, ["thread"]).start()
"""


@pytest.mark.parametrize("target", [["app/train.py"], ["-m", "train"]])
def test_a_warm_script_runs_as_a_cold_one_does(target, monkeypatch):
    Path("app").mkdir()
    write_script(SELF_PORTRAIT, "app/train.py")
    write_script(HELPER, "app/helper.py")
    monkeypatch.chdir("app" if "-m" in target else ".")
    fn = pt.command([sys.executable, *target, "note"])
    for is_warm in (False, True):
        (trial,) = sweeps.run(fn, warm_start=is_warm)
        assert trial.log == "[9] mine ['note'] app\nthread\nexit handler\n"
        assert Path("note").read_text() == f"{is_warm} False"
