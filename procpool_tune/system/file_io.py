"""Low-level work on files and descriptors: durability, shared memory and standard streams.

What a process has written can be read back even if the process is killed, but a power cut loses
whatever was not synced. Syncing is slow, so a sweep also records which boot of the machine it ran
in. Files that were never synced are suspect only once `boot` has changed.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from pathlib import Path

_lock = threading.Lock()
_open_blocks = 0
"""How many `standard_descriptors_filled` blocks are open, in all threads."""
_filled: list[int] = []


def sync_tree(folder: Path) -> None:
    """Flush a folder, and everything in it, to the disk."""
    for path in [*folder.rglob("*"), folder]:
        sync(path)


def sync(path: Path) -> None:
    """Flush a file's contents, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@functools.cache
def boot() -> str:
    """Return an id that changes whenever the machine restarts, or "" if there is none."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else ""


def anonymous_file(name: str) -> int:
    """Return the descriptor of a new file with no path, for processes to share as memory.

    The file vanishes with the last process that holds it, and does not count against /dev/shm.
    """
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    import tempfile

    with tempfile.TemporaryFile(prefix=name) as file:
        return os.dup(file.fileno())


@contextlib.contextmanager
def standard_descriptors_filled() -> Iterator[None]:
    """Within this block, point whichever of descriptors 0, 1 and 2 are closed at /dev/null.

    A daemon or a cron job may be started without them. The journal or a socket would then be given
    one of those numbers, and would receive stray output.
    """
    global _open_blocks
    with _lock:
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            _filled.append(descriptor)
        os.close(descriptor)
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            while _filled and not _open_blocks:
                os.close(_filled.pop())
