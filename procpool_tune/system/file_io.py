"""Stands in for standard streams that a daemon or cron job was started without.

Memory that processes share through a descriptor, and that vanishes with the last of them.

What a power cut would leave of files.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from pathlib import Path

_lock = threading.Lock()
_users = 0
_filled: list[int] = []


def sync_tree(folder: Path) -> None:
    for path in [*folder.rglob("*"), folder]:
        sync(path)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@functools.cache
def boot() -> str:
    """Until this changes, whatever was written can be read back. Empty where it is not known."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else ""


def anonymous_file(name: str) -> int:
    """A descriptor for a file with no path. It does not count against /dev/shm."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    import tempfile

    with tempfile.TemporaryFile(prefix=name) as file:
        return os.dup(file.fileno())


@contextlib.contextmanager
def standard_descriptors_filled() -> Iterator[None]:
    """A journal or a socket would otherwise get their numbers, and with them stray output."""
    global _users
    with _lock:
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            _filled.append(descriptor)
        os.close(descriptor)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            while _filled and not _users:
                os.close(_filled.pop())
