"""The lock that allows only one supervisor in a sweep's folder.

It is a `flock`, which the kernel frees when its holder dies, so a lock is never stale. That also
makes it the test of whether a sweep is running. The file's text names the holder, for messages and
for finding a suspended supervisor, but never decides who has the lock.
"""

import contextlib
import fcntl
import os
import re
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..model import layout
from ..model.errors import SweepError
from .paths import direct

_RETRY_FOR_SECONDS = 0.5


@contextlib.contextmanager
def locked(folder: Path) -> Iterator["Lock"]:
    """Hold the folder's lock, or raise SweepError if another supervisor has it."""
    with open(direct(folder, layout.LOCK), "a+b", buffering=0) as file:
        deadline = time.monotonic() + _RETRY_FOR_SECONDS
        while not _try_lock(file.fileno(), fcntl.LOCK_EX):
            # A reader that checks whether the sweep is live holds the lock for an instant.
            if time.monotonic() > deadline:
                file.seek(0)
                holder = file.read(200).decode(errors="replace").strip() or "another process"
                raise SweepError(
                    f"{folder} is in use: its sweep is still running, in {holder}. "
                    "Wait for it, stop it, or choose another path."
                )
            time.sleep(0.01)
        try:
            with contextlib.suppress(OSError):
                file.truncate(0)
                file.write(f"process {os.getpid()} on {socket.gethostname()}\n".encode())
            yield Lock(file.fileno())
        finally:
            # Closing the file would not free the lock if the caller has forked meanwhile.
            fcntl.flock(file, fcntl.LOCK_UN)


class Lock(NamedTuple):
    """A folder's lock, while this process holds it."""

    descriptor: int

    @property
    def identity(self) -> str:
        """A name that is the same for each run in this folder, and differs in a copy of it."""
        status = os.fstat(self.descriptor)
        return f"{status.st_dev}:{status.st_ino}"

    def release_early(self) -> None:
        """Free the lock from another thread, when the one that took it is stuck."""
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)


def is_sweep_lock(folder: Path) -> bool:
    """Return whether the file with the lock's name was made by a sweep, and is not the user's."""
    path = folder / layout.LOCK
    is_small_file = not path.is_symlink() and path.is_file() and path.stat().st_size < 1_000
    return is_small_file and re.fullmatch(rb"process \d+ on .*\n", path.read_bytes()) is not None


def is_live(folder: Path) -> bool:
    """Return whether a supervisor holds the folder now."""
    try:
        descriptor = os.open(folder / layout.LOCK, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        return not _try_lock(descriptor, fcntl.LOCK_SH)
    except OSError:
        return False
    finally:
        os.close(descriptor)


def suspended_holder(folder: Path) -> int | None:
    """Return the live supervisor's process id, if it is on this machine and is suspended."""
    import psutil

    with contextlib.suppress(OSError, OverflowError, psutil.Error):
        text = (folder / layout.LOCK).read_text(errors="replace") if is_sweep_lock(folder) else ""
        found = re.fullmatch(rf"process (\d+) on {re.escape(socket.gethostname())}\n", text)
        if found and psutil.Process(int(found[1])).status() == psutil.STATUS_STOPPED:
            return int(found[1])
    return None


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
