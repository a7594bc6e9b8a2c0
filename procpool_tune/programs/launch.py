"""Starts a program, in a process group of its own so that one signal reaches all of it.

A cold start is an ordinary subprocess. A warm start is for `python SCRIPT`: the worker has imported
the script's libraries already, so a fork of it saves their import time. That fork must then behave
as a new interpreter would, in its `sys.argv`, `sys.path`, tracebacks, exit handlers and exit code.
"""

import contextlib
import faulthandler
import os
import runpy
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from ..system import internals
from ..worker import shutdown, trial_api
from ..worker.program_site import procpool_tune_hooks as hooks
from ..worker.program_site.procpool_tune_hooks import link

_TERMINAL_SIZE = (50, 200)
_LAUNCHERS = (__file__, internals.__file__, runpy.__file__, "<frozen runpy>")
"""The files whose frames are dropped from the top of a script's traceback."""


class PythonScript(NamedTuple):
    """A command that this interpreter can run by itself, with no new interpreter."""

    target: str
    """The script's path, or the module's name."""
    is_module: bool
    first_argument: int
    """The index in the command line at which the script's own arguments begin."""


class Started(NamedTuple):
    """A running program. `wait` blocks until it exits, and returns its exit code."""

    pid: int
    wait: Callable[[], int]


def open_output(through_terminal: bool) -> tuple[int, int]:
    """Return our end and the program's end of a stream for its output.

    Most languages buffer what they print unless it goes to a terminal, so metrics would come late
    through a pipe.
    """
    if not through_terminal:
        return os.pipe()
    import termios
    import tty

    ours, theirs = os.openpty()
    tty.setraw(theirs)
    termios.tcsetwinsize(theirs, _TERMINAL_SIZE)
    return ours, theirs


def start_cold(argv: Sequence[str], variables: Mapping[str, str], output: int) -> Started:
    process = subprocess.Popen(
        argv,
        env={
            **internals.raw_environment(),
            **{os.fsencode(k): os.fsencode(v) for k, v in variables.items()},
        },
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        process_group=0,
    )
    return Started(process.pid, process.wait)


def start_warm(
    script: PythonScript,
    argv: Sequence[str],
    variables: Mapping[str, str],
    output: int,
    close_in_child: Callable[[], None],
) -> Started:
    """Run the script in a fork, which calls `close_in_child` to drop the worker's files."""
    if pid := os.fork():
        # Both sides set the group, so that it exists whichever runs first.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        return Started(pid, lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    try:
        os.setpgid(0, 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        close_in_child()
        os.environ.update(variables)
        signal.set_wakeup_fd(-1)
        faulthandler.enable(2)
        trial_api.current = trial_api.once_in_worker = link.in_this_process = None
        # A new interpreter would do this in our sitecustomize.py.
        hooks.install_in_program()
        _run_as_main(script, argv[script.first_argument :])
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _run_as_main(script: PythonScript, arguments: Sequence[str]) -> NoReturn:
    code = 0
    sys.argv[:] = [script.target, *arguments]
    main = sys.modules["__main__"] = type(sys)("__main__")
    try:
        if script.is_module:
            sys.path.insert(0, os.getcwd())
            internals.run_module_as_main(script.target)
        else:
            path = main.__file__ = os.path.abspath(script.target)
            sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
            with open(path, "rb") as file:
                compiled = compile(file.read(), path, "exec", dont_inherit=True)
            exec(compiled, vars(main))
    except SystemExit as exit:
        if not isinstance(exit.code, int | None):
            print(exit.code, file=sys.stderr)
        code = exit.code or 0 if isinstance(exit.code, int | None) else 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename in _LAUNCHERS:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        code = 1
    internals.join_threads()
    shutdown.shut_down([], [])
    os._exit(code & 0xFF)
