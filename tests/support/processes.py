"""Starts users' scripts, and finds the processes that a test has started.

A sweep's processes leave their parents and sessions, so the process tree does not tell whose they
are. Each test therefore puts a random tag in its environment, which all of them inherit.
"""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

from .waiting import is_alive, wait_until

TAG = "PROCPOOL_TUNE_TEST"
ROOT = Path(__file__).parents[2]


def started_here():
    """The live processes that inherited this test's tag, whoever their parent is now."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(TAG) == os.environ[TAG] and is_alive(process.pid):
                found.append(process)
    return found


@contextlib.contextmanager
def isolated(folder, monkeypatch):
    """Run in `folder` with GPU leases of its own, and fail if a process outlives the block.

    Every test runs like this. A fixture that several tests share must ask for it itself.
    """
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PROCPOOL_TUNE_LEASES", f"{folder}-leases")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setenv(TAG, os.urandom(8).hex())
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    try:
        yield
    finally:
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not started_here(), seconds=5)
        left = []
        for process in started_here():
            with contextlib.suppress(psutil.Error):
                left.append(process.cmdline())
                process.kill()
    assert not left, f"these processes were left running: {left}"


def write_script(source, name="sweep.py"):
    Path(name).write_text(textwrap.dedent(source))
    return name


def start_script(source, *arguments, **options):
    """Start a user's script in a session of its own, as a shell would."""
    return subprocess.Popen(
        [sys.executable, write_script(source), *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test run that a shell put in the background ignores these, and would pass that on.
        preexec_fn=lambda: [
            signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)
        ],
        **options,
    )


def python(*arguments, expect=0, **options):
    """Run Python to its end, check that it exits with `expect`, and return the process."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == expect, done.stdout[-3000:] + done.stderr[-6000:]
    return done


def run_script(source, *arguments, **options):
    return python(write_script(source), *arguments, **options)


def run_confined(*arguments, **env):
    """Run Python where it can reach nothing but loopback. Anything that starts Ray needs this."""
    from benchmarks.loopback import confined

    with confined([sys.executable, *arguments]) as call:
        done = subprocess.run(call["args"], env=call["env"] | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done
