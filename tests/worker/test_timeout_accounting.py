"""A trial's timeouts count its own time, and none that it spends waiting for the library."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from support.processes import start_script, started_here
from support.sweeps import records, run, save, statuses
from support.waiting import hang, is_alive, wait_for_file, wait_until

import procpool_tune as pt
from procpool_tune.core import attempts

SWEEP = """
    import os, sys, time
    import procpool_tune as pt
    from procpool_tune.core import attempts

    attempts.BACKSTOP_SECONDS = 0.5
    case = sys.argv[1]

    def train(config):
        with open("pid.part", "w") as file:
            print(os.getpid(), file=file)
        os.rename("pid.part", "pid")
        while not os.path.exists("go"):
            time.sleep(0.005)
        if case.startswith("prints"):
            print("x" * (200_000 if case == "prints and hangs" else 3_000_000))
        if case.endswith("hangs"):
            time.sleep(1000)
        for _ in range(3_000 if case == "floods" else 2):
            pt.report(loss=1.0)

    pt.run(train, {}, metric="loss", timeout=2, stall_timeout=2, gpus_per_trial=0, path="out",
           scheduler="asha" if case == "waits" else None)
"""


def outlast_the_limits():
    """Sleep past the sweep's timeouts. Here the passing of time is the very thing under test."""
    time.sleep(3)


@pytest.mark.parametrize("case", ["waits", "floods", "prints", "the whole job"])
def test_a_suspension_times_out_no_healthy_trial(case):
    script = start_script(SWEEP, case)
    wait_for_file("pid")
    suspended = [p for p in started_here() if case == "the whole job" or p.pid == script.pid]
    for process in suspended:
        process.suspend()
    Path("go").touch()
    outlast_the_limits()
    for process in suspended:
        process.resume()
    script.communicate()
    (trial,) = pt.load("out")
    assert trial.status == "completed", trial.error
    assert case != "prints" or len(trial.log) == 3_000_001


@pytest.mark.parametrize("case", ["hangs", "prints and hangs"])
def test_a_trial_times_out_even_while_the_supervisor_is_suspended(case):
    script = start_script(SWEEP, case)
    wait_for_file("pid")
    script.send_signal(signal.SIGSTOP)
    Path("go").touch()
    try:
        wait_until(lambda: not is_alive(int(Path("pid").read_text())))
    finally:
        script.send_signal(signal.SIGCONT)
        script.communicate()
    assert statuses(pt.load("out")) == ["timed_out"]


def test_a_slow_stop_function_uses_up_neither_the_timeouts_nor_the_grace_period(monkeypatch):
    monkeypatch.setattr(attempts, "BACKSTOP_SECONDS", 0.5)
    monkeypatch.setattr(attempts, "STOP_GRACE_SECONDS", 1.5)

    def train(config):
        try:
            while True:
                pt.report(loss=1)
        finally:
            print("cleaned up")

    def stop(trial, metrics):
        time.sleep(2 if trial.step == 15 else 0.1)
        return trial.step == 15

    (trial,) = run(train, stop=stop, timeout=1, stall_timeout=1)
    assert (trial.status, trial.step, trial.log) == ("stopped", 15, "cleaned up\n")
    assert not [r for r in records(trial.directory.parents[1], "worker") if r["change"] == "killed"]


@pytest.mark.parametrize(("copy", "status"), [("slow", "completed"), ("hung", "timed_out")])
def test_copying_a_checkpoint_counts_towards_startup_timeout_and_not_timeout(
    copy, status, monkeypatch
):
    monkeypatch.setattr(attempts, "BACKSTOP_SECONDS", 0.2)

    def train(config):
        os.fsync = lambda _: hang() if copy == "hung" else time.sleep(0.7)
        save("state", loss=1)

    assert statuses(run(train, timeout=1, startup_timeout=4)) == [status]


@pytest.mark.parametrize("kind", ["plain", "judged", "checkpoint", "large", "print"])
def test_an_endless_loop_of_reports_still_times_out(kind):
    def train(config):
        os.mkdir("state")
        while True:
            if kind == "print":
                print("x" * 100_000)
            pt.report(
                loss=1,
                more=[0.5] * 20_000 * (kind == "large"),
                checkpoint="state" if kind == "checkpoint" else None,
            )

    results = run(train, metric="loss", timeout=0.3, stop={"loss": 0} if kind == "judged" else None)
    assert statuses(results) == ["timed_out"]
    shutil.rmtree(results.path)
