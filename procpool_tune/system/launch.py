"""Starts a `multiprocessing` spawn-context process, without what `Process.start` does to a caller.

`start` takes no environment, runs the caller's main script again, fixes the caller's start method,
leaves a resource tracker behind, and joins the child at exit with no timeout. So this speaks the
spawn protocol itself. It is the only file that knows that protocol.

Gives new processes one order for their sets, which Python would draw afresh in each.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from multiprocessing import context, current_process
from typing import Any

from .internals import interpreter_flags

_VARIABLE, _SEED = "PYTHONHASHSEED", "3141592653"


def with_hash_seed(env: Mapping[str, str]) -> dict[str, str]:
    """The user's own seed wins."""
    return dict(env) if env.get(_VARIABLE, "").isdigit() else {**env, _VARIABLE: _SEED}


def forget_hash_seed() -> None:
    """Python has read it by now, and the user's code should not find it."""
    if os.environ.get(_VARIABLE) == _SEED:
        del os.environ[_VARIABLE]


class Spawned:
    """A new interpreter that calls `target(*args)`, in a session of its own.

    The session keeps a terminal's Ctrl-C, and a kill of the caller's process group, from it.
    Descriptors in `fds` keep their numbers.
    """

    def __init__(
        self,
        target: Callable[..., None],
        args: Sequence[Any],
        *,
        name: str,
        env: Mapping[str, str],
        fds: Sequence[int] = (),
        output: int = subprocess.DEVNULL,
    ) -> None:
        instructions = _instructions(context.SpawnProcess(target=target, args=args, name=name))
        readable, writable = os.pipe()
        # The child takes this pipe's closing for its parent's death, so it stays open.
        self._pipe = open(writable, "wb")  # noqa: SIM115
        program = f"from multiprocessing.spawn import spawn_main; spawn_main({readable})"
        flags = interpreter_flags()
        try:
            self.process = subprocess.Popen(
                # With -P, a random.py in the launch directory cannot break the start.
                # With -u, neither Python nor C holds back output that a kill would lose.
                [sys.executable, *flags, "-P", "-u", "-c", program, "--multiprocessing-fork"],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=(readable, *fds),
                start_new_session=True,
            )
        except BaseException:
            self._pipe.close()
            raise
        finally:
            os.close(readable)
        with contextlib.suppress(BrokenPipeError):
            self._pipe.write(instructions)
            self._pipe.flush()

    def end(self, grace: float = 0.0) -> int:
        """Wait that long for the process, kill it if need be, and return its exit code."""
        try:
            self.process.wait(grace)
        except subprocess.TimeoutExpired:
            self.process.kill()
            # A process stuck inside a driver outlasts SIGKILL, and must not take us with it.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
        with contextlib.suppress(BrokenPipeError):
            self._pipe.close()
        return -9 if self.process.returncode is None else self.process.returncode


def _instructions(process: context.SpawnProcess) -> bytes:
    process.daemon = False
    preparation = {
        "name": process.name,
        "authkey": current_process().authkey,
        "sys_path": [entry or os.getcwd() for entry in sys.path],
        "sys_argv": sys.argv,
    }
    # The authentication key lets itself be pickled only while a process is being started.
    context.set_spawning_popen(process)  # type: ignore[arg-type]
    try:
        return pickle.dumps(preparation) + pickle.dumps(process)
    finally:
        context.set_spawning_popen(None)
