"""One supervisor to a folder. The kernel frees the lock when its holder dies, so none is stale."""

import contextlib
import fcntl
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from ..model import layout
from ..model.errors import SweepError

_RETRY_FOR_SECONDS = 0.5


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    with open(folder / layout.LOCK, "a+b", buffering=0) as file:
        deadline = time.monotonic() + _RETRY_FOR_SECONDS
        while not _try(file.fileno(), fcntl.LOCK_EX):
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
            yield
        finally:
            # Closing would not free it if the caller has forked meanwhile.
            fcntl.flock(file, fcntl.LOCK_UN)


def is_live(folder: Path) -> bool:
    """Whether a supervisor has the folder now."""
    try:
        with open(folder / layout.LOCK, "rb") as file:
            return not _try(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def _try(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
