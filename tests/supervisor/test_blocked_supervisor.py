"""A blocked terminal, closed streams or a `stop` function that hangs cannot trap the supervisor."""

import signal
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import pytest
from support.processes import python, start_script, started_here, write_script
from support.sweeps import records, run, statuses
from support.waiting import wait_for_file

import procpool_tune as pt


def test_a_blocked_terminal_holds_up_no_trial(monkeypatch):
    """The metric in `stop` is never reported. That causes a warning, whose display blocks."""
    released = threading.Event()
    monkeypatch.setattr(warnings, "showwarning", lambda *_, **__: released.wait())

    class Releases(pt.Callback):
        def on_sweep_end(self, results):
            released.set()

    options = {"metric": "loss", "stop": {"never_reported": 1}, "callbacks": [Releases()]}
    warnings.simplefilter("always")
    assert statuses(run(lambda c: {"loss": 1}, num_samples=5, **options)) == ["completed"] * 5


@pytest.mark.parametrize("closed", ["<&-", ">&- 2>&-", "<&- >&- 2>&-"])
def test_a_sweep_runs_with_closed_standard_streams_and_leaves_them_closed(closed):
    script = write_script("""
        import os
        import procpool_tune as pt

        def is_open():
            return [os.path.exists(f"/proc/self/fd/{n}") for n in range(3)]

        def stop(trial, metrics):
            os.write(1, b"a C library's chatter")

        before = is_open()
        pt.run(lambda c: print("hello") or pt.report(loss=1), {}, gpus_per_trial=0, path="out",
               stop=[stop, {"never_reported": 1}])
        assert is_open() == before
    """)
    subprocess.run(f"{sys.executable} {script} {closed}", shell=True, check=True)
    assert [(t.status, t.log) for t in pt.load("out")] == [("completed", "hello\n")]


HANGS = """
    import os, sys, threading, time
    import procpool_tune as pt
    from procpool_tune.supervisor import signals

    signals._CHECK_SECONDS = 0.1

    def train(config):
        os.makedirs("state", exist_ok=True)
        pt.get_checkpoint() or pt.report(loss=1, checkpoint="state")

    def stop(trial, metrics):
        open("stuck", "w").close()
        while not os.path.exists("free"):
            try:
                time.sleep(1000 if sys.argv[1] == "sleeps" else 0.01)
            except BaseException:
                if sys.argv[1] != "swallows":
                    raise
        return True

    def sweep():
        print(pt.run(train, {}, gpus_per_trial=0, path="out", resume=True, stop=stop)[0].status)

    threading.Thread(target=sweep).start() if sys.argv[1] == "on a thread" else sweep()
"""


@pytest.mark.parametrize("how", ["sleeps", "swallows", "on a thread"])
def test_the_stop_command_works_while_a_stop_function_hangs(how):
    script = start_script(HANGS, how)
    wait_for_file("stuck")
    python("-m", "procpool_tune", "stop", "out")
    assert [record["reason"] for record in records("out", "close")] == ["stopped on request"]
    if how == "swallows":
        assert [process.pid for process in started_here()] == [script.pid]
        Path("free").touch()
    assert script.communicate()[0] == "interrupted\n"
    # The report that was never judged is made, and judged, again.
    Path("free").touch()
    assert start_script(HANGS, how).communicate()[0] == "stopped\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_function_that_hangs_is_named_and_one_signal_interrupts_it(number):
    script = start_script("""
        import time
        import procpool_tune as pt
        from procpool_tune.supervisor import signals

        def never_decides(trial, metrics):
            signals._CHECK_SECONDS = 0.05
            time.sleep(1000)

        pt.run(lambda c: pt.report(loss=1), {}, gpus_per_trial=0, path="out", progress=False,
               stop=never_decides)
    """)
    assert "The sweep is held up" in script.stderr.readline()
    assert any("in never_decides" in line for line in script.stderr)
    script.send_signal(number)
    assert "resume=True" in script.stderr.read()
    script.communicate()
    assert script.returncode in (-number, 128 + number)
    assert statuses(pt.load("out")) == ["interrupted"]
    assert records("out", "close")[0]["reason"] == "interrupted"
