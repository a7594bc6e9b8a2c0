import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

from .waiting import is_alive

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
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == expect, done.stdout[-3000:] + done.stderr[-6000:]
    return done


def run_script(source, *arguments, **options):
    return python(write_script(source), *arguments, **options)


def run_confined(*arguments, **env):
    """Python, where it can reach nothing but loopback, as anything that starts Ray must be."""
    from benchmarks.loopback import confined

    with confined([sys.executable, *arguments]) as call:
        done = subprocess.run(call["args"], env=call["env"] | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done
