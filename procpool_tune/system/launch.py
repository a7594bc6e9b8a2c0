"""Starts a new interpreter as `multiprocessing` would spawn it, with no effect on the caller.

`Process.start` will not do. It takes no environment, runs the caller's main script again, fixes the
caller's start method, leaves a resource tracker behind, and joins the child at exit with no
timeout. So this module speaks the spawn protocol itself. That protocol is private to
multiprocessing, and no other file knows it.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from multiprocessing import context, current_process

from .internals import interpreter_flags

_HASH_SEED_VARIABLE = "PYTHONHASHSEED"
_HASH_SEED = "3141592653"


def with_hash_seed(env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment with a fixed hash seed, unless the user has set one.

    Python would otherwise draw a seed in each process, and each would order its sets differently.
    """
    if env.get(_HASH_SEED_VARIABLE, "").isdigit():
        return dict(env)
    return {**env, _HASH_SEED_VARIABLE: _HASH_SEED}


def forget_hash_seed() -> None:
    """Hide our hash seed from the user's code. Python has already read it, at start-up."""
    if os.environ.get(_HASH_SEED_VARIABLE) == _HASH_SEED:
        del os.environ[_HASH_SEED_VARIABLE]


class Spawned:
    """A handle on a new interpreter that calls `target(*args)`, in a POSIX session of its own.

    The session shields the child from a terminal's Ctrl-C, and from a kill of the caller's process
    group. Descriptors in `fds` keep their numbers in the child.
    """

    def __init__(
        self,
        target: Callable[..., None],
        args: Sequence[object],
        *,
        name: str,
        env: Mapping[str, str],
        fds: Sequence[int] = (),
        output: int = subprocess.DEVNULL,
    ) -> None:
        spawn_data = _spawn_data(context.SpawnProcess(target=target, args=args, name=name))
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
            self._pipe.write(spawn_data)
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


def _spawn_data(process: context.SpawnProcess) -> bytes:
    """Return the two pickles that `multiprocessing.spawn.spawn_main` reads from its pipe."""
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
