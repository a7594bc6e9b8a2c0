"""Each trial gets a new process, unless reuse is asked for or nothing in it could keep state."""

import gzip
import math
import os
import sys
import time
from pathlib import Path

import pytest
from support import sweeps
from support.processes import run_script, write_script
from support.sweeps import records, recycle_reasons, statuses
from support.waiting import hang, is_alive

import procpool_tune as pt

ONE_AT_A_TIME = {"max_workers": 1, "max_trials_per_worker": 1}
COUNT_PROCESSES = """
    import os, procpool_tune as pt
    {set_up}

    def train(config):
        {in_trial}
        return os.getpid()

    results = pt.run(train, dict(), num_samples=4, max_workers=1, gpus_per_trial=0, progress=False,
                     {options})
    print(len(set(trial.metrics["value"] for trial in results)))
"""


@pytest.mark.parametrize(
    ("set_up", "in_trial", "options", "processes"),
    [
        ("import json, numpy", "import csv, numpy.linalg", "", 1),
        ("import helper", "pass", "", 4),
        ("import click", "pass", "", 4),
        ("", "len(config); import helper", "", 4),
        ("", "len(config); import statistics", "", 4),
        ("", "import ctypes", "", 4),
        ("", "pass", "rerun_script=True", 4),
        ("", "pass", "max_trials_per_worker=1", 4),
        ("import helper", "pass", "max_trials_per_worker=2", 2),
        ("import helper", "pass", "max_trials_per_worker=float('inf')", 1),
        ("import helper; load = pt.per_worker(lambda: 1)", "load()", "", 1),
        ("import helper; load = pt.per_worker(lambda: 1)", "pass", "", 4),
        ("load = pt.per_worker(lambda: 1)", "load()", "max_trials_per_worker=1", 4),
    ],
)
def test_a_worker_is_reused_only_on_request_or_if_nothing_in_it_could_keep_state(
    set_up, in_trial, options, processes
):
    write_script("", "helper.py")
    if "statistics" in in_trial:
        # A module of the user's is not safe merely because it has a standard module's name.
        write_script("", "statistics.py")
    source = COUNT_PROCESSES.format(set_up=set_up, in_trial=in_trial, options=options)
    assert run_script(source).stdout == f"{processes}\n"


def test_no_trial_sees_what_another_did_to_a_module_or_a_library(run, monkeypatch, tmp_path):
    write_script("calls = []\ndef main(): calls.append(1); return len(calls)", "counting.py")
    monkeypatch.syspath_prepend(tmp_path)

    def train(config):
        import click

        click.trials = getattr(click, "trials", 0) + 1
        return __import__("counting").main() + click.trials

    assert [trial.metrics["value"] for trial in run(train, num_samples=4)] == [2] * 4


def test_an_import_inside_a_trial_sees_the_variables_that_this_trial_set(run, monkeypatch):
    Path("site-packages").mkdir()
    write_script("import os; mode = os.environ['MODE']", "site-packages/reader.py")
    monkeypatch.syspath_prepend("site-packages")

    def train(config):
        os.environ["MODE"] = config["mode"]
        return {"mode": __import__("reader").mode}

    results = run(train, {"mode": pt.grid_search(list("abc"))}, max_workers=1)
    assert [trial.metrics["mode"] for trial in results] == list("abc")


def test_the_template_starts_each_process_without_the_supervisor():
    results = sweeps.run(lambda config: os.getpid(), num_samples=20, **ONE_AT_A_TIME)
    assert len({trial.metrics["value"] for trial in results}) == 20
    assert [record["change"] for record in records(results.path, "worker")] == ["starting", "ready"]


def test_a_trial_begins_only_when_all_processes_of_the_one_before_have_gone(run):
    def train(config):
        earlier = Path("pids").read_text().split() if Path("pids").exists() else []
        if (child := os.fork()) == 0:
            os.setsid()
            hang()
        if config["x"] % 2:
            os.kill(child, 9)
            os.waitpid(child, 0)
        Path("pids").write_text(f"{os.getpid()} {child}")
        return sum(map(is_alive, earlier))

    results = run(train, {"x": pt.grid_search(range(6))}, max_workers=1)
    assert [trial.metrics["value"] for trial in results] == [0] * 6


def test_output_at_exit_goes_to_the_log_of_its_own_trial(run):
    def train(config):
        import atexit

        atexit.register(lambda: time.sleep(0.05) or print("exit of", config["x"]))

    results = run(train, {"x": pt.grid_search(range(3))}, **ONE_AT_A_TIME)
    assert [trial.log for trial in results] == [f"exit of {x}\n" for x in range(3)]


