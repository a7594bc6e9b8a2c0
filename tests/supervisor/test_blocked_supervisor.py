"""The terminal, the standard streams or the user's own rules get in the supervisor's way."""

import os
import signal
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import psutil
import pytest
from support.processes import python, start_script, started_here, write_script
from support.sweeps import records, run, statuses
from support.waiting import is_alive, wait_for_file, wait_until

import procpool_tune as pt


def test_a_blocked_terminal_holds_up_no_trial(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(warnings, "showwarning", lambda *_, **__: released.wait())

    class Releases(pt.Callback):
        def on_sweep_end(self, results):
            released.set()

    options = {"metric": "loss", "stop": {"never_reported": 1}, "callbacks": [Releases()]}
    warnings.simplefilter("always")
    assert statuses(run(lambda c: {"loss": 1}, num_samples=5, **options)) == ["completed"] * 5


@pytest.mark.parametrize("closed", ["<&-", ">&- 2>&-", "<&- >&- 2>&-"])
def test_closed_standard_streams_are_no_obstacle_and_stay_closed(closed):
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
    from procpool_tune.supervisor import watchdog

    watchdog._CHECK_SECONDS = 0.1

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
def test_stop_is_heeded_while_a_stop_function_hangs(how):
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


def test_a_resume_ends_what_a_killed_supervisor_and_keeper_left_but_not_a_copy_s():
    source = """
        import os, subprocess, sys, time
        import procpool_tune as pt

        def train(config):
            if not os.path.exists("child"):
                child = subprocess.Popen(["/bin/sleep", "1000"], env={}, start_new_session=True)
                with open("part", "w") as file:
                    print(child.pid, os.getppid(), file=file)
                os.rename("part", "child")
                time.sleep(1000)

        pt.run(train, {}, gpus_per_trial=0, path=sys.argv[1], resume=True)
    """
    script = start_script(source, "out")
    wait_for_file("child")
    child, keeper = map(int, Path("child").read_text().split())
    stray = psutil.Process(child)
    try:
        os.kill(keeper, signal.SIGSTOP)
        script.kill()
        os.kill(keeper, signal.SIGKILL)
        script.communicate()
        wait_until(lambda: not is_alive(keeper))
        subprocess.run(["cp", "-r", "out", "copy"], check=True)
        start_script(source, "copy").communicate()
        assert is_alive(child)
        start_script(source, "out").communicate()
        assert not is_alive(child) and statuses(pt.load("out")) == ["completed"]
    finally:
        if is_alive(child):
            stray.kill()
