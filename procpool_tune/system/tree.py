"""Keeping hold of a process tree, and ending it."""

import contextlib
import os
import signal
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

MARKER = "PROCPOOL_TUNE_SLOT"
"""In the environment of everything that a slot starts, with a value of that slot's own."""

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def adopt_orphans() -> None:
    """Become the parent of descendants whose own parent dies, so that none gets away."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent(parent: int) -> None:
    """Have the kernel kill this process when its parent dies."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def has_children() -> bool:
    """Whether this process has any child, alive or not yet reaped. One system call."""
    if not hasattr(os, "waitid"):
        return bool(descendants())
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def descendants() -> list["psutil.Process"]:
    import psutil

    return psutil.Process().children(recursive=True)


def is_resource_tracker(process: "psutil.Process") -> bool:
    """Whether this is the helper that unlinks a dead process's shared memory, and then exits."""
    import psutil

    try:
        return any(".resource_tracker import main" in part for part in process.cmdline())
    except psutil.Error:
        return False


def is_alive(process: "psutil.Process") -> bool:
    import psutil

    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def send(pid: int, number: int = signal.SIGKILL) -> None:
    """Signal a process, or with a negative id a process group, that may be gone already."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def kill_strays(session: int, marker: str) -> int:
    """Kill what a dead keeper left: its session, and whatever inherited its marker.

    Returns how many were still alive.
    """
    import psutil

    found = 0
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            ours = os.getsid(process.pid) == session or process.environ().get(MARKER) == marker
            if ours and is_alive(process):
                process.kill()
                found += 1
    return found


def awaits_cpu_for(pid: int, number: int) -> bool:
    """Whether a process would handle a signal that it was sent, if only it were scheduled."""
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            status = dict(line.split(b":\t", 1) for line in file if b":\t" in line)
    except OSError:
        return False
    deliverable = int(status[b"ShdPnd"], 16) & ~int(status[b"SigBlk"], 16)
    return status[b"State"].startswith(b"R") and bool(deliverable >> (number - 1) & 1)
