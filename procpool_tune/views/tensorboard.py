"""Keeps TensorBoard's files up to date during a sweep, from a helper process.

Importing tensorboardX and encoding events would take time from the supervisor, so a helper follows
the journal and does both, with event_files.py. The two share a socket, which is used once in each
direction. The supervisor shuts down its side to say that the journal is complete. The helper then
answers "done", or at any time sends its error.
"""

import contextlib
import os
import signal
import socket
import sys
from pathlib import Path

from ..model.state import SweepState
from ..model.status import JOB_SIGNALS
from ..system import tree
from ..system.launch import Spawned
from .base import View

_EVERY_SECONDS = 0.5


class TensorBoard(View):
    """The view for `tensorboard=True`. It is the supervisor's handle on the helper process."""

    name = "TensorBoard's files"

    def __init__(self, folder: Path) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._helper = Spawned(
                _helper_main,
                (str(folder), theirs.fileno(), os.getpid()),
                name="procpool_tune-tensorboard",
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                fds=(theirs.fileno(),),
            )
        self._problems: list[str] = []
        self._done = False

    def refresh(self, state: SweepState, now: float) -> None:
        if not self._done and self._helper.process.poll() is not None:
            # The helper has exited early, so find out why.
            self.wait(0.001)

    def finish(self, state: SweepState, now: float) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def wait(self, seconds: float) -> bool:
        if not self._done:
            self._socket.settimeout(seconds)
            try:
                answer = self._socket.recv(4096).decode(errors="replace")
            except TimeoutError:
                return False
            self._end(None if answer == "done" else answer or "its process died")
        return True

    def abandon(self) -> None:
        if not self._done:
            self._end("there was no time to finish")

    def take_problems(self) -> list[str]:
        problems, self._problems = self._problems, []
        return problems

    def _end(self, problem: str | None) -> None:
        self._done = True
        self._helper.end()
        self._socket.close()
        if problem:
            self._problems.append(
                f"TensorBoard's files are incomplete: {problem}. "
                "`procpool-tune tensorboard DIR` writes them afterwards."
            )


def _import_without_torch() -> None:
    """Import tensorboardX while torch is hidden from it.

    It imports torch if it can, which costs 2 s and 640 MB, for features that are not used here.
    """
    hidden = "torch" not in sys.modules
    if hidden:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        import tensorboardX  # noqa: F401
    finally:
        if hidden:
            del sys.modules["torch"]


def write_event_files(folder: Path) -> int:
    """Write a sweep's event files in this process, and return how many runs there are."""
    _import_without_torch()
    from .event_files import EventFiles

    return EventFiles(folder).catch_up()


def _helper_main(folder: str, descriptor: int, supervisor: int) -> None:
    """Follow the journal until the supervisor says that it is complete, and then exit."""
    tree.die_with_parent(supervisor)
    for number in JOB_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    connection = socket.socket(fileno=descriptor)
    connection.settimeout(_EVERY_SECONDS)
    try:
        _import_without_torch()
        from .event_files import EventFiles

        files = EventFiles(Path(folder))
        over = False
        while not over:
            with contextlib.suppress(TimeoutError):
                over = not connection.recv(1)
            files.catch_up()
        connection.send(b"done")
    except Exception as error:
        connection.send(repr(error).encode(errors="replace")[:4096])
    os._exit(0)