def test_an_exit_handler_that_hangs_costs_no_result():
    def train(config):
        import atexit

        atexit.register(hang if config["x"] == 0 else int)
        return config["x"]

    with pytest.warns(pt.SweepWarning, match="exit handlers took over 5 s"):
        results = sweeps.run(train, {"x": pt.grid_search([0, 1])}, max_workers=1)
    assert [(trial.metrics["value"], trial.attempts) for trial in results] == [(0, 1), (1, 1)]


def test_killing_the_process_forked_for_the_next_trial_costs_no_trial():
    def train(config):
        import psutil
        from support.waiting import wait_until

        template = psutil.Process().parent()
        wait_until(lambda: len(template.children()) == 2)
        next(child for child in template.children() if child.pid != os.getpid()).kill()

    results = sweeps.run(train, num_samples=3, max_workers=1)
    assert statuses(results) == ["completed"] * 3 and {t.attempts for t in results} == {1}


def test_a_reused_worker_is_replaced_once_a_trial_imports_a_library():
    source = """
        import os, procpool_tune as pt

        def train(config):
            if config["x"] == 150:
                import click
            return os.getpid()

        results = pt.run(train, {"x": pt.grid_search(range(300))}, max_workers=1,
                         gpus_per_trial=0, progress=False)
        pids = [trial.metrics["value"] for trial in results]
        print(len(set(pids[:151])), len(set(pids)), {trial.attempts for trial in results})
    """
    assert run_script(source).stdout == "1 2 {1}\n"


@pytest.mark.parametrize("options", [{}, {"warm_start": False}, {"max_trials_per_worker": 9}])
def test_what_trials_write_to_open_files_is_flushed_once(options):
    write_script("log = open('module.txt', 'a'); log.write('import\\n')", "book.py")
    run_script(f"""
        import gzip, sys, book, procpool_tune as pt

        class Buffered:
            def __del__(self):
                open("finalised.txt", "a").write("x")

        def train(config):
            book.log.write("trial\\n")
            zipped = gzip.open(f"{{pt.get_context().trial_id}}.gz", "wt")
            zipped.write("whole")
            vars(sys).setdefault("kept", []).extend([zipped, Buffered()])

        pt.run(train, dict(), num_samples=3, max_workers=1, gpus_per_trial=0, **{options})
    """)
    lines = Path("module.txt").read_text().split()
    assert lines.count("trial") == 3 and lines.count("import") <= 4
    assert [gzip.decompress(Path(f"{n}.gz").read_bytes()) for n in range(3)] == [b"whole"] * 3
    assert Path("finalised.txt").read_text() == "xxx"


def test_a_reused_worker_that_is_killed_has_flushed_what_earlier_trials_wrote():
    table = pt.per_worker(lambda: open("table.txt", "a"))  # noqa: SIM115

    def train(config):
        table().write("row\n") if config["x"] < 2 else os.abort()

    sweeps.run(train, {"x": pt.grid_search(range(3))}, max_workers=1)
    assert Path("table.txt").read_text() == "row\n" * 2


def test_a_per_worker_function_may_be_the_first_to_import_numpy(warm_start):
    done = run_script(f"""
        import procpool_tune as pt

        @pt.per_worker
        def load():
            import numpy
            numpy.seterr(divide="raise")
            return numpy

        results = pt.run(lambda config: dict(mode=load().geterr()["divide"]), dict(), num_samples=2,
                         max_workers=1, gpus_per_trial=0, progress=False, warm_start={warm_start})
        print([trial.metrics.get("mode", trial.error) for trial in results])
    """)
    assert done.stdout == "['raise', 'raise']\n"


def test_a_slow_start_of_each_process_gets_one_warning_unless_the_user_chose_it(
    monkeypatch, tmp_path
):
    monkeypatch.setattr("procpool_tune.core.warnings._FEWEST_SECONDS_A_SLOT", 0.5)
    write_script("import time; time.sleep(0.3)", "slow_to_import.py")
    monkeypatch.syspath_prepend(tmp_path)

    def train(config):
        __import__("slow_to_import")

    with pytest.warns(pt.SweepWarning, match="max_trials_per_worker=math.inf") as caught:
        sweeps.run(train, num_samples=7, max_workers=1)
    assert len(caught) == 1
    for most in (1, math.inf):
        results = sweeps.run(train, num_samples=5, max_workers=1, max_trials_per_worker=most)
        assert not records(results.path, "warning")


def test_the_worker_that_runs_a_program_is_reused_since_the_program_is_a_new_process():
    fn = pt.command([sys.executable, "-c", "import os; print(os.getppid())"], metrics={"p": "(.+)"})
    results = sweeps.run(fn, num_samples=3, max_workers=1)
    assert len({trial.metrics["p"] for trial in results}) == 1 and not recycle_reasons(results)
