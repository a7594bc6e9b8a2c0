"""Keeps track of every process that a trial starts, so that all of them can be killed.

A trial's children may daemonise or leave their process group, so killing the group is not enough.
There are three lines of defence:

- A keeper adopts orphans, so whatever a trial starts stays among the keeper's descendants.
- If the keeper dies, what it left (its strays) is found by POSIX session, or by `MARKER` in the
  environment.
- If the supervisor dies too, the next run finds the strays by `MARKER`, or by a resource limit
  that they inherit whatever their environment is. See `mark_descendants`.
"""

import contextlib
import functools
import os
import resource
import signal
import sys
import time
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

MARKER = "PROCPOOL_TUNE_SLOT"
"""The environment variable that all of a slot's processes inherit. Its value is "SWEEP SLOT"."""

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_RLIMIT_LOCKS = 10
_STRAYS_SECONDS = 2.0


@functools.cache
def _prctl_function() -> Callable[..., int]:
    import ctypes

    function = ctypes.CDLL(None).prctl
    function.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    return function


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        _prctl_function()(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    """Become the parent of descendants whose own parent dies, so that none gets away."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent(parent: int, number: int = signal.SIGKILL) -> None:
    """Have the kernel send this process a signal when its parent dies."""
    _prctl(_PR_SET_PDEATHSIG, number)
    # No signal comes if the parent died before that call.
    if os.getppid() != parent:
        os._exit(1)


def has_children() -> bool:
    """Whether this process has any child, alive or not yet reaped. This is one system call."""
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


def has_only_child(child: int) -> bool:
    """Whether `child` is the only child of this process, which must have just one thread.

    This is far quicker than `descendants`. It returns False if the kernel does not list children.
    """
    with contextlib.suppress(OSError), open(f"/proc/self/task/{os.getpid()}/children") as file:
        return file.read().split() == [str(child)]
    return False


def ancestors(pid: int) -> list[int]:
    """Return `pid`, its parent, and so on. The list is empty if `pid` is not visible here."""
    found: list[int] = []
    with contextlib.suppress(OSError):
        while pid > 0 and pid not in found:
            with open(f"/proc/{pid}/stat", "rb") as file:
                parent = int(file.read().rpartition(b") ")[2].split()[1])
            found.append(pid)
            pid = parent
    return found


def is_resource_tracker(process: "psutil.Process") -> bool:
    """Whether this is the helper that unlinks a dead process's shared memory, and then exits."""
    import psutil

    try:
        return any(".resource_tracker import main" in part for part in process.cmdline())
    except psutil.Error:
        return False


def is_alive(process: "psutil.Process") -> bool:
    """Whether a process exists and is not a zombie."""
    import psutil

    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def send(pid: int, number: int = signal.SIGKILL) -> None:
    """Signal a process, or with a negative id a process group, that may be gone already."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def mark_descendants() -> None:
    """Mark this process, and all that it starts, as belonging to the sweep in `MARKER`.

    This identifies processes that are given an environment of their own, or that overwrite theirs.
    The mark is the value of RLIMIT_LOCKS, which every process inherits and Linux does not enforce.
    """
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            hard = resource.getrlimit(_RLIMIT_LOCKS)[1]
            resource.setrlimit(_RLIMIT_LOCKS, (_mark(os.environ[MARKER].split()[0]), hard))


def kill_strays(session: int, marker: str) -> None:
    """Kill what a dead keeper left: its session, and whatever inherited its marker."""
    _kill_all(lambda p: os.getsid(p.pid) == session or p.environ().get(MARKER) == marker)


def kill_strays_of_sweep(sweep: str) -> None:
    """Kill what was left when a supervisor and its keepers were killed together."""
    import psutil

    def is_stray(process: psutil.Process) -> bool:
        if sys.platform == "linux" and process.rlimit(_RLIMIT_LOCKS)[0] == _mark(sweep):
            return True
        return process.environ().get(MARKER, "").startswith(f"{sweep} ")

    spared = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    _kill_all(lambda process: process.pid not in spared and is_stray(process))


def _mark(sweep: str) -> int:
    """Hash a sweep's identity to a number of 62 bits, which fits in a resource limit."""
    return zlib.crc32(sweep.encode()) << 30 | zlib.crc32(sweep[::-1].encode()) >> 2


def _kill_all(is_stray: Callable[["psutil.Process"], bool]) -> None:
    """Kill the strays, and look again until there are none, since one may fork meanwhile."""
    import psutil

    found, deadline = True, time.monotonic() + _STRAYS_SECONDS
    while found and time.monotonic() < deadline:
        found = False
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if is_stray(process) and is_alive(process):
                    process.kill()
                    found = True
        time.sleep(0.005 * found)


def awaits_cpu_for(pid: int, number: int) -> bool:
    """Whether a process would handle a signal that it was sent, if only it were scheduled."""
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            status = dict(line.split(b":\t", 1) for line in file if b":\t" in line)
    except OSError:
        return False
    deliverable = int(status[b"ShdPnd"], 16) & ~int(status[b"SigBlk"], 16)
    return status[b"State"].startswith(b"R") and bool(deliverable >> (number - 1) & 1)
